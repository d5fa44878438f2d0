"""The backend for sparse rows, and for sets (the Jaccard distance), sparse or dense."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import Int64Array, MatrixLike, NumericArray
from nearkin.core.buffers import as_read_only
from nearkin.core.locks import ForkSafeLock
from nearkin.core.sparse import RowStore
from nearkin.kernels.collectors import Collector
from nearkin.kernels.distance import Cosine, Euclidean, InnerProduct, Manhattan, SquaredEuclidean
from nearkin.kernels.simd import LANE_COUNT
from nearkin.kernels.sparse import Postings, fill_postings, search_sets, search_sparse
from nearkin.kernels.sparse_brute_force import LaneEntries, LaneScratch, search_sparse_brute_force
from nearkin.kernels.sparse_distance import (
    Jaccard,
    SparseMetric,
    SparseRows,
    SparseScratch,
    summarize_rows,
)
from nearkin.search.backends.base import CollectorBackend
from nearkin.search.executor import SearchPlan
from nearkin.search.metrics import Metric, check_multipliable, resolve_metric
from nearkin.search.request import NO_IDS, RowBatch, SearchRequest
from nearkin.search.row_subsets import RowSubset

# A dense column is faster to read than a posting list once this fraction of the rows use it.
MIN_DENSE_FRACTION = 1 / 5
MAX_SPARSE_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class _InvertedIndex:
    rows: SparseRows
    max_row_length: int
    postings: Postings
    vocabulary: Int64Array | None  # The columns in use, if only those have posting lists.

    @cached_property
    def lane_entries(self) -> LaneEntries:
        """The entries as brute force reads them. Only queries with many near ties need them."""
        rows = self.rows
        is_aligned = rows.columns < rows.n_features & -LANE_COUNT
        lanes = np.where(is_aligned, rows.columns % LANE_COUNT, LANE_COUNT).astype(np.uint8)
        order = np.lexsort((rows.columns, lanes))
        offsets = lanes[order].searchsorted(np.arange(LANE_COUNT + 2))
        entry_rows = np.arange(len(rows.row_ids), dtype=np.uint32).repeat(np.diff(rows.offsets))[
            order
        ]
        coordinates = rows.values[order] * rows.inverse_norms[entry_rows]
        return LaneEntries(offsets, rows.columns[order], entry_rows, coordinates)


# A subset belongs to one backend, whose build lock guards its entry.
_SUBSET_INDEXES: WeakKeyDictionary[RowSubset, _InvertedIndex] = WeakKeyDictionary()


class SparseBackend(CollectorBackend):
    """Builds its inverted index at the first search after rows were added."""

    def __init__(self, points: MatrixLike, metric: Metric) -> None:
        self._store = RowStore.from_input(points, "points")
        self._metric, self._check_range = _resolve_sparse_metric(metric, self.points.shape[1])
        self.has_signed_distances = isinstance(self._metric, InnerProduct)
        if self._check_range:
            self._check_range(self.points)
        self._inverted_index: _InvertedIndex | None = None
        self._build_lock = ForkSafeLock()

    @property
    def points(self) -> RowBatch:
        return self._store.rows

    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        rows = self._store.validate_batch(X, name)
        if self._check_range:
            self._check_range(rows)
        return rows

    def append_rows(self, rows: RowBatch) -> Self:
        backend = copy.copy(self)
        backend._store = self._store.append_rows(rows)
        backend._inverted_index = None
        return backend

    def plan_search(self, request: SearchRequest) -> SearchPlan:
        metric = self._metric
        index = self._get_inverted_index(request.subset)
        rows = index.rows
        row_count = len(rows.row_ids)

        def collect_chunk(X: RowBatch, collector: Collector) -> None:
            queries = _to_sparse_rows(metric, X, NO_IDS)
            list_indices = _find_posting_lists(queries.columns, index.vocabulary)
            max_term_count = index.max_row_length + _compute_max_row_length(queries)
            scratch = _allocate_scratch(len(rows.term_sums), max_term_count)
            arguments = metric, rows, index.postings, queries, list_indices, scratch, collector
            if isinstance(metric, Jaccard):
                search_sets(*arguments)
                return
            is_deferred = np.zeros(X.shape[0], bool)
            search_sparse(*arguments, is_deferred)
            if len(deferred := is_deferred.nonzero()[0]):
                lane_sums, row_only_sums = np.empty((2, LANE_COUNT, row_count))
                lane_scratch = LaneScratch(lane_sums, row_only_sums, np.empty(row_count), scratch)
                search_sparse_brute_force(
                    metric, rows, index.lane_entries, queries, deferred, lane_scratch, collector
                )

        cycles_per_query = 2.0 * len(rows.term_sums) + len(rows.values) / 20
        return SearchPlan(collect_chunk, cycles_per_query, MAX_SPARSE_CHUNK_SIZE)

    def _get_inverted_index(self, subset: RowSubset | None) -> _InvertedIndex:
        """Return the inverted index of a small `subset`, or else that of all rows."""
        with self._build_lock:
            if subset and subset.is_small and subset.size:
                if subset not in _SUBSET_INDEXES:
                    row_ids = subset.row_ids
                    _SUBSET_INDEXES[subset] = _build_inverted_index(
                        self._metric, self.points[row_ids], row_ids
                    )
                return _SUBSET_INDEXES[subset]
            if self._inverted_index is None:
                row_ids = np.arange(self.points.shape[0])
                self._inverted_index = _build_inverted_index(self._metric, self.points, row_ids)
            return self._inverted_index


def _resolve_sparse_metric(
    metric: Metric, n_features: int
) -> tuple[SparseMetric, Callable[[RowBatch], object] | None]:
    """Return the kernel metric, and a function that rejects values out of its range, if any."""
    if metric == "jaccard":
        return Jaccard(), None
    if metric == "inner_product":
        return InnerProduct(), lambda rows: check_multipliable(rows.data)
    resolved = None if metric == "haversine" else resolve_metric(metric, n_features)
    if (
        resolved is not None
        and isinstance(resolved.kernel_metric, Euclidean | SquaredEuclidean | Cosine | Manhattan)
        # The transform of sqeuclidean only validates.
        and (resolved.transform is None or metric == "sqeuclidean")
    ):
        return resolved.kernel_metric, resolved.transform
    raise ValueError(
        f"Metric {metric!r} not valid for sparse input. Use euclidean, sqeuclidean, manhattan, "
        "cosine, inner_product, jaccard, precomputed or a function, or make the input dense."
    )


def _to_sparse_rows(metric: SparseMetric, X: RowBatch, row_ids: Int64Array) -> SparseRows:
    csr = csr_array(X, dtype=np.float64) if isinstance(X, np.ndarray) else X
    row_count, n_features = csr.shape
    rows = SparseRows(
        offsets=_as_kernel_array(csr.indptr, np.int64),
        columns=_as_kernel_array(csr.indices, np.int64),
        values=_as_kernel_array(csr.data, np.float64),
        inverse_norms=np.ones(row_count),
        term_sums=np.zeros(row_count + -row_count % LANE_COUNT),
        row_ids=row_ids,
        n_features=n_features,
    )
    origin = rows._replace(
        offsets=_as_kernel_array(np.zeros(2), np.int64), inverse_norms=np.ones(1)
    )
    summarize_rows(metric, rows, origin, _allocate_scratch(0, _compute_max_row_length(rows)))
    return rows


def _as_kernel_array(array: NumericArray, dtype: type) -> NumericArray:
    """Return a read-only array, as stored rows are."""
    return as_read_only(np.ascontiguousarray(array, dtype))


def _build_inverted_index(metric: SparseMetric, X: RowBatch, row_ids: Int64Array) -> _InvertedIndex:
    rows = _to_sparse_rows(metric, X, row_ids)
    n_samples = len(rows.offsets) - 1
    # Hashed features can have far more columns than entries.
    is_hashed = rows.n_features > 8 * len(rows.values)
    vocabulary = np.unique(np.append(rows.columns, 0)) if is_hashed else None
    list_indices = _find_posting_lists(rows.columns, vocabulary)
    n_lists = rows.n_features if vocabulary is None else len(vocabulary)
    list_lengths = np.bincount(list_indices, minlength=n_lists)
    dense_lists = np.flatnonzero(list_lengths > MIN_DENSE_FRACTION * n_samples)
    dense_indices = np.full(n_lists, -1)
    dense_indices[dense_lists] = np.arange(len(dense_lists))
    list_lengths[dense_lists] = 0
    offsets = np.concatenate([[0], np.cumsum(list_lengths)])
    postings = Postings(
        offsets,
        row_ids=np.empty(offsets[-1], np.uint32),
        values=np.empty(offsets[-1]),
        dense_indices=dense_indices,
        dense_columns=np.zeros((len(dense_lists), n_samples)),
    )
    fill_postings(metric, rows, list_indices, offsets.copy(), postings)
    return _InvertedIndex(rows, _compute_max_row_length(rows), postings, vocabulary)


def _find_posting_lists(columns: Int64Array, vocabulary: Int64Array | None) -> Int64Array:
    """Return the posting list of each of `columns`, or -1 if it has none."""
    if vocabulary is None:
        return columns
    positions = np.searchsorted(vocabulary, columns)
    is_known = vocabulary.take(positions, mode="clip") == columns
    return _as_kernel_array(np.where(is_known, positions, -1), np.int64)


def _compute_max_row_length(rows: SparseRows) -> int:
    return int(np.diff(rows.offsets).max())


def _allocate_scratch(row_count: int, max_term_count: int) -> SparseScratch:
    return SparseScratch(
        overlaps=np.empty(row_count),
        candidates=np.empty(row_count, np.int64),
        lane_sums=np.empty(LANE_COUNT),
        scales=np.zeros(4),
        differences=np.empty(max_term_count),
        zeros=np.zeros(max_term_count),
        dense_indices=np.empty(max_term_count, np.int64),
    )
