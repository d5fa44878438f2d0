"""The backend for out-of-core rows: it searches one block after another, and merges the results."""

import copy
import os
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from nearkin.core.array_types import Int64Array, MatrixLike, NumericArray
from nearkin.core.buffers import append_rows
from nearkin.core.parallel import map_slices
from nearkin.core.validation import validate_array, validate_dense_batch
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.sort import NO_ROW
from nearkin.search.algorithms import Algorithm
from nearkin.search.backends.base import SearchBackend
from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.dispatch import route_request
from nearkin.search.executor import MAX_RADIUS_CHUNK_SIZE
from nearkin.search.request import NO_IDS, RowBatch, SearchRequest, drop_query_exclusions
from nearkin.search.results import (
    Neighborhoods,
    Neighbors,
    concatenate_results,
    create_empty_neighborhoods,
    drop_empty_slots,
    merge_nearest,
    merge_within,
    offset_indices,
)
from nearkin.search.row_subsets import RowSubset
from nearkin.search.sources import MappedSource, StreamedRows

DEFAULT_CACHE_MEGABYTES = 256
ROW_OVERHEAD_BYTES = 40  # Besides its codes, a row has prefilter terms, ids and an inverse norm.
MAX_TREE_FEATURES = 16  # With more, "auto" scans the blocks of a mapped file.
MAX_PASS_VALUES = 2**23  # In the queries of one pass over the source, and in their results.
# Threads share the search of each block. Only this many queries also get a pass of their own.
MIN_QUERIES_PER_THREAD = 1_000_001
# This many queries search a block faster than it is copied, so they keep a reader to themselves.
MAX_UNCOPIED_QUERIES = 4

# Returns a backend over validated rows in memory, without copying them.
type BlockBackendFactory = Callable[[NumericArray, Algorithm], SearchBackend]

# The part of a subset in each cached block, which keeps the structures that were built for it.
_BLOCK_SUBSETS: WeakKeyDictionary[RowSubset, dict[range, RowSubset]] = WeakKeyDictionary()


