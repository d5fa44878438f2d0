"""Conversion of an in-memory data frame or array to a `Table`, as if it were read from a file."""

import os
from pathlib import PurePath

import numpy as np
import polars as pl

from nearkin.core.array_types import MatrixLike
from nearkin.preprocessing.conversion import ColumnValues
from nearkin.preprocessing.frame_adapter import ColumnReader, is_string_sequence
from nearkin.tables.header_detection import make_default_names
from nearkin.tables.readers import array_to_frame, normalize_frame
from nearkin.tables.table import SourceMetadata, Table

FRAME_NAME = "the table"  # In messages.


def frame_to_table(X: MatrixLike) -> Table:
    """Convert `X`. Its rows are numbered from 0."""
    metadata = SourceMetadata(FRAME_NAME, has_header=hasattr(X, "columns"))
    if not metadata.has_header:
        frame = _convert_array(np.array(X, object if is_string_sequence(X) else None, copy=None))
    elif isinstance(X, pl.DataFrame):
        frame = X
    else:  # `pl.from_pandas` needs PyArrow, which pandas does not require.
        frame = pl.DataFrame([values_to_series(*pair) for pair in read_named_columns(X)])
    return Table(normalize_frame(frame, metadata.name), np.arange(frame.height), metadata)


def read_named_columns(X: MatrixLike) -> list[tuple[str, ColumnValues]]:
    """Return the name and the values of each column of a data frame."""
    reader = ColumnReader(X)
    names = reader.column_names or map(str, range(reader.n_columns))
    return [(name, reader.read_column(index)) for index, name in enumerate(names)]


def values_to_series(name: str, values: ColumnValues) -> pl.Series:
    """Convert a column, with null for NaN and NaT."""
    if values.dtype.kind == "O":
        items = [os.fspath(item) if isinstance(item, PurePath) else item for item in values]
        return pl.Series(name, items, strict=False)
    if values.dtype.kind in "mM":  # Polars does not support a unit of seconds.
        values = values.astype(f"{values.dtype.kind}8[us]")
    return pl.Series(name, values, nan_to_null=True)


def _convert_array(array: np.ndarray) -> pl.DataFrame:
    if array.dtype != object or array.ndim > 2:
        return array_to_frame(array, FRAME_NAME)
    reader = ColumnReader(array)  # Such as the `to_numpy()` of a frame, or rows that hold None.
    names = enumerate(make_default_names(reader.n_columns))
    return pl.DataFrame(
        [values_to_series(name, reader.read_column(index)) for index, name in names]
    )
