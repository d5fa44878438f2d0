"""Search of sparse rows through an inverted index.

A pair's sum of terms is term_sum(query) + term_sum(row) - overlap, where only the columns that
both use add to the overlap. That form suffers from cancellation, so it is only a prefilter, and
the rows that pass are reranked. For the inner product, the sum is the negated overlap alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import (
    Collector,
    RadiusCollector,
    TopKCollector,
    flush_query,
    get_candidate_count,
    get_threshold,
    is_excluded,
    push_candidate,
)
from nearkin.kernels.distance import (
    MIN_SAFE_SUM,
    ORTHOGONALITY_TOLERANCE,
    Cosine,
    InnerProduct,
    Manhattan,
    compute_term,
    finalize_distance,
    to_coordinate_radius,
)
from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.simd import (
    LANE_COUNT,
    assume_nonnegative,
    compare_greater_equal,
    count_trailing_zeros,
    load_float64,
)
from nearkin.kernels.sort import NO_ROW
from nearkin.kernels.sparse_distance import (
    Jaccard,
    SparseMetric,
    SparseRows,
    SparseScratch,
    compute_sparse_distance,
    to_coordinate,
)

ROUNDING_MARGIN = 2.0**-50  # Relative, per term: eight times the error of one operation.
# If more than this fraction of the rows pass a query's prefilter, brute force is faster.
MAX_CANDIDATE_FRACTION = 1 / 16
# Without ties, about k log(n_rows / k) rows pass while the threshold tightens.
CANDIDATES_PER_NEIGHBOR = 8


class Postings(NamedTuple):
    """The rows that use each column. The most frequent columns are dense, for vectorized code."""

    offsets: NDArray[np.int64]
    row_ids: NDArray[np.uint32]
    values: NDArray[np.float64]
    dense_indices: NDArray[np.int64]  # Each list's index in `dense_columns`, or -1.
    dense_columns: NDArray[np.float64]  # [dense index, row]


@generic
def _compute_overlap(metric: SparseMetric, x: float, y: float) -> float:
    """Return `term(x) + term(y) - term(x - y)`."""
    return (2 * x) * y


@_compute_overlap.register(Manhattan)
def _(metric: Manhattan, x: float, y: float) -> float:
    return abs(x) + abs(y) - abs(x - y)


@_compute_overlap.register(InnerProduct)
def _(metric: InnerProduct, x: float, y: float) -> float:
    return x * y


@generic
def _get_term_sum_weight(metric: SparseMetric) -> float:
    """Return the factor of the two `term_sums` in a pair's sum of terms."""
    return 1.0


@_get_term_sum_weight.register(InnerProduct)
def _(metric: InnerProduct) -> float:
    return 0.0


@inline
def _add_dense_overlaps(
    metric: SparseMetric,
    columns: NDArray[np.float64],
    indices: NDArray[np.int64],
    values: NDArray[np.float64],
    overlaps: NDArray[np.float64],
) -> None:
    """Add the overlaps of `values` with `columns[indices]`."""
    # Four columns share a pass, because the stores to `overlaps` dominate the time.
    aligned_length = len(indices) - len(indices) % 4
    for start in range(0, aligned_length, 4):
        y0, y1 = columns[indices[start]], columns[indices[start + 1]]
        y2, y3 = columns[indices[start + 2]], columns[indices[start + 3]]
        x0, x1, x2, x3 = values[start], values[start + 1], values[start + 2], values[start + 3]
        for row in range(len(y0)):
            low_sum = _compute_overlap(metric, x0, y0[row]) + _compute_overlap(metric, x1, y1[row])
            overlaps[row] += low_sum + (
                _compute_overlap(metric, x2, y2[row]) + _compute_overlap(metric, x3, y3[row])
            )
    for slot in range(aligned_length, len(indices)):
        column = columns[indices[slot]]
        value = values[slot]
        for row_id in range(len(column)):
            overlaps[row_id] += _compute_overlap(metric, value, column[row_id])


