"""The backend for distances that the user has computed beforehand."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from nearkin.core.array_types import Int64Array, MatrixLike, NumericArray
from nearkin.core.buffers import as_read_only
from nearkin.core.sparse import locate_entry, validate_csr
from nearkin.core.validation import check_n_features, check_shape, validate_array
from nearkin.kernels.collectors import Collector, RadiusCollector
from nearkin.kernels.precomputed import is_valid_graph, push_block, push_graph
from nearkin.kernels.sort import NO_ROW
from nearkin.search.backends.base import CollectorBackend
from nearkin.search.collectors import list_flush_steps
from nearkin.search.executor import SearchPlan
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.steps import run_steps

MAX_CHUNK_DISTANCES = 2**20


class PrecomputedBackend(CollectorBackend):
    """A query is its distances to all rows. In a sparse one, only stored entries are neighbors."""

    def __init__(self, distances: MatrixLike) -> None:
        self._distances = _validate_distances(distances, "points", copy=True)
        shape = self._distances.shape
        if shape[0] != shape[1]:
            raise ValueError(f"Precomputed matrix must be square, got shape {shape}.")

    @property
    def points(self) -> RowBatch:
        return self._distances

    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        distances = _validate_distances(X, name, copy=False)
        check_n_features(distances.shape, self._distances.shape[1], name)
        return distances

    def append_rows(self, rows: RowBatch) -> Self:
        raise ValueError(
            "Rows cannot be added to precomputed distances. Start again with the full matrix."
        )

    def plan_search(self, request: SearchRequest) -> SearchPlan:
        if isinstance(request.queries, np.ndarray):
            n_samples = self._distances.shape[1]
            subset = request.subset
            row_ids = subset.row_ids if subset and subset.is_small else np.arange(n_samples)
            max_chunk_size = max(1, MAX_CHUNK_DISTANCES // n_samples)
            return SearchPlan(partial(_collect_block, row_ids), 3.0 * n_samples, max_chunk_size)

        def collect_graph(graph: csr_array, collector: Collector) -> None:
            push_graph(*_get_csr_arrays(graph), collector)
            if request.radii is None and not isinstance(collector, RadiusCollector):
                run_steps(list_flush_steps(collector))
                _check_neighbor_counts(collector.top_k.row_ids.reshape(-1, collector.k))

        cycles_per_query = 1 + 10 * request.queries.nnz / request.n_queries
        return SearchPlan(collect_graph, cycles_per_query, request.n_queries)


def _validate_distances(X: MatrixLike, name: str, copy: bool) -> RowBatch:
    """Return valid distances. A graph keeps its order, because sorting would dominate the time."""
    if not issparse(X):
        distances = as_read_only(validate_array(X, name, copy=copy))
        _check_nonnegative(distances)
        return distances
    graph: Any = X
    check_shape(graph.shape, name)
    if (
        graph.format == "csr"
        and graph.dtype == np.float64
        and is_valid_graph(*_get_csr_arrays(graph), np.full(graph.shape[1], -1))
    ):
        return csr_array(graph, copy=copy)
    graph = validate_csr(graph, name)
    _check_nonnegative(graph)
    return graph


def _get_csr_arrays(graph: csr_array) -> tuple[NumericArray, ...]:
    return as_read_only(graph.indptr), as_read_only(graph.indices), as_read_only(graph.data)


def _collect_block(row_ids: Int64Array, distances: RowBatch, collector: Collector) -> None:
    if len(row_ids) < distances.shape[1]:
        distances = as_read_only(distances.take(row_ids, axis=1))
    push_block(distances, row_ids, collector)


def _check_neighbor_counts(indices: Int64Array) -> None:
    """Raise ValueError if `indices`, shape (n_queries, k), has an empty slot."""
    k = indices.shape[1]
    min_count = (indices != NO_ROW).sum(axis=1).min()
    if min_count < k:
        raise ValueError(
            f"{k} neighbors per samples are required, but some samples have only {min_count} in "
            "the precomputed graph. Request fewer neighbors, or store more."
        )


def _check_nonnegative(distances: RowBatch) -> None:
    values = distances if isinstance(distances, np.ndarray) else distances.data
    if values.size and values.min() < 0:
        row, column = locate_entry(distances, int(values.argmin()))
        raise ValueError(
            "Negative values in data passed to precomputed distance matrix: "
            f"{values.min()} at row {row}, column {column}."
        )
