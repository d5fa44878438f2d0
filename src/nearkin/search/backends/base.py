"""The interface between `Index` and the storage of its rows."""

from abc import ABC, abstractmethod
from typing import Any

from nearkin.core.array_types import Int64Array, MatrixLike
from nearkin.kernels.collectors import RowFilter
from nearkin.search.executor import SearchPlan
from nearkin.search.request import RowBatch, SearchRequest
from nearkin.search.results import Neighborhoods, Neighbors


class SearchBackend(ABC):
    """Stores the rows of an index, and searches them.

    Its rows never change, so many threads may search it concurrently. Every result is ordered by
    (distance, row id), and leaves out the rows that `request.row_filter` excludes. `factory.py`
    selects the backend for an input.

    Attributes
    ----------
    measured_recall : float or None
        The calibrated recall of the last approximate search, or None before the first.
    has_signed_distances : bool
        Whether a radius may be negative, as it may for the inner product.
    """

    measured_recall: float | None = 1.0
    has_signed_distances = False

    @property
    @abstractmethod
    def points(self) -> Any:
        """The rows as they were given, shape (n_samples, n_features). Read-only."""

    @abstractmethod
    def validate_batch(self, X: MatrixLike, name: str) -> RowBatch:
        """Return queries or new rows in this backend's format. Errors call them `name`."""

    @abstractmethod
    def append_rows(self, rows: RowBatch) -> "SearchBackend":
        """Return a backend that also has `rows`. This one is unchanged."""

    @abstractmethod
    def find_nearest(self, request: SearchRequest) -> Neighbors:
        """Return the `request.k` nearest rows of each query.

        With `request.radii`, a query may have fewer. Its empty slots hold its radius and NO_ROW.
        """

    @abstractmethod
    def find_within(self, request: SearchRequest) -> Neighborhoods:
        """Return the rows within `request.radii`: all of them, or the nearest `request.k`."""

    @abstractmethod
    def count_within(self, request: SearchRequest) -> Int64Array:
        """Return the number of rows within `request.radii`, shape (n_queries,)."""

    def store_structures(
        self, row_filter: RowFilter, retained: Int64Array | None, n_jobs: int | None
    ) -> object | None:
        """Return an instance of a stored class with the structures to save, or None.

        The file keeps the rows at the increasing positions `retained`, or all rows if it is None.
        """
        return None

    def restore_structures(self, stored: object, row_filter: RowFilter) -> None:
        """Validate and adopt a result of `store_structures`, before the first search."""
        raise ValueError("This index cannot have stored structures.")


class CollectorBackend(SearchBackend):
    """A backend whose kernels push candidates to a collector.

    It only plans a search. The plan allocates the collectors, and runs the chunks on threads.
    """

    @abstractmethod
    def plan_search(self, request: SearchRequest) -> SearchPlan:
        """Build what `request` needs, and return the plan that serves it."""

    def find_nearest(self, request: SearchRequest) -> Neighbors:
        return self.plan_search(request).find_nearest(request)

    def find_within(self, request: SearchRequest) -> Neighborhoods:
        return self.plan_search(request).find_within(request)

    def count_within(self, request: SearchRequest) -> Int64Array:
        return self.plan_search(request).count_within(request)
