"""The backend of an index that stores no rows."""

from collections.abc import Callable

import numpy as np

from nearkin.core.array_types import Int64Array, MatrixLike
from nearkin.search.backends.base import SearchBackend
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.results import Neighborhoods, Neighbors, create_empty_neighborhoods
from nearkin.search.stored_rows import create_zero_row


class EmptyBackend(SearchBackend):
    """Knows the columns and whether rows are sparse. The first added rows set the dtype."""

    def __init__(
        self, points: RowBatch, create_backend: Callable[[RowBatch], SearchBackend]
    ) -> None:
        self._create_backend = create_backend
        # This also rejects an unsupported metric now, instead of at the first addition.
        self._sample_backend = create_backend(create_zero_row(points))
        self.measured_recall = self._sample_backend.measured_recall
        self.has_signed_distances = self._sample_backend.has_signed_distances

    @property
    def points(self) -> RowBatch:
        return self._sample_backend.points[:0]

    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        return self._sample_backend.validate_batch(X, name)

    def append_rows(self, rows: RowBatch) -> SearchBackend:
        return self._create_backend(rows)

    def find_nearest(self, request: SearchRequest) -> Neighbors:
        raise ValueError(f"k is {request.k}, but the index has only 0 rows.")

    def find_within(self, request: SearchRequest) -> Neighborhoods:
        return create_empty_neighborhoods(request.n_queries)

    def count_within(self, request: SearchRequest) -> Int64Array:
        return np.zeros(request.n_queries, np.int64)
