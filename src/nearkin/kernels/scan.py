"""The prefiltered scan: an int8 dot product rejects most rows, and the rest are reranked."""

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import Collector, is_excluded, push_candidate
from nearkin.kernels.distance import is_min_distance
from nearkin.kernels.int8_dot import configure_thread
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.quantization import (
    ERROR,
    REJECT_ALL,
    SCALE,
    THRESHOLD,
    QuantizedTiles,
    compute_query_terms,
)
from nearkin.kernels.reranking import (
    Candidate,
    Reranker,
    compute_scaled_radius,
    prefetch_candidates,
    prefetch_tile,
    rerank_row,
)
from nearkin.kernels.simd import (
    TILE_SIZE,
    Vector,
    assume_nonnegative,
    compare_greater_equal,
    count_trailing_zeros,
    is_all_negative,
    multiply_add,
    splat_float32,
    store_vector,
)
from nearkin.kernels.threshold_seeding import count_seed_tiles, estimate_initial_thresholds
from nearkin.kernels.tiles import (
    OFFSET,
    SLOPE,
    Int8Prefilter,
    QueryBatch,
    QueryGroup,
    gather_group,
    load_row_terms,
    load_sums,
    sum_tile,
)

# The first tile, the tile to stop before, and the number of rows to seed each query with.
type ScanRange = tuple[int, int, int]
type _RowTerms = tuple[Vector, Vector, Vector]


@inline
def _update_query_terms(
    prefilter: Int8Prefilter,
    batch: QueryBatch,
    collector: Collector,
    query_index: int,
    query_slot: int,
) -> None:
    radius = compute_scaled_radius(prefilter, collector, query_index)
    slope, offset = compute_query_terms(prefilter.metric, batch.quantized, query_index, radius)
    batch.group.terms[SLOPE, query_slot] = slope
    batch.group.terms[OFFSET, query_slot] = offset


@inline
def _compute_margins(
    row_terms: _RowTerms, group: QueryGroup, buffer_index: int, query_slot: int
) -> Vector:
    """Return the margin by which each row of a tile passes one query's prefilter."""
    scales, errors, thresholds = row_terms
    slack = multiply_add(errors, group.terms[SLOPE, query_slot], group.terms[OFFSET, query_slot])
    slack = slack - thresholds
    products = load_sums(group, buffer_index, query_slot) * scales
    return multiply_add(products, group.terms[SCALE, query_slot], slack)


@inline
def _filter_tile(
    tiles: QuantizedTiles,
    tile: int,
    group: QueryGroup,
    n_queries: int,
    buffer_index: int,
    is_seed_pass: bool,
) -> tuple[int, int]:
    """Return a bit for each query, and for each row, with new candidates. Write `row_masks`."""
    row_terms = (
        load_row_terms(tiles, tile, SCALE),
        load_row_terms(tiles, tile, ERROR),
        load_row_terms(tiles, tile, THRESHOLD),
    )
    query_mask = all_rows_mask = 0
    # Testing whether any row passes is faster than finding which.
    for query_slot in range(n_queries):
        margins = _compute_margins(row_terms, group, buffer_index, query_slot)
        query_mask |= (not is_all_negative(margins)) << query_slot
    remaining = query_mask
    while remaining:
        query_slot = assume_nonnegative(count_trailing_zeros(remaining))
        remaining = remaining & (remaining - 1)
        row_mask = compare_greater_equal(
            _compute_margins(row_terms, group, buffer_index, query_slot), 0
        )
        row_mask &= ~np.int64(group.seeded_masks[buffer_index, query_slot])
        group.row_masks[query_slot] = group.seeded_masks[buffer_index, query_slot] = row_mask
        query_mask ^= (row_mask == 0) << query_slot
        all_rows_mask |= row_mask
    if not is_seed_pass:
        store_vector(group.seeded_masks, buffer_index * TILE_SIZE, splat_float32(0))
    return query_mask, all_rows_mask


@kernel
def scan_tiles(
    prefilter: Int8Prefilter,
    reranker: Reranker,
    scan_range: ScanRange,
    batch: QueryBatch,
    query_indices: NDArray[np.int64],
    collector: Collector,
) -> int:
    """Rerank and push the rows that pass the prefilter, and return their number.

    Row ids must increase within `scan_range`.
    """
    configure_thread(prefilter.instruction_set)
    group = batch.group
    start, stop, seed_count = scan_range
    seed_tile_count = count_seed_tiles(prefilter, group, stop - start, seed_count)
    rerank_count = 0
    for group_start in range(0, len(query_indices), TILE_SIZE):
        group_indices = query_indices[group_start : group_start + TILE_SIZE]
        group_size = len(group_indices)
        gather_group(batch, group_indices)
        # Seed tiles are visited twice: for the seeds, and then for their remaining candidates.
        for iteration in range(-seed_tile_count, stop - start):
            if iteration == 0 or iteration == -seed_tile_count:
                for query_slot in range(group_size):
                    _update_query_terms(
                        prefilter, batch, collector, group_indices[query_slot], query_slot
                    )
                if iteration < 0:
                    seed_range = start, start + seed_tile_count
                    estimate_initial_thresholds(
                        prefilter, seed_range, batch, group_indices, seed_count
                    )
            is_seed_pass = iteration < 0
            position = assume_nonnegative(iteration + seed_tile_count * is_seed_pass)
            tile = assume_nonnegative(start + position)
            buffer_index = assume_nonnegative(position if position < seed_tile_count else 0)
            prefetch_tile(reranker, prefilter.tiles, tile)
            if position >= seed_tile_count:
                sum_tile(prefilter.metric, prefilter, tile, group, group_size, buffer_index)
            query_mask, all_rows_mask = _filter_tile(
                prefilter.tiles, tile, group, group_size, buffer_index, is_seed_pass
            )
            prefetch_candidates(reranker, prefilter.tiles, tile, all_rows_mask)
            while query_mask:  # One loop over all pairs, so that only its exit is mispredicted.
                query_slot = assume_nonnegative(count_trailing_zeros(query_mask))
                query_index = assume_nonnegative(group_indices[query_slot])
                row_mask = np.int64(group.row_masks[query_slot])
                lane = assume_nonnegative(count_trailing_zeros(row_mask))
                row_id = assume_nonnegative(
                    prefilter.tiles.row_ids[assume_nonnegative(tile * TILE_SIZE + lane)]
                )
                group.row_masks[query_slot] = row_mask = row_mask & (row_mask - 1)
                query_mask = query_mask ^ ((row_mask == 0) << query_slot)
                if is_excluded(collector.row_filter, query_index, row_id):
                    continue
                rerank_count = rerank_count + 1
                candidate = Candidate(row_id, tile, lane, query_index, query_slot, buffer_index)
                is_near, distance = rerank_row(reranker, prefilter, batch, collector, candidate)
                if not is_near:
                    continue
                is_accepted = push_candidate(collector, query_index, distance, row_id)
                if is_min_distance(prefilter.metric, distance) & (not is_accepted):
                    # The top k are all at distance 0, so no later row can enter.
                    group.terms[OFFSET, query_slot] = REJECT_ALL
                elif not is_seed_pass:
                    _update_query_terms(prefilter, batch, collector, query_index, query_slot)
    return rerank_count
