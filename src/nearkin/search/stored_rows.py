"""The rows of an index without its erased ones: dense, sparse or out of core."""

__lazy_modules__ = ["scipy.sparse"]  # Slow to import, and most indexes are dense.

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import Int64Array, NumericArray
from nearkin.core.buffers import as_read_only
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_type, is_sparse
from nearkin.search.sources import MappedSource, ReaderSource, StreamedRows, is_out_of_core

MAX_ID_COUNT = 2**62


@stored_class("RetainedRows", since=2)
@dataclass(frozen=True, eq=False)
class RetainedRows:
    """The stored "points" of an index with erased rows: the other rows, and their ids."""

    rows: Annotated[object, Stored("rows")]
    row_ids: Annotated[Int64Array, Stored("row_ids", shape=(None,), index_into="id_count")]
    id_count: Annotated[int, Stored("id_count")]  # The number of rows that were ever added.

    def check_consistency(self) -> None:
        """Raise ValueError unless each row has an id, and the ids increase."""
        rows: Any = self.rows
        if not is_sparse(rows):
            check_type(rows, "rows", np.ndarray, StreamedRows)
        check_dimensions(rows.shape, "rows", (len(self.row_ids), None))
        if not 0 < self.id_count <= MAX_ID_COUNT:
            raise ValueError(f"id_count must be from 1 to 2**62, got {self.id_count}.")
        if (np.diff(self.row_ids) <= 0).any():
            raise ValueError("row_ids must be strictly increasing.")


@stored_class("SubsetReader", since=2)
@dataclass(frozen=True, eq=False)
class SubsetReader:
    """A `Reader` of some rows of an out-of-core source."""

    rows: Annotated[StreamedRows, Stored("rows")]
    positions: Annotated[Int64Array, Stored("positions", shape=(None,))]

    def __call__(self, start: int, count: int) -> NumericArray:
        return self.rows[self.positions[start : start + count]]


def count_source_rows(rows: Any) -> int:
    """Return the number of leading `rows` that are out of core."""
    if isinstance(rows, StreamedRows):
        return rows.source_row_count
    return len(rows) if is_out_of_core(rows) and isinstance(rows, np.memmap) else 0


def select_rows(rows: Any, positions: Int64Array) -> Any:
    """Return the `rows` at increasing `positions`. Out-of-core rows stay out of core."""
    if not is_out_of_core(rows):
        return rows[positions]
    streamed = _as_streamed(rows)
    source = streamed.source
    source_positions, added_positions = np.split(
        positions, [positions.searchsorted(streamed.source_row_count)]
    )
    added_rows = streamed.added_rows[added_positions - streamed.source_row_count]
    if not len(source_positions):
        return added_rows
    if len(source_positions) == streamed.source_row_count:
        return StreamedRows(source, streamed.source_row_count, added_rows)
    if isinstance(source, ReaderSource) and isinstance(source.reader, SubsetReader):
        reader = SubsetReader(source.reader.rows, source.reader.positions[source_positions])
    else:
        source_rows = StreamedRows(source, streamed.source_row_count, added_rows[:0].copy())
        reader = SubsetReader(source_rows, source_positions)
    subset = StreamedRows(ReaderSource(reader), len(source_positions), added_rows)
    # The pickle of a mapped source would hold all its values, so the subset is copied to disk.
    return as_read_only(np.asarray(subset)) if isinstance(source, MappedSource) else subset


def expand_rows(rows: Any, row_ids: Int64Array, id_count: int) -> Any:
    """Return a read-only matrix of `id_count` rows, with `rows` at `row_ids` and 0 elsewhere."""
    if is_sparse(rows):
        csr: Any = rows
        indptr = np.zeros(id_count + 1, np.int64)
        indptr[row_ids + 1] = np.diff(csr.indptr)
        arrays = csr.data, csr.indices, as_read_only(indptr.cumsum())
        return csr_array(arrays, (id_count, csr.shape[1]))
    if is_out_of_core(rows):
        streamed = _as_streamed(rows)
        reader = partial(_read_expanded_rows, streamed, row_ids, id_count)
        return StreamedRows(ReaderSource(reader), id_count, streamed.added_rows[:0])
    return as_read_only(_read_expanded_rows(rows, row_ids, id_count, 0, id_count))


def create_zero_row(rows: Any) -> Any:
    """Return one row of zeros in the format of `rows`, which is dense or sparse."""
    shape = 1, rows.shape[1]
    return csr_array(shape) if is_sparse(rows) else np.zeros(shape, rows.dtype)


def erase_distances(distances: Any, row_ids: Int64Array) -> Any:
    """Return a copy of precomputed `distances` without those from and to `row_ids`."""
    if isinstance(distances, np.ndarray):
        erased = distances.copy()
        erased[row_ids] = erased[:, row_ids] = 0
        return erased
    is_erased = np.zeros(distances.shape[0], bool)
    is_erased[row_ids] = True
    is_retained = ~(is_erased.repeat(np.diff(distances.indptr)) | is_erased[distances.indices])
    indptr = np.append(0, is_retained.cumsum())[distances.indptr]
    arrays = distances.data[is_retained], distances.indices[is_retained], indptr
    return csr_array(arrays, distances.shape)


def _as_streamed(rows: Any) -> StreamedRows:
    """Wrap the out-of-core points of a backend, without reading them again."""
    if isinstance(rows, StreamedRows):
        return rows
    source = MappedSource(rows)
    return StreamedRows(source, len(rows), source.first_row[:0])


def _read_expanded_rows(
    rows: NumericArray | StreamedRows, row_ids: Int64Array, id_count: int, start: int, count: int
) -> NumericArray:
    stop = max(start, min(start + count, id_count))
    positions = slice(*row_ids.searchsorted([start, stop]))
    expanded = np.zeros((stop - start, rows.shape[1]), rows.dtype)  # Unwritten pages cost nothing.
    expanded[row_ids[positions] - start] = rows[positions]
    return expanded
