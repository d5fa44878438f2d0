"""The exact distances from one query to all sparse rows, in one pass over their entries.

Unit rows that share no column with a query are all at distance √2, up to rounding, so no prefilter
separates them. Visiting the entries by column adds each row's terms in the order of `sum_terms`,
for a small fraction of the cost of merging the query with each row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import Collector, get_threshold, push_candidate
from nearkin.kernels.distance import compare_coordinates, compute_term, finalize_distance
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import LANE_COUNT
from nearkin.kernels.sparse import is_full
from nearkin.kernels.sparse_distance import (
    SparseMetric,
    SparseRows,
    SparseScratch,
    compute_sparse_distance,
    is_sum_accurate,
)


class LaneEntries(NamedTuple):
    """The entries of all rows, by lane and then by column."""

    # The start of each lane, then of the columns past the last whole vector, and then the end.
    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    rows: NDArray[np.uint32]
    coordinates: NDArray[np.float64]


class LaneScratch(NamedTuple):
    """Scratch space for `search_sparse_brute_force`."""

    lane_sums: NDArray[np.float64]  # [lane, row]
    row_only_sums: NDArray[np.float64]  # [lane, row], for the lanes in which a query has no entry.
    shared_sums: NDArray[np.float64]  # (n_rows,), for the rows that use a query's column.
    merge: SparseScratch


@inline
def _compute_pair_term(metric: SparseMetric, row: float, query: float) -> float:
    return compute_term(metric, compare_coordinates(metric, row, query))


@inline
def _get_lane(column: int, n_features: int) -> int:
    """Return the lane of `column`, or `LANE_COUNT` if it is past the last whole vector."""
    return column & (LANE_COUNT - 1) if column < n_features & -LANE_COUNT else LANE_COUNT


@inline
def _add_row_terms(
    metric: SparseMetric, entries: LaneEntries, start: int, stop: int, sums: NDArray[np.float64]
) -> None:
    """Add the terms of the entries in `range(start, stop)`, whose columns the query lacks."""
    rows = entries.rows[start:stop]
    coordinates = entries.coordinates[start:stop]
    for entry in range(len(rows)):
        sums[rows[entry]] += _compute_pair_term(metric, coordinates[entry], 0.0)


@inline
def _find_column(entries: LaneEntries, start: int, stop: int, column: int) -> int:
    """Return the first entry in `range(start, stop)` that does not precede `column`."""
    while start < stop:
        middle = (start + stop) >> 1
        if entries.columns[middle] < column:
            start = middle + 1
        else:
            stop = middle
    return start


@inline
def _add_lane_terms(
    metric: SparseMetric,
    entries: LaneEntries,
    lane: int,
    queries: SparseRows,
    query_index: int,
    scratch: LaneScratch,
) -> None:
    """Sum one lane for every row. The last columns are added to the reduced sums, in lane 0."""
    sums = scratch.lane_sums[lane % LANE_COUNT]
    start = entries.offsets[lane]
    stop = entries.offsets[lane + 1]
    is_started = lane == LANE_COUNT
    for query_entry in range(queries.offsets[query_index], queries.offsets[query_index + 1]):
        column = queries.columns[query_entry]
        if _get_lane(column, queries.n_features) != lane:
            continue
        if not is_started:
            sums[:] = 0
            is_started = True
        shared_start = _find_column(entries, start, stop, column)
        _add_row_terms(metric, entries, start, shared_start, sums)
        start = _find_column(entries, shared_start, stop, column + 1)
        coordinate = queries.values[query_entry] * queries.inverse_norms[query_index]
        for entry in range(shared_start, start):
            term = _compute_pair_term(metric, entries.coordinates[entry], coordinate)
            scratch.shared_sums[entry - shared_start] = sums[entries.rows[entry]] + term
        term = _compute_pair_term(metric, 0.0, coordinate)
        for row in range(len(sums)):
            sums[row] += term
        for entry in range(shared_start, start):
            sums[entries.rows[entry]] = scratch.shared_sums[entry - shared_start]
    if is_started:
        _add_row_terms(metric, entries, start, stop, sums)
    else:
        for row in range(len(sums)):
            sums[row] = scratch.row_only_sums[lane, row]


@inline
def _reduce_all_lanes(sums: NDArray[np.float64]) -> None:
    """Add the eight lanes into lane 0, in the order of `reduce_lanes`."""
    for row in range(sums.shape[1]):
        even_sum = (sums[0, row] + sums[4, row]) + (sums[2, row] + sums[6, row])
        sums[0, row] = even_sum + ((sums[1, row] + sums[5, row]) + (sums[3, row] + sums[7, row]))


@kernel
def search_sparse_brute_force(
    metric: SparseMetric,
    rows: SparseRows,
    entries: LaneEntries,
    queries: SparseRows,
    query_indices: NDArray[np.int64],
    scratch: LaneScratch,
    collector: Collector,
) -> None:
    """Search all rows for the queries `query_indices`."""
    for lane in range(LANE_COUNT):
        sums = scratch.row_only_sums[lane]
        sums[:] = 0
        _add_row_terms(metric, entries, entries.offsets[lane], entries.offsets[lane + 1], sums)
    for query_index in query_indices:
        for lane in range(LANE_COUNT + 1):
            if lane == LANE_COUNT:
                _reduce_all_lanes(scratch.lane_sums)
            _add_lane_terms(metric, entries, lane, queries, query_index, scratch)
        has_zero_norm = queries.inverse_norms[query_index] == 0
        threshold = get_threshold(collector, query_index)
        accepts_tie = True
        rejected_sum = math.nan  # The distance increases with the sum, so larger sums fail too.
        for row in range(len(rows.row_ids)):
            term_sum = scratch.lane_sums[0, row]
            if term_sum >= rejected_sum:
                continue
            distance = finalize_distance(metric, term_sum)
            is_final = is_sum_accurate(metric, term_sum) and not (
                has_zero_norm or rows.inverse_norms[row] == 0
            )
            if not is_final:
                distance = compute_sparse_distance(
                    metric, rows, row, queries, query_index, scratch.merge
                )
            if (distance < threshold) | (accepts_tie & (distance == threshold)):
                push_candidate(collector, query_index, distance, rows.row_ids[row])
                threshold = get_threshold(collector, query_index)
                accepts_tie = not is_full(collector, query_index)  # Later rows lose a tie.
            elif is_final:
                rejected_sum = term_sum
