"""A collector for the rows that an approximate search will rerank. It never sorts them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.kernels.collectors import RowFilter, get_threshold, push_candidate
from nearkin.kernels.jit import inline, kernel
from nearkin.kernels.simd import (
    TILE_SIZE,
    assume_nonnegative,
    compare_greater_equal,
    count_set_bits,
    load_float32,
)

_INFINITY_BITS = 0x7F800000
_THRESHOLD_RESOLUTION = 2**15  # In the bits of a float32: 0.4% at most.


class CandidateBuffer(NamedTuple):
    """Keeps the rows with about the `k` lowest estimates. The caller applies `row_filter`."""

    k: int
    row_filter: RowFilter
    estimates: NDArray[np.float32]  # [query, slot]: not negative, in whole tiles of slots.
    row_ids: NDArray[np.int64]  # [query, slot]
    counts: NDArray[np.int64]  # [query]
    thresholds: NDArray[np.float32]  # [query]


@inline
def _from_bits(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)


@inline
def _count_estimates(buffer: CandidateBuffer, query_index: int, limit: np.float32) -> int:
    count = buffer.counts[query_index]
    total = 0
    for start in range(0, count, TILE_SIZE):
        mask = compare_greater_equal(limit, load_float32(buffer.estimates[query_index], start))
        total += count_set_bits(mask & ((1 << min(count - start, TILE_SIZE)) - 1))
    return total


@kernel
def prune_candidates(buffer: CandidateBuffer, query_index: int, count: int, band: float) -> None:
    """Keep the `count` lowest estimates of a query, a few more, and those within `band` of them."""
    max_count = count + count // 16
    # Floats that are not negative are ordered as their bits are.
    low = -1
    high = _INFINITY_BITS
    low_count = 0
    high_count = buffer.counts[query_index]
    while high - low > 1 and (high_count > max_count or high - low > _THRESHOLD_RESOLUTION):
        middle = (low + high) >> 1
        middle_count = _count_estimates(buffer, query_index, _from_bits(middle))
        is_sufficient = middle_count >= count
        high, high_count = (middle, middle_count) if is_sufficient else (high, high_count)
        low, low_count = (low, low_count) if is_sufficient else (middle, middle_count)
    buffer.thresholds[query_index] = threshold = _from_bits(high)
    estimates = buffer.estimates[query_index]
    row_ids = buffer.row_ids[query_index]
    # Without a band, ties at the threshold could fill the buffer.
    tie_budget = len(estimates) if band else max_count - low_count
    retained_count = 0
    for slot in range(buffer.counts[query_index]):
        estimate = estimates[assume_nonnegative(retained_count)] = estimates[slot]
        row_ids[assume_nonnegative(retained_count)] = row_ids[slot]
        is_tie = estimate == threshold
        tie_budget -= is_tie
        retained_count += (estimate <= threshold + band) & ((tie_budget >= 0) | (not is_tie))
    buffer.counts[query_index] = retained_count


@get_threshold.register(CandidateBuffer)
def _(collector: CandidateBuffer, query_index: int) -> float:
    return np.float64(collector.thresholds[query_index])


@push_candidate.register(CandidateBuffer)
def _(collector: CandidateBuffer, query_index: int, distance: float, row_id: int) -> bool:
    threshold = collector.thresholds[query_index]
    is_unbounded = threshold == math.inf
    is_accepted = (np.float32(distance) < threshold) | is_unbounded
    slot = assume_nonnegative(collector.counts[query_index])
    collector.estimates[query_index, slot] = distance
    collector.row_ids[query_index, slot] = row_id
    collector.counts[query_index] = count = slot + is_accepted
    if count >= (collector.k if is_unbounded else collector.k + collector.k // 2):
        prune_candidates(collector, query_index, collector.k, 0.0)
    return is_accepted
