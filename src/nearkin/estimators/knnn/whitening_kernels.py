"""Kernels for the covariances of many small neighborhoods, and for whitened differences.

The matrices are too small to vectorize one by one, so the last axis of each array, the lane, runs
over them: `[i, j, neighborhood * n_blocks + block]`. No lane depends on another.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, NumericArray
from nearkin.estimators.knnn.feature_blocks import FeatureBlocks
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.linalg import (
    BatchedSystem,
    add_products,
    factorize_cholesky,
    invert_cholesky_factors,
)

LANE_BATCH_SIZE = 128  # This many 5 × 5 matrices fit the L1 cache.
_MAX_JACOBI_SWEEPS = 30
_SQUARED_JACOBI_TOLERANCE = 1e-28  # Relative to the product of the two diagonal entries.


class ScoredPairs(NamedTuple):
    """Pairs of a query and a training row, grouped by training row.

    The pairs of `row_ids[i]` are `offsets[i]:offsets[i + 1]`.
    """

    row_ids: Int64Array
    offsets: Int64Array
    query_indices: Int64Array
    scores: Float64Array


@inline
def _fill_lanes(out: Float64Array, value: float) -> None:
    for lane in range(len(out)):
        out[lane] = value


@inline
def _gather_features(
    points: NumericArray,
    row_ids: Int64Array,
    features: NDArray[np.uint64],
    multipliers: Float64Array,
    out: Float64Array,
) -> None:
    """Write one scaled feature per block for each of `row_ids` to consecutive lanes of `out`."""
    for position in range(len(row_ids)):
        row = points[row_ids[position]]
        lanes = out[position * len(features) :]
        for block in range(len(features)):
            lanes[block] = row[features[block]] * multipliers[block]


@kernel
def accumulate_covariances(
    points: NumericArray,
    neighbor_indices: Int64Array,
    blocks: FeatureBlocks,
    workspace: Float64Array,
    out: Float64Array,
) -> None:
    """Add the covariance of each neighborhood and block to the lower triangles in `out`.

    It uses Welford's algorithm. `workspace` has shape (3, block_size, n_lanes >= n_blocks).
    """
    features = blocks.features
    multipliers = blocks.multipliers
    block_size, n_blocks = features.shape
    neighborhood_size = neighbor_indices.shape[1]
    origins = workspace[0]
    means = workspace[1]
    deltas = workspace[2]
    batch_size = workspace.shape[2] // n_blocks
    for batch_start in range(0, len(neighbor_indices), batch_size):
        batch = neighbor_indices[batch_start : batch_start + batch_size]
        start = batch_start * n_blocks
        stop = (batch_start + len(batch)) * n_blocks
        for i in range(block_size):
            _gather_features(points, batch[:, 0], features[i], multipliers[i], origins[i])
            _fill_lanes(means[i, : stop - start], 0.0)
        for rank in range(1, neighborhood_size):
            mean_weight = 1 / (rank + 1)
            covariance_weight = rank * mean_weight / (neighborhood_size - 1)
            for i in range(block_size):
                _gather_features(points, batch[:, rank], features[i], multipliers[i], deltas[i])
                delta = deltas[i]
                mean = means[i]
                origin = origins[i]
                for lane in range(stop - start):
                    delta[lane] = (delta[lane] - origin[lane]) - mean[lane]
                    mean[lane] += delta[lane] * mean_weight
                for j in range(i + 1):
                    add_products(out[i, j, start:stop], covariance_weight, delta, deltas[j])


@kernel
def compute_cholesky_whitening(
    workspace: Float64Array, max_condition: float, is_singular: BoolArray
) -> int:
    """Write the inverse Cholesky factors of `workspace[0]` to `workspace[1]`, which is zero.

    `workspace[2, 0, 0]` receives an estimate of each condition number that is 1 to block_size²
    times too large, or NaN if there is no factor. Lanes whose estimate is not below
    `max_condition` are marked in `is_singular`, and their count is returned.
    """
    covariances = workspace[0]
    inverse = workspace[1]
    factor = workspace[2]
    block_size = len(covariances)
    system = BatchedSystem(covariances, factor, inverse, block_size)
    factorize_cholesky(system)
    invert_cholesky_factors(system)
    # The estimate is trace(C) trace(C⁻¹).
    conditions = factor[0, 0]
    _fill_lanes(conditions, 0.0)
    for i in range(block_size):
        for j in range(i + 1):
            add_products(conditions, 1.0, inverse[i, j], inverse[i, j])
    singular_count = 0
    for lane in range(len(conditions)):
        trace = 0.0
        for i in range(block_size):
            trace += covariances[i, i, lane]
        conditions[lane] *= trace
        is_singular[lane] = not conditions[lane] < max_condition
        singular_count += is_singular[lane]
    return singular_count


@inline
def _compute_jacobi_rotations(
    entry: Float64Array,
    upper_diagonal: Float64Array,
    lower_diagonal: Float64Array,
    cosines: Float64Array,
    sines: Float64Array,
) -> int:
    """Zero the off-diagonal `entry`, update its diagonal entries, and count the lanes rotated."""
    rotation_count = 0
    for lane in range(len(entry)):
        value = entry[lane]
        half_difference = 0.5 * (lower_diagonal[lane] - upper_diagonal[lane])
        diagonal_product = abs(upper_diagonal[lane] * lower_diagonal[lane])
        is_significant = value * value > _SQUARED_JACOBI_TOLERANCE * diagonal_product
        radius = np.sqrt(half_difference * half_difference + value * value)
        tangent = value / (half_difference + np.copysign(radius, half_difference))
        tangent = tangent if is_significant else 0.0
        cosines[lane] = 1 / np.sqrt(1 + tangent * tangent)
        sines[lane] = tangent * cosines[lane]
        upper_diagonal[lane] -= tangent * value
        lower_diagonal[lane] += tangent * value
        entry[lane] = 0.0
        rotation_count += is_significant
    return rotation_count


@inline
def _apply_rotations(
    left: Float64Array, right: Float64Array, cosines: Float64Array, sines: Float64Array
) -> None:
    for lane in range(len(left)):
        x = left[lane]
        y = right[lane]
        left[lane] = cosines[lane] * x - sines[lane] * y
        right[lane] = sines[lane] * x + cosines[lane] * y


@kernel
def diagonalize_matrices(
    matrices: Float64Array, workspace: Float64Array, eigenvectors: Float64Array
) -> None:
    """Leave the eigenvalues of `matrices` on their diagonals, by Jacobi's method.

    The rows of `eigenvectors`, which is zero, receive the eigenvectors. `workspace` has shape
    (2, LANE_BATCH_SIZE).
    """
    size = len(matrices)
    cosines = workspace[0]
    sines = workspace[1]
    for start in range(0, matrices.shape[2], LANE_BATCH_SIZE):
        lanes = slice(start, start + LANE_BATCH_SIZE)
        for i in range(size):
            _fill_lanes(eigenvectors[i, i, lanes], 1.0)
        for _ in range(_MAX_JACOBI_SWEEPS):
            rotation_count = 0
            for j in range(1, size):
                for i in range(j):
                    rotation_count += _compute_jacobi_rotations(
                        matrices[j, i, lanes],
                        matrices[i, i, lanes],
                        matrices[j, j, lanes],
                        cosines,
                        sines,
                    )
                    for m in range(size):
                        left = eigenvectors[i, m, lanes]
                        right = eigenvectors[j, m, lanes]
                        _apply_rotations(left, right, cosines, sines)
                        if m != i and m != j:
                            left = matrices[max(i, m), min(i, m), lanes]
                            right = matrices[max(j, m), min(j, m), lanes]
                            _apply_rotations(left, right, cosines, sines)
            if rotation_count == 0:
                break


@kernel
def group_pairs_by_row(neighbor_indices: Int64Array, order: Int64Array, out: Int64Array) -> int:
    """Write the three index arrays of `ScoredPairs` to `out`, and count the distinct rows.

    `order` sorts the flattened `neighbor_indices`. `out` has shape (3, len(order) + 1).
    """
    row_ids = out[0]
    offsets = out[1]
    query_indices = out[2]
    row_count = 0
    for pair in range(len(order)):
        query_indices[pair], rank = divmod(order[pair], neighbor_indices.shape[1])
        row_id = neighbor_indices[query_indices[pair], rank]
        if row_count == 0 or row_id != row_ids[row_count - 1]:
            row_ids[row_count] = row_id
            offsets[row_count] = pair
            row_count += 1
    offsets[row_count] = len(order)
    return row_count


@kernel
def add_block_scores(
    points: NumericArray,
    queries: Float64Array,
    pairs: ScoredPairs,
    blocks: FeatureBlocks,
    whitening: Float64Array,
    is_singular: BoolArray,
    p: int,
    difference: Float64Array,
) -> None:
    """Add the score of each block, times the block size, to the score of each pair.

    `difference` is scratch of shape (block_size,).
    """
    block_size, n_blocks = blocks.features.shape
    for position in range(len(pairs.row_ids)):
        row = points[pairs.row_ids[position]]
        for pair in range(pairs.offsets[position], pairs.offsets[position + 1]):
            query = queries[pairs.query_indices[pair]]
            score = 0.0
            for block in range(n_blocks):
                lane = np.uint64(position * n_blocks + block)
                total = 0.0
                for i in range(block_size):
                    feature = blocks.features[i, block]
                    difference[i] = (query[feature] - row[feature]) * blocks.multipliers[i, block]
                if is_singular[lane]:
                    for i in range(block_size):
                        total += difference[i] * difference[i]
                    score += np.sqrt(total * block_size) * blocks.scale
                    continue
                for i in range(block_size):
                    whitened = 0.0
                    for j in range(block_size if p == 1 else i + 1):
                        whitened += whitening[i, j, lane] * difference[j]
                    total += abs(whitened) if p == 1 else whitened * whitened
                score += total if p == 1 else np.sqrt(total * block_size)
            pairs.scores[pair] += score
