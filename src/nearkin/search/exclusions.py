"""The rows that `exclude` lists for each query."""

from collections.abc import Collection, Sequence
from itertools import chain
from numbers import Integral
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Int64Array, MatrixLike, NumericArray
from nearkin.core.validation import as_array, is_sparse
from nearkin.kernels.collectors import RowFilter
from nearkin.search.request import NO_IDS, SearchRequest, find_removed
from nearkin.search.row_ids import check_row_ids

PADDING_ID = -1
MAX_REPLAYED_EXCLUSIONS = 2**12

type ExcludeLike = MatrixLike | Sequence[Collection[int]]


class Exclusions(NamedTuple):
    """Pairs of a query and a row that it skips."""

    query_indices: Int64Array
    row_ids: Int64Array

    def apply_to(self, row_filter: RowFilter, n_queries: int, row_count: int) -> RowFilter:
        """Return `row_filter` with these pairs. Ids outside `range(row_count)` are dropped."""
        is_stored = (self.row_ids >= 0) & (self.row_ids < row_count)
        pair_codes = (self.query_indices * row_count + self.row_ids)[is_stored]
        if not len(pair_codes):
            return row_filter
        if (pair_codes[1:] <= pair_codes[:-1]).any():
            pair_codes.sort()
            pair_codes = pair_codes[np.append(True, pair_codes[1:] != pair_codes[:-1])]
        query_indices, row_ids = np.divmod(pair_codes, row_count)
        run_lengths = np.bincount(query_indices, minlength=n_queries)
        ranges = np.empty((n_queries, 2), np.int64)
        ranges[:, 1] = run_lengths.cumsum()
        ranges[:, 0] = ranges[:, 1] - run_lengths
        return row_filter._replace(excluded_ranges=ranges, excluded_ids=row_ids)


def validate_exclude(exclude: ExcludeLike, n_queries: int, id_count: int) -> Exclusions:
    """Return the pairs in the user's `exclude`, in query order."""
    if is_sparse(exclude):
        _check_mask_shape(exclude.shape, n_queries, id_count)
        return Exclusions._make(ids.astype(np.int64) for ids in exclude.tocsr().nonzero())
    if isinstance(exclude, list | tuple) and all(isinstance(ids, Collection) for ids in exclude):
        lengths = np.array([len(ids) for ids in exclude] or [0] * n_queries)
        row_ids = np.array(list(chain.from_iterable(exclude)))
    else:
        array = as_array(list(exclude) if isinstance(exclude, set) else exclude)
        if array.dtype == bool:
            mask = np.atleast_2d(array)
            _check_mask_shape(mask.shape, n_queries, id_count)
            return Exclusions._make(mask.nonzero())
        if array.dtype == object and array.ndim == 1:  # A frame's column of lists.
            if not all(isinstance(ids, Collection) for ids in array):
                raise TypeError("exclude must hold integer row ids, got dtype object.")
            return validate_exclude(list(array), n_queries, id_count)
        if array.ndim > 2:
            raise ValueError(f"exclude must be 1-D or 2-D, got shape {array.shape}.")
        if array.ndim < 2:
            array = array.reshape((1, array.size) if n_queries == 1 else (array.size, 1))
        lengths = np.full(len(array), array.shape[1])
        row_ids = array.ravel()
    if len(lengths) != n_queries:
        raise ValueError(
            f"exclude must have one entry per query ({n_queries}), got {len(lengths)}. To skip the "
            "same rows for all queries, leave them out of include."
        )
    return _drop_padding(np.arange(n_queries).repeat(lengths), row_ids, id_count)


def _check_mask_shape(shape: tuple[int, ...], n_queries: int, id_count: int) -> None:
    if shape != (n_queries, id_count):
        raise ValueError(
            f"exclude is a mask of shape {shape}, but there are {n_queries} queries and "
            f"{id_count} row ids."
        )


def _drop_padding(query_indices: Int64Array, row_ids: NumericArray, id_count: int) -> Exclusions:
    if not len(row_ids):
        return Exclusions(NO_IDS, NO_IDS)
    if row_ids.dtype.kind not in "iu" or row_ids.ndim != 1:
        raise TypeError(
            f"exclude must hold integer row ids, got {row_ids.tolist()[0]!r:.60}. For keys, pass "
            "index.keys.get_row_ids(keys)."
        )
    is_row = row_ids != PADDING_ID
    row_ids = row_ids[is_row]
    check_row_ids(row_ids, id_count, "exclude")
    return Exclusions(query_indices[is_row], row_ids.astype(np.int64))


