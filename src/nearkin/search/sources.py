"""Out-of-core rows, which stay in a mapped file or behind a reader until a block is needed."""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nearkin.core.array_types import MatrixLike, NumericArray
from nearkin.core.buffers import as_read_only
from nearkin.core.locks import ForkSafeLock
from nearkin.core.stored_classes import StoredObject, stored_class
from nearkin.core.stored_fields import Stored, StoredFields, to_attributes
from nearkin.core.validation import (
    check_array,
    check_dimensions,
    check_n_features,
    check_shape,
    validate_array,
)

BLOCK_BYTES = 32 * 10**6  # Below 2**25, glibc reuses a freed block, and saves its page faults.
MAX_BLOCK_ROWS = 2**20  # An index structure takes tens of bytes per row, however short the rows.

# `read(start, count)` returns at most `count` rows from row `start` on, and none at the end.
Reader = Callable[[int, int], ArrayLike | None]


def is_out_of_core(points: object) -> TypeGuard["OutOfCorePoints"]:
    """Return whether an index reads `points` block by block, instead of copying them."""
    return (
        is_reader(points) or isinstance(points, StreamedRows) or _find_mapping(points) is not None
    )


def is_reader(points: object) -> TypeGuard[Reader]:
    """Return whether `points` is a `Reader`."""
    return callable(points) and not hasattr(points, "shape")


def _find_mapping(array: object) -> mmap.mmap | None:
    """Return the mapping behind a `memmap`. A copy of one keeps the type, but has no mapping."""
    base = array
    while isinstance(base, np.memmap):
        base = base.base
    return base if base is not array and isinstance(base, mmap.mmap) else None


