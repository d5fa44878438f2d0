"""The rows that `include` selects, and a cache that recognizes a repeated filter by its content."""

from collections.abc import Buffer, Callable, Hashable, Set
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from nearkin.core.array_types import BoolArray, Int64Array, IntegerArray, NumericArray
from nearkin.core.locks import ForkSafeLock
from nearkin.core.validation import as_array
from nearkin.kernels.collectors import RowFilter
from nearkin.search.prepared_search import PreparedSearchCache
from nearkin.search.request import NO_IDS, list_visible_rows
from nearkin.search.row_ids import check_row_ids

# Below this fraction of the rows, a subset is searched on its own, instead of through a mask.
MAX_SEPARATE_FRACTION = 1 / 4
MAX_CACHED_SUBSETS = 1024
MIN_CACHE_BYTES = 2**24
ROW_OVERHEAD_BYTES = 40  # A structure holds about this much per row, and one byte per value.


class RowSubset:
    """The rows of one filter. A backend may key its own caches on it, with weak references.

    Attributes
    ----------
    row_filter : RowFilter
        The mask, and the removed rows.
    size : int
        The number of included rows that have not been removed.
    is_small : bool
        Whether a search of only these rows is faster than a masked search of all rows.
    """

    def __init__(self, row_filter: RowFilter) -> None:
        self.row_filter = row_filter
        is_included = row_filter.is_included
        has_removals = row_filter.deletion_count > 0
        self.size = len(self.row_ids) if has_removals else int(np.count_nonzero(is_included))
        self.is_small = self.size < MAX_SEPARATE_FRACTION * len(is_included)
        self.prepared_searches = PreparedSearchCache()

    @cached_property
    def row_ids(self) -> Int64Array:
        """The positions of the included rows that have not been removed, in increasing order."""
        return list_visible_rows(self.row_filter, 0, len(self.row_filter.is_included))


type SubsetFactory = Callable[[NumericArray], RowSubset]


class _CacheEntry(NamedTuple):
    """A subset, and a private copy of the `include` argument that selected it."""

    subset: RowSubset
    content: bytearray
    layout: tuple[np.dtype, tuple[int, ...]]
    byte_count: int  # An estimate, with the structures that a backend may build for the subset.

    def has_content(self, include: NumericArray) -> bool:
        # `startswith` is a memcmp. NumPy's comparison takes several times as long.
        is_same_layout = (include.dtype, include.shape) == self.layout
        return is_same_layout and self.content.startswith(cast("Buffer", include))


class SubsetCache:
    """The recent subsets of one snapshot, in about as much memory as its own structures take.

    The caller may modify a mask between searches, so each use compares all of it with a copy.
    """

    _insertion_lock = ForkSafeLock()  # Shared, so that a new snapshot need not create one.

    def __init__(self) -> None:
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._last_entry: _CacheEntry | None = None
        self._byte_count = 0

    def get_last_subset(self, include: ArrayLike) -> RowSubset | None:
        """Return the subset of the previous search, if `include` is an array that selects it."""
        entry = self._last_entry
        if entry and type(include) is np.ndarray and include.flags.c_contiguous:
            return entry.subset if entry.has_content(include) else None
        return None

    def get_subset(
        self, include: NumericArray, create_subset: SubsetFactory, n_features: int
    ) -> RowSubset:
        """Return the cached subset for a result of `convert_include`, or a new one."""
        key = _compute_fingerprint(include)
        entry = self._entries.get(key)
        if entry is None or not entry.has_content(include):
            content = bytearray(include.data)
            subset = create_subset(np.frombuffer(content, include.dtype))
            row_count = len(subset.row_filter.is_included)
            row_bytes = n_features + ROW_OVERHEAD_BYTES
            subset_bytes = subset.size * (row_bytes if subset.is_small else 8)
            byte_count = len(content) + row_count + subset_bytes
            entry = _CacheEntry(subset, content, (include.dtype, include.shape), byte_count)
            self._insert_entry(key, entry, max(MIN_CACHE_BYTES, 2 * row_count * row_bytes))
        self._last_entry = entry
        return entry.subset

    def _insert_entry(self, key: Hashable, entry: _CacheEntry, max_bytes: int) -> None:
        """Add `entry`, and evict the oldest ones."""
        entries = self._entries
        with self._insertion_lock:
            if replaced := entries.pop(key, None):
                self._byte_count -= replaced.byte_count
            self._byte_count += entry.byte_count
            while entries and (self._byte_count > max_bytes or len(entries) >= MAX_CACHED_SUBSETS):
                self._byte_count -= entries.pop(next(iter(entries))).byte_count
            entries[key] = entry


def _compute_fingerprint(include: NumericArray) -> Hashable:
    """Return a value that differs between most filters, ten times as fast as a hash would."""
    if not len(include):
        return None
    position = include.argmax()
    return len(include), np.count_nonzero(include), position, include[position]


def convert_include(include: ArrayLike) -> NumericArray:
    """Return the user's `include` as a contiguous 1-D array of booleans or integers."""
    array = as_array(list(include) if isinstance(include, Set) else include)
    if array.ndim != 1:
        raise ValueError(
            f"include must be a 1-D boolean mask or a list of row ids, got shape {array.shape}. "
            "It applies to all queries; exclude takes rows for each query."
        )
    if array.dtype.kind not in "biu":
        if len(array):
            raise TypeError(
                f"include must be a boolean mask or integer row ids, got dtype {array.dtype.name}. "
                "For keys, pass index.keys.get_row_ids(keys)."
            )
        return NO_IDS
    return np.ascontiguousarray(array)


def check_include(include: NumericArray, id_count: int) -> None:
    """Raise ValueError unless a result of `convert_include` fits an index of `id_count` ids."""
    if include.dtype != bool:
        check_row_ids(include, id_count, "include")
        if len(include) == id_count > 2 and include.max() <= 1:
            raise ValueError(
                f"include has {id_count:,} integers that are all 0 or 1, which would select only "
                "the rows 0 and 1. For a mask, pass include.astype(bool)."
            )
    elif len(include) != id_count:
        raise ValueError(
            f"include is a mask of length {len(include)}, but the index has {id_count} row ids. "
            "A mask needs an entry for each row that was ever added, also for removed ones."
        )


def create_mask(positions: IntegerArray, row_count: int) -> BoolArray:
    """Return a mask of length `row_count` that is true at `positions`."""
    mask = np.zeros(row_count, bool)
    mask[positions] = True
    return mask
