"""The two weightings of a query's nearest neighbors. The weights of a query sum to 1."""

from collections.abc import Sequence

import numpy as np

from nearkin.core.array_types import Float64Array
from nearkin.core.parallel import map_slices
from nearkin.estimators.auto.kernels import allocate_kriging_workspace, compute_kriging_weights
from nearkin.search.index import Index
from nearkin.search.results import Neighbors

MIN_QUERIES_PER_THREAD = 128
QUERY_BATCH_SIZE = 4096


def take_nearest(neighbors: Neighbors, k: int) -> Neighbors:
    """Return a view of each query's first `k` neighbors."""
    return Neighbors(neighbors.distances[:, :k], neighbors.indices[:, :k])


def compute_tapered_weights(neighbors: Neighbors, k: int) -> Float64Array:
    """Return weights, shape (n_queries, k), that decrease to 0 at the next neighbor's distance.

    Without a next neighbor, the last one sets that distance.
    """
    # The factor leaves a positive weight to the neighbors that tie with that distance.
    bandwidths = neighbors.distances[:, : k + 1][:, -1:] * 1.0001
    weights = (1 - neighbors.distances[:, :k] / np.where(bandwidths > 0, bandwidths, 1)) ** 2
    return weights / weights.sum(axis=1, keepdims=True)


def solve_kriging_weights(
    index: Index, neighbors: Neighbors, noise_levels: Sequence[float]
) -> Float64Array:
    """Return the ordinary kriging weights, shape (n_noise_levels, n_queries, k).

    They are optimal if the target varies smoothly with distance. Clustered neighbors share their
    weight, and one behind another may get a negative one, which lets an estimate follow a trend.
    """
    n_queries, k = neighbors.indices.shape
    points = np.asarray(index.points)
    is_euclidean = index.metric == "euclidean"
    noise_array = np.array(noise_levels, np.float32)

    def solve_batch(batch: slice) -> Float64Array:
        contiguous = Neighbors(neighbors.distances[batch].copy(), neighbors.indices[batch].copy())
        workspace = allocate_kriging_workspace(index.n_features, k)
        weights = np.empty((len(noise_levels), len(contiguous.indices), k))
        compute_kriging_weights(points, is_euclidean, contiguous, noise_array, workspace, weights)
        return weights / weights.sum(axis=2, keepdims=True)

    batches = map_slices(
        solve_batch, n_queries, index.n_jobs, MIN_QUERIES_PER_THREAD, QUERY_BATCH_SIZE
    )
    return np.concatenate(batches, axis=1)
