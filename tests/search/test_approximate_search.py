"""Approximate search through `Index`: `recall`, `Tree.alpha` and LSH."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import LSH, Index, Tree
from tests.search.reference_search import assert_same_result


def generate_overlapping_clusters(n_samples, n_features):
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((30, n_features))
    return centers[rng.integers(30, size=n_samples)] + rng.standard_normal((n_samples, n_features))


QUERIES, POINTS = np.split(generate_overlapping_clusters(12_000, 24), [4000])


def compute_recall(actual, exact):
    return (actual.distances <= exact.distances[:, -1:]).mean()


def assert_true_distances(result, points, queries):
    expected = np.linalg.norm(points[result.indices] - queries[:, None], axis=2)
    assert_allclose(result.distances, expected, rtol=1e-12)
    assert (np.diff(np.sort(result.indices), axis=1) > 0).all()


@pytest.mark.parametrize("algorithm", ["auto", "cells", "kd_tree", "lsh"])
@pytest.mark.parametrize(("recall", "k"), [(0.8, 10), (0.95, 10), (0.9, 1)])
def test_recall_on_new_queries_meets_target(algorithm, recall, k):
    index = Index(POINTS, algorithm=algorithm, recall=recall)
    result = index.search(QUERIES, k)
    assert recall - 0.005 <= compute_recall(result, Index(POINTS).search(QUERIES, k)) < 0.995
    assert recall <= index.measured_recall < recall + 0.05
    assert_true_distances(result, POINTS, QUERIES)


@pytest.mark.parametrize("params", [{"recall": 0.5}, {"algorithm": "lsh"}, {"algorithm": Tree(3)}])
def test_radius_search_is_always_exact(params):
    assert_same_result(Index(POINTS, **params).within(QUERIES, 5), Index(POINTS).within(QUERIES, 5))


@pytest.mark.parametrize("shape", ["kd", "ball"])
@pytest.mark.parametrize("alpha", [1.5, 4])
def test_alpha_bounds_distance_ratio(shape, alpha):
    points = POINTS[:, :6]
    queries = QUERIES[:, :6]
    result = Index(points, algorithm=Tree(alpha, shape)).search(queries, 5)
    exact = Index(points).search(queries, 5)
    assert (result.distances <= alpha * exact.distances).all()
    assert (result.distances > exact.distances).any()
    assert_true_distances(result, points, queries)


def test_lsh_recall_increases_with_budget():
    exact = Index(POINTS).search(QUERIES, 5)
    results = [Index(POINTS, algorithm=LSH(budget)).search(QUERIES, 5) for budget in (1, 200, 4000)]
    recalls = [compute_recall(result, exact) for result in results]
    assert recalls[0] < recalls[1] < 0.95 < recalls[2]
    assert_true_distances(results[0], POINTS, QUERIES)


def test_lsh_stops_at_neighbor_within_epsilon():
    full_budget = Index(POINTS, algorithm=LSH()).search(QUERIES, 1).distances
    early_stop = Index(POINTS, algorithm=LSH(epsilon=6)).search(QUERIES, 1).distances
    assert ((early_stop <= 6) | (early_stop == full_budget)).all()
    assert early_stop.mean() > 1.05 * full_budget.mean()


@pytest.mark.parametrize("params", [{"algorithm": LSH(budget=1)}, {"recall": 0.5}])
def test_duplicate_rows_still_give_k_neighbors(params):
    points = np.repeat(POINTS[:3], [2990, 5, 5], axis=0)
    assert_true_distances(Index(points, **params).search(QUERIES[:40], 100), points, QUERIES[:40])


def test_outlier_has_empty_buckets():
    rng = np.random.default_rng(1)
    queries, points = np.split(rng.standard_normal((5020, 2)) @ rng.standard_normal((2, 24)), [20])
    index = Index(points, algorithm="lsh")
    assert np.median(index.bucket_occupancy(queries), axis=1).min() > 10
    assert np.median(index.bucket_occupancy(rng.standard_normal((20, 24)))) == 0
    assert_array_equal(index.bucket_occupancy(None), index.bucket_occupancy(points) - 1)
    with pytest.raises(ValueError, match='algorithm="lsh"'):
        Index(POINTS).bucket_occupancy(QUERIES)
