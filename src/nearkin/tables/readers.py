"""Format detection, and reading of a table file in one piece or in batches."""

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Buffer, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.fork import check_polars_threads
from nearkin.core.formatting import quote_value
from nearkin.tables import arff, delimited, limits
from nearkin.tables.direct_parsing import parse_directly
from nearkin.tables.excel import read_sheet
from nearkin.tables.header_detection import iter_tables, make_default_names, sanitize_name
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.row_classification import TrainingColumns
from nearkin.tables.source import Source
from nearkin.tables.table import SourceMetadata, Table
from nearkin.tables.text_decoding import iter_utf8_blocks

VALUES_PER_BATCH = 2_000_000  # For Parquet and .npy.
NESTED_ROWS_PER_BATCH = 8192

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_SIGNATURES = (b"PAR1\x15", b"PAR1\x19")
_NPY_SIGNATURE = b"\x93NUMPY"
_GZIP_SIGNATURE = b"\x1f\x8b"
_MARKUP_PREFIX = re.compile(rb'(?i)\s*(\[?\s*\{\s*"|<\?xml|<html|<!doctype)')

type SourceLike = Source | str | os.PathLike[str]


def read_table(
    source: SourceLike,
    training_names: Sequence[str] = (),
    training_columns: Sequence[ColumnSpec] = (),
    *,
    allow_nested: bool = False,
) -> Table:
    """Read CSV, TSV or ARFF (optionally gzipped), Excel, Parquet or .npy, whatever its name.

    For a table that is read for a model, the names of all columns of the training table and the
    specs of its features help to tell a header from data. With `allow_nested`, Parquet's list,
    struct and binary columns are returned as they are, instead of being an error.
    """
    training = TrainingColumns(training_names, training_columns)
    batches = list(_read_source(source, training, allow_nested, is_streaming=False))
    if len(batches) == 1:
        return batches[0]
    frame = pl.concat([batch.frame for batch in batches])
    row_numbers = np.concatenate([batch.row_numbers for batch in batches])
    return Table(frame, row_numbers, batches[0].metadata)


def read_batches(
    source: SourceLike,
    training_names: Sequence[str] = (),
    training_columns: Sequence[ColumnSpec] = (),
    *,
    allow_nested: bool = False,
) -> Iterator[Table]:
    """As `read_table`, but a few megabytes at a time. There is at least one row."""
    training = TrainingColumns(training_names, training_columns)
    return _read_source(source, training, allow_nested, is_streaming=True)


