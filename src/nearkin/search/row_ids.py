"""Validation of row ids, and their map to positions once erased rows have been freed."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import Int64Array, IntegerArray
from nearkin.core.buffers import append_rows
from nearkin.core.validation import as_array
from nearkin.search.results import Neighborhoods, Neighbors
from nearkin.search.stored_rows import expand_rows


def validate_row_ids(ids: ArrayLike) -> IntegerArray:
    """Return the distinct integers in the user's `ids`, in increasing order."""
    row_ids = np.unique(as_array(ids))
    if not len(row_ids):
        return row_ids.astype(np.int64)
    if row_ids.dtype.kind not in "iu":
        raise TypeError(
            f"ids must be integers, got dtype {row_ids.dtype.name}. For keys, pass keys=."
        )
    return row_ids


def check_row_ids(row_ids: IntegerArray, id_count: int, name: str) -> None:
    """Raise ValueError unless all `row_ids`, from the argument `name`, are below `id_count`."""
    for position in (row_ids.argmin(), row_ids.argmax()) if len(row_ids) else ():
        if not 0 <= (row_id := row_ids.item(position)) < id_count:
            raise ValueError(f"There is no row {row_id}: {name} must be in [0, {id_count}).")


class RowIdMap:
    """Maps positions in `rows` to row ids. It is increasing, so ties keep their order."""

    def __init__(self, rows: Any, row_ids: Int64Array, id_count: int) -> None:
        self._rows = rows
        self.row_ids = row_ids
        self.id_count = id_count  # The number of rows that were ever added.

    @cached_property
    def points(self) -> Any:
        """The rows by row id, shape (id_count, n_features). A freed row is zero."""
        return expand_rows(self._rows, self.row_ids, self.id_count)

    def extend_to(self, rows: Any) -> "RowIdMap":
        """Return the map for `rows`, which start with this map's rows."""
        id_count = self.id_count + rows.shape[0] - len(self.row_ids)
        new_ids = np.arange(self.id_count, id_count)
        return RowIdMap(rows, append_rows(self.row_ids, new_ids), id_count)

    def find_positions(self, row_ids: IntegerArray) -> Int64Array:
        """Return the position of each of `row_ids`, or -1 if it has been freed."""
        row_ids = row_ids.astype(np.int64)
        if not len(self.row_ids):
            return np.full(row_ids.shape, -1)
        positions = self.row_ids.searchsorted(row_ids)
        return np.where(self.row_ids.take(positions, mode="clip") == row_ids, positions, -1)

    def map_result(self, result: Any) -> Any:
        """Replace the positions in the result of a search operation by row ids."""
        if isinstance(result, Neighbors | Neighborhoods):
            return result._replace(indices=self.row_ids[result.indices])
        return result
