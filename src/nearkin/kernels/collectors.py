"""Collectors: what a search does with its candidates. They keep the top k, or all in a radius."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.jit import generic, inline, kernel
from nearkin.kernels.simd import assume_nonnegative, prefetch
from nearkin.kernels.sort import NO_ROW, NeighborPairs, SortScratch, is_nearer, merge_runs, sort_run
from nearkin.kernels.top_k import insert_top_k


class RowFilter(NamedTuple):
    """The rows that a search skips, for all queries and for each one."""

    self_ids: NDArray[np.int64]  # The row id of each query in a self-search. Otherwise empty.
    # Each row's rank in removal order, or NO_ROW. It may be short.
    deletion_versions: NDArray[np.int64]
    deletion_count: int  # Rows with this version or a later one are still visible.
    is_included: NDArray[np.bool_] = np.empty(0, bool)  # (n_rows,), or empty for all rows.
    # (n_queries, 2), or empty: the start and stop of each query's run of `excluded_ids`.
    excluded_ranges: NDArray[np.int64] = np.empty((0, 2), np.int64)
    excluded_ids: NDArray[np.int64] = np.empty(0, np.int64)  # Each run is strictly increasing.


class TopKBuffer(NamedTuple):
    """Keeps the k nearest rows of each query by sorted insertion."""

    top_k: NeighborPairs  # k sorted slots per query. An empty slot holds the query's radius.
    k: int
    row_filter: RowFilter


class BatchedTopKBuffer(NamedTuple):
    """For a large k: buffers candidates, which `flush_pending` sorts and merges in."""

    top_k: NeighborPairs
    k: int
    row_filter: RowFilter
    pending: NeighborPairs  # `capacity` slots per query.
    capacity: int
    pending_counts: NDArray[np.int64]  # (n_queries,)
    sort_scratch: SortScratch


class RadiusCollector(NamedTuple):
    """Counts the rows within each query's radius, and stores as many pairs as fit."""

    radii: NDArray[np.float64]  # (n_queries,)
    neighbor_counts: NDArray[np.int64]  # Of each query, followed by their total.
    pairs: NeighborPairs
    query_indices: NDArray[np.int64]  # Of each stored pair.
    row_filter: RowFilter


type TopKCollector = TopKBuffer | BatchedTopKBuffer
type Collector = TopKCollector | RadiusCollector


@inline
def hides_rows(row_filter: RowFilter) -> bool:
    """Return whether the filter may skip a row other than the query itself."""
    size = row_filter.deletion_count + len(row_filter.is_included) + len(row_filter.excluded_ids)
    return size > 0


@inline
def is_hidden(row_filter: RowFilter, row_id: int) -> bool:
    """Return whether all queries skip the row: it was removed, or is not included."""
    if len(row_filter.is_included) and not row_filter.is_included[assume_nonnegative(row_id)]:
        return True
    versions = row_filter.deletion_versions
    return row_id < len(versions) and versions[row_id] < row_filter.deletion_count


@inline
def _is_listed(row_filter: RowFilter, query_index: int, row_id: int) -> bool:
    """Return whether the row is in the query's run of `excluded_ids`."""
    if not len(row_filter.excluded_ids):
        return False
    start = row_filter.excluded_ranges[query_index, 0]
    stop = row_filter.excluded_ranges[query_index, 1]
    while start < stop:  # Binary search.
        middle = assume_nonnegative((start + stop) >> 1)
        if row_filter.excluded_ids[middle] == row_id:
            return True
        if row_filter.excluded_ids[middle] < row_id:
            start = middle + 1
        else:
            stop = middle
    return False


@inline
def is_excluded(row_filter: RowFilter, query_index: int, row_id: int) -> bool:
    """Return whether the query skips the row, for any reason."""
    if len(row_filter.self_ids) > 0 and row_filter.self_ids[query_index] == row_id:
        return True
    return hides_rows(row_filter) and (
        is_hidden(row_filter, row_id) or _is_listed(row_filter, query_index, row_id)
    )