def _compute_block_size(row: NumericArray) -> int:
    return min(MAX_BLOCK_ROWS, max(1, BLOCK_BYTES // row.nbytes))


@stored_class("MappedSource")
class MappedSource(StoredObject):
    """The rows of a `numpy.memmap`. A pickle holds their values."""

    array: Annotated[NumericArray, Stored("array", finite=False)]

    def __init__(self, array: NumericArray) -> None:
        self._attach_array(array)

    def _attach_array(self, array: NumericArray) -> None:
        check_shape(array.shape, "points")
        self.array = as_read_only(array)
        self.first_row = validate_array(array[:1], "points", copy=True)
        self.block_size = _compute_block_size(self.first_row)

    def _set_stored_fields(self, fields: StoredFields) -> None:
        self._attach_array(**to_attributes(type(self), fields))

    def read_rows(self, start: int, stop: int) -> NumericArray:
        """Return rows that `check_rows` has validated. Those of a writable map may have changed."""
        if getattr(self.array, "mode", None) != "r":
            return validate_array(self.array[start:stop], "points", first_row=start)
        return np.require(np.asarray(self.array[start:stop]), self.first_row.dtype, ["C", "A"])

    def check_rows(self, start: int, stop: int) -> tuple[int, np.dtype]:
        """Validate any rows in `range(start, stop)`, and return their count and dtype."""
        if len(rows := self.array[start:stop]):
            validate_array(rows, "points", first_row=start)
        return len(rows), self.first_row.dtype

    def release_pages(self) -> None:
        """Return the pages to the system's cache, so that they do not count as resident."""
        mapping = _find_mapping(self.array)
        # A copy-on-write mapping would lose its changes.
        is_copy_on_write = getattr(self.array, "mode", None) == "c"
        if mapping is not None and not is_copy_on_write and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)


@stored_class("ReaderSource")
class ReaderSource(StoredObject):
    """The rows of a `Reader`. A pickle holds the reader."""

    reader: Annotated[Reader, Stored("reader")]

    def __init__(self, reader: Reader) -> None:
        self._attach_reader(reader)

    def _attach_reader(self, reader: Reader) -> None:
        self.reader = reader
        self._is_borrowed = False
        self._read_lock = ForkSafeLock()  # A reader may seek, or reuse one buffer.
        first_row = self._read_chunk(0, 1, copy=True)
        if first_row is None:
            raise ValueError("points is empty: the reader returned no rows.")
        self.first_row = first_row
        self.block_size = _compute_block_size(first_row)

    def _set_stored_fields(self, fields: StoredFields) -> None:
        self._attach_reader(**to_attributes(type(self), fields))

    def read_rows(self, start: int, stop: int) -> NumericArray:
        """Return validated rows: fewer than `stop - start` only at the end of the source."""
        chunks = []
        for chunk in self._iter_chunks(start, stop, copy=not self._is_borrowed):
            must_outlive_read = self._is_borrowed and len(chunk) < stop - start
            chunks.append(chunk.copy() if must_outlive_read else chunk)
        if len(chunks) == 1:
            return chunks[0]
        return np.concatenate(chunks or [self.first_row[:0]])

    def check_rows(self, start: int, stop: int) -> tuple[int, np.dtype]:
        """Validate any rows in `range(start, stop)`, and return their count and dtype."""
        row_count = 0
        dtype = self.first_row.dtype
        for chunk in self._iter_chunks(start, stop, copy=False):
            row_count += len(chunk)
            dtype = np.promote_types(dtype, chunk.dtype)
        return row_count, dtype

    def _iter_chunks(self, start: int, stop: int, copy: bool) -> Iterator[NumericArray]:
        while start < stop and (chunk := self._read_chunk(start, stop - start, copy)) is not None:
            name = f"The reader's result from row {start:,}"
            check_n_features(chunk.shape, self.first_row.shape[1], name)
            yield chunk
            start += len(chunk)

    def _read_chunk(self, start: int, max_rows: int, copy: bool) -> NumericArray | None:
        """Call the reader once, or return None at its end. The reader may reuse its buffer."""
        with self._read_lock:
            chunk: Any = self.reader(start, max_rows)
            if chunk is None or len(chunk) == 0:
                return None
            if len(chunk) > max_rows:
                raise ValueError(
                    f"The reader was asked for at most {max_rows:,} row(s) from row {start:,}, "
                    f"but returned {len(chunk):,}."
                )
            return validate_array(chunk, "points", copy=copy, first_row=start)

    @contextmanager
    def borrow_reader(self) -> Iterator["ReaderSource"]:
        """Yield a source whose rows are valid only until its next read. Other threads wait."""
        borrowed = object.__new__(ReaderSource)
        vars(borrowed).update(vars(self), _read_lock=ForkSafeLock(), _is_borrowed=True)
        with self._read_lock:
            yield borrowed

    def release_pages(self) -> None:
        """Do nothing: no memory outlives a block."""


@stored_class("StreamedRows")
class StreamedRows(StoredObject):
    """The rows of a source, followed by rows that were added in memory. Indexing reads lazily."""

    source: Annotated[MappedSource | ReaderSource, Stored("source")]
    source_row_count: Annotated[int, Stored("stored")]
    added_rows: Annotated[NumericArray, Stored("added", shape=(None, None))]
    shape: Annotated[tuple[int, int], Stored("shape")]
    dtype: Annotated[np.dtype, Stored("dtype")]  # It can hold every row.

    ndim = 2

    def __init__(
        self, source: MappedSource | ReaderSource, source_row_count: int, added_rows: NumericArray
    ) -> None:
        self.source = source
        self.source_row_count = source_row_count
        self.added_rows = added_rows
        self.shape = source_row_count + len(added_rows), added_rows.shape[1]
        self.dtype = added_rows.dtype

    def check_consistency(self) -> None:
        """Raise ValueError unless `shape` and `dtype` follow from the other fields."""
        shape = self.source_row_count + len(self.added_rows), self.source.first_row.shape[1]
        check_dimensions(self.shape, "The streamed rows", shape)
        check_array(self.added_rows, "added", (None, shape[1]), self.dtype.type)

    @classmethod
    def from_input(cls, points: "OutOfCorePoints") -> "StreamedRows":
        """Read `points` once, to count and validate its rows."""
        if isinstance(points, StreamedRows):
            return points
        source = MappedSource(points) if isinstance(points, np.memmap) else ReaderSource(points)
        row_count = 0
        dtype = source.first_row.dtype
        has_more = True
        while has_more:
            block_length, block_dtype = source.check_rows(row_count, row_count + source.block_size)
            row_count += block_length
            dtype = np.promote_types(dtype, block_dtype)
            has_more = block_length == source.block_size
            source.release_pages()
        return cls(source, row_count, np.empty((0, source.first_row.shape[1]), dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def iter_blocks(self) -> Iterator[range]:
        """Yield the row ids of each block of the source. The added rows are not included."""
        block_size = self.source.block_size
        for start in range(0, self.source_row_count, block_size):
            yield range(start, min(start + block_size, self.source_row_count))

    def read_block(self, block: range) -> NumericArray:
        """Return consecutive rows of the source, shape (len(block), n_features)."""
        rows = self.source.read_rows(block.start, block.stop)
        if len(rows) < len(block):
            raise ValueError(
                f"The rows of points now end at {block.start + len(rows):,}, but there were "
                f"{self.source_row_count:,}. They must not change while in use. "
                "Build the index again."
            )
        return rows

    def __getitem__(self, key: ArrayLike | slice | tuple[Any, ...]) -> NumericArray:
        if isinstance(key, tuple):
            return self[key[0]][(..., *key[1:])]
        requested = (
            np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        )
        if requested.dtype == bool:
            requested = np.flatnonzero(requested)
        if requested.size and not -len(self) <= requested.min() <= requested.max() < len(self):
            raise IndexError(f"A row index is out of range: there are only {len(self):,} rows.")
        row_ids, inverse = np.unique(requested.astype(np.int64) % len(self), return_inverse=True)
        chunks = [self.added_rows[:0]]
        for block in self.iter_blocks():
            block_ids = row_ids[slice(*row_ids.searchsorted([block.start, block.stop]))]
            if len(block_ids):
                rows = self.read_block(range(block_ids[0], block_ids[-1] + 1))
                chunks.append(rows[block_ids - block_ids[0]])
                del rows  # Otherwise two blocks would be in memory during the next read.
                self.source.release_pages()
        added_ids = row_ids[row_ids >= self.source_row_count]
        chunks.append(self.added_rows[added_ids - self.source_row_count])
        return np.concatenate(chunks)[inverse]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NumericArray:
        """Return all rows, mapped from a temporary file, because they may not fit in memory."""
        with tempfile.TemporaryFile() as file:
            for block in self.iter_blocks():
                file.write(self.read_block(block).astype(self.dtype, copy=False).data)
                self.source.release_pages()
            file.write(self.added_rows.tobytes())
            file.flush()
            return np.array(np.memmap(file, self.dtype, "r", shape=self.shape), dtype, copy=copy)


type OutOfCorePoints = np.memmap | Reader | StreamedRows
type PointsLike = MatrixLike | OutOfCorePoints
