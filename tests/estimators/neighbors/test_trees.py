import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from nearkin import BallTree, KDTree

rng = np.random.default_rng(0)
POINTS = rng.random((80, 5))
QUERIES = rng.random((9, 5))


@pytest.mark.parametrize("cls", [KDTree, BallTree])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_queries_may_have_several_leading_axes(cls, metric):
    tree = cls(POINTS, metric=metric)
    all_distances = cdist(QUERIES, POINTS, metric)
    stacked_queries = QUERIES.reshape(3, 3, 5)
    radii = np.quantile(all_distances, 0.2, axis=1)
    expected_indices = all_distances.argsort()[:, :4].reshape(3, 3, 4)
    assert_array_equal(tree.query(stacked_queries, 4)[1], expected_indices)
    neighbor_counts = tree.query_radius(stacked_queries, radii.reshape(3, 3), count_only=True)
    assert_array_equal(neighbor_counts.ravel(), (all_distances <= radii[:, None]).sum(axis=1))
    indices, distances = tree.query_radius(QUERIES, radii[0], return_distance=True)
    assert_allclose(distances[0], all_distances[0, indices[0]])
    assert len(indices[0]) == neighbor_counts[0, 0]