def pad_excluded_ids(exclude: ExcludeLike, n_queries: int, id_count: int) -> Int64Array | None:
    """Return `exclude` as a small matrix for a replay, or None if it needs `validate_exclude`.

    The matrix has one of a few widths, so that lists of different lengths share a replay.
    """
    if (type(exclude) is list and exclude and type(exclude[0]) is int) or isinstance(
        exclude, Integral
    ):
        exclude = np.array(exclude)
    if type(exclude) is not np.ndarray or exclude.dtype.kind not in "iu":
        return None
    is_per_query = exclude.shape[:1] == (n_queries,) or (n_queries == 1 and exclude.ndim < 2)
    if not (is_per_query and exclude.ndim <= 2 and 0 < exclude.size <= MAX_REPLAYED_EXCLUSIONS):
        return None
    if exclude.item(exclude.argmin()) < PADDING_ID or exclude.item(exclude.argmax()) >= id_count:
        return None
    length = exclude.size // n_queries
    if length == 1:
        return exclude.reshape(n_queries, 1).astype(np.int64)
    padded = np.full((n_queries, 4 ** (((length - 1).bit_length() + 1) // 2)), PADDING_ID)
    padded[:, :length] = exclude
    return padded


def attach_excluded_matrix(row_filter: RowFilter, excluded_ids: Int64Array) -> RowFilter:
    """Return `row_filter` with a view of `excluded_ids`, which has a sorted row for each query."""
    n_queries, length = excluded_ids.shape
    ranges = (np.arange(n_queries)[:, None] + np.arange(2)) * length
    return row_filter._replace(excluded_ranges=ranges, excluded_ids=excluded_ids.ravel())


def list_skipped_pairs(row_filter: RowFilter) -> Exclusions:
    """Return each query with itself in a self-search, and with the other rows that it excludes."""
    self_ids = row_filter.self_ids
    starts, stops = row_filter.excluded_ranges.T
    lengths = stops - starts
    query_indices = np.arange(len(lengths)).repeat(lengths)
    slots = (stops - lengths.cumsum())[query_indices] + np.arange(len(query_indices))
    row_ids = row_filter.excluded_ids[slots]
    is_other = row_ids != (self_ids[query_indices] if len(self_ids) else PADDING_ID)
    return Exclusions(
        np.append(np.arange(len(self_ids)), query_indices[is_other]),
        np.append(self_ids, row_ids[is_other]),
    )


def count_skipped_rows(row_filter: RowFilter, n_queries: int) -> Int64Array:
    """Count the visible rows that each query skips: itself, and those that it excludes."""
    query_indices, row_ids = list_skipped_pairs(row_filter)
    is_visible = ~find_removed(row_filter, row_ids)
    if len(row_filter.is_included):
        is_visible &= row_filter.is_included[row_ids]
    return np.bincount(query_indices[is_visible], minlength=n_queries)


def check_visible_count(
    k: int, visible_count: int, is_self_search: bool, has_include: bool
) -> None:
    """Raise ValueError if the active, included rows are too few for `k` neighbors."""
    if k > visible_count - is_self_search:
        source = "include selects" if has_include else "the index has"
        reason = ", and a row is not its own neighbor" if is_self_search else ""
        raise ValueError(f"k is {k}, but {source} only {visible_count} rows{reason}.")


def check_remaining_counts(
    k: int, remaining_counts: Int64Array, visible_count: int, first_query: int = 0
) -> None:
    """Raise ValueError if its exclusions leave a query fewer than `k` rows."""
    if k > remaining_counts[query_index := remaining_counts.argmin()]:
        raise ValueError(
            f"k is {k}, but exclude leaves only {remaining_counts[query_index]} of "
            f"{visible_count} rows for query {first_query + query_index}."
        )


def check_neighbor_count(request: SearchRequest, visible_count: int) -> None:
    """Raise ValueError unless each query has `request.k` of the visible rows to choose from."""
    k = request.k
    assert k is not None
    row_filter = request.row_filter
    is_self_search = len(row_filter.self_ids) > 0
    if k > visible_count - is_self_search - len(row_filter.excluded_ids):
        check_visible_count(k, visible_count, is_self_search, request.subset is not None)
        if k > visible_count - is_self_search - np.diff(row_filter.excluded_ranges).max():
            skipped_counts = count_skipped_rows(row_filter, request.n_queries)
            check_remaining_counts(k, visible_count - skipped_counts, visible_count)
