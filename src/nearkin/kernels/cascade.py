"""The prefixes of the cascade, and the reranking of its approximate search."""

import math

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.candidate_buffer import CandidateBuffer, prune_candidates
from nearkin.kernels.collectors import Collector, push_candidate
from nearkin.kernels.distance import (
    DenseRows,
    Euclidean,
    KernelMetric,
    compute_distance,
    reduce_lanes,
)
from nearkin.kernels.int8_dot import InstructionSet, configure_thread
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.quantization import (
    ERROR,
    FLOAT32_MARGIN,
    NORM,
    SCALE,
    QuantizedQueries,
)
from nearkin.kernels.reranking import (
    CascadeReranker,
    bound_code_distance,
    prefetch_codes,
)
from nearkin.kernels.simd import (
    LANE_COUNT,
    TILE_SIZE,
    assume_nonnegative,
    load_float64,
    maximum,
    prefetch,
    prefetch_row,
    splat_float64,
    store_vector,
)
from nearkin.kernels.tiles import Int8Prefilter, QueryBatch, gather_group, sum_tile

# In candidates.
CODE_PREFETCH_DISTANCE = 8
ROW_PREFETCH_DISTANCE = 3


@kernel
def project_codes(
    axes: Int8Prefilter,
    batch: QueryBatch,
    indices: NDArray[np.int64],
    prefixes: NDArray[np.float64],
) -> None:
    """Write the prefix of each of `indices`: its products with `axes`, then its residual's norm.

    The last row of `axes` is padding, and `axes.coordinate_scale` multiplies the others.
    """
    configure_thread(axes.instruction_set)
    group = batch.group
    prefix_length = prefixes.shape[1]
    for start in range(0, len(indices), TILE_SIZE):
        group_indices = indices[start : start + TILE_SIZE]
        gather_group(batch, group_indices)
        for tile in range(len(axes.tiles.codes)):
            sum_tile(axes.metric, axes, tile, group, len(group_indices), tile)
        for slot in range(len(group_indices)):
            scale, _, norm = batch.quantized.terms[group_indices[slot]]
            squares = splat_float64(0.0)
            for axis in range(0, prefix_length, LANE_COUNT):
                tile = axis >> 5
                lane = axis & (TILE_SIZE - 1)
                sums = load_float64(group.sums, (tile * TILE_SIZE + slot) * TILE_SIZE + lane)
                scales = load_float64(axes.tiles.terms[tile, SCALE], lane)
                products = sums * scales * (scale * axes.coordinate_scale)
                squares = squares + products * products
                store_vector(prefixes[start + slot], axis, products)
            squared_residual = maximum(norm - reduce_lanes(Euclidean(), squares), 0.0)
            prefixes[start + slot, prefix_length - 1] = math.sqrt(squared_residual)


@kernel
def add_code_errors(codes: QuantizedQueries, prefix_codes: QuantizedQueries) -> None:
    """Make each error in `prefix_codes` bound the distance to the prefix of the exact vector."""
    for index in range(len(codes.terms)):
        rounding_error = FLOAT32_MARGIN * math.sqrt(codes.terms[index, NORM])
        is_quantized = prefix_codes.terms[index, NORM] < math.inf
        prefix_codes.terms[index, ERROR] += (
            codes.terms[index, ERROR] + rounding_error if is_quantized else 0.0
        )


@inline
def _get_upcoming_id(
    candidates: CandidateBuffer, query_index: int, next_index: int, slot: int
) -> int:
    """Return the row in `slot`, which continues into the candidates of the query `next_index`."""
    overflow = slot - candidates.counts[query_index]
    if overflow < 0:
        return candidates.row_ids[query_index, assume_nonnegative(slot)]
    if overflow < candidates.counts[next_index]:
        return candidates.row_ids[next_index, assume_nonnegative(overflow)]
    return candidates.row_ids[query_index, 0]


@kernel
def refine_candidates(
    instruction_set: InstructionSet,
    reranker: CascadeReranker,
    order: NDArray[np.int64],
    candidates: CandidateBuffer,
    k: int,
    error_factor: float,
) -> None:
    """Keep each query's `k` nearest candidates by the codes of all features, and near ties."""
    for query_index in order:
        prune_candidates(candidates, query_index, candidates.k, 0.0)
    for position in range(len(order)):
        query_index = assume_nonnegative(order[position])
        next_index = assume_nonnegative(order[min(position + 1, len(order) - 1)])
        prefetch_row(reranker.query_codes.codes, next_index)
        prefetch_row(candidates.row_ids, next_index)
        error_sum = 0.0
        for slot in range(candidates.counts[query_index]):
            upcoming_slot = slot + CODE_PREFETCH_DISTANCE
            prefetch_codes(
                reranker, _get_upcoming_id(candidates, query_index, next_index, upcoming_slot)
            )
            squared_distance, error = bound_code_distance(
                reranker, instruction_set, candidates.row_ids[query_index, slot], query_index
            )
            candidates.estimates[query_index, slot] = math.sqrt(maximum(squared_distance, 0.0))
            error_sum += error
        band = 2 * error_factor * error_sum / max(1, candidates.counts[query_index])
        prune_candidates(candidates, query_index, k, band)


@kernel
def push_candidates(
    metric: KernelMetric,
    rows: DenseRows,
    queries: DenseRows,
    order: NDArray[np.int64],
    candidates: CandidateBuffer,
    collector: Collector,
) -> None:
    """Push the rows in `candidates` with their exact distances, for the queries in `order`."""
    for position in range(len(order)):
        query_index = assume_nonnegative(order[position])
        next_index = assume_nonnegative(order[min(position + 1, len(order) - 1)])
        prefetch_row(queries.values, next_index)
        prefetch(candidates.row_ids[next_index], 0)
        for slot in range(candidates.counts[query_index]):
            upcoming_slot = slot + ROW_PREFETCH_DISTANCE
            prefetch_row(
                rows.values, _get_upcoming_id(candidates, query_index, next_index, upcoming_slot)
            )
            row_id = assume_nonnegative(candidates.row_ids[query_index, slot])
            distance = compute_distance(metric, rows, row_id, queries, query_index)
            push_candidate(collector, query_index, distance, row_id)
