"""Exported k-d and ball trees, with exact and approximate pruning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin import KNeighborsClassifier, KNeighborsRegressor, Tree, export_c


@pytest.mark.parametrize(("shape", "p"), [("kd", 2), ("kd", 1), ("ball", 2), ("ball", np.inf)])
def test_tree_search_is_exact_including_ties(shape, p, predict_in_c):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(700, 3))
    queries = rng.integers(-6, 30, size=(400, 3)) / 2
    model = KNeighborsClassifier(3, p=p).fit(X, rng.integers(12, size=700))
    actual = predict_in_c(model, queries, tree=Tree(shape=shape))
    assert_allclose(actual.values, model.predict_proba(queries), atol=1e-6)


@pytest.mark.parametrize("shape", ["kd", "ball"])
def test_alpha_bounds_the_error_and_agreement_includes_it(shape, make_blobs, predict_in_c):
    X, _, queries = make_blobs(n_samples=500)
    model = KNeighborsRegressor(1).fit(X, X)  # Each prediction is the neighbor itself.
    actual = predict_in_c(
        model, queries, tree=Tree(3, shape), number_type="float32", validation=queries
    )
    exact_distances = model.kneighbors(queries)[0][:, 0]
    ratios = np.linalg.norm(actual.values - queries, axis=1) / exact_distances
    assert 1.05 < ratios.max() <= 3
    assert actual.export.agreement == pytest.approx(np.mean(ratios < 1 + 1e-6), abs=0.004)


def test_ram_bytes_is_independent_of_n_samples(make_blobs, tmp_path):
    def export_model(n_samples):
        X, y, _ = make_blobs(n_samples=n_samples)
        model = KNeighborsClassifier().fit(X, y)
        return export_c(model, tmp_path, number_type="uint8", tree=Tree())

    small = export_model(50)
    large = export_model(3000)
    assert small.ram_bytes == large.ram_bytes
    assert large.table_bytes > 20 * small.table_bytes
