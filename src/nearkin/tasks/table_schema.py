"""The schema of a table: `preprocessing.schema` infers the types, and `tables` parses the text."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.column_types import (
    DEFAULT_COLUMN_OPTIONS,
    EMBEDDED_TYPES,
    ColumnOptions,
    ColumnType,
    ValueType,
)
from nearkin.core.dates import CenturyRule, compute_max_year
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value
from nearkin.core.numbers import NumberFormat
from nearkin.core.times import are_durations
from nearkin.preprocessing.conversion import MAX_EXACT_INTEGER
from nearkin.preprocessing.free_text import select_encoders
from nearkin.preprocessing.schema import (
    InferredType,
    ParseCounts,
    describe_unused_column,
    infer_column_types,
    sample_present_text,
)
from nearkin.tables.dates import (
    are_serial_dates,
    is_date_name,
    parse_date_column,
    parse_time_column,
)
from nearkin.tables.numbers import (
    are_zero_padded_codes,
    cast_unambiguous_numbers,
    detect_column_format,
    parse_number_column,
)
from nearkin.tables.parsers import (
    CORRECTION_HINT,
    ColumnSpec,
    count_levels,
    find_invalid_values,
    normalize_level,
    parse_boolean_column,
    parse_image_column,
    parse_text_column,
    resolve_image_path,
    validate_values,
)
from nearkin.tables.table import Table, find_first_index

MAX_STORED_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class TableSchema:
    """A table's columns, with their parsed values."""

    columns: tuple[ColumnSpec, ...]
    frame: pl.DataFrame
    unused_columns: dict[str, ColumnType]  # The identifier and empty columns, by name.
    unused_column_warnings: list[str] = field(default_factory=list)
    # With the type and the encoder of every text and image column.
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS


class TableColumnProfile:
    """The `ColumnProfile` of a table's column. It parses the column at most once for each type.

    `numbers` are the column's values, if `cast_unambiguous_numbers` has already parsed them.
    """

    def __init__(
        self,
        table: Table,
        name: str,
        is_categorical: bool = False,
        numbers: pl.Series | None = None,
    ) -> None:
        self.name = name
        self._table = table
        self._is_categorical = is_categorical
        self._is_cast = numbers is not None
        self._number_format = NumberFormat()
        self._values: dict[ValueType, pl.Series] = {} if numbers is None else {"number": numbers}

    def get_declared_type(self) -> ValueType | None:
        if self._is_categorical:
            return "categorical"
        if self._is_cast:
            return "number"
        dtype = self._raw_values.dtype
        if dtype.is_temporal():
            return "time" if dtype == pl.Time else "date"
        if dtype == pl.String and are_zero_padded_codes(self._table, self.name):
            return "categorical"
        if is_date_name(self.name) and are_serial_dates(self._raw_values):
            return "date"
        return None if dtype == pl.String else "number"

    def sample_text(self, max_count: int) -> list[str]:
        return self._raw_values.drop_nulls().head(max_count).cast(pl.String).to_list()

    def resolve_path(self, text: str) -> str:
        return resolve_image_path(self._table, text)

    def count_parsed(self, value_type: ValueType) -> ParseCounts | None:
        if value_type == "time" and are_durations(self._raw_values.drop_nulls().unique()):
            return None
        values = self._parse_values(value_type)
        if values.count() in (0, self._raw_values.count()):
            return ParseCounts(len(values), values.count())
        invalid_values = self._raw_values.filter(find_invalid_values(self._raw_values, values))
        if invalid_values.is_empty():
            return ParseCounts(len(values), values.count())
        return ParseCounts(
            row_count=len(values),
            parsed_count=values.count(),
            invalid_count=len(invalid_values),
            distinct_parsed_count=values.drop_nulls().n_unique(),
            distinct_invalid_count=invalid_values.n_unique(),
        )

    def count_values(self, value_type: ValueType) -> int:
        values = self._parse_values(value_type)
        if value_type == "number" and not self._is_cast:
            return int(values.is_not_nan().sum())
        return values.count()

    def count_distinct(self, value_type: ValueType) -> int:
        if value_type == "categorical":
            return self._level_counts.height
        if value_type != "number":
            return self._parse_values(value_type).drop_nulls().n_unique()
        numbers = self._parse_values("number")
        # Distinct 64-bit identifiers can round to one float.
        is_exact = (numbers.drop_nans().abs() < MAX_EXACT_INTEGER).all()
        return (numbers if is_exact else self._raw_values).filter(numbers.is_not_nan()).n_unique()

    def get_numbers(self, max_count: int | None = None) -> Float64Array:
        values = self._parse_values("number")
        if max_count is None:
            numbers = values.to_numpy()
        else:
            present_values = values.drop_nulls() if values.has_nulls() else values
            numbers = np.array(present_values.head(max_count).to_list())
        return numbers[~np.isnan(numbers)]

    def parse_inferred(self, inferred: InferredType) -> tuple[ColumnSpec, pl.Series]:
        """Return the column's spec and values. Raise ValueError if any value is invalid."""
        value_type = inferred.value_type
        if inferred.rejected_type is not None:
            self._warn_about_mixed_values(inferred.rejected_type)
        values = self._parse_values(value_type)
        if value_type == "categorical":
            return ColumnSpec(self.name, value_type, levels=self._list_levels()), values
        if self._is_cast or value_type in EMBEDDED_TYPES:
            return ColumnSpec(self.name, value_type), values
        unit, has_magnitudes = self._number_format
        spec = ColumnSpec(self.name, value_type, unit, has_magnitudes=has_magnitudes or None)
        if value_type == "date":
            metadata = self._table.metadata
            date_order = metadata.date_order or metadata.inferred_date_orders.get(self.name)
            spec = spec._replace(date_order=date_order, max_year=_compute_max_year(values))
        reason = (
            f"the rest of the column holds {value_type}s. {CORRECTION_HINT}, or read the column "
            "as categories with ",
            Parameter("categorical", self.name),
            ".",
        )
        return spec, validate_values(self._table, self.name, spec, values, reason)

    @cached_property
    def _raw_values(self) -> pl.Series:
        return self._table.get_raw_column(self.name)

    @cached_property
    def _level_counts(self) -> pl.DataFrame:
        return count_levels(self._table, self.name, self._parse_values("categorical"))

    def _parse_values(self, value_type: ValueType) -> pl.Series:
        """Return the values as `value_type`, with null for those that do not parse."""
        if value_type not in self._values:
            match value_type:
                case "number":
                    self._number_format = detect_column_format(self._table, self.name)
                    values = parse_number_column(self._table, self.name, *self._number_format)
                case "boolean":
                    values = parse_boolean_column(self._table, self.name)
                case "date":
                    century_rule = CenturyRule(self.name)
                    values = parse_date_column(self._table, self.name, None, century_rule)
                case "time":
                    values = parse_time_column(self._table, self.name)
                case "categorical" | "text":
                    values = parse_text_column(self._table, self.name)
                case "image":
                    values = parse_image_column(self._table, self.name)
            self._values[value_type] = values
        return self._values[value_type]

    def _warn_about_mixed_values(self, rejected_type: ValueType) -> None:
        is_invalid = find_invalid_values(self._raw_values, self._parse_values(rejected_type))
        location = self._table.format_value_location(self.name, find_first_index(is_invalid))
        self._table.metadata.warn_once(
            f"{location} is not a {rejected_type}. The column has {is_invalid.sum():,} such "
            "values, so it is read as categorical."
        )

    def _list_levels(self) -> tuple[str, ...]:
        """Return the sorted levels, if they are few. Warn about two that differ only in form."""
        if self._level_counts.height > MAX_STORED_LEVELS:
            return ()
        ranked = self._level_counts.sort("count", "level", descending=[True, False])
        levels = ranked["level"].to_list()
        most_frequent_by_key: dict[str, str] = {}
        for level in levels:
            most_frequent = most_frequent_by_key.setdefault(normalize_level(level), level)
            if most_frequent != level:
                row_index = find_first_index(self._parse_values("categorical") == level)
                self._table.metadata.warn_once(
                    f"{self._table.format_value_location(self.name, row_index)} is read as a "
                    f"different level from {quote_value(most_frequent)}. If they are the same, "
                    "write them identically.",
                    topic=(self.name, "similar levels"),
                )
                break
        return tuple(sorted(levels))


