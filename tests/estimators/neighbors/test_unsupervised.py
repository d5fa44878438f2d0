import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from nearkin import NearestNeighbors

rng = np.random.default_rng(0)
POINTS = rng.random((80, 5))
QUERIES = rng.random((9, 5))


def test_radius_neighbors_are_sorted_and_include_boundary():
    model = NearestNeighbors(radius=2).fit([[3], [0], [1], [1], [9]])
    distances, indices = model.radius_neighbors([[1], [20]])
    assert [array.tolist() for array in indices] == [[2, 3, 1, 0], []]
    assert [array.tolist() for array in distances] == [[0, 0, 1, 2], []]
    self_indices = model.radius_neighbors(return_distance=False)
    assert [array.tolist() for array in self_indices] == [[2, 3], [2, 3], [3, 1, 0], [2, 1, 0], []]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_partial_fit_matches_fit(container):
    model = NearestNeighbors()
    for rows in np.array_split(POINTS, 9):
        model.partial_fit(container(rows))
    assert model.n_samples_fit_ == len(POINTS)
    assert_array_equal(model.kneighbors(), NearestNeighbors().fit(POINTS).kneighbors())


def test_recall_and_n_jobs_are_passed_to_index():
    model = NearestNeighbors(recall=0.9).fit(POINTS).set_params(n_jobs=1)
    model.kneighbors(QUERIES)
    index = model._get_state().index
    assert (index.recall, index.n_jobs) == (0.9, 1)


@pytest.mark.parametrize(
    ("params", "message"), [({"radius": -1}, r"range \[0"), ({"recall": 0}, r"range \(0")]
)
def test_out_of_range_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**params).fit(POINTS)


def test_invalid_queries_raise():
    with pytest.raises(NotFittedError):
        NearestNeighbors().kneighbors(QUERIES)
    model = NearestNeighbors().fit(POINTS)
    with_nan = QUERIES.copy()
    with_nan[7, 3] = np.nan
    for queries, message in [(with_nan, "7.*3"), (QUERIES[:, :4], "4 features"), ([1.0], "2D")]:
        with pytest.raises(ValueError, match=message):
            model.kneighbors(queries)
    with pytest.raises(ValueError, match="n_neighbors = 81, n_samples_fit = 80"):
        model.kneighbors(QUERIES, 81)
