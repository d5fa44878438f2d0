"""The exact distance to the k-th nearest of a few rows, without finding or sorting the others.

Squared distances are estimated in float32, and a bisection on their value brackets the k-th. Only
the rows within the rounding error of that bracket get an exact distance.
"""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.core.parallel import map_slices
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean, sum_terms
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import (
    TILE_SIZE,
    compare_greater_equal,
    count_set_bits,
    count_trailing_zeros,
    extract_lane,
    load_float32,
    maximum,
    multiply_add,
    splat_float32,
    store_vector,
)

_QUERY_BLOCK_SIZE = 16  # Even. A tile stays in the cache while so many queries pass over it.
_MAX_BRACKET_SIZE = 4  # Exact distances for so few rows cost less than another bisection step.
_INTERPOLATION_STEPS = 5
_FLOAT32_EPSILON = 2.0**-23
_UNDERFLOW_MARGIN = 2.0**-100  # It exceeds what the squares of 10**7 features lose to underflow.
_MIN_ELEMENTS_PER_THREAD = 2_000_000


class _Reference(NamedTuple):
    rows: DenseRows
    tiles: Float32Array  # Shape (n_tiles, n_features, TILE_SIZE), padded with NaN.
    k: int


class _Workspace(NamedTuple):
    estimates: Float32Array  # Shape (_QUERY_BLOCK_SIZE, n_tiles * TILE_SIZE).
    smallest_sums: Float64Array  # Shape (k + 1,).


