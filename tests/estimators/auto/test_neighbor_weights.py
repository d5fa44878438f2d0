import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.estimators.auto.neighbor_weights import compute_tapered_weights, solve_kriging_weights


def solve_reference_kriging(neighbor_points, query, metric, noise):
    """Solve the ordinary kriging system, whose last row is the Lagrange constraint."""
    k = len(neighbor_points)
    query_distances = cdist(neighbor_points, [query], metric)[:, 0]
    length_scale = 2 * query_distances.max()
    covariance = np.exp(-cdist(neighbor_points, neighbor_points, metric) / length_scale)
    system = np.pad(covariance, (0, 1), constant_values=1) + np.diag([noise] * k + [-1])
    return np.linalg.solve(system, np.append(np.exp(-query_distances / length_scale), 1))[:k]


@pytest.mark.parametrize("metric", ["cityblock", "euclidean"])
@pytest.mark.parametrize("k", [1, 7, 33, 62])
def test_kriging_weights_match_reference(metric, k):
    points = np.random.default_rng(k).normal(size=(205, 5)).astype(np.float32)
    index = Index(points[5:], metric)
    queries = points[:5]
    noise_levels = [0.01, 1.0]
    neighbors = index.search(queries, k)
    expected = [
        [
            solve_reference_kriging(index.points[rows], query, metric, noise)
            for rows, query in zip(neighbors.indices, queries, strict=True)
        ]
        for noise in noise_levels
    ]
    assert_allclose(solve_kriging_weights(index, neighbors, noise_levels), expected, atol=2e-3)


def test_duplicates_of_query_have_equal_weights():
    index = Index(np.ones((20, 3), np.float32))
    neighbors = index.search(np.ones((1, 3)), 10)
    assert_allclose(solve_kriging_weights(index, neighbors, [0.01]), 0.1, atol=1e-4)
    assert_allclose(compute_tapered_weights(neighbors, 5), 0.2)