@generic
def get_threshold(collector: TopKCollector, query_index: int) -> float:
    """Return the distance beyond which the collector rejects every row."""
    return collector.top_k.distances[(query_index + 1) * collector.k - 1]


@get_threshold.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int) -> float:
    return collector.radii[query_index]


@generic
def get_candidate_count(collector: TopKCollector) -> int:
    """Return how many candidates fill a query's buffer, if its nearest row is an excluded one."""
    row_filter = collector.row_filter
    return collector.k + (len(row_filter.self_ids) + len(row_filter.excluded_ids) > 0)


@get_candidate_count.register(RadiusCollector)
def _(collector: RadiusCollector) -> int:
    return NO_ROW // 2


@generic
def prefetch_slots(collector: TopKCollector, query_index: int) -> None:
    """Prefetch the memory that an upcoming query will write to."""
    for slot in (query_index * collector.k, (query_index + 1) * collector.k - 1):
        prefetch(collector.top_k.distances, slot)
        prefetch(collector.top_k.row_ids, slot)


@prefetch_slots.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int) -> None:
    prefetch(collector.radii, query_index)
    prefetch(collector.neighbor_counts, query_index)


@inline
def _is_in_top_k(collector: TopKCollector, query_index: int, distance: float, row_id: int) -> bool:
    last_slot = (query_index + 1) * collector.k - 1
    return is_nearer(
        distance, row_id, collector.top_k.distances[last_slot], collector.top_k.row_ids[last_slot]
    )


@kernel
def flush_pending(collector: BatchedTopKBuffer, start: int, stop: int) -> None:
    """Merge in the pending pairs of the queries in `range(start, stop)`."""
    top_k, k, _, pending, capacity, pending_counts, sort_scratch = collector
    for query_index in range(start, stop):
        pending_start = query_index * capacity
        sort_run(pending, pending_start, pending_counts[query_index], sort_scratch)
        merge_runs(top_k, query_index * k, k, pending, pending_start, pending_counts[query_index])
        pending_counts[query_index] = 0


@generic
def flush_query(collector: Collector, query_index: int) -> None:
    """Merge in the pending pairs of one query, if the collector buffers any."""


@flush_query.register(BatchedTopKBuffer)
def _(collector: BatchedTopKBuffer, query_index: int) -> None:
    flush_pending(collector, query_index, query_index + 1)


@generic
def push_candidate(collector: TopKBuffer, query_index: int, distance: float, row_id: int) -> bool:
    """Submit a row, at most once per query. False: higher row ids at `distance` are rejected too.

    It is tuned for rows that are likely to be accepted. Test others against `get_threshold` first.
    """
    is_accepted = _is_in_top_k(collector, query_index, distance, row_id)
    if not is_excluded(collector.row_filter, query_index, row_id):
        insert_top_k(collector.top_k, query_index * collector.k, collector.k, distance, row_id)
    return is_accepted


@push_candidate.register(BatchedTopKBuffer)
def _(collector: BatchedTopKBuffer, query_index: int, distance: float, row_id: int) -> bool:
    is_accepted = _is_in_top_k(collector, query_index, distance, row_id)
    if not is_excluded(collector.row_filter, query_index, row_id):
        slot = assume_nonnegative(
            query_index * collector.capacity + collector.pending_counts[query_index]
        )
        collector.pending.distances[slot] = distance
        collector.pending.row_ids[slot] = row_id
        collector.pending_counts[query_index] += is_accepted
        if collector.pending_counts[query_index] == collector.capacity:
            flush_pending(collector, query_index, query_index + 1)
    return is_accepted


@push_candidate.register(RadiusCollector)
def _(collector: RadiusCollector, query_index: int, distance: float, row_id: int) -> bool:
    if not distance <= collector.radii[query_index]:
        return False
    if is_excluded(collector.row_filter, query_index, row_id):
        return True
    slot = collector.neighbor_counts[-1]
    if slot < len(collector.query_indices):
        collector.pairs.distances[slot] = distance
        collector.pairs.row_ids[slot] = row_id
        collector.query_indices[slot] = query_index
    collector.neighbor_counts[query_index] += 1
    collector.neighbor_counts[-1] += 1
    return True
