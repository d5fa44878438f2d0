"""The backend for a metric that the user gives as a function."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, issparse

from nearkin.core.array_types import Float64Array, Int64Array, MatrixLike
from nearkin.core.sparse import RowStore
from nearkin.kernels.collectors import Collector
from nearkin.kernels.precomputed import push_block
from nearkin.search.backends.base import CollectorBackend
from nearkin.search.executor import SearchPlan
from nearkin.search.metrics import Pairwise, RowDistance
from nearkin.search.request import RowBatch, SearchRequest, list_visible_rows

MAX_BLOCK_VALUES = 2**20  # In one block of distances, and in one block of rows.
QUERY_BATCH_SIZE = 256

type _BlockDistance = Callable[[RowBatch, RowBatch], ArrayLike]


class CallableMetricBackend(CollectorBackend):
    """Calls a `Pairwise` function, or a function of two rows, on float64 copies of each block."""

    def __init__(self, store: RowStore, metric: Pairwise | RowDistance) -> None:
        self._store = store
        self._metric = metric

    @property
    def points(self) -> RowBatch:
        return self._store.rows

    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        return self._store.validate_batch(X, name)

    def append_rows(self, rows: RowBatch) -> Self:
        return type(self)(self._store.append_rows(rows), self._metric)

    def plan_search(self, request: SearchRequest) -> SearchPlan:
        row_ids = list_visible_rows(request.row_filter, 0, self.points.shape[0])
        if isinstance(self._metric, Pairwise):
            compute_block = self._metric.function
            cycles_per_query = 10.0 * (1 + len(row_ids))
        else:
            compute_block = partial(_compute_each_pair, self._metric)
            cycles_per_query = 1e-6  # The function holds the GIL, so threads would not help.
        return SearchPlan(
            partial(self._collect_chunk, compute_block, row_ids), cycles_per_query, QUERY_BATCH_SIZE
        )

    def _collect_chunk(
        self, compute_block: _BlockDistance, row_ids: Int64Array, X: RowBatch, collector: Collector
    ) -> None:
        queries = X.astype(np.float64)
        n_features = self.points.shape[1]
        values_per_row = max(QUERY_BATCH_SIZE, 0 if issparse(X) else n_features)
        block_size = max(1, MAX_BLOCK_VALUES // values_per_row)
        for start in range(0, len(row_ids), block_size):
            block_ids = row_ids[start : start + block_size]
            rows = self.points[block_ids].astype(np.float64, copy=False)
            block = np.require(compute_block(queries, rows), np.float64, ["C", "A", "W", "E"])
            _check_block(block, queries.shape[0], block_ids)
            push_block(block, block_ids, collector)


def _compute_each_pair(
    compute_distance: RowDistance, queries: RowBatch, rows: RowBatch
) -> list[list[float]]:
    # A row of a sparse matrix, unlike one of a sparse array, stays 2-D, as in scikit-learn.
    query_list, row_list = (list(csr_matrix(X) if issparse(X) else X) for X in (queries, rows))
    return [[compute_distance(query, row) for row in row_list] for query in query_list]


def _check_block(block: Float64Array, n_queries: int, row_ids: Int64Array) -> None:
    if block.shape != (n_queries, len(row_ids)):
        raise ValueError(
            f"metric returned shape {block.shape} for {n_queries} queries and "
            f"{len(row_ids)} rows. It must return one number for each pair."
        )
    if np.isnan(block).any():
        row_id = row_ids[np.isnan(block).any(axis=0).argmax()]
        raise ValueError(f"metric returned NaN as the distance to row {row_id}.")
