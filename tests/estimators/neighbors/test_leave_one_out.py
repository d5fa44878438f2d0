import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.estimators.neighbors.leave_one_out import (
    compute_running_majority,
    find_held_out_neighbors,
)

GROUP_SIZES = {
    "small": [1, 2, 3] * 20,
    "large": [50, 40, 30],
    "mixed": [60, 1, 1, 2, 40, *[2] * 8],
}


@pytest.mark.parametrize("group_sizes", GROUP_SIZES.values(), ids=GROUP_SIZES)
@pytest.mark.parametrize("input_format", ["dense", "sparse", "precomputed"])
def test_held_out_neighbors_match_reference(group_sizes, input_format):
    rng = np.random.default_rng(0)
    group_ids = rng.permutation(np.arange(len(group_sizes)).repeat(group_sizes))
    points = rng.integers(0, 4, (len(group_ids), 3)).astype(float)
    distances = cdist(points, points)
    if input_format == "precomputed":
        index = Index(distances, "precomputed")
    else:
        index = Index(csr_array(points) if input_format == "sparse" else points)
    actual = find_held_out_neighbors(index, 45, group_ids)
    distances[group_ids == group_ids[:, None]] = np.inf
    assert_array_equal(actual.indices, distances.argsort(axis=1, kind="stable")[:, :45])
    assert_array_equal(actual.distances, np.sort(distances)[:, :45])


def test_running_majority_matches_bincount_for_each_k():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, (50, 9))
    weights = rng.integers(1, 3, (50, 9)).astype(float)
    for k, actual in enumerate(compute_running_majority(weights, labels, 4).T, 1):
        rows = zip(labels[:, :k], weights[:, :k], strict=True)
        assert actual.tolist() == [np.bincount(*row).argmax() for row in rows]