def compute_kth_distances(
    points: Float32Array, queries: Float32Array, k: int, n_jobs: int | None
) -> Float64Array:
    """Return each query's distance to its k-th nearest row, after excluding one row at distance 0.

    The distances have the same bits as those of `Index.search`. `k` is less than `len(points)`,
    and no squared distance overflows float32.
    """
    n_samples, n_features = points.shape
    padded = np.full((-(-n_samples // TILE_SIZE) * TILE_SIZE, n_features), np.nan, np.float32)
    padded[:n_samples] = points
    tiles = np.ascontiguousarray(padded.reshape(-1, TILE_SIZE, n_features).transpose(0, 2, 1))
    reference = _Reference(DenseRows(padded, NO_NORMS), tiles, k)
    queries = np.ascontiguousarray(queries, np.float32)
    term_sums = np.empty(len(queries))

    def fill_chunk(chunk: slice) -> None:
        estimates = np.empty((_QUERY_BLOCK_SIZE, len(padded)), np.float32)
        workspace = _Workspace(estimates, np.empty(k + 1))
        chunk_queries = DenseRows(queries[chunk], NO_NORMS)
        _fill_kth_sums(Euclidean(), reference, chunk_queries, workspace, term_sums[chunk])

    min_chunk_size = 1 + _MIN_ELEMENTS_PER_THREAD // padded.size
    map_slices(fill_chunk, len(queries), n_jobs, min_chunk_size, 256 * min_chunk_size)
    return np.sqrt(term_sums)


@inline
def _estimate_sums(tiles: Float32Array, queries: Float32Array, estimates: Float32Array) -> None:
    """Fill `estimates` with squared distances. Two queries share each load."""
    n_features = tiles.shape[1]
    row_stride = estimates.shape[1]
    for tile in range(len(tiles)):
        for slot in range(0, len(queries), 2):
            first_query = queries[slot]
            second_query = queries[min(slot + 1, len(queries) - 1)]
            first_sums = second_sums = splat_float32(0.0)
            for feature in range(n_features):
                values = load_float32(tiles, (tile * n_features + feature) * TILE_SIZE)
                differences = values - first_query[feature]
                first_sums = multiply_add(differences, differences, first_sums)
                differences = values - second_query[feature]
                second_sums = multiply_add(differences, differences, second_sums)
            store_vector(estimates, slot * row_stride + tile * TILE_SIZE, first_sums)
            store_vector(estimates, (slot + 1) * row_stride + tile * TILE_SIZE, second_sums)


@inline
def _mask_at_most(estimates: Float32Array, offset: int, bound: float) -> int:
    return compare_greater_equal(splat_float32(bound), load_float32(estimates, offset))


@inline
def _count_at_most(estimates: Float32Array, bound: float) -> int:
    count = 0
    for offset in range(0, len(estimates), TILE_SIZE):
        count += count_set_bits(_mask_at_most(estimates, offset, bound))
    return count


@inline
def _bracket_rank(estimates: Float32Array, rank: int, tolerance: float) -> tuple[float, float]:
    """Return close bounds of the estimate at index `rank` in ascending order."""
    maxima = splat_float32(0.0)
    for offset in range(0, len(estimates), TILE_SIZE):
        maxima = maximum(load_float32(estimates, offset), maxima)
    low = high = 0.0
    for lane in range(TILE_SIZE):
        high = max(high, extract_lane(maxima, lane))
    low_count = step_count = 0
    high_count = len(estimates)
    while high_count - low_count > _MAX_BRACKET_SIZE and high - low > tolerance * high:
        # Interpolation is faster on smooth counts, but only bisection is sure to end soon.
        fraction = (rank + 1 - low_count) / (high_count - low_count + 1)
        middle = low + (high - low) * (fraction if step_count < _INTERPOLATION_STEPS else 0.5)
        step_count += 1
        count = _count_at_most(estimates, middle)
        if count <= rank:
            low = middle
            low_count = count
        else:
            high = middle
            high_count = count
    return low, high


@inline
def _select_sum(
    metric: Euclidean,
    reference: _Reference,
    queries: DenseRows,
    query: int,
    estimates: Float32Array,
    smallest_sums: Float64Array,
) -> float:
    """Return the exact squared distance of the k-th neighbor of one query."""
    rank = reference.k - 1
    tiny_count = 0
    for offset in range(0, len(estimates), TILE_SIZE):
        mask = _mask_at_most(estimates, offset, _UNDERFLOW_MARGIN)
        tiny_count += count_set_bits(mask)
        while mask and rank < reference.k:
            row_id = offset + count_trailing_zeros(mask)
            mask &= mask - 1
            rank += sum_terms(metric, reference.rows, row_id, queries, query) == 0
    # Twice the relative error of an estimate, with a margin for rounding the bounds to float32.
    tolerance = (reference.tiles.shape[1] + 8) * 2 * _FLOAT32_EPSILON
    low = 0.0
    high = _UNDERFLOW_MARGIN
    if tiny_count <= rank:
        low, high = _bracket_rank(estimates, rank, tolerance)
    low = low * (1 - tolerance) - _UNDERFLOW_MARGIN
    high = high * (1 + tolerance) + _UNDERFLOW_MARGIN
    rank -= _count_at_most(estimates, low)
    for slot in range(rank + 1):
        smallest_sums[slot] = np.inf
    for offset in range(0, len(estimates), TILE_SIZE):
        mask = _mask_at_most(estimates, offset, high) & ~_mask_at_most(estimates, offset, low)
        while mask:
            row_id = offset + count_trailing_zeros(mask)
            mask &= mask - 1
            term_sum = sum_terms(metric, reference.rows, row_id, queries, query)
            slot = rank
            while slot >= 0 and term_sum < smallest_sums[slot]:
                smallest_sums[slot] = max(term_sum, smallest_sums[slot - 1]) if slot else term_sum
                slot -= 1
    return smallest_sums[rank]


@kernel
def _fill_kth_sums(
    metric: Euclidean,
    reference: _Reference,
    queries: DenseRows,
    workspace: _Workspace,
    term_sums: Float64Array,
) -> None:
    for start in range(0, len(term_sums), _QUERY_BLOCK_SIZE):
        block = queries.values[start : start + _QUERY_BLOCK_SIZE]
        _estimate_sums(reference.tiles, block, workspace.estimates)
        for slot in range(len(block)):
            estimates = workspace.estimates[slot]
            term_sums[start + slot] = _select_sum(
                metric, reference, queries, start + slot, estimates, workspace.smallest_sums
            )
