"""Allocation of the kernels' collectors, and conversion of their contents to results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearkin.core.array_types import Int64Array
from nearkin.kernels.collectors import (
    BatchedTopKBuffer,
    Collector,
    RadiusCollector,
    TopKBuffer,
    TopKCollector,
    flush_pending,
)
from nearkin.kernels.sort import (
    NO_ROW,
    CooPairs,
    NeighborPairs,
    allocate_pairs,
    allocate_sort_scratch,
    convert_to_csr,
    fill_csr,
)
from nearkin.search.compile_deferral import defer_compilation
from nearkin.search.request import SearchRequest
from nearkin.search.results import Neighborhoods, Neighbors
from nearkin.search.steps import Step

MAX_INSERTION_K = 64  # For a larger k, sorting and merging is faster than insertion.
MAX_REUSABLE_PAIRS = 2**15
LEXSORT_CYCLES_PER_PAIR = 1500


def create_collector(request: SearchRequest) -> Collector:
    """Return a collector for the top k or, if `request.k` is None, one that only counts."""
    if request.k is None:
        return create_radius_collector(request, capacity=0)
    return create_top_k_collector(request)


def create_top_k_collector(
    request: SearchRequest, out: NeighborPairs | None = None
) -> TopKCollector:
    """Return an empty collector. It writes to `out`, of length `n_queries * k`, if given."""
    k = request.k
    assert k is not None
    top_k = allocate_pairs(request.n_queries * k) if out is None else out
    if request.radii is None:
        top_k.distances.fill(np.inf)
    else:
        top_k.distances.reshape(-1, k)[:] = request.radii[:, None]
    top_k.row_ids.fill(NO_ROW)
    if k <= MAX_INSERTION_K:
        return TopKBuffer(top_k, k, request.row_filter)
    capacity = -(-k // 2)
    return BatchedTopKBuffer(
        top_k,
        k,
        request.row_filter,
        pending=allocate_pairs(request.n_queries * capacity),
        capacity=capacity,
        pending_counts=np.zeros(request.n_queries, np.int64),
        sort_scratch=allocate_sort_scratch(capacity),
    )


def create_radius_collector(request: SearchRequest, capacity: int) -> RadiusCollector:
    """Return an empty collector that stores `capacity` pairs, and only counts the rest."""
    assert request.radii is not None
    neighbor_counts = np.zeros(request.n_queries + 1, np.int64)
    query_indices = np.empty(capacity, np.int64)
    return RadiusCollector(
        request.radii, neighbor_counts, allocate_pairs(capacity), query_indices, request.row_filter
    )


def get_coo_pairs(collector: RadiusCollector) -> CooPairs:
    """Return a view of the pairs in `collector`."""
    return CooPairs(collector.pairs, collector.query_indices, collector.neighbor_counts)


def read_neighborhoods(collector: RadiusCollector) -> Neighborhoods:
    """Return the pairs in `collector`, which has not overflowed, sorted for each query."""
    counts = collector.neighbor_counts
    pair_count = counts.item(-1)
    if not defer_compilation("fill_csr", pair_count * LEXSORT_CYCLES_PER_PAIR):
        offsets, pairs = convert_to_csr(get_coo_pairs(collector))
        return Neighborhoods(offsets, *pairs)
    distances, row_ids = collector.pairs
    order = np.lexsort(
        [keys[:pair_count] for keys in (row_ids, distances, collector.query_indices)]
    )
    return Neighborhoods(np.r_[0, counts[:-1].cumsum()], distances[order], row_ids[order])


def list_flush_steps(collector: Collector) -> list[Step]:
    """Return the steps to run after the last candidate, before the collector is read."""
    if not isinstance(collector, BatchedTopKBuffer):
        return []
    return [partial(flush_pending, collector, 0, len(collector.pending_counts))]


def list_reset_steps(collector: Collector) -> list[Step]:
    """Return the steps that empty a collector for new queries. A top-k one loses its radii."""
    if isinstance(collector, RadiusCollector):
        return [partial(collector.neighbor_counts.fill, 0)]
    distances, row_ids = collector.top_k
    steps: list[Step] = [partial(distances.fill, np.inf), partial(row_ids.fill, NO_ROW)]
    if isinstance(collector, BatchedTopKBuffer):
        steps.append(partial(collector.pending_counts.fill, 0))
    return steps


@dataclass(frozen=True)
class ReusableCollector[Result]:
    """A collector that serves many requests of one shape, and the way to read it."""

    collector: Collector
    final_steps: list[Step]  # To run after the last candidate.
    copy_result: Callable[[], Result | None]  # None means that the result did not fit.
    set_radius: Callable[[float], None] | None = None

    def list_all_steps(self, search_steps: list[Step]) -> list[Step]:
        """Return the steps of a whole search: reset, `search_steps`, and the final steps."""
        return [*list_reset_steps(self.collector), *search_steps, *self.final_steps]


def create_reusable_top_k(request: SearchRequest) -> ReusableCollector[Neighbors]:
    """Return a reusable collector for `find_nearest`."""
    collector = create_top_k_collector(request)
    distances, row_ids = (array.reshape(request.n_queries, -1) for array in collector.top_k)

    def copy_result() -> Neighbors:
        # This skips the named tuple's Python-level constructor.
        return tuple.__new__(Neighbors, (distances.copy(), row_ids.copy()))

    return ReusableCollector(collector, list_flush_steps(collector), copy_result)


def create_reusable_neighborhoods(request: SearchRequest) -> ReusableCollector[Neighborhoods]:
    """Return a reusable collector for `find_within`, which holds `MAX_REUSABLE_PAIRS`."""
    collector = create_radius_collector(request, MAX_REUSABLE_PAIRS)
    offsets = np.empty(request.n_queries + 1, np.int64)
    distances, row_ids = pairs = allocate_pairs(MAX_REUSABLE_PAIRS)
    sort_scratch = allocate_sort_scratch(MAX_REUSABLE_PAIRS)

    def copy_result() -> Neighborhoods | None:
        pair_count = collector.neighbor_counts.item(-1)
        if pair_count > MAX_REUSABLE_PAIRS:
            return None
        return Neighborhoods(
            offsets.copy(), distances[:pair_count].copy(), row_ids[:pair_count].copy()
        )

    sort_step = partial(fill_csr, get_coo_pairs(collector), offsets, pairs, sort_scratch)
    return ReusableCollector(collector, [sort_step], copy_result, collector.radii.fill)


def create_reusable_counter(request: SearchRequest) -> ReusableCollector[Int64Array]:
    """Return a reusable collector for `count_within`."""
    collector = create_radius_collector(request, capacity=0)
    return ReusableCollector(
        collector, [], collector.neighbor_counts[:-1].copy, collector.radii.fill
    )
