"""The immutable state of an index, and the path that a search takes through it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import (
    Int64Array,
    IntegerArray,
    MatrixLike,
    NumericArray,
)
from nearkin.core.buffers import append_rows
from nearkin.core.validation import import_dlpack
from nearkin.kernels.collectors import RowFilter
from nearkin.kernels.sort import NO_ROW
from nearkin.search.backends.base import CollectorBackend, SearchBackend
from nearkin.search.backends.dispatch import route_request
from nearkin.search.exclusions import (
    ExcludeLike,
    check_neighbor_count,
    pad_excluded_ids,
    validate_exclude,
)
from nearkin.search.operations import FIND_NEAREST, Operation
from nearkin.search.prepared_search import PreparedSearchCache
from nearkin.search.request import (
    NO_FILTER,
    NO_IDS,
    SearchRequest,
    find_removed,
    list_active_rows,
    validate_radii,
)
from nearkin.search.row_ids import RowIdMap, check_row_ids
from nearkin.search.row_keys import KeyColumn, KeysLike, validate_row_keys
from nearkin.search.row_subsets import (
    RowSubset,
    SubsetCache,
    check_include,
    convert_include,
    create_mask,
)
from nearkin.search.stored_rows import count_source_rows


class Snapshot(NamedTuple):
    """An update replaces the whole snapshot, so a search sees the state before it or after it.

    All fields identify a row by its position in the backend, which `id_map` converts to its id.
    """

    backend: SearchBackend
    row_filter: RowFilter
    prepared_searches: PreparedSearchCache
    subsets: SubsetCache
    id_map: RowIdMap | None = None  # None while every row's position is its id.
    keys: KeyColumn | None = None
    erased_positions: Int64Array = NO_IDS  # The removed rows whose values must not be saved.
    freeable_count: int = 0  # The erased rows that are held in memory.
    # Whether another index may have written its own removals to the deletion versions.
    is_filter_shared: bool = False

    @property
    def points(self) -> Any:
        """The rows by row id."""
        return self.backend.points if self.id_map is None else self.id_map.points

    @property
    def id_count(self) -> int:
        """The number of rows that were ever added."""
        return int(self.backend.points.shape[0]) if self.id_map is None else self.id_map.id_count

    @property
    def active_count(self) -> int:
        """The number of rows that have not been removed."""
        return int(self.backend.points.shape[0]) - self.row_filter.deletion_count

    def list_active_positions(self) -> Int64Array:
        """Return the positions of the rows that have not been removed, in increasing order."""
        return list_active_rows(self.row_filter, 0, self.backend.points.shape[0])

    def list_removed_positions(self) -> Int64Array:
        """Return the positions of the removed rows that are still stored, in increasing order."""
        return np.flatnonzero(self.row_filter.deletion_versions < self.row_filter.deletion_count)

    def get_row_ids(self, positions: Int64Array) -> Int64Array:
        """Return the ids of the rows at `positions`."""
        return positions if self.id_map is None else self.id_map.row_ids[positions]

    def find_positions(self, row_ids: IntegerArray) -> Int64Array:
        """Return the position of each of the valid `row_ids`, or -1 if it has been freed."""
        if self.id_map is None:
            return row_ids.astype(np.int64, copy=False)
        return self.id_map.find_positions(row_ids)

    def find_active_positions(self, row_ids: IntegerArray) -> Int64Array:
        """Return the positions of `row_ids`. Raise ValueError if one is unknown or removed."""
        check_row_ids(row_ids, self.id_count, "ids")
        positions = self.find_positions(row_ids)
        if (is_removed := (positions < 0) | find_removed(self.row_filter, positions)).any():
            raise ValueError(f"Row {row_ids[is_removed][0]} has already been removed.")
        return positions

    def get_key_column(self) -> KeyColumn:
        """Return the keys. Raise ValueError if the rows have none."""
        if self.keys is None:
            raise ValueError("This index has no keys. Create it with Index(points, keys=...).")
        return self.keys

    def execute_operation[Result](
        self,
        operation: Operation[Result],
        queries: MatrixLike | None,
        k: int | None,
        radius: ArrayLike | None,
        include: ArrayLike | None,
        exclude: ExcludeLike | None,
        n_jobs: int | None,
    ) -> Result:
        """Validate the user's arguments, and search. `queries=None` is a self-search."""
        if type(queries) is not np.ndarray:
            queries = import_dlpack(queries)
        subset = None
        prepared_searches = self.prepared_searches
        if include is not None:
            subset = self.subsets.get_last_subset(include) or self._get_subset(include)
            prepared_searches = subset.prepared_searches
        prepared = excluded_ids = None
        if exclude is None:
            prepared = prepared_searches.get_search(operation, queries, k, radius)
        elif (excluded_ids := self._pad_exclusions(exclude, queries, k, subset)) is not None:
            prepared = prepared_searches.get_search(
                operation, queries, k, radius, excluded_ids.shape
            )
        if prepared and prepared.remaining_replays:
            # `get_search` has checked the types of both arguments.
            result = prepared.replay(queries, radius, excluded_ids)  # type: ignore[arg-type]
            if result is not None:
                return result if self.id_map is None else self.id_map.map_result(result)
        request = self._create_request(queries, k, subset, exclude, n_jobs)
        visible_count = self.active_count if subset is None else subset.size
        if operation is FIND_NEAREST:
            check_neighbor_count(request, visible_count)
        else:
            radii = validate_radii(radius, request.n_queries, self.backend.has_signed_distances)
            request = request._replace(k=k and max(1, min(k, visible_count)), radii=radii)
        backend = route_request(self.backend, request)
        if prepared and isinstance(backend, CollectorBackend):
            result = prepared.execute(backend, request)
        else:
            result = operation.execute(backend, request)
        return result if self.id_map is None else self.id_map.map_result(result)

    def _pad_exclusions(
        self,
        exclude: ExcludeLike,
        queries: MatrixLike | None,
        k: int | None,
        subset: RowSubset | None,
    ) -> Int64Array | None:
        """Return a matrix of excluded positions, if a replay can use it without further checks."""
        if type(queries) is not np.ndarray or queries.ndim != 2:
            return None
        row_ids = pad_excluded_ids(exclude, len(queries), self.id_count)
        visible_count = self.active_count if subset is None else subset.size
        if row_ids is None or (k or 0) + row_ids.shape[1] > visible_count:
            return None
        return self.find_positions(row_ids)

    def _get_subset(self, include: ArrayLike) -> RowSubset:
        n_features = self.backend.points.shape[1]
        return self.subsets.get_subset(convert_include(include), self._create_subset, n_features)

    def _create_subset(self, include: NumericArray) -> RowSubset:
        check_include(include, self.id_count)
        if include.dtype == bool:
            mask = include if self.id_map is None else include[self.id_map.row_ids]
        else:
            positions = self.find_positions(include)
            mask = create_mask(positions[positions >= 0], self.backend.points.shape[0])
        return RowSubset(self.row_filter._replace(is_included=mask))

    def _create_request(
        self,
        queries: MatrixLike | None,
        k: int | None,
        subset: RowSubset | None,
        exclude: ExcludeLike | None,
        n_jobs: int | None,
    ) -> SearchRequest:
        backend = self.backend
        row_filter = self.row_filter if subset is None else subset.row_filter
        if queries is None:
            self_ids = self.list_active_positions()
            batch = backend.points[self_ids] if row_filter.deletion_count else backend.points
            row_filter = row_filter._replace(self_ids=self_ids)
        else:
            batch = backend.validate_batch(queries, "queries")
        if exclude is not None:
            exclusions = validate_exclude(exclude, batch.shape[0], self.id_count)
            exclusions = exclusions._replace(row_ids=self.find_positions(exclusions.row_ids))
            row_filter = exclusions.apply_to(row_filter, batch.shape[0], backend.points.shape[0])
        return SearchRequest(batch, k, None, row_filter, n_jobs, 0, subset)

    def share_state(self) -> "Snapshot":
        """Return this state for another index, which has its own updates and thread count."""
        return self._replace(
            prepared_searches=PreparedSearchCache(), subsets=SubsetCache(), is_filter_shared=True
        )

    def append_rows(self, rows: MatrixLike, keys: KeysLike | None) -> "Snapshot":
        """Validate the user's arguments, and return a snapshot that also has `rows`.

        They replace the active rows that have their `keys`.
        """
        batch = self.backend.validate_batch(rows, "rows")
        if keys is None:
            if self.keys is not None:
                raise ValueError("This index has keys, so new rows need them too: pass keys=.")
            return self._replace_backend(self.backend.append_rows(batch), None)
        # An index that starts empty gets keys with its first rows.
        column = self.get_key_column() if self.id_count else KeyColumn(NO_IDS)
        new_keys = validate_row_keys(keys, batch.shape[0])
        replaced = column.find_positions(new_keys, self.row_filter)
        backend = self.backend.append_rows(batch)
        snapshot = self._replace_backend(backend, column.append_keys(new_keys))
        return snapshot.remove_rows(replaced[replaced >= 0], erase=True)

    def _replace_backend(self, backend: SearchBackend, keys: KeyColumn | None) -> "Snapshot":
        return Snapshot(
            backend,
            self.row_filter,
            PreparedSearchCache(),
            SubsetCache(),
            self.id_map and self.id_map.extend_to(backend.points),
            keys,
            self.erased_positions,
            self.freeable_count,
            self.is_filter_shared,
        )

    def remove_rows(self, positions: Int64Array, erase: bool) -> "Snapshot":
        """Return a snapshot without the active rows at `positions`, which must be distinct.

        The deletion versions are updated in place, which earlier snapshots do not see.
        """
        if not len(positions):
            return self
        versions = self.row_filter.deletion_versions
        deletion_count = self.row_filter.deletion_count
        points = self.backend.points
        n_samples = points.shape[0]
        if self.is_filter_shared:
            versions = np.where(versions < deletion_count, versions, NO_ROW)
        if len(versions) < n_samples:
            versions = np.append(versions, np.full(2 * n_samples - len(versions), NO_ROW))
        versions[positions] = deletion_count + np.arange(len(positions))
        erased_positions = self.erased_positions
        freeable_count = self.freeable_count
        if erase:
            erased_positions = append_rows(erased_positions, positions)
            freeable_count += int(np.count_nonzero(positions >= count_source_rows(points)))
        return Snapshot(
            self.backend,
            RowFilter(NO_IDS, versions, deletion_count + len(positions)),
            PreparedSearchCache(),
            SubsetCache(),
            self.id_map,
            self.keys,
            erased_positions,
            freeable_count,
        )


def create_snapshot(
    backend: SearchBackend, id_map: RowIdMap | None = None, keys: KeyColumn | None = None
) -> Snapshot:
    """Return a snapshot in which every row of `backend` is active."""
    return Snapshot(backend, NO_FILTER, PreparedSearchCache(), SubsetCache(), id_map, keys)
