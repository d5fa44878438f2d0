"""Access to the columns of any data frame or array, as NumPy arrays."""

__lazy_modules__ = ["sklearn.utils"]  # It takes a second to import, and frames do not need it.

import os
from itertools import chain
from typing import Annotated, Any, NamedTuple

import narwhals as nw
import numpy as np
from sklearn.utils import check_array

from nearkin.core.array_types import (
    Float32Array,
    Float64Array,
    IntegerArray,
    MatrixLike,
    ObjectArray,
)
from nearkin.core.buffers import append_rows
from nearkin.core.fork import check_polars_threads
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.preprocessing.conversion import ColumnValues, is_missing

# Up to this many rows, converting each value costs less than selecting each column.
MAX_ROWS_READ_AS_OBJECTS = 32
_NATIVE_DTYPE_KINDS = "fiubmM"


@stored_class("Cells")
class RawColumns(NamedTuple):
    """A table's values before encoding. Each array has its columns in the table's order."""

    # Booleans are 0 or 1, dates and times are seconds since 1970 or midnight, and NaN is missing.
    numeric_values: Annotated[Float64Array, Stored("numbers", ("n_rows", None), finite=False)]
    # Missing values are "".
    text_values: Annotated[ObjectArray, Stored("texts", ("n_rows", None))]
    # Those of the pretrained encoders, side by side. They are too slow to compute again.
    embeddings: Annotated[
        Float32Array | None, Stored("embeddings", ("n_rows", None), optional=True)
    ] = None

    @property
    def n_rows(self) -> int:
        return len(self.numeric_values)

    def take_rows(self, indices: IntegerArray | slice) -> RawColumns:
        embeddings = None if self.embeddings is None else self.embeddings[indices]
        return RawColumns(self.numeric_values[indices], self.text_values[indices], embeddings)

    def append_rows(self, other: RawColumns) -> RawColumns:
        """Return these rows followed by those of `other`. Neither is modified."""
        embeddings = None
        if self.embeddings is not None and other.embeddings is not None:
            embeddings = append_rows(self.embeddings, other.embeddings)
        return RawColumns(
            append_rows(self.numeric_values, other.numeric_values),
            append_rows(self.text_values, other.text_values),
            embeddings,
        )


class ColumnReader:
    """Reads the columns of a data frame or an array. A sequence of strings or paths is one column.

    Unless `preserve_dtypes` is set, a short frame is converted to one array of objects.
    """

    def __init__(self, X: MatrixLike, preserve_dtypes: bool = True) -> None:
        frame: Any = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            if frame.implementation.is_polars():
                check_polars_threads("Collecting a LazyFrame")
            frame = frame.collect()
        self.column_names: list[str] | None = None
        self._frame = frame if isinstance(frame, nw.DataFrame) else None
        self.is_sequence = self._frame is None and is_string_sequence(X)
        self.sequence_name = getattr(X, "name", None) if self.is_sequence else None
        if self._frame is None:
            self._array = np.array(X, object)[:, None] if self.is_sequence else _validate_array(X)
            self.n_rows, self.n_columns = self._array.shape
            return
        self.n_rows, self.n_columns = self._frame.shape
        if self.n_rows == 0 or self.n_columns == 0:
            raise ValueError(f"The table is empty: {self.n_rows} rows, {self.n_columns} columns.")
        self._labels = self._frame.columns
        if any(isinstance(label, str) for label in self._labels):
            self.column_names = [str(label) for label in self._labels]
        if not preserve_dtypes and self.n_rows <= MAX_ROWS_READ_AS_OBJECTS:
            self._array = _to_object_array(self._frame)
            self._frame = None

    def cast_to_float(self, column_indices: list[int]) -> Float64Array | None:
        """Copy the columns with one cast. Return None for a frame, or if the cast fails."""
        if self._frame is not None or self._array.dtype.kind not in "fiubO":
            return None
        is_every_column = column_indices == list(range(self.n_columns))
        array = self._array if is_every_column else self._array[:, column_indices]
        try:
            return array.astype(np.float64)
        except TypeError, ValueError, OverflowError:
            return None

    def has_categorical_dtype(self, column_index: int) -> bool:
        if self._frame is None:
            return False
        return self._frame.get_column(self._labels[column_index]).dtype in (nw.Categorical, nw.Enum)

    def read_column(self, column_index: int) -> ColumnValues:
        """Return the column's values, shape (n_rows,), with times converted to UTC."""
        if self._frame is None:
            values = self._array[:, column_index]
            if values.dtype.kind not in _NATIVE_DTYPE_KINDS:
                values = values.astype(object)
                values[[is_missing(value) for value in values]] = None
            return values
        series = self._frame.get_column(self._labels[column_index])
        has_time_zone = isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone
        # Polars' `to_numpy` gives UTC, and its conversion would hang in a forked child.
        if has_time_zone and not series.implementation.is_polars():
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        values = series.to_numpy()
        if values.dtype.kind in _NATIVE_DTYPE_KINDS:
            return values
        if values.dtype.kind == "c" or values.ndim > 1 or series.dtype.is_nested():
            raise TypeError(
                f'Column "{series.name}" has the unsupported dtype {series.dtype}. Split it into '
                "columns of real numbers or strings."
            )
        values = values.astype(object)
        values[series.is_null().to_numpy()] = None
        return values


def is_string_sequence(X: Any) -> bool:
    """Return whether `X` has one axis, and holds strings or paths, and perhaps missing values."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    has_string = False
    for value in X:
        if isinstance(value, str | os.PathLike):
            has_string = True
        elif hasattr(value, "__len__") or not is_missing(value):
            return False
    return has_string or (len(X) > 0 and np.asarray(X).dtype == object)


def _validate_array(X: MatrixLike) -> ColumnValues:
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        return X  # `check_array` would take a tenth of a small fit to accept it.
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # NumPy would convert the numbers among strings to strings.
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _to_object_array(frame: nw.DataFrame[Any]) -> ObjectArray:
    if frame.implementation.is_pandas():
        return frame.to_native().to_numpy(object)
    return np.fromiter(chain.from_iterable(frame.rows()), object).reshape(frame.shape)
