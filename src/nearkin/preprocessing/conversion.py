"""Conversion of a frame's column to the numbers or strings that `RawColumns` stores."""

import datetime as dt
import math
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import Float64Array
from nearkin.core.column_types import BOOLEAN_LITERALS, MISSING_VALUE_TOKENS, DateOrder, DecimalMark
from nearkin.core.dates import CenturyRule, parse_timestamps
from nearkin.core.fork import call_with_polars
from nearkin.core.numbers import NumberFormat, parse_number_list
from nearkin.core.times import parse_time

# One column: a numeric, boolean, datetime or timedelta array, or objects with None for missing.
ColumnValues = NDArray[Any]
type NumberLike = SupportsFloat | str | dt.timedelta

MAX_EXACT_INTEGER = 2**53
_EPOCH = np.datetime64(0, "us")
_SECOND = np.timedelta64(1, "s")


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas' NA. Raise TypeError for a collection."""
    # NaN and NaT differ from themselves, and comparing pandas' NA gives NA.
    is_self_equal: object = value == value
    if isinstance(is_self_equal, np.ndarray) or isinstance(value, list | dict):
        raise TypeError(
            f"X contains the collection {value!r:.60}. Split it into columns of real numbers or "
            "strings."
        )
    return value is None or (is_self_equal is not True and is_self_equal is not np.True_)


def to_numbers(values: ColumnValues, column_name: str) -> Float64Array:
    """Convert a number column. Durations are in seconds."""
    return _to_floats(values, column_name, "number")


def to_formatted_numbers(
    values: ColumnValues, column_name: str, number_format: NumberFormat, decimal_mark: DecimalMark
) -> Float64Array:
    """Convert a number column whose strings may have a unit or separators."""
    if values.dtype != object:
        return to_numbers(values, column_name)
    is_text = np.array([isinstance(value, str) for value in values.tolist()])
    numbers = to_numbers(np.where(is_text, np.array(None), values), column_name)
    if is_text.any():
        texts = to_optional_strings(np.where(is_text, values, np.array(None)))
        parsed = call_with_polars(parse_number_list, texts, number_format, decimal_mark)
        _check_parsed(texts, parsed, column_name, "number")
        numbers[is_text] = parsed[is_text]
    return numbers


def to_times(values: ColumnValues, column_name: str) -> Float64Array:
    """Convert a column of times of day to seconds since midnight."""
    texts = to_optional_strings(values)
    seconds_by_text = {text: None if text is None else parse_time(text) for text in set(texts)}
    seconds = np.array([seconds_by_text[text] for text in texts], np.float64)
    _check_parsed(texts, seconds, column_name, "time")
    return seconds


def to_booleans(values: ColumnValues, column_name: str) -> Float64Array:
    """Convert a boolean column to 0 and 1."""
    return _to_floats(values, column_name, "boolean")


def to_timestamps(
    values: ColumnValues, column_name: str, order: DateOrder | None, max_year: int | None
) -> Float64Array:
    """Convert a date column to seconds since 1970. A time with no zone is in UTC."""
    if values.dtype.kind == "M":
        return (values.astype("datetime64[us]") - _EPOCH) / _SECOND
    texts = to_optional_strings(values)
    century_rule = None if max_year is None else CenturyRule(column_name, max_year)
    parsed = parse_timestamps(texts, order, century_rule)
    if (row_index := parsed.ambiguous_index) is not None:
        raise ValueError(
            f'Row {row_index}, column "{column_name}": the order of day and month in '
            f"{texts[row_index]!r} is ambiguous. Use ISO 8601 text or a date dtype."
        )
    _check_parsed(texts, parsed.values, column_name, "date")
    return parsed.values


def to_levels(values: ColumnValues) -> list[str]:
    """Convert a column to strings, with "" for a missing value."""
    if values.dtype.kind in "iu":
        return [*map(str, values.tolist())]
    return [value if type(value) is str else _format_level(value) for value in values.tolist()]


def to_optional_strings(values: ColumnValues) -> list[str | None]:
    """Convert a column to strings, with None for a missing value or a token such as "n/a"."""
    texts = (value if type(value) is str else _format_date(value) for value in values.tolist())
    return [None if text.strip().lower() in MISSING_VALUE_TOKENS else text for text in texts]


def to_int_if_exact(number: float) -> float | int:
    return int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number


def format_value_location(column_name: str, row_index: int, value: object) -> str:
    """Return the location of a value, followed by the value, to begin a message."""
    return f'Row {row_index}, column "{column_name}": {value!r:.80}'


def _check_parsed(
    texts: list[str | None], parsed: Float64Array, column_name: str, type_name: str
) -> None:
    for row_index in np.isnan(parsed).nonzero()[0].tolist():
        if texts[row_index] is not None:
            raise _make_conversion_error(texts[row_index], row_index, column_name, type_name)


def _format_level(value: object) -> str:
    if is_missing(value):
        return ""
    # One missing value turns a column of integers into floats, and 7.0 is still the level "7".
    return str(to_int_if_exact(value) if isinstance(value, float) else value)


def _format_date(value: object) -> str:
    return "" if is_missing(value) else str(value)


def _parse_number(value: NumberLike) -> float:
    if not isinstance(value, str):
        return value.total_seconds() if isinstance(value, dt.timedelta) else float(value)
    token = value.strip().lower()
    return math.nan if token in MISSING_VALUE_TOKENS else float(BOOLEAN_LITERALS.get(token, token))


def _to_floats(values: ColumnValues, column_name: str, type_name: str) -> Float64Array:
    """Cast a numeric array, or parse each object. Missing values are NaN."""
    if values.dtype.kind in "fiub":
        return values.astype(np.float64, copy=False)
    if values.dtype.kind == "m":
        return values / _SECOND
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")  # `tolist` gives integers for finer units.
    floats = np.full(len(values), np.nan)
    for row_index, value in enumerate(values.tolist()):
        if not is_missing(value) and value != "":
            try:
                floats[row_index] = _parse_number(value)
            except TypeError, ValueError, OverflowError:
                raise _make_conversion_error(value, row_index, column_name, type_name) from None
    return floats


def _make_conversion_error(
    value: object, row_index: int, column_name: str, type_name: str
) -> ValueError:
    return ValueError(
        f"{format_value_location(column_name, row_index, value)} is not a {type_name}, but the "
        f"model was fitted on {type_name}s in this column. Correct the value or leave it empty."
    )