class OutOfCoreBackend(SearchBackend):
    """Holds one block at a time. For a mapped file it caches every block's codes, if they fit."""

    def __init__(
        self,
        rows: StreamedRows,
        create_block_backend: BlockBackendFactory,
        algorithm: Algorithm,
        recall: float,
    ) -> None:
        self._rows = rows
        self._create_block_backend = create_block_backend
        self._algorithm = algorithm
        self._is_exact = recall == 1
        # This also rejects an unsupported metric now, instead of at the first search.
        sample_backend = create_block_backend(rows.source.first_row, algorithm)
        self.measured_recall = sample_backend.measured_recall
        self.has_signed_distances = sample_backend.has_signed_distances
        self._added_backend: SearchBackend | None = None
        if len(rows.added_rows):
            self._added_backend = create_block_backend(
                validate_array(rows.added_rows, "rows"), algorithm
            )
        self._block_cache: dict[range, SearchBackend] | None = None
        if isinstance(rows.source, MappedSource):
            self._configure_cache(rows.source, sample_backend)

    def _configure_cache(self, source: MappedSource, sample_backend: SearchBackend) -> None:
        """Enable the cache if the backends of all blocks fit in `NEARKIN_KEPT_MB`."""
        n_samples, n_features = source.array.shape
        is_zero_copy = (
            source.array.dtype == source.first_row.dtype
            and source.array.flags.c_contiguous
            and source.array.flags.aligned
            and isinstance(sample_backend, DenseBackend)
            and np.shares_memory(sample_backend.rows.values, source.first_row)
        )
        uses_scan = self._algorithm == "brute" or (
            self._algorithm == "auto" and n_features > MAX_TREE_FEATURES
        )
        stores_only_codes = is_zero_copy and uses_scan and self._is_exact
        # Other structures and metrics hold float64 copies of the rows.
        row_bytes = (n_features if stores_only_codes else 16 * n_features) + ROW_OVERHEAD_BYTES
        if n_samples * row_bytes <= _get_cache_megabytes() * 2**20:
            self._block_cache = {}
            if stores_only_codes:
                self._algorithm = "brute"

    @property
    def points(self) -> NumericArray | StreamedRows:
        source = self._rows.source
        if isinstance(source, MappedSource) and not len(self._rows.added_rows):
            return source.array
        return self._rows

    def validate_batch(self, X: MatrixLike, name: str) -> NumericArray:
        return validate_dense_batch(X, self._rows.shape[1], name)

    def append_rows(self, rows: RowBatch) -> Self:
        # The source is never written to. Added rows are held in memory, as a last block.
        backend = copy.copy(self)
        if self._added_backend is None:
            backend._added_backend = self._create_block_backend(rows.copy(), self._algorithm)
        else:
            batch = self._added_backend.validate_batch(rows, "rows")
            backend._added_backend = self._added_backend.append_rows(batch)
        added_rows = append_rows(self._rows.added_rows, rows)
        backend._rows = StreamedRows(self._rows.source, self._rows.source_row_count, added_rows)
        return backend

    def find_nearest(self, request: SearchRequest) -> Neighbors:
        return concatenate_results(self._map_passes(OutOfCoreBackend._merge_nearest, request))

    def find_within(self, request: SearchRequest) -> Neighborhoods:
        if request.k is None:
            passes = self._map_passes(
                OutOfCoreBackend._merge_within, request, MAX_RADIUS_CHUNK_SIZE
            )
        else:
            passes = self._map_passes(
                lambda backend, batch: drop_empty_slots(backend._merge_nearest(batch)), request
            )
        return concatenate_results(passes)

    def count_within(self, request: SearchRequest) -> Int64Array:
        return np.concatenate(list(self._map_passes(OutOfCoreBackend._sum_counts, request)))

    def _map_passes[Result](
        self,
        search_pass: Callable[["OutOfCoreBackend", SearchRequest], Result],
        request: SearchRequest,
        max_pass_size: int = sys.maxsize,
    ) -> Iterator[Result]:
        """Split `request` into as few passes as memory allows, because each reads every block."""
        values_per_query = max(self._rows.shape[1], 8 * (request.k or 1), 16)
        pass_size = min(max_pass_size, max(1, MAX_PASS_VALUES // values_per_query))

        def run_pass(query_indices: slice) -> Result:
            pass_request = request.select_queries(query_indices)
            rows = self._rows
            if isinstance(rows.source, MappedSource) or request.n_queries > MAX_UNCOPIED_QUERIES:
                return search_pass(self, pass_request)
            with rows.source.borrow_reader() as source:
                backend = copy.copy(self)
                backend._rows = StreamedRows(source, rows.source_row_count, rows.added_rows)
                result = search_pass(backend, pass_request)
            self.measured_recall = backend.measured_recall
            return result

        # An iterator, so that nothing here keeps a result alive after it is copied.
        return iter(
            map_slices(
                run_pass, request.n_queries, request.n_jobs, MIN_QUERIES_PER_THREAD, pass_size
            )
        )

    def _merge_nearest(self, request: SearchRequest) -> Neighbors:
        k = request.k
        assert k is not None
        shape = request.n_queries, k
        empty_distance = np.inf if request.radii is None else request.radii[:, None]
        distances = np.full(shape, empty_distance)
        indices = np.full(shape, NO_ROW)
        has_radii = request.radii is not None
        for rank, (first_row, backend, block_request) in enumerate(
            self._iter_block_requests(request)
        ):
            # The k-th distance so far prunes nearly all rows of the later blocks.
            radii = distances[:, -1].copy() if has_radii else None
            result = offset_indices(
                backend.find_nearest(block_request._replace(radii=radii)), first_row
            )
            has_neighbors = result.indices[:, 0] != NO_ROW
            old = Neighbors(distances[has_neighbors], indices[has_neighbors])
            new = Neighbors(result.distances[has_neighbors], result.indices[has_neighbors])
            distances[has_neighbors], indices[has_neighbors] = merge_nearest([old, new], k)
            has_radii |= self._is_exact  # A radius would make an approximate search exact.
            if rank == 0:
                self.measured_recall = backend.measured_recall
        return Neighbors(distances, indices)

    def _merge_within(self, request: SearchRequest) -> Neighborhoods:
        results = (
            offset_indices(backend.find_within(block_request), first_row)
            for first_row, backend, block_request in self._iter_block_requests(request)
        )
        # A filter may skip every block.
        return merge_within(chain([create_empty_neighborhoods(request.n_queries)], results))

    def _sum_counts(self, request: SearchRequest) -> Int64Array:
        neighbor_counts = np.zeros(request.n_queries, np.int64)
        for _, backend, block_request in self._iter_block_requests(request):
            neighbor_counts += backend.count_within(block_request)
        return neighbor_counts

    def _iter_block_requests(
        self, request: SearchRequest
    ) -> Iterator[tuple[int, SearchBackend, SearchRequest]]:
        """Yield each block's first row id, its backend, and `request` in the block's row ids."""
        queries = np.asarray(request.queries)
        for block in self._iter_blocks():
            row_filter = _localize_filter(request.row_filter, block)
            subset = request.subset and self._get_block_subset(request.subset, block, row_filter)
            if subset and not subset.size:
                continue
            backend = self._get_block_backend(block)
            batch = backend.validate_batch(queries, "queries")
            block_request = request._replace(queries=batch, row_filter=row_filter, subset=subset)
            yield block.start, route_request(backend, block_request), block_request

    def _iter_blocks(self) -> Iterator[range]:
        rows = self._rows
        for block in rows.iter_blocks():
            is_cached = self._block_cache is not None and block in self._block_cache
            yield block
            if not is_cached:
                rows.source.release_pages()
        if self._added_backend is not None:
            yield range(rows.source_row_count, len(rows))

    def _get_block_backend(self, block: range) -> SearchBackend:
        cache = self._block_cache
        if self._added_backend is not None and block.start == self._rows.source_row_count:
            return self._added_backend
        if cache is not None and block in cache:
            return cache[block]
        backend = self._create_block_backend(self._rows.read_block(block), self._algorithm)
        return backend if cache is None else cache.setdefault(block, backend)

    def _get_block_subset(
        self, subset: RowSubset, block: range, row_filter: RowFilter
    ) -> RowSubset:
        block_subsets = {} if self._block_cache is None else _BLOCK_SUBSETS.setdefault(subset, {})
        if block not in block_subsets:
            block_subsets[block] = RowSubset(drop_query_exclusions(row_filter))
        return block_subsets[block]


def _get_cache_megabytes() -> int:
    value = os.environ.get("NEARKIN_KEPT_MB") or str(DEFAULT_CACHE_MEGABYTES)
    if not value.isdecimal():
        raise ValueError(f"NEARKIN_KEPT_MB must be an integer number of megabytes, got {value!r}.")
    return int(value)


def _localize_filter(row_filter: RowFilter, block: range) -> RowFilter:
    """Return `row_filter` with row ids and deletion versions that count from 0 within `block`."""
    versions = row_filter.deletion_versions[block.start : block.stop]
    removed_ids = np.flatnonzero(versions < row_filter.deletion_count)
    local_versions = np.full(len(versions), NO_ROW) if len(removed_ids) else NO_IDS.copy()
    local_versions[removed_ids[versions[removed_ids].argsort()]] = np.arange(len(removed_ids))
    return RowFilter(
        row_filter.self_ids - block.start,
        local_versions,
        len(removed_ids),
        row_filter.is_included[block.start : block.stop],
        row_filter.excluded_ranges,
        row_filter.excluded_ids - block.start,
    )
