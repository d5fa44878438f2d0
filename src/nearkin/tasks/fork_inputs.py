"""Features from a data frame or an array, in a forked child that cannot run Polars queries.

Values that already have their column's type need no parsing. A table that has any other value goes
to the usual parser in a helper process, so the results, warnings and errors are the same.
"""

import unicodedata
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from nearkin.core.array_types import MatrixLike
from nearkin.core.fork import call_with_polars
from nearkin.preprocessing.conversion import ColumnValues
from nearkin.tables.header_detection import make_default_names, sanitize_name
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.table import SourceMetadata, Table
from nearkin.tasks.frames import FRAME_NAME, frame_to_table, read_named_columns, values_to_series
from nearkin.tasks.inputs import match_feature_columns, parse_features_as_frame
from nearkin.tasks.pipelines import Features

if TYPE_CHECKING:
    from nearkin.tasks.model import TableModel


class PortableColumn(NamedTuple):
    """A column that can be pickled without Polars' threads."""

    name: str
    values: ColumnValues | list[object]
    dtype: pl.DataType | None = None  # Set if `values` is the list of a Polars series.

    def to_series(self) -> pl.Series:
        if isinstance(self.values, list):
            return pl.Series(self.name, self.values, self.dtype)
        return values_to_series(self.name, self.values)


def parse_features_after_fork(model: TableModel, X: MatrixLike) -> Features:
    """Return what `parse_features` would, with only constructors and accessors of Polars."""
    source: np.ndarray | list[PortableColumn]
    if hasattr(X, "columns"):
        named_columns = read_named_columns(X)
        source = [PortableColumn(*pair) for pair in named_columns]
    else:
        source = np.asarray(X)
        named_columns = _split_array(source)
    columns = _select_typed_columns(model, named_columns, has_header=isinstance(source, list))
    if columns is None:
        if isinstance(X, pl.DataFrame):  # NumPy has no integers with nulls, or time zones.
            source = [PortableColumn(series.name, series.to_list(), series.dtype) for series in X]
        schema_only = type(model)(
            estimator=None,
            task=model.task,
            columns=model.columns,
            training_column_names=model.training_column_names,
            accepts_frames=model.accepts_frames,
            target_column=model.target_column,
        )
        columns = call_with_polars(_parse_columns, schema_only, source)
    if not model.accepts_frames:
        return np.column_stack(columns)
    pairs = zip(model.columns, columns, strict=True)
    return pl.DataFrame([values_to_series(spec.name, values) for spec, values in pairs])


def _split_array(array: np.ndarray) -> list[tuple[str, ColumnValues]]:
    """Return the columns of a numeric matrix, and none for any other array."""
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return []
    return list(zip(make_default_names(array.shape[1]), array.T, strict=True))


def _select_typed_columns(
    model: TableModel, named_columns: list[tuple[str, ColumnValues]], has_header: bool
) -> list[ColumnValues] | None:
    """Return the values of each of `model.columns`, or None if any need parsing."""
    values_by_name = {sanitize_name(name): values for name, values in named_columns}
    if not named_columns or len(values_by_name) < len(named_columns):
        return None
    header = pl.DataFrame([pl.Series(name, [], pl.Float64) for name in values_by_name])
    table = Table(header, np.arange(0), SourceMetadata(FRAME_NAME, has_header=has_header))
    columns = []
    for spec, name in zip(model.columns, match_feature_columns(model, table), strict=True):
        values = values_by_name[name]
        if not _has_column_type(values, spec, allow_missing=model.accepts_frames):
            return None
        columns.append(values.astype(np.float64) if spec.column_type == "number" else values)
    return columns


def _has_column_type(values: ColumnValues, spec: ColumnSpec, allow_missing: bool) -> bool:
    """Return whether parsing would accept `values` silently, and leave them as they are."""
    match spec.column_type, values.dtype.kind:
        case "number", "f" | "i" | "u":
            return bool((~np.isinf(values) if allow_missing else np.isfinite(values)).all())
        case ("boolean", "b") | ("date", "M"):
            return True
        case "boolean", "O":
            return all(value is None or type(value) is bool for value in values)
        case "text", "O":
            return all(value is None or _is_parsed_text(value) for value in values)
        case "categorical", "O":
            return {None, *spec.levels}.issuperset(values)
    return False


def _is_parsed_text(value: object) -> bool:
    return type(value) is str and unicodedata.is_normalized("NFC", value) and "\0" not in value


def _parse_columns(
    model: TableModel, source: np.ndarray | list[PortableColumn]
) -> list[ColumnValues]:
    """Run in the helper process, and return the values of each of `model.columns`."""
    if isinstance(source, list):
        table = frame_to_table(pl.DataFrame([column.to_series() for column in source]))
    else:
        table = frame_to_table(source)
    return [series.to_numpy() for series in parse_features_as_frame(model, table)]
