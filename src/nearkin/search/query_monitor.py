"""A sample of the queries that were served recently, and the schedule for verifying their recall.

A verification is due whenever the query count has grown by a factor, so its overhead vanishes. The
count starts again when the queries drift, which their k-th distances show at no cost.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float64Array, NumericArray
from nearkin.kernels.collectors import RowFilter
from nearkin.search.request import (
    NO_FILTER,
    SearchRequest,
    drop_query_exclusions,
    select_filter_queries,
)

# From this many queries, a sample stands for their distribution.
MIN_REPRESENTATIVE_COUNT = 64
EARLY_GROWTH_FACTOR = 4
LATE_GROWTH_FACTOR = 16
MIN_LATE_COUNT = 256
# The queries have drifted if, recently, this fraction was outside the verified distances.
MAX_OUTLIER_RATE = 0.4
MIN_RECORDED_OUTLIER_RATE = 0.2
OUTLIER_RATE_WEIGHT = 1 / 32  # Of one query, in the moving average.
VERIFIED_QUANTILES = (0.05, 0.95)
DRIFT_SAMPLE_SIZE = 16  # About the number of outliers that exceed MAX_OUTLIER_RATE.

# Some queries, their k-th distances and their filter.
type _Entry = tuple[NumericArray, float | Float64Array, RowFilter]


class MonitorState(NamedTuple):
    """What a model file keeps of a monitor. It holds no query."""

    query_count: int = 0  # Since the last drift.
    # The range of k-th distances on which the recall has been verified. NaN before there is one.
    min_distance: float = math.nan
    max_distance: float = math.nan


class QueryMonitor:
    """Watches the top-k searches of one k. Concurrent calls may lose a count, which is harmless."""

    def __init__(self, capacity: int, state: MonitorState) -> None:
        self._capacity = capacity
        self._query_count, self._min_distance, self._max_distance = state
        self._due_count = self._compute_due_count()
        self._entries: list[_Entry] = []
        self._entry_query_count = 0
        self._outlier_rate = 0.0
        self._mask = NO_FILTER.is_included  # Of the last verification.
        # For each cause of a restart, the query count that the next one needs. It doubles, which
        # bounds the overhead if the queries or the filter change all the time.
        self._min_restart_counts = dict.fromkeys(["drift", "mask"], DRIFT_SAMPLE_SIZE)
        self.has_restarted = False

    @property
    def state(self) -> MonitorState:
        """The state that a model file keeps."""
        return MonitorState(self._query_count, self._min_distance, self._max_distance)

    def record_queries(
        self, queries: NumericArray, distances: Float64Array, row_filter: RowFilter
    ) -> bool:
        """Record a search and its result, and return whether a verification is due."""
        n_queries = len(queries)
        if n_queries == 1:  # NumPy's calls would take a large part of a single query's time.
            distance = distances.item(-1)
            is_outlier = distance < self._min_distance or distance > self._max_distance
            self._outlier_rate += (is_outlier - self._outlier_rate) * OUTLIER_RATE_WEIGHT
            # So would a copy, which is of no use long before a verification.
            if (
                not is_outlier
                and self._outlier_rate < MIN_RECORDED_OUTLIER_RATE
                and self._query_count + self._capacity < self._due_count
                and row_filter.is_included is self._mask
            ):
                self._query_count += 1
                return False
        if len(row_filter.excluded_ids):  # A replay reuses their buffer.
            row_filter = row_filter._replace(excluded_ids=row_filter.excluded_ids.copy())
        sample_size = 1
        if n_queries == 1:
            self._entries.append((queries.copy(), distance, row_filter))
        else:
            sample_size = self._record_batch(queries, distances[:, -1], row_filter)
        self._query_count += n_queries
        self._entry_query_count += sample_size
        if self._entry_query_count > 2 * self._capacity:
            self._retain_queries(self._capacity)
        if self._outlier_rate > MAX_OUTLIER_RATE:
            self._restart_schedule("drift", n_queries)
        elif row_filter.is_included is not self._mask and len(row_filter.is_included):
            self._restart_schedule("mask", n_queries)
        return self._query_count >= self._due_count

    def take_sample(self, request: SearchRequest) -> SearchRequest | None:
        """Return `request` for the recent queries, shuffled, or None unless verification is due."""
        if self._query_count < self._due_count:
            return None
        self._due_count = self._compute_due_count()
        self._outlier_rate = 0.0
        self._mask = request.row_filter.is_included
        queries, distances, row_filters = zip(*self._retain_queries(self._capacity), strict=True)
        has_range = not math.isnan(self._min_distance)
        min_size = DRIFT_SAMPLE_SIZE if has_range else MIN_REPRESENTATIVE_COUNT
        if len(all_distances := np.hstack(distances)) >= min_size:
            low, high = np.quantile(all_distances, VERIFIED_QUANTILES, method="nearest")
            self._min_distance = float(np.fmin(low, self._min_distance))
            self._max_distance = float(np.fmax(high, self._max_distance))
        row_filter = _concatenate_exclusions(request.row_filter, row_filters, queries)
        sample = request._replace(queries=np.concatenate(queries), row_filter=row_filter)
        order = np.random.default_rng(1).permutation(sample.n_queries)
        return sample.select_queries(order[: self._capacity])

    def _record_batch(
        self, queries: NumericArray, distances: Float64Array, row_filter: RowFilter
    ) -> int:
        n_queries = len(queries)
        is_outlier = (distances < self._min_distance) | (distances > self._max_distance)
        weight = 1 - (1 - OUTLIER_RATE_WEIGHT) ** n_queries
        outlier_rate = np.count_nonzero(is_outlier) / n_queries
        self._outlier_rate += (outlier_rate - self._outlier_rate) * weight
        if n_queries > self._capacity:
            indices = np.random.default_rng(1).choice(n_queries, self._capacity, replace=False)
            entry = queries[indices], distances[indices], select_filter_queries(row_filter, indices)
        else:
            entry = queries.copy(), distances.copy(), row_filter
        self._entries.append(entry)
        return len(entry[0])

    def _compute_due_count(self) -> int:
        is_late = self._query_count >= MIN_LATE_COUNT
        return max(1, self._query_count) * (LATE_GROWTH_FACTOR if is_late else EARLY_GROWTH_FACTOR)

    def _restart_schedule(self, cause: str, n_queries: int) -> None:
        """Forget the queries before the change, and make a verification due."""
        if self._query_count < self._min_restart_counts[cause]:
            return
        self._min_restart_counts[cause] *= 2
        self._query_count = max(n_queries, DRIFT_SAMPLE_SIZE) if cause == "drift" else n_queries
        self._retain_queries(min(self._query_count, self._capacity))
        self._due_count = 0
        self.has_restarted = True

    def _retain_queries(self, min_count: int) -> list[_Entry]:
        """Keep and return the fewest recent entries that hold `min_count` queries."""
        entries = self._entries[:]
        start = len(entries)
        query_count = 0
        while start and query_count < min_count:
            start -= 1
            query_count += len(entries[start][0])
        self._entries = entries[start:]
        self._entry_query_count = query_count
        return entries[start:]


def _concatenate_exclusions(
    row_filter: RowFilter, row_filters: tuple[RowFilter, ...], batches: tuple[NumericArray, ...]
) -> RowFilter:
    """Return `row_filter` with the exclusions that `row_filters` have for their `batches`."""
    self_ids = np.concatenate([recorded.self_ids for recorded in row_filters])
    row_filter = drop_query_exclusions(row_filter)._replace(self_ids=self_ids)
    id_offsets = np.cumsum([0, *(len(recorded.excluded_ids) for recorded in row_filters)])
    if not id_offsets[-1]:
        return row_filter
    ranges = [
        recorded.excluded_ranges + offset
        if len(recorded.excluded_ids)
        else np.zeros((len(batch), 2), int)
        for recorded, batch, offset in zip(row_filters, batches, id_offsets, strict=False)
    ]
    excluded_ids = np.concatenate([recorded.excluded_ids for recorded in row_filters])
    return row_filter._replace(excluded_ranges=np.concatenate(ranges), excluded_ids=excluded_ids)