def _read_source(
    source: SourceLike, training: TrainingColumns, allow_nested: bool, *, is_streaming: bool
) -> Iterator[Table]:
    source = source if isinstance(source, Source) else Source(Path(source))
    check_polars_threads(f"Reading {source.name}")
    metadata = SourceMetadata(
        source.name,
        decimal_mark=source.decimal,
        date_order=source.dates,
        directory=source.path.parent if source.path.is_file() else Path(),
        declared_header=source.header,
        allow_nested=allow_nested,
    )
    stream = nullcontext(sys.stdin.buffer) if source.is_standard_input else source.path.open("rb")
    batch = None
    try:
        with stream as file:
            reader = cast(io.BufferedReader, file)
            for batch in _read_detected_format(reader, source, metadata, training, is_streaming):
                yield batch
    except UnicodeError as error:
        raise ParameterError(
            f"{metadata.name} cannot be decoded: {error}. Name its encoding with ",
            Parameter("encoding"),
            ".",
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{metadata.name} is truncated or damaged: {error}") from None
    if batch is None:
        raise ValueError(f"{metadata.name} has no rows of data.")


def is_model_file(source: Source) -> bool:
    """Return whether `source` starts as a model file does."""
    if source.is_standard_input or not source.path.is_file():
        return False
    with source.path.open("rb") as file:
        # The high bytes of a JSON header's length, and the start of that header.
        return file.read(10)[4:] == b'\0\0\0\0{"'


def array_to_frame(array: np.ndarray, source_name: str) -> pl.DataFrame:
    """Copy an array to a frame. Only a structured array has column names."""
    if array.ndim not in (1, 2) or not (array.dtype.names or array.dtype.kind in "biufU"):
        raise ValueError(
            f"{source_name} is an array of {array.dtype} with {array.ndim} dimensions, but a "
            "table is rows by columns of numbers or text. Reshape or convert it."
        )
    array = np.array(array, dtype=array.dtype.newbyteorder("="))
    if array.dtype.names:
        return pl.DataFrame(array)
    array = array.reshape(len(array), -1)
    limits.check_column_count(source_name, array.shape[1])
    return pl.DataFrame(dict(zip(make_default_names(array.shape[1]), array.T, strict=True)))


def is_nested_dtype(dtype: pl.DataType) -> bool:
    """Return whether a value of `dtype` is more than one number, date or string."""
    return dtype.is_nested() or dtype in (pl.Binary, pl.Object)


def normalize_frame(
    frame: pl.DataFrame, source_name: str, allow_nested: bool = False
) -> pl.DataFrame:
    """Sanitize the column names, and convert every column to numbers, dates or text."""
    columns = []
    for column in frame:
        column = column.alias(sanitize_name(column.name))
        dtype = column.dtype
        if is_nested_dtype(dtype):
            if not allow_nested:
                raise ValueError(
                    f"{source_name}, column {quote_value(column.name)} has the unsupported dtype "
                    f"{dtype}. Each value must be one number, date or string: split the column or "
                    "drop it."
                )
        elif dtype == pl.Duration:
            column = column.dt.total_seconds(fractional=True)
        elif not (dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)):
            column = column.cast(pl.String)
        columns.append(column)
    return pl.DataFrame(columns)


def _read_detected_format(
    file: io.BufferedReader,
    source: Source,
    metadata: SourceMetadata,
    training: TrainingColumns,
    is_streaming: bool,
) -> Iterator[Table]:
    prefix = file.peek(8)
    # A pipe can be read only once, and sequentially.
    is_regular_file = not source.is_standard_input and source.path.is_file()
    if prefix.startswith(_WORKBOOK_SIGNATURES):
        _warn_about_unused_options(source, metadata, "a workbook", ["separator"])
        grid = read_sheet(file.read(), metadata, source.sheet)
        return iter_tables(iter([grid]), metadata, training)
    if is_model_file(source):
        raise ValueError(
            f"{metadata.name} is a model, not a table. Check the order of the arguments."
        )
    if _MARKUP_PREFIX.match(prefix):
        raise ValueError(f"{metadata.name} is JSON, HTML or XML. Convert it to CSV or Parquet.")
    if source.sheet is not None:
        raise ParameterError(
            f"{metadata.name} is not a workbook, so it has no sheets. Omit ",
            Parameter("sheet"),
            ".",
        )
    if prefix.startswith(_PARQUET_SIGNATURES):
        _warn_about_unused_options(source, metadata, "Parquet", ["header", "separator"])
        content = source.path.resolve() if is_regular_file else file.read()
        return _read_parquet(content, metadata, is_streaming)
    if prefix.startswith(_NPY_SIGNATURE):
        _warn_about_unused_options(source, metadata, ".npy", ["header", "separator"])
        return _read_npy(source.path if is_regular_file else io.BytesIO(file.read()), metadata)
    file_size = source.path.stat().st_size if is_regular_file else None
    is_gzip = prefix.startswith(_GZIP_SIGNATURE)
    blocks = _read_text_blocks(file, is_gzip, file_size, metadata, source.encoding)
    line_blocks = delimited.align_to_lines(blocks, metadata.name)
    first_block = next(line_blocks, b"")
    if not first_block:
        return iter(())
    if arff.is_arff(first_block):
        _warn_about_unused_options(source, metadata, "ARFF", ["header", "separator"])
        return arff.iter_tables(chain([first_block], line_blocks), metadata)
    dialect, first_block = delimited.read_dialect(first_block, metadata, source.separator)
    read_blocks = [first_block]
    if not is_streaming:
        table = parse_directly(read_blocks, line_blocks, dialect, metadata, training)
        if table is not None:
            return iter([table])
        metadata.decimal_mark = source.decimal  # Longer rows below may change the sample.
    grids = delimited.iter_grids(chain(read_blocks, line_blocks), dialect, metadata)
    return iter_tables(grids, metadata, training)


