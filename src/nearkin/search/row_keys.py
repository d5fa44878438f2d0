"""The caller's own identifiers of an index's rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from nearkin.core.array_types import Int64Array, LabelArray
from nearkin.core.buffers import append_rows, as_read_only
from nearkin.core.locks import ForkSafeLock
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import as_array
from nearkin.kernels.collectors import RowFilter
from nearkin.search.request import NO_FILTER, find_removed
from nearkin.search.row_ids import RowIdMap

type Key = int | str
type KeysLike = Key | Iterable[Key] | ArrayLike

MAX_LISTED_KEYS = 3  # In an error message.
_MAX_INT64 = np.iinfo(np.int64).max


def validate_keys(keys: object) -> LabelArray:
    """Return a 1-D copy of `keys`: int64, or objects that are all `str` or all `int`."""
    if hasattr(keys, "__array__") or hasattr(keys, "__dlpack__"):
        array = np.atleast_1d(as_array(keys))
        if array.ndim != 1:
            raise ValueError(f"keys must be 1-D, got shape {array.shape}.")
        if array.dtype.kind in "iu" and array.max(initial=0) <= _MAX_INT64:
            return array.astype(np.int64)
        # `tolist` would turn timestamps into integers.
        items = list(array) if array.dtype.kind in "mM" else array.tolist()
    elif isinstance(keys, Iterable) and not isinstance(keys, str | bytes):
        items = list(keys)
    else:
        items = [keys]
    # NumPy would convert a mixed list to strings, and large integers to floats.
    if not (key_types := set(map(type, items))) <= {int} and key_types != {str}:
        items = _convert_key_types(items)
    try:
        return np.array(items, object if items and type(items[0]) is str else np.int64)
    except OverflowError:
        return np.array(items, object)


def _convert_key_types(items: list[Any]) -> list[Any]:
    """Return `items` as built-in integers or strings, or raise TypeError."""
    is_text = isinstance(items[0], str)
    classes = (str,) if is_text else (int, np.integer)
    for position, key in enumerate(items):
        if not isinstance(key, classes) or isinstance(key, bool | np.timedelta64):
            raise TypeError(
                f"keys must be all integers or all strings, got {key!r:.60} at position {position}."
            )
    return list(map(str.__str__ if is_text else int, items))


def check_distinct_keys(keys: LabelArray) -> None:
    """Raise ValueError if a key occurs twice."""
    if len(keys) < 2:
        return
    if keys.dtype == object:
        is_distinct = len(set(keys.tolist())) == len(keys)
    else:
        is_distinct = bool(np.diff(np.sort(keys)).all())
    if not is_distinct:
        key = next(key for key, count in Counter(keys.tolist()).items() if count > 1)
        first, second = np.flatnonzero(keys == np.array(key, keys.dtype))[:2]
        raise ValueError(
            f"keys has the duplicate key {key!r:.60} at positions {first} and {second}. "
            "Each row needs its own key."
        )


def validate_row_keys(keys: KeysLike, row_count: int) -> LabelArray:
    """Return `keys`, which must be one distinct key for each of `row_count` rows."""
    array = validate_keys(keys)
    if len(array) != row_count:
        raise ValueError(f"keys has {len(array)} entries, but there are {row_count} rows.")
    check_distinct_keys(array)
    return array


def erase_keys(keys: LabelArray, positions: Int64Array) -> LabelArray:
    """Return `keys`, with a placeholder at `positions` that equals none of the other keys."""
    if not len(positions):
        return keys
    retained_keys = set(np.delete(keys, positions).tolist())
    unit = " " if type(keys[0]) is str else 1
    placeholders = (unit * factor for factor in range(len(keys)))
    result = keys.copy()
    result[positions] = next(key for key in placeholders if key not in retained_keys)
    return result


@stored_class("StoredKeys", since=3)
@dataclass(frozen=True, eq=False)
class StoredKeys:
    """The stored "keys" of an index: one for each stored row."""

    values: Annotated[LabelArray, Stored("values", shape=(None,))]


class KeyColumn:
    """The key of each stored row, and a hash table from each key to its last position.

    A replaced row keeps its key, so only the last row with a key can be active.
    """

    def __init__(self, values: LabelArray) -> None:
        self.values = values
        self._positions: dict[Key, int] | None = None  # Built at the first lookup.
        self._lock = ForkSafeLock()

    def find_positions(self, keys: LabelArray, row_filter: RowFilter) -> Int64Array:
        """Return the position of the active row that has each of `keys`, or -1 if none has."""
        if len(keys) and len(self.values):
            is_text = type(self.values[0]) is str
            if (type(keys[0]) is str) != is_text:
                raise TypeError(
                    f"The keys of this index are {'strings' if is_text else 'integers'}, "
                    f"got {keys.item(0)!r:.60}."
                )
        with self._lock:
            table = self._get_positions()
            positions = np.array([table.get(key, -1) for key in keys.tolist()], np.int64)
        positions[find_removed(row_filter, positions)] = -1
        return positions

    def require_positions(self, keys: LabelArray, row_filter: RowFilter) -> Int64Array:
        """Return the result of `find_positions`. Raise ValueError if a key is unknown."""
        positions = self.find_positions(keys, row_filter)
        if len(unknown := keys[positions < 0]):
            listed = ", ".join(f"{key!r:.60}" for key in unknown[:MAX_LISTED_KEYS].tolist())
            other_count = len(unknown) - MAX_LISTED_KEYS
            raise ValueError(
                f"Unknown key {listed}{f' and {other_count:,} more' if other_count > 0 else ''}: "
                "no such row is in the index. Test a key with `key in index.keys`."
            )
        return positions

    def append_keys(self, keys: LabelArray) -> "KeyColumn":
        """Return a column that also has `keys`. It takes over the hash table of this one."""
        row_count = len(self.values)
        column = KeyColumn(append_rows(self.values, keys) if row_count else keys)
        with self._lock:
            positions = self._get_positions()
            self._positions = None
        positions.update(zip(keys.tolist(), range(row_count, row_count + len(keys)), strict=True))
        column._positions = positions
        return column

    def _get_positions(self) -> dict[Key, int]:
        if self._positions is None:
            self._positions = dict(zip(self.values.tolist(), range(len(self.values)), strict=True))
        return self._positions


class RowKeys(NDArrayOperatorsMixin):
    """The keys of an index by row id, as they were when `Index.keys` was read.

    Index it like an array, or convert it with `numpy.asarray`. It holds no memory for freed rows,
    whose keys are 0 or "" in the converted array. `key in keys` is true if an active row has `key`.

    Examples
    --------
    >>> from nearkin import Index
    >>> index = Index([[0.0], [1.0], [5.0]], keys=["a", "b", "c"])
    >>> index.keys[index.search([[4.0]], k=2).indices].tolist()
    [['c', 'b']]
    >>> "b" in index.keys
    True
    """

    ndim = 1

    def __init__(
        self, column: KeyColumn, row_filter: RowFilter = NO_FILTER, id_map: RowIdMap | None = None
    ) -> None:
        self._column = column
        self._row_filter = row_filter
        self._id_map = id_map
        self._values = column.values

    @property
    def shape(self) -> tuple[int]:
        """The number of rows that were ever added."""
        return (len(self),)

    @property
    def dtype(self) -> np.dtype:
        """The dtype: int64, or object for strings and larger integers."""
        return self._values.dtype

    def get_row_ids(self, keys: KeysLike) -> Int64Array:
        """Look up the rows that have `keys`, for `include` or `exclude`.

        Parameters
        ----------
        keys : int, str or array-like of them
            The keys of active rows.

        Returns
        -------
        ndarray of int64, shape (n_keys,)
            The row id of each key.

        Raises
        ------
        ValueError
            If no active row has one of the keys.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0.0], [1.0], [5.0]], keys=["a", "b", "c"]).keys.get_row_ids(["c", "a"])
        array([2, 0])
        """
        positions = self._column.require_positions(validate_keys(keys), self._row_filter)
        return positions if self._id_map is None else self._id_map.row_ids[positions]

    def tolist(self) -> list[Key]:
        """Convert the keys to a list.

        Returns
        -------
        list of int or list of str
            The key of each row id.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0.0], [1.0]], keys=[7, 3]).keys.tolist()
        [7, 3]
        """
        return list(np.asarray(self).tolist())

    def __len__(self) -> int:
        return len(self._values) if self._id_map is None else self._id_map.id_count

    def __iter__(self) -> Iterator[Key]:
        return iter(self.tolist())

    def __contains__(self, key: object) -> bool:
        try:
            (position,) = self._column.find_positions(validate_keys([key]), self._row_filter)
        except TypeError:
            return False
        return bool(position >= 0)

    def __getitem__(self, row_ids: ArrayLike | slice) -> Any:
        id_map = self._id_map
        if id_map is None or isinstance(row_ids, slice):
            return np.asarray(self)[row_ids]  # type: ignore[index]
        requested = np.asarray(row_ids)
        if requested.dtype.kind not in "iu":
            return np.asarray(self)[row_ids]  # type: ignore[index]
        requested = np.where(requested < 0, requested.astype(np.int64) + len(self), requested)
        positions = id_map.find_positions(requested)
        if (is_missing := positions < 0).any():
            raise IndexError(f"Row {requested[is_missing][0]} has been erased, or does not exist.")
        return self._values[positions]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> LabelArray:
        values = self._values
        if id_map := self._id_map:
            is_text = len(values) and type(values[0]) is str
            values = np.full(len(self), "" if is_text else 0, values.dtype)
            values[id_map.row_ids] = self._values
        return np.array(as_read_only(values), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        arrays = [np.asarray(value) if isinstance(value, RowKeys) else value for value in inputs]
        return NotImplemented if "out" in options else getattr(ufunc, method)(*arrays, **options)

    def __repr__(self) -> str:
        return f"<RowKeys of {len(self):,} row ids, dtype={self.dtype}>"
