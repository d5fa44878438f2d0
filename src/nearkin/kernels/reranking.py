"""Rerankers: what a scan does with a row that passes its prefilter."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.candidate_buffer import CandidateBuffer
from nearkin.kernels.collectors import Collector, get_threshold
from nearkin.kernels.distance import DenseRows, compute_distance, to_coordinate_radius
from nearkin.kernels.int8_dot import InstructionSet
from nearkin.kernels.jit import generic, inline
from nearkin.kernels.quantization import (
    ERROR,
    FLOAT32_MARGIN,
    NORM,
    SCALE,
    TERM_COUNT,
    THRESHOLD,
    UNDERFLOW_MARGIN,
    QuantizedQueries,
    QuantizedTiles,
    scale_radius,
)
from nearkin.kernels.row_dot import sum_row_products
from nearkin.kernels.simd import (
    CACHE_LINE_BYTES,
    TILE_SIZE,
    assume_nonnegative,
    count_trailing_zeros,
    minimum,
    prefetch,
    prefetch_row,
)
from nearkin.kernels.tiles import Int8Prefilter, QueryBatch


class CascadeReranker(NamedTuple):
    """Tests the codes of all features before the exact distance."""

    rows: DenseRows
    row_codes: QuantizedQueries
    # The index in `row_codes` of each row id from `first_id` on. Empty if the ids have no gaps.
    code_indices: NDArray[np.int64]
    first_id: int
    query_codes: QuantizedQueries


class PrefixEstimator(NamedTuple):
    """Takes the distance between a tile's codes and a query's for the distance of the row."""


type Reranker = DenseRows | CascadeReranker | PrefixEstimator


class Candidate(NamedTuple):
    """A row and a query that passed the prefilter."""

    row_id: int
    tile: int
    lane: int
    query_index: int
    query_slot: int
    buffer_index: int  # Of their sum in `QueryGroup.sums`.


@inline
def compute_scaled_radius(
    prefilter: Int8Prefilter, collector: Collector, query_index: int
) -> float:
    """Return the collector's threshold as a radius in scaled coordinates."""
    radius = to_coordinate_radius(prefilter.metric, get_threshold(collector, query_index))
    return scale_radius(prefilter.metric, radius, prefilter.coordinate_scale)


@inline
def _get_code_index(reranker: CascadeReranker, row_id: int) -> int:
    offset = assume_nonnegative(row_id - reranker.first_id)
    return assume_nonnegative(
        reranker.code_indices[offset] if len(reranker.code_indices) else offset
    )


@inline
def prefetch_codes(reranker: CascadeReranker, row_id: int) -> None:
    """Start loading what `bound_code_distance` reads of a row."""
    code_index = _get_code_index(reranker, row_id)
    prefetch(reranker.row_codes.terms, code_index * TERM_COUNT + 1)
    prefetch_row(reranker.row_codes.codes, code_index)


@inline
def bound_code_distance(
    reranker: CascadeReranker, instruction_set: InstructionSet, row_id: int, query_index: int
) -> tuple[float, float]:
    """Return the squared distance between the codes of all features, rounded down, and their error.

    It is infinite if the row or the query is too large to quantize.
    """
    code_index = _get_code_index(reranker, row_id)
    row_terms = reranker.row_codes.terms[code_index]
    query_terms = reranker.query_codes.terms[query_index]
    code_product = sum_row_products(
        instruction_set,
        reranker.query_codes.codes[query_index],
        reranker.row_codes.codes[code_index],
    )
    norms = (row_terms[NORM] + query_terms[NORM]) * (1 - FLOAT32_MARGIN)
    squared_distance = norms - 2 * row_terms[SCALE] * query_terms[SCALE] * code_product
    return squared_distance, row_terms[ERROR] + query_terms[ERROR]


@generic
def prefetch_tile(reranker: DenseRows, tiles: QuantizedTiles, tile: int) -> None:
    """Start loading what the candidates of a tile will need, whichever they are."""


@prefetch_tile.register(CascadeReranker, PrefixEstimator)
def _(reranker: CascadeReranker | PrefixEstimator, tiles: QuantizedTiles, tile: int) -> None:
    for lane in range(0, TILE_SIZE + 1, CACHE_LINE_BYTES // 8):
        prefetch(tiles.row_ids, tile * TILE_SIZE + lane)


@generic
def prefetch_candidates(
    reranker: Reranker, tiles: QuantizedTiles, tile: int, row_mask: int
) -> None:
    """Start loading the rows of a tile that have a bit in `row_mask`, so that the waits overlap."""


@prefetch_candidates.register(CascadeReranker)
def _(reranker: CascadeReranker, tiles: QuantizedTiles, tile: int, row_mask: int) -> None:
    remaining = row_mask
    while remaining:
        row_slot = assume_nonnegative(tile * TILE_SIZE + count_trailing_zeros(remaining))
        remaining &= remaining - 1
        prefetch_codes(reranker, tiles.row_ids[row_slot])


@generic
def rerank_row(
    reranker: DenseRows,
    prefilter: Int8Prefilter,
    batch: QueryBatch,
    collector: Collector,
    candidate: Candidate,
) -> tuple[bool, float]:
    """Return whether to push the candidate to `collector`, and its distance."""
    row_id = candidate.row_id
    return True, compute_distance(
        prefilter.metric, reranker, row_id, batch.queries, candidate.query_index
    )


@rerank_row.register(CascadeReranker)
def _(
    reranker: CascadeReranker,
    prefilter: Int8Prefilter,
    batch: QueryBatch,
    collector: Collector,
    candidate: Candidate,
) -> tuple[bool, float]:
    squared_distance, error = bound_code_distance(
        reranker, prefilter.instruction_set, candidate.row_id, candidate.query_index
    )
    radius = compute_scaled_radius(prefilter, collector, candidate.query_index) + error
    if radius * radius * (1 + FLOAT32_MARGIN) + UNDERFLOW_MARGIN < squared_distance < math.inf:
        return False, 0.0
    return True, compute_distance(
        prefilter.metric, reranker.rows, candidate.row_id, batch.queries, candidate.query_index
    )


@rerank_row.register(PrefixEstimator)
def _(
    reranker: PrefixEstimator,
    prefilter: Int8Prefilter,
    batch: QueryBatch,
    collector: CandidateBuffer,
    candidate: Candidate,
) -> tuple[bool, float]:
    _, tile, lane, query_index, query_slot, buffer_index = candidate
    row_terms = prefilter.tiles.terms[tile]
    query_terms = batch.quantized.terms[query_index]
    scale = row_terms[SCALE, lane] * query_terms[SCALE]
    product = scale * batch.group.sums[buffer_index, query_slot, lane]
    squared_distance = 2 * (row_terms[THRESHOLD, lane] - product) + query_terms[NORM]
    # A row or a query that is too large to quantize makes it infinite or NaN.
    return True, minimum(math.sqrt(abs(squared_distance)), math.inf)
