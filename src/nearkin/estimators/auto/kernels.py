"""Ordinary kriging: neighbor weights that account for the covariance between the neighbors."""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, NumericArray
from nearkin.kernels.exponential import compute_negative_exp
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.linalg import TiledSystem, factorize_cholesky, substitute_backward
from nearkin.kernels.simd import (
    TILE_SIZE,
    absolute,
    load_float32,
    minimum,
    splat_float32,
    sqrt,
    store_vector,
)
from nearkin.search.results import Neighbors

# A system has a column for each neighbor, and two right-hand sides.
_COLUMN_COUNT = 2 * TILE_SIZE
MAX_KRIGING_NEIGHBORS = _COLUMN_COUNT - 2
_QUERY_COLUMN = _COLUMN_COUNT - 2  # Each neighbor's covariance with the query.
_ONES_COLUMN = _COLUMN_COUNT - 1  # The constraint that the weights sum to 1.
_MAX_DECAY_RATE = 1e30  # Finite in float32, for a query that coincides with all its neighbors.


class KrigingWorkspace(NamedTuple):
    """Scratch arrays of one thread, each with `_COLUMN_COUNT` columns."""

    coordinates: Float32Array  # A row for each feature, and a column for each neighbor.
    covariance: Float32Array  # A row for each neighbor.
    factor: Float32Array  # A row for each neighbor.


def allocate_kriging_workspace(n_features: int, k: int) -> KrigingWorkspace:
    """Return the workspace for `k` neighbors, at most `MAX_KRIGING_NEIGHBORS`."""
    return KrigingWorkspace(
        coordinates=np.zeros((n_features, _COLUMN_COUNT), np.float32),
        covariance=np.zeros((k, _COLUMN_COUNT), np.float32),
        factor=np.zeros((k, _COLUMN_COUNT), np.float32),
    )


@inline
def _compute_covariance_row(
    workspace: KrigingWorkspace, row: int, is_euclidean: bool, decay_rate: float
) -> None:
    """Compute the covariance of neighbor `row` with itself and each later neighbor."""
    coordinates = workspace.coordinates
    for column in range(row - row % TILE_SIZE, _COLUMN_COUNT, TILE_SIZE):
        sums = splat_float32(0)
        for feature in range(len(coordinates)):
            tile = load_float32(coordinates, feature * _COLUMN_COUNT + column)
            differences = tile - coordinates[feature, row]
            sums = sums + (differences * differences if is_euclidean else absolute(differences))
        distances = sqrt(sums) if is_euclidean else sums
        covariances = compute_negative_exp(minimum(distances * decay_rate, 1.0))
        store_vector(workspace.covariance, row * _COLUMN_COUNT + column, covariances)


@inline
def _solve_weights(system: TiledSystem, weights: Float64Array) -> None:
    """Solve for `weights`, with the Lagrange multiplier that makes them sum to 1."""
    factorize_cholesky(system)
    factor = system.factor
    unconstrained_sum = 0.0
    sum_per_multiplier = 0.0
    for row in range(system.size):
        unconstrained_sum += factor[row, _QUERY_COLUMN] * factor[row, _ONES_COLUMN]
        sum_per_multiplier += factor[row, _ONES_COLUMN] * factor[row, _ONES_COLUMN]
    multiplier = (1 - unconstrained_sum) / sum_per_multiplier
    for row in range(system.size):
        weights[row] = factor[row, _QUERY_COLUMN] + multiplier * factor[row, _ONES_COLUMN]
    substitute_backward(system, weights)


@kernel
def compute_kriging_weights(
    points: NumericArray,
    is_euclidean: bool,
    neighbors: Neighbors,
    noise_levels: Float32Array,
    workspace: KrigingWorkspace,
    out: Float64Array,
) -> None:
    """Write the weights of `neighbors` to `out`, shape (n_noise_levels, n_queries, k).

    The covariance is exponential in the Euclidean or Manhattan distance, and falls to 1/e across
    the diameter of the query's neighborhood.
    """
    k = out.shape[2]
    coordinates, covariance, factor = workspace
    for query in range(out.shape[1]):
        diameter = 2 * neighbors.distances[query, k - 1]
        decay_rate = min(1 / diameter, _MAX_DECAY_RATE)
        for rank in range(k):
            for feature in range(len(coordinates)):
                coordinates[feature, rank] = points[neighbors.indices[query, rank], feature]
        for rank in range(k):
            _compute_covariance_row(workspace, rank, is_euclidean, decay_rate)
            exponent = neighbors.distances[query, rank] * decay_rate
            covariance[rank, _QUERY_COLUMN] = compute_negative_exp(exponent)
            covariance[rank, _ONES_COLUMN] = 1
        for level in range(len(noise_levels)):
            system = TiledSystem(covariance, factor, k, noise_levels[level])
            _solve_weights(system, out[level, query])