def _warn_about_unused_options(
    source: Source, metadata: SourceMetadata, format_name: str, option_names: list[str]
) -> None:
    for name in option_names:
        if (value := getattr(source, name)) is not None:
            parameter = Parameter(name, value if isinstance(value, bool) else None)
            metadata.warn_once(f"{metadata.name} is {format_name}, so ", parameter, " is not used.")


class _CountingReader(io.RawIOBase):
    """Counts the bytes that are read from `file`, because a pipe has no position."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        byte_count = self._file.readinto(buffer)
        self.byte_count += byte_count
        return byte_count


def _read_text_blocks(
    file: io.BufferedReader,
    is_gzip: bool,
    file_size: int | None,
    metadata: SourceMetadata,
    encoding: str | None,
) -> Iterator[bytes]:
    """Yield UTF-8 blocks, check the decompression limit, and record the progress."""
    counter = _CountingReader(file)
    decompressed_bytes = 0
    with gzip.GzipFile(fileobj=counter) if is_gzip else nullcontext(file) as stream:
        for block in iter_utf8_blocks(stream, delimited.BLOCK_BYTES, metadata, encoding):
            if is_gzip:
                decompressed_bytes += len(block)
                limits.check_decompressed_size(
                    metadata.name, decompressed_bytes, counter.byte_count
                )
            metadata.fraction_read = file.tell() / file_size if file_size else None
            yield block


def _read_parquet(
    file: Path | bytes, metadata: SourceMetadata, is_streaming: bool
) -> Iterator[Table]:
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    schema = scan.collect_schema()
    column_count = len(schema)
    row_count = scan.select(pl.len()).collect().item()
    limits.check_column_count(metadata.name, column_count)
    file_size = len(file) if isinstance(file, bytes) else file.stat().st_size
    limits.check_decompressed_size(metadata.name, column_count * row_count, file_size)
    # The size of a nested value is known only once it is read.
    is_nested = any(map(is_nested_dtype, schema.dtypes()))
    batch_size = NESTED_ROWS_PER_BATCH if is_nested else _compute_batch_size(column_count)
    offset = 0
    nested_bytes = 0
    is_batched = is_streaming or is_nested
    for frame in scan.collect_batches(chunk_size=batch_size) if is_batched else [scan.collect()]:
        if is_nested:
            nested_bytes += int(frame.estimated_size())
            limits.check_decompressed_size(metadata.name, nested_bytes, file_size)
        if frame.height:
            yield _make_batch(frame, offset, row_count, metadata)
            offset += frame.height


def _read_npy(file: Path | io.BytesIO, metadata: SourceMetadata) -> Iterator[Table]:
    try:
        array = np.load(file, mmap_mode="r" if isinstance(file, Path) else None, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ValueError(
            f"{metadata.name} is not a complete array of numbers or strings: {error}"
        ) from None
    metadata.has_header = array.dtype.names is not None
    array = np.atleast_1d(array)
    batch_size = _compute_batch_size(array[:1].size)
    for offset in range(0, len(array) if array.size else 0, batch_size):
        frame = array_to_frame(array[offset : offset + batch_size], metadata.name)
        yield _make_batch(frame, offset, len(array), metadata)


def _compute_batch_size(column_count: int) -> int:
    return max(1, VALUES_PER_BATCH // max(1, column_count))


def _make_batch(
    frame: pl.DataFrame, offset: int, total_row_count: int, metadata: SourceMetadata
) -> Table:
    """Return the rows of a typed file from `offset` on, and record the progress."""
    metadata.fraction_read = (offset + frame.height) / total_row_count
    row_numbers = np.arange(offset + 1, offset + frame.height + 1)
    raw_values = normalize_frame(frame, metadata.name, metadata.allow_nested)
    return Table(raw_values, row_numbers, metadata)