def infer_schema(
    table: Table,
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    read_targets: Callable[[], LabelArray] | None = None,
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS,
) -> TableSchema:
    """Infer the type of each column that is not in `ignore`, and parse its values."""
    ignored_names = {table.resolve_column(name) for name in ignore}
    categorical_names = {table.resolve_column(name) for name in categorical}
    declared_types = {
        table.resolve_column(str(name)): column_type
        for name, column_type in (column_options.column_types or {}).items()
    }
    if conflicts := declared_types.keys() & (ignored_names | categorical_names):
        raise ParameterError(
            Parameter("column_types", {(name := min(conflicts)): declared_types[name]}),
            " names a column that is also the target, ignored or categorical. Give it one role.",
        )
    categorical_names |= table.metadata.categorical_names | declared_types.keys()
    names = [name for name in table.column_names if name not in ignored_names]
    if not names:
        raise ValueError(f"{table.metadata.name} has no columns left to use as features.")
    numbers_by_name = cast_unambiguous_numbers(
        table, [name for name in names if name not in categorical_names]
    )
    profiles = [
        TableColumnProfile(table, name, name in categorical_names, numbers_by_name.get(name))
        for name in names
    ]
    specs = []
    parsed_columns = []
    unused_columns = {}
    unused_column_warnings = []
    inferred_types = infer_column_types(profiles, read_targets, declared_types)
    for profile, inferred in zip(profiles, inferred_types, strict=True):
        spec, values = profile.parse_inferred(inferred)
        specs.append(spec)
        parsed_columns.append(values)
        if inferred.column_type != inferred.value_type:
            unused_columns[spec.name] = inferred.column_type
            unused_column_warnings.append(describe_unused_column(spec.name, inferred))
    frame = pl.DataFrame(parsed_columns)
    embedded_columns = {
        spec.name: (spec.column_type, sample_present_text(profile))
        for spec, profile in zip(specs, profiles, strict=True)
        if spec.column_type in EMBEDDED_TYPES
    }
    column_options = replace(column_options, column_types=declared_types)
    column_options = select_encoders(column_options, embedded_columns, table.metadata.warn_once)
    return TableSchema(tuple(specs), frame, unused_columns, unused_column_warnings, column_options)


def declare_categoricals(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast text to Categorical, so that an estimator cannot infer another type from it."""
    return frame.cast({pl.String: pl.Categorical})


def _compute_max_year(dates: pl.Series) -> int | None:
    if not dates.count():
        return None
    first_year, last_year = dates.gather([dates.arg_min() or 0, dates.arg_max() or 0]).dt.year()
    return compute_max_year(first_year, last_year)