@inline
def _compute_overlaps(
    metric: SparseMetric,
    postings: Postings,
    queries: SparseRows,
    query_index: int,
    list_indices: NDArray[np.int64],
    scratch: SparseScratch,
) -> None:
    """Write one query's overlap with every row to `scratch.overlaps`."""
    overlaps = scratch.overlaps
    overlaps[:] = 0
    dense_count = 0
    for entry in range(queries.offsets[query_index], queries.offsets[query_index + 1]):
        list_index = list_indices[entry]
        value = to_coordinate(metric, queries.values[entry], queries.inverse_norms[query_index])
        if list_index < 0:
            continue
        if postings.dense_indices[list_index] >= 0:
            scratch.dense_indices[dense_count] = postings.dense_indices[list_index]
            scratch.differences[dense_count] = value
            dense_count += 1
        start = postings.offsets[list_index]
        stop = postings.offsets[list_index + 1]
        row_ids = postings.row_ids[start:stop]
        values = postings.values[start:stop]
        for slot in range(len(row_ids)):
            overlaps[row_ids[slot]] += _compute_overlap(metric, value, values[slot])
    dense_indices = scratch.dense_indices[:dense_count]
    _add_dense_overlaps(
        metric, postings.dense_columns, dense_indices, scratch.differences, overlaps
    )


@generic
def _push_upper_bound(
    collector: TopKCollector, query_index: int, upper_bound: float, row_id: int
) -> None:
    """Insert `upper_bound` as a provisional distance, to lower the top-k threshold."""
    push_candidate(collector, query_index, upper_bound, row_id)


@_push_upper_bound.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int, upper_bound: float, row_id: int) -> None:
    pass


@generic
def _clear_provisional_candidates(collector: TopKCollector, query_index: int) -> None:
    """Reset the query's top-k buffer, and keep the k-th distance as its threshold."""
    threshold = get_threshold(collector, query_index)
    for slot in range(query_index * collector.k, (query_index + 1) * collector.k):
        collector.top_k.distances[slot] = threshold
        collector.top_k.row_ids[slot] = NO_ROW


@_clear_provisional_candidates.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int) -> None:
    pass


@inline
def _compute_sum_threshold(metric: SparseMetric, collector: Collector, query_index: int) -> float:
    """Return an upper bound on the sum of terms of any row that the collector accepts."""
    radius = to_coordinate_radius(metric, get_threshold(collector, query_index))
    term_sum = compute_term(metric, radius)
    return term_sum + abs(term_sum) * ROUNDING_MARGIN + MIN_SAFE_SUM


@generic
def _compute_strict_threshold(
    metric: SparseMetric, collector: Collector, query_index: int
) -> float:
    """Return that bound for a row that follows all provisional candidates, and so loses a tie."""
    return _compute_sum_threshold(metric, collector, query_index)


@_compute_strict_threshold.register(Cosine)
def _(metric: Cosine, collector: Collector, query_index: int) -> float:
    # Rows with no column in common tie at distance 1, and they may be nearly all the rows.
    if get_threshold(collector, query_index) == 1 and is_full(collector, query_index):
        return 2 * (1 - ORTHOGONALITY_TOLERANCE)
    return _compute_sum_threshold(metric, collector, query_index)


@generic
def is_full(collector: TopKCollector, query_index: int) -> bool:
    """Return whether the query has k neighbors."""
    return collector.top_k.row_ids[(query_index + 1) * collector.k - 1] != NO_ROW


@is_full.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int) -> bool:
    return False


