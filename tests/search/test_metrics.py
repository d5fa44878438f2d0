import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from nearkin import Index, Mahalanobis, Minkowski
from tests.search.reference_search import assert_same_result, search_reference

RNG = np.random.default_rng(0)
POINTS = RNG.standard_normal((200, 12))
QUERIES = RNG.standard_normal((20, 12))
WEIGHTS = RNG.random(12)
PRECISION = np.linalg.inv(np.cov(POINTS.T) + 0.5)


@pytest.mark.parametrize(
    ("metric", "scipy_name", "scipy_params"),
    [
        *((name, name, {}) for name in ("sqeuclidean", "cosine", "correlation", "chebyshev")),
        (Minkowski(3, WEIGHTS), "minkowski", {"p": 3, "w": WEIGHTS}),
        (Minkowski(0.5), "minkowski", {"p": 0.5}),
        (Mahalanobis(PRECISION), "mahalanobis", {"VI": PRECISION}),
    ],
)
def test_metric_matches_scipy(metric, scipy_name, scipy_params):
    expected = search_reference(cdist(QUERIES, POINTS, scipy_name, **scipy_params), 5)
    actual = Index(POINTS, metric).search(QUERIES, 5)
    assert_array_equal(actual.indices, expected.indices)
    assert_allclose(actual.distances, expected.distances, rtol=1e-10)


def test_hamming_matches_scipy():
    points = POINTS.round()
    expected = search_reference(cdist(points, points, "hamming"), 5)
    assert_same_result(Index(points, "hamming").search(points, 5), expected)


def test_haversine_matches_scikit_learn():
    locations = np.random.default_rng(4).uniform([-1.5, -3.1], [1.5, 3.1], (500, 2))
    queries, points = np.split(locations, [50])
    actual = Index(points, "haversine", "kd_tree").search(queries, 300)
    expected = search_reference(haversine_distances(queries, points), 300)
    assert_array_equal(actual.indices, expected.indices)
    assert_allclose(actual.distances, expected.distances, rtol=1e-10)


def test_zero_row_is_at_cosine_distance_one_from_every_row():
    actual = Index([[0, 0], [1, 0], [-1, 0]], "cosine").search([[0, 0], [2, 0]], 3)
    assert_same_result(actual, ([[1, 1, 1], [0, 1, 2]], [[0, 1, 2], [1, 0, 2]]))


@pytest.mark.parametrize(
    "rows",
    [
        np.array([[5, 2**60 + 1]]),
        np.array([[5, -(2**53) - 1]]),
        np.array([[5, 2**64 - 1]], np.uint64),
        [[0.5, 2**53 + 1]],
        [[5, 2**100]],
    ],
)
def test_hamming_rejects_integers_that_float64_rounds(rows):
    index = Index([[5, 2**53 - 1], [5, 2**53 - 2]], "hamming")
    for _ in range(10):  # The later searches are replayed.
        assert index.search(np.array([[5, 2**53 - 1]]), 2).distances.tolist() == [[0, 0.5]]
    index.add(rows)
    assert index.search([[5, 2**53 - 1]], 3).distances[0, 2] >= 0.5
    for queries in (rows, None):
        with pytest.raises(ValueError, match=r"below 2\*\*53, got \S+ in column 1"):
            index.search(queries, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [[[52.1, 9.0]], [[1.3, 103.8]], [[-2.1, 0.7]]])
def test_haversine_warns_about_angles_out_of_range(rows):
    index = Index(np.radians(np.float32([[90, 360], [-90, -180]])), "haversine")
    for call in (lambda X: Index(X, "haversine"), lambda X: index.search(X, 1), index.add):
        with pytest.warns(UserWarning, match="in radians") as warnings:
            call(rows)
        assert warnings[0].filename == __file__
