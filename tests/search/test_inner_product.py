"""The distance of `metric="inner_product"` is the negated product, summed in one fixed order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import nearkin
from nearkin import Index
from nearkin.search import sources
from tests.search.reference_search import GENERATORS, assert_same_result, search_reference

ROW_GENERATORS = GENERATORS | {
    "huge": lambda rng, shape: rng.standard_normal(shape) * 1e140,
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-140,
    "unequal norms": lambda rng, shape: rng.normal(size=shape) * rng.lognormal(0, 4, (shape[0], 1)),
    "positive": lambda rng, shape: rng.random(shape) + 1e3,
}


def compute_negated_products(points, queries):
    """Sum in eight lanes, then the lanes in halves, then the remaining columns."""
    terms = np.moveaxis(queries[:, None] * points, 2, 0)
    aligned_length = len(terms) // 8 * 8
    lanes = sum(terms[:aligned_length].reshape(-1, 8, *terms.shape[1:]), np.zeros((8, 1, 1)))
    while len(lanes) > 1:
        lanes = np.add(*np.split(lanes, 2))
    return 0.0 - sum(terms[aligned_length:], lanes[0])


@pytest.mark.parametrize("name", ROW_GENERATORS)
@pytest.mark.parametrize("n_features", [3, 70])
def test_every_backend_matches_reference(name, n_features, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 600)
    rng = np.random.default_rng(n_features)
    queries, points = np.split(ROW_GENERATORS[name](rng, (1540, n_features)), [40])
    queries[::2] *= -1e-5
    queries[1] = 0
    distances = compute_negated_products(points, queries)
    expected = search_reference(distances, 10)
    radii = expected.distances[:, -1]
    for rows in (points, csr_array(points), lambda start, count: points[start : start + count]):
        index = Index(rows, "inner_product", "brute")
        actual = index.search(queries, 10)
        assert_same_result(actual, expected)
        assert_array_equal(np.signbit(actual.distances), np.signbit(expected.distances))
        assert_array_equal(index.within(queries, radii, 10).indices, expected.indices.ravel())
        assert_array_equal(index.count_within(queries, radii), (distances <= radii[:, None]).sum(1))


def test_self_search_skips_a_row_that_is_not_its_own_nearest():
    distances, indices = Index([[1.0, 0], [3, 0], [-1, 2]], "inner_product").search(None, 2)
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1]]
    assert distances.tolist() == [[-3, 1], [-3, 3], [1, 3]]


def test_replayed_search_takes_a_negative_radius():
    points = np.random.default_rng(0).normal(size=(500, 4))
    index = Index(points, "inner_product")
    for query_index, query in enumerate(points[:30, None]):
        radius = 0.1 * (15 - query_index)
        assert index.count_within(query, radius) == (points @ query[0] >= -radius).sum()
    with pytest.raises(ValueError, match="radius must be a number, got nan"):
        index.count_within(query, np.nan)
    with pytest.raises(ValueError, match=r"1e-150 to 1e150.*got 1e\+200"):
        index.count_within(np.full((1, 4), 1e200), 1.0)


@pytest.mark.parametrize("norm_sigma", [0, 1])
def test_approximate_search_keeps_recall(norm_sigma):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 24))[rng.integers(40, size=10_500)] + rng.normal(size=(10_500, 24))
    rows *= rng.lognormal(0, norm_sigma, (10_500, 1)) / np.linalg.norm(rows, axis=1, keepdims=True)
    queries, points = np.split(rows, [500])
    actual = Index(points, "inner_product", recall=0.9).search(queries, 10)
    expected = Index(points, "inner_product").search(queries, 10)
    np.testing.assert_allclose(
        actual.distances, -np.vecdot(points[actual.indices], queries[:, None])
    )
    assert (actual.distances <= expected.distances[:, -1:]).mean() >= 0.89


@pytest.mark.parametrize("convert", [np.array, csr_array])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_products_out_of_range_are_rejected(convert, scale):
    with pytest.raises(ValueError, match="so that products fit in float64"):
        Index(convert(np.eye(3) * scale), "inner_product")


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("CondensedClassifier", {}),
        ("DBSCAN", {}),
        ("KNeighborsClassifier", {"weights": "distance"}),
        ("KNeighborsRegressorCV", {}),
        ("KNeighborsTransformer", {}),
        ("LocalOutlierFactor", {}),
        ("RadiusNeighborsRegressor", {}),
    ],
)
def test_estimators_require_a_true_distance(name, params):
    X = np.random.default_rng(0).normal(size=(40, 2))
    with pytest.raises(ValueError, match='true distance, and metric="inner_product" is not one'):
        getattr(nearkin, name)(metric="inner_product", **params).fit(X, np.arange(40) % 2)


def test_estimators_that_only_rank_accept_it(tmp_path):
    X, y = np.split(np.random.default_rng(0).normal(size=(40, 4)), [3], axis=1)
    expected = search_reference(-X @ X.T, 5).indices
    neighbors = nearkin.NearestNeighbors(metric="inner_product").fit(X)
    assert_array_equal(neighbors.kneighbors(X)[1], expected)
    regressor = nearkin.KNeighborsRegressor(metric="inner_product").fit(X, y[:, 0])
    np.testing.assert_allclose(regressor.predict(X), y[expected, 0].mean(axis=1))
    with pytest.raises(ValueError, match="inner_product"):
        nearkin.export_c(regressor, tmp_path / "model.h")
    with pytest.raises(ValueError, match='weights="distance" requires a true distance'):
        regressor.set_params(weights="distance").predict(X)
