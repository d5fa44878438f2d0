"""The arguments of one search, and their validation."""

from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, NumericArray
from nearkin.core.validation import import_dlpack
from nearkin.kernels.collectors import RowFilter

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from nearkin.search.row_subsets import RowSubset

# Validated queries or new rows, in the format of a backend.
type RowBatch = NumericArray | csr_array

NO_IDS = np.empty(0, np.int64)
NO_FILTER = RowFilter(NO_IDS, NO_IDS, 0)


# A named tuple, because each call builds one, and a frozen dataclass is slower to build.
class SearchRequest(NamedTuple):
    """A batch of queries, and the neighbors that it asks for."""

    queries: RowBatch
    k: int | None  # None asks for every row within the radius.
    radii: Float64Array | None = None  # One per query. None is no limit.
    row_filter: RowFilter = NO_FILTER
    n_jobs: int | None = 1
    replayed_query_count: int = 0  # Similar queries that bypassed the planner since its last plan.
    subset: "RowSubset | None" = None  # The rows of `row_filter.is_included`, if that is set.

    @property
    def n_queries(self) -> int:
        """The number of queries."""
        return self.queries.shape[0]

    def select_queries(self, query_indices: slice | Int64Array) -> "SearchRequest":
        """Return the request for a subset of the queries."""
        radii = None if self.radii is None else self.radii[query_indices]
        row_filter = select_filter_queries(self.row_filter, query_indices)
        queries = self.queries[query_indices]
        return SearchRequest(queries, self.k, radii, row_filter, self.n_jobs, subset=self.subset)


def select_filter_queries(row_filter: RowFilter, query_indices: slice | Int64Array) -> RowFilter:
    """Return the filter for a subset of the queries."""
    if len(row_filter.self_ids):
        row_filter = row_filter._replace(self_ids=row_filter.self_ids[query_indices])
    if len(row_filter.excluded_ranges):
        row_filter = row_filter._replace(excluded_ranges=row_filter.excluded_ranges[query_indices])
    return row_filter


def drop_query_exclusions(row_filter: RowFilter) -> RowFilter:
    """Return the part of `row_filter` that applies to any query."""
    return RowFilter(
        NO_IDS, row_filter.deletion_versions, row_filter.deletion_count, row_filter.is_included
    )


def list_active_rows(row_filter: RowFilter, start: int, stop: int) -> Int64Array:
    """Return the row ids in `range(start, stop)` that have not been removed."""
    if not row_filter.deletion_count:
        return np.arange(start, stop)
    is_removed = row_filter.deletion_versions[start:stop] < row_filter.deletion_count
    return np.delete(np.arange(start, stop), np.flatnonzero(is_removed))


def list_visible_rows(row_filter: RowFilter, start: int, stop: int) -> Int64Array:
    """Return the row ids in `range(start, stop)` that are included, and have not been removed."""
    if not len(row_filter.is_included):
        return list_active_rows(row_filter, start, stop)
    row_ids = row_filter.is_included[start:stop].nonzero()[0] + start
    return row_ids[~find_removed(row_filter, row_ids)] if row_filter.deletion_count else row_ids


def find_removed(row_filter: RowFilter, row_ids: Int64Array) -> BoolArray:
    """Return whether each of `row_ids` has been removed."""
    versions = row_filter.deletion_versions
    if not row_filter.deletion_count:
        return np.zeros(len(row_ids), bool)
    has_version = row_ids < len(versions)
    return has_version & (versions.take(row_ids, mode="clip") < row_filter.deletion_count)


def validate_count(count: object, name: str, max_count: int | None = None) -> int:
    """Return `count` as an int. Raise unless it is an integer from 1 to `max_count`."""
    if not isinstance(count, int | Integral) or isinstance(count, bool):
        raise TypeError(f"{name} must be an integer, got {count!r}.")
    value = int(count)
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}.")
    if max_count is not None and value > max_count:
        raise ValueError(f"{name} must be at most {max_count:,}, got {value:,}.")
    return value


def validate_radii(
    radius: ArrayLike | None, n_queries: int, is_signed: bool = False
) -> Float64Array:
    """Return one radius per query, shape (n_queries,). If `is_signed`, it may be negative."""
    radii = np.asarray(import_dlpack(radius), np.float64)
    if radii.shape not in ((), (1,), (n_queries,)):
        raise ValueError(
            f"radius must be one number, or one per query ({n_queries}), got shape {radii.shape}."
        )
    if not (is_valid := radii >= (-np.inf if is_signed else 0)).all():
        expected = "a number" if is_signed else "0 or more"
        raise ValueError(f"radius must be {expected}, got {radii[~is_valid][0]}.")
    return np.full(n_queries, radii)
