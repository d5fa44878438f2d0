"""Estimation, from the codes, of each query's nearest rows, so that they are reranked first.

Their distances then prune nearly all other rows. A wrong estimate costs only time.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.distance import InnerProduct, KernelMetric
from nearkin.kernels.jit import generic, inline
from nearkin.kernels.quantization import SCALE, THRESHOLD, compute_query_terms
from nearkin.kernels.simd import (
    TILE_SIZE,
    compare_greater_equal,
    count_set_bits,
    load_float32,
    minimum,
    multiply_add,
    splat_float32,
    store_vector,
)
from nearkin.kernels.tiles import (
    OFFSET,
    SLOPE,
    Int8Prefilter,
    QueryBatch,
    QueryGroup,
    load_row_terms,
    load_sums,
    sum_tile,
)


@inline
def count_seed_tiles(
    prefilter: Int8Prefilter, group: QueryGroup, tile_count: int, seed_count: int
) -> int:
    """Return how many tiles to seed from: more for long rows, whose distances cost more."""
    quad_count = prefilter.tiles.codes.shape[1]
    seed_tile_count = min(tile_count, len(group.sums), seed_count * (3 + quad_count // 4))
    return seed_tile_count if 2 * seed_count <= seed_tile_count * TILE_SIZE else 0


@inline
def _as_float32(key: int) -> float:
    """Return the float32 of rank `key` among all 2**32, with infinity in place of NaN."""
    bits = key ^ (0x80000000 if key >> 31 else 0xFFFFFFFF)
    return minimum(np.uint32(bits).view(np.float32), math.inf)


@inline
def _select_kth_minimum(group: QueryGroup, n_queries: int, set_count: int, seed_count: int) -> None:
    """Write to `row_masks` the key of each query's `seed_count`-th minimum, rounded up.

    This is a binary search on the bits of the keys that `_as_float32` converts.
    """
    for query_slot in range(n_queries):
        group.row_masks[query_slot] = 0xFFFFFFFF
    for bit in range(31, 14, -1):
        for query_slot in range(n_queries):
            pivot = _as_float32(group.row_masks[query_slot] ^ (1 << bit))
            rank = 0
            for start in range(query_slot * set_count, (query_slot + 1) * set_count, TILE_SIZE):
                rank += count_set_bits(
                    compare_greater_equal(pivot, load_float32(group.minima, start))
                )
            group.row_masks[query_slot] ^= (rank >= seed_count) << bit


@generic
def _compute_base_offset(metric: KernelMetric, batch: QueryBatch, query_index: int) -> float:
    """Return the origin of the binary search: the offset with which a duplicate query passes."""
    return compute_query_terms(metric, batch.quantized, query_index, 0.0)[1]


@_compute_base_offset.register(InnerProduct)
def _(metric: InnerProduct, batch: QueryBatch, query_index: int) -> float:
    return 0.0


@inline
def estimate_initial_thresholds(
    prefilter: Int8Prefilter,
    tile_range: tuple[int, int],
    batch: QueryBatch,
    query_indices: NDArray[np.int64],
    seed_count: int,
) -> None:
    """Buffer the sums of `tile_range`, and tighten each query to pass about `seed_count` rows."""
    group = batch.group
    group_size = len(query_indices)
    # In each of `set_count` disjoint sets of rows, a query keeps the least offset that one needs.
    set_count = -(-2 * seed_count // TILE_SIZE) * TILE_SIZE
    for start in range(0, group_size * set_count, TILE_SIZE):
        store_vector(group.minima, start, splat_float32(math.inf))
    for buffer_index in range(tile_range[1] - tile_range[0]):
        tile = tile_range[0] + buffer_index
        first_set = buffer_index * TILE_SIZE % set_count
        sum_tile(prefilter.metric, prefilter, tile, group, group_size, buffer_index)
        scales = load_row_terms(prefilter.tiles, tile, SCALE)
        thresholds = load_row_terms(prefilter.tiles, tile, THRESHOLD)
        for query_slot in range(group_size):
            products = load_sums(group, buffer_index, query_slot) * scales
            start = query_slot * set_count + first_set
            offsets = multiply_add(products, -group.terms[SCALE, query_slot], thresholds)
            store_vector(group.minima, start, minimum(offsets, load_float32(group.minima, start)))
    for query_slot in range(group_size):
        base_offset = _compute_base_offset(prefilter.metric, batch, query_indices[query_slot])
        for start in range(query_slot * set_count, (query_slot + 1) * set_count, TILE_SIZE):
            store_vector(group.minima, start, load_float32(group.minima, start) - base_offset)
    _select_kth_minimum(group, group_size, set_count, seed_count)
    for query_slot in range(group_size):
        base_offset = _compute_base_offset(prefilter.metric, batch, query_indices[query_slot])
        offset = base_offset + _as_float32(group.row_masks[query_slot])
        group.terms[SLOPE, query_slot] = 0
        group.terms[OFFSET, query_slot] = minimum(offset, group.terms[OFFSET, query_slot])