@kernel
def search_sparse(
    metric: SparseMetric,
    rows: SparseRows,
    postings: Postings,
    queries: SparseRows,
    list_indices: NDArray[np.int64],
    scratch: SparseScratch,
    collector: Collector,
    is_deferred: NDArray[np.bool_],
) -> None:
    """Search all rows. `list_indices` has the posting list of each entry of `queries`, or -1.

    A query whose prefilter passes too many rows gets no neighbors, and is marked `is_deferred`.

    With m terms, the prefilter and the exact sum each err by under (m + 8) 2^-52 of the two
    `term_sums`. MIN_SAFE_SUM covers underflow. NaN fails every comparison, so it is never pruned.
    """
    margin = ROUNDING_MARGIN * (len(scratch.differences) + 8)
    lower_weight = _get_term_sum_weight(metric) - margin
    upper_weight = _get_term_sum_weight(metric) + margin
    overlaps = scratch.overlaps
    row_count = len(rows.row_ids)
    max_candidate_count = int(MAX_CANDIDATE_FRACTION * row_count) + CANDIDATES_PER_NEIGHBOR * min(
        get_candidate_count(collector), row_count
    )
    run_length = 0  # Of the deferred queries before this one.
    for query_index in range(len(queries.offsets) - 1):
        if run_length & (run_length - 1):  # The prefilter is tried again at each power of two.
            is_deferred[query_index] = True
            run_length += 1
            continue
        _compute_overlaps(metric, postings, queries, query_index, list_indices, scratch)
        query_sum = queries.term_sums[query_index]
        candidate_count = 0
        threshold = _compute_sum_threshold(metric, collector, query_index)
        for start in range(0, len(overlaps), LANE_COUNT):
            pair_sums = load_float64(rows.term_sums, start) + query_sum
            lower_bounds = pair_sums * lower_weight - load_float64(overlaps, start)
            mask = ~compare_greater_equal(lower_bounds, threshold)
            mask &= (1 << min(LANE_COUNT, row_count - start)) - 1
            if not mask:
                continue
            if candidate_count > max_candidate_count:
                is_deferred[query_index] = True
                break
            while mask:
                row = start + count_trailing_zeros(mask)
                mask = mask & (mask - 1)
                if is_excluded(collector.row_filter, query_index, rows.row_ids[row]):
                    continue
                scratch.candidates[candidate_count] = row
                candidate_count += 1
                pair_sum = rows.term_sums[row] + query_sum
                upper_bound = pair_sum * upper_weight - overlaps[row] + MIN_SAFE_SUM
                if upper_bound < threshold:
                    max_distance = finalize_distance(metric, upper_bound)
                    _push_upper_bound(collector, query_index, max_distance, rows.row_ids[row])
                    threshold = _compute_strict_threshold(metric, collector, query_index)
        run_length = run_length + 1 if is_deferred[query_index] else 0
        flush_query(collector, query_index)
        threshold = _compute_sum_threshold(metric, collector, query_index)
        _clear_provisional_candidates(collector, query_index)
        for row in scratch.candidates[: 0 if is_deferred[query_index] else candidate_count]:
            lower_bound = (rows.term_sums[row] + query_sum) * lower_weight - overlaps[row]
            if not lower_bound >= threshold:
                distance = compute_sparse_distance(metric, rows, row, queries, query_index, scratch)
                push_candidate(collector, query_index, distance, rows.row_ids[row])


@kernel
def search_sets(
    metric: Jaccard,
    rows: SparseRows,
    postings: Postings,
    queries: SparseRows,
    list_indices: NDArray[np.int64],
    scratch: SparseScratch,
    collector: Collector,
) -> None:
    """Search all rows by the Jaccard distance, which needs no reranking."""
    for query_index in range(len(queries.offsets) - 1):
        _compute_overlaps(metric, postings, queries, query_index, list_indices, scratch)
        for row in range(len(rows.row_ids)):
            intersection_size = scratch.overlaps[row] / 2
            union_size = rows.term_sums[row] + queries.term_sums[query_index] - intersection_size
            distance = (union_size - intersection_size) / max(union_size, 1.0)
            if distance <= get_threshold(collector, query_index):
                push_candidate(collector, query_index, distance, rows.row_ids[row])


@kernel
def fill_postings(
    metric: SparseMetric,
    rows: SparseRows,
    list_indices: NDArray[np.int64],
    cursors: NDArray[np.int64],
    postings: Postings,
) -> None:
    """Transpose `rows` into `postings`. `cursors` starts as a copy of `postings.offsets`."""
    for row_id in range(len(rows.offsets) - 1):
        for entry in range(rows.offsets[row_id], rows.offsets[row_id + 1]):
            list_index = assume_nonnegative(list_indices[entry])
            value = to_coordinate(metric, rows.values[entry], rows.inverse_norms[row_id])
            if postings.dense_indices[list_index] >= 0:
                postings.dense_columns[postings.dense_indices[list_index], row_id] = value
            else:
                slot = assume_nonnegative(cursors[list_index])
                postings.row_ids[slot] = row_id
                postings.values[slot] = value
                cursors[list_index] = slot + 1
