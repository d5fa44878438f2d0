import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import neighbors
from sklearn.datasets import make_classification
from sklearn.utils.estimator_checks import check_estimator

import nearkin
from nearkin import NeighborhoodComponentsAnalysis as NCA

X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)


def measure_peak_bytes(model, rows, labels):
    NCA(max_iter=1).fit(X, y)  # Compiles the kernels.
    tracemalloc.start()
    model.fit(rows, labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


@pytest.mark.parametrize("init", ["auto", "pca", "lda", "identity", "random"])
def test_components_match_sklearn(init):
    params = {"n_components": 2, "init": init, "max_iter": 8, "random_state": 0}
    model = NCA(**params).fit(X, y)
    reference = neighbors.NeighborhoodComponentsAnalysis(**params).fit(X, y)
    assert_allclose(model.components_, reference.components_, atol=1e-6)
    assert model.n_iter_ == reference.n_iter_


def test_high_dimensional_components_match_sklearn():
    rows, labels = make_classification(150, 40, random_state=0)
    model = NCA(max_iter=4).fit(rows / 3, labels)
    reference = neighbors.NeighborhoodComponentsAnalysis(max_iter=4).fit(rows / 3, labels)
    assert_allclose(model.components_, reference.components_, atol=1e-6)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("init", ["pca", "identity", "random"])
@pytest.mark.parametrize(("n_samples", "n_components"), [(100, 2), (200, 2), (200, 5)])
def test_sparse_input_matches_sklearn(container, init, n_samples, n_components):
    densities = np.linspace(0.2, 1, X.shape[1])
    is_stored = np.random.default_rng(0).random(X.shape) < densities
    rows = container((X * is_stored)[:n_samples])
    params = {"n_components": n_components, "init": init, "max_iter": 4, "random_state": 0}
    actual = NCA(**params).fit_transform(rows, y[:n_samples])
    expected = neighbors.NeighborhoodComponentsAnalysis(**params).fit_transform(rows, y[:n_samples])
    assert type(actual) is np.ndarray
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("init", ["auto", "lda"])
def test_sparse_input_rejects_dense_only_init(init):
    with pytest.raises(ValueError, match=f"Sparse input is only supported.*got init='{init}'"):
        NCA(init=init).fit(sparse.csr_array(X), y)


def test_sparse_input_is_not_densified():
    rows = sparse.random_array((1000, 20_000), density=1e-3, format="csr", rng=0)
    model = NCA(2, init="random", max_iter=1, random_state=0, n_jobs=1)
    dense_bytes = 8 * rows.shape[0] * rows.shape[1]
    assert measure_peak_bytes(model, rows, np.arange(1000) % 2) < dense_bytes / 5


@pytest.mark.parametrize(
    ("container", "init"), [(np.asarray, "auto"), (sparse.csr_array, "identity")]
)
def test_large_offset_does_not_change_components(container, init):
    expected, actual = (
        NCA(init=init, max_iter=5).fit(container(X + offset), y) for offset in (0, 1.7e9)
    )
    assert_allclose(actual.components_, expected.components_, atol=1e-4)


def test_n_jobs_does_not_change_components():
    rows, labels = make_classification(900, 6, random_state=0)
    expected, actual = (NCA(max_iter=3, n_jobs=n_jobs).fit(rows, labels) for n_jobs in (1, 2))
    assert_allclose(actual.components_, expected.components_, atol=1e-9)


def test_memory_is_subquadratic():
    rows, labels = make_classification(4000, 4, random_state=0)
    assert measure_peak_bytes(NCA(max_iter=1, n_jobs=1), rows, labels) < len(rows) ** 2


def test_overflow_of_squared_distances_raises():
    with pytest.raises(ValueError, match="Scale it first"):
        NCA().fit(X * 1e200, y)


def test_save_round_trip(tmp_path):
    model = NCA(2, max_iter=3).fit(X, y)
    nearkin.save(model, tmp_path / "nca")
    assert np.array_equal(nearkin.load(tmp_path / "nca").transform(X), model.transform(X))


@pytest.mark.parametrize("init", ["auto", "identity"])
def test_estimator_checks(init):
    check_estimator(NCA(init=init, max_iter=5), on_skip=None)
