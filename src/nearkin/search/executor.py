"""Execution of a search plan: its queries are split into chunks, which run on threads."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array, NumericArray
from nearkin.core.parallel import map_in_threads, map_slices, resolve_thread_count
from nearkin.kernels.collectors import BatchedTopKBuffer, Collector, RadiusCollector, RowFilter
from nearkin.kernels.sort import NeighborPairs, allocate_pairs
from nearkin.search.collectors import (
    MAX_INSERTION_K,
    create_radius_collector,
    create_top_k_collector,
    list_flush_steps,
    read_neighborhoods,
)
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.results import (
    Neighborhoods,
    Neighbors,
    concatenate_results,
    drop_empty_slots,
    merge_nearest,
    merge_within,
)
from nearkin.search.steps import Step, run_steps

MIN_CYCLES_PER_THREAD = 1e6  # Below this, thread start-up costs more than it saves.
# Fewer queries are bound by the memory reads, which each thread with its own queries would repeat.
MIN_QUERIES_PER_THREAD = 8
MAX_CYCLES_PER_CHUNK = 2e9  # This bounds the latency of Ctrl-C.
MAX_PENDING_PAIRS = 2**20  # In the `BatchedTopKBuffer` of one chunk.
MAX_CHUNK_PAIRS = 2**22  # Of a radius search. Pages that are never written cost nothing.
MAX_RADIUS_CHUNK_SIZE = MAX_CHUNK_PAIRS // 512  # Queries, if their neighbor counts are unknown.
MIN_PREVIEWED_QUERIES = 2**15  # A batch this large is reviewed on a sample, before its search.
PREVIEW_SIZE = 2**10

# Takes queries, their distances and their filter. False means that the effort has changed since
# planning, so they must be searched again.
type Review = Callable[[RowBatch, Float64Array, RowFilter], bool]


def count_row_parts(request: SearchRequest, cycles_per_query: float) -> int:
    """Return the number of threads to divide the rows among, or 1 to divide the queries instead."""
    max_part_count = int(request.n_queries * cycles_per_query / MIN_CYCLES_PER_THREAD)
    if max_part_count < 2:
        return 1
    thread_count = resolve_thread_count(request.n_jobs)
    has_few_queries = request.n_queries < MIN_QUERIES_PER_THREAD * thread_count
    return min(thread_count, max_part_count) if has_few_queries else 1


class BoundSearch(NamedTuple):
    """A search that is bound to its buffers, and can be replayed on queries of the same shape."""

    load_queries: Callable[[NumericArray], bool]  # False means that they are not all finite.
    steps: list[Step]


# A named tuple, because each call builds one, and a frozen dataclass is slower to build.
class SearchPlan(NamedTuple):
    """How a `CollectorBackend` will serve one request."""

    collect: Callable[[RowBatch, Collector], None]  # Pushes the candidates of a chunk of queries.
    cycles_per_query: float  # An estimate, which sets the number of threads.
    max_chunk_size: int  # Queries in one call of `collect`.
    # Like `collect`, but returns the steps instead of running them.
    bind: Callable[[RowBatch, Collector], BoundSearch] | None = None
    # Plans for disjoint rows, which run on one thread each, in place of `collect`.
    parts: tuple["SearchPlan", ...] = ()
    review: Review | None = None  # Only of an approximate search, like `replan`.
    replan: "Callable[[], SearchPlan] | None" = None  # Plans the request at the current effort.

    def is_single_chunk(self, request: SearchRequest) -> bool:
        """Return whether `request` runs as one chunk, on the calling thread."""
        n_queries = request.n_queries
        is_parallel = n_queries * self.cycles_per_query > MIN_CYCLES_PER_THREAD
        return n_queries <= (1 if is_parallel else self.max_chunk_size)

    def find_nearest(self, request: SearchRequest) -> Neighbors:
        """Return the top k. Within a radius there may be fewer: the empty slots hold NO_ROW."""
        k = request.k
        assert k is not None
        if self.review:
            return self._find_and_review(request)
        if self.parts:
            return merge_nearest(self._map_parts(SearchPlan.find_nearest, request), k)
        distances, row_ids = top_k = allocate_pairs(request.n_queries * k)

        def search_chunk(chunk: slice) -> None:
            slots = slice(chunk.start * k, chunk.stop * k)
            out = NeighborPairs(distances[slots], row_ids[slots])
            self._fill_top_k(request.select_queries(chunk), out)

        if self.is_single_chunk(request):
            self._fill_top_k(request, top_k)
        elif k > MAX_INSERTION_K:
            self._map_chunks(search_chunk, request, max(32, MAX_PENDING_PAIRS // k))
        else:
            self._map_chunks(search_chunk, request)
        return Neighbors(distances.reshape(-1, k), row_ids.reshape(-1, k))

    def find_within(self, request: SearchRequest) -> Neighborhoods:
        """Return the rows within each radius: all of them, or the nearest `request.k`."""
        if self.parts:
            return merge_within(self._map_parts(SearchPlan.find_within, request), request.k)

        def search_limited(chunk: slice) -> Neighborhoods:
            chunk_request = request.select_queries(chunk)._replace(n_jobs=1)
            return drop_empty_slots(self.find_nearest(chunk_request))

        def search_unlimited(chunk: slice) -> Neighborhoods:
            chunk_request = request.select_queries(chunk)
            capacity = min(MAX_CHUNK_PAIRS, 4096 * chunk_request.n_queries)
            collector = self._collect_within(chunk_request, capacity)
            pair_count = collector.neighbor_counts[-1]
            if pair_count > capacity:
                collector = self._collect_within(chunk_request, pair_count)
            return read_neighborhoods(collector)

        if request.k is None:
            search_chunk = search_unlimited
            max_chunk_size = self._estimate_radius_chunk_size(request)
        else:
            search_chunk = search_limited
            max_chunk_size = max(1, MAX_CHUNK_PAIRS // request.k)
        # An iterator, so that nothing here keeps a chunk alive after it is copied.
        return concatenate_results(iter(self._map_chunks(search_chunk, request, max_chunk_size)))

    def count_within(self, request: SearchRequest) -> Int64Array:
        """Return the number of rows within each radius, shape (n_queries,)."""
        if self.parts:
            return np.add.reduce(self._map_parts(SearchPlan.count_within, request))

        def count_chunk(chunk: slice) -> Int64Array:
            return self._collect_within(request.select_queries(chunk), 0).neighbor_counts[:-1]

        return np.concatenate(self._map_chunks(count_chunk, request))

    def _map_parts[Result](
        self, method: Callable[["SearchPlan", SearchRequest], Result], request: SearchRequest
    ) -> list[Result]:
        part_request = request._replace(n_jobs=1)
        return map_in_threads(lambda part: method(part, part_request), self.parts, len(self.parts))

    def _find_and_review(self, request: SearchRequest) -> Neighbors:
        """Search again, once, if the review of the result changes the effort."""
        assert self.review is not None
        assert self.replan is not None
        sample = request
        if request.n_queries >= MIN_PREVIEWED_QUERIES:
            rng = np.random.default_rng(1)
            sample = request.select_queries(rng.choice(request.n_queries, PREVIEW_SIZE, False))
        result = self._replace(review=None).find_nearest(sample)
        if self.review(sample.queries, result.distances, sample.row_filter) and sample is request:
            return result
        return self.replan()._replace(review=None).find_nearest(request)

    def _fill_top_k(self, request: SearchRequest, out: NeighborPairs) -> None:
        collector = create_top_k_collector(request, out)
        self.collect(request.queries, collector)
        # Brute force may have inserted every pair, so that the flush need not be compiled.
        if isinstance(collector, BatchedTopKBuffer) and collector.pending_counts.any():
            run_steps(list_flush_steps(collector))

    def _collect_within(self, request: SearchRequest, capacity: int) -> RadiusCollector:
        collector = create_radius_collector(request, capacity)
        self.collect(request.queries, collector)
        return collector

    def _estimate_radius_chunk_size(self, request: SearchRequest) -> int:
        """Size the chunks from a sample, because one that overflows is searched twice."""
        n_queries = request.n_queries
        if n_queries < 1024 or self.bind is None:
            return MAX_RADIUS_CHUNK_SIZE
        sample = request.select_queries(np.arange(0, n_queries, n_queries // 32))
        mean_count = int(self._collect_within(sample, 0).neighbor_counts[-1]) // sample.n_queries
        safe_size = MAX_CHUNK_PAIRS // max(512, 3 * mean_count)
        efficient_size = min(256, MAX_CHUNK_PAIRS // (1 + 2 * mean_count))
        return max(1, safe_size, efficient_size)

    def _map_chunks[Result](
        self,
        function: Callable[[slice], Result],
        request: SearchRequest,
        max_chunk_size: int = sys.maxsize,
    ) -> list[Result]:
        interruptible_size = max(256, int(MAX_CYCLES_PER_CHUNK / self.cycles_per_query))
        return map_slices(
            function,
            request.n_queries,
            request.n_jobs,
            min_chunk_size=int(MIN_CYCLES_PER_THREAD / self.cycles_per_query) + 1,
            max_chunk_size=min(max_chunk_size, self.max_chunk_size, interruptible_size),
        )
