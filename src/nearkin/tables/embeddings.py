"""Conversion of a list or array column, which holds an embedding in each row, to a matrix."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from nearkin.core.array_types import FloatArray
from nearkin.tables.table import find_first_index

_FLOAT32_DTYPES = (pl.Float16, pl.Float32, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16)


def is_embedding_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a list or a fixed-size array of numbers."""
    return isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()


def stack_embeddings(column: pl.Series, format_location: Callable[[int], str]) -> FloatArray:
    """Return the lists of `column` as rows: float32 if that holds them exactly, or else float64.

    Raises
    ------
    ValueError
        If a list is null, empty, of another length than most, or has a value that is not finite.
        The message begins with `format_location` of its row index.
    """
    if column.has_nulls():
        raise ValueError(
            f"{format_location(find_first_index(column.is_null()))} is null, but each row needs "
            f"an embedding ({column.null_count():,} of {len(column):,} are null). Remove the row."
        )
    if isinstance(column.dtype, pl.List):
        column = column.list.to_array(_find_common_length(column, format_location))
    assert isinstance(column.dtype, pl.Array)
    dtype = pl.Float32 if column.dtype.inner in _FLOAT32_DTYPES else pl.Float64
    points = column.cast(pl.Array(dtype, column.dtype.size)).to_numpy()
    # Unlike a mask of finite values, these need no copy of the matrix. They propagate NaN.
    is_valid = np.isfinite(points.min(axis=1)) & np.isfinite(points.max(axis=1))
    if not is_valid.all():
        row_index = int(is_valid.argmin())
        value_index = int(np.isfinite(points[row_index]).argmin())
        value = column[row_index][value_index]
        raise ValueError(
            f"{format_location(row_index)} has {'null' if value is None else value} at index "
            f"{value_index}, but an embedding must be finite. Correct or remove the row."
        )
    return points


def _find_common_length(column: pl.Series, format_location: Callable[[int], str]) -> int:
    lengths = column.list.len()
    if lengths[0] and (lengths == lengths[0]).all():
        return int(lengths[0])
    length_counts = Counter(lengths.filter(lengths > 0))
    if not length_counts:
        raise ValueError(f"{format_location(0)} is an empty list, as is every other row.")
    [(common_length, row_count)] = length_counts.most_common(1)
    row_index = find_first_index(lengths != common_length)
    raise ValueError(
        f"{format_location(row_index)} has length {lengths[row_index]:,}, but {row_count:,} of "
        f"{len(column):,} rows have length {common_length:,}. Embeddings must have one length."
    )
