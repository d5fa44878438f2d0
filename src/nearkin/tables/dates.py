"""Parsing of a table's dates and times: text, spreadsheet serial dates, and typed values."""

import datetime as dt
import re

import polars as pl

from nearkin.core.column_types import DateOrder
from nearkin.core.dates import CenturyRule, parse_dates, to_naive_utc
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.numbers import map_distinct_texts
from nearkin.core.times import parse_time
from nearkin.tables.table import Table

# A spreadsheet stores a date as days since this epoch, and shows that if a cell loses its format.
SERIAL_DATE_EPOCH = dt.datetime(1899, 12, 30)
SERIAL_DATE_RANGE = (10_000, 75_000)  # From 1927 to 2105.
_MAX_MICROSECONDS = 86_400_000_000 - 1
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|datum|fecha)($|[\W_])")


def is_date_name(column_name: str) -> bool:
    """Return whether the name, such as "order date", marks numbers as serial dates."""
    return _DATE_NAME.search(column_name) is not None


def are_serial_dates(raw_values: pl.Series) -> bool:
    """Return whether every value is a number in `SERIAL_DATE_RANGE`."""
    days = raw_values.cast(pl.Float64, strict=False)
    return days.is_between(*SERIAL_DATE_RANGE).sum() == raw_values.count() > 0


def parse_time_column(table: Table, column_name: str) -> pl.Series:
    """Parse a column to Time, with null for a value that is not a time of day."""
    raw_values = table.get_raw_column(column_name)
    if raw_values.dtype == pl.Time:
        return raw_values
    microseconds = (map_distinct_texts(raw_values.cast(pl.String), parse_time) * 1e6).round()
    return (microseconds.cast(pl.Int64).clip(0, _MAX_MICROSECONDS) * 1000).cast(pl.Time)


def parse_date_column(
    table: Table,
    column_name: str,
    training_order: DateOrder | None = None,
    century_rule: CenturyRule | None = None,
) -> pl.Series:
    """Parse a column to Datetime in UTC, with null for a value that is not a date.

    `training_order` resolves 01/02/2024 if neither the user nor the file's other dates do.
    """
    raw_values = table.get_raw_column(column_name)
    metadata = table.metadata
    if raw_values.dtype.is_temporal():
        return to_naive_utc(raw_values)
    if are_serial_dates(raw_values):
        metadata.warn_once(
            f"{table.format_location(column_name)} is read as spreadsheet serial dates."
        )
        days = raw_values.cast(pl.Float64) + metadata.serial_date_offset
        seconds = (days * 86_400).round().cast(pl.Int64)
        offsets = (seconds * 1_000_000).cast(pl.Duration("us"))
        return (offsets + SERIAL_DATE_EPOCH).alias(column_name)
    inferred_orders = metadata.inferred_date_orders
    known_order = metadata.date_order or inferred_orders.get(column_name)
    fallback_order = next(iter(inferred_orders.values()), training_order)
    parsed = parse_dates(raw_values.cast(pl.String), known_order, fallback_order, century_rule)
    if parsed.inferred_order is not None:
        inferred_orders[column_name] = parsed.inferred_order
    elif parsed.ambiguous_index is not None:
        if fallback_order is None:
            raise ParameterError(
                f"{table.format_value_location(column_name, parsed.ambiguous_index)} could have "
                "the day or the month first. Pass ",
                Parameter("dates", "day-first"),
                " or ",
                Parameter("dates", "month-first"),
                ".",
            )
        inferred_orders[column_name] = fallback_order
        metadata.warn_once(
            f"{table.format_location(column_name)}: ambiguous dates are read {fallback_order}, as "
            "other dates were. To override that, pass ",
            Parameter("dates"),
            ".",
        )
    return parsed.values
