"""Parsing of a table's number columns, with the decimal mark that its file shows."""

import math
import re
from collections.abc import Iterable

import polars as pl

from nearkin.core.column_types import DecimalMark
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.numbers import (
    MAX_ZERO_PADDED_FRACTION,
    ZERO_PADDED_PATTERN,
    AmbiguousValueError,
    NumberFormat,
    detect_number_format,
    parse_numbers,
)
from nearkin.tables.dates import is_date_name
from nearkin.tables.table import SourceMetadata, Table, find_first_index, is_initial_between

DECIMAL_MARK_SAMPLE_SIZE = 100_000
# A query uses all threads, but takes about 25 µs longer for each column than a Series method.
MIN_QUERY_ROWS = 500

# Numbers that are valid with only one decimal mark, unlike 1,234 and 1.234.
_UNAMBIGUOUS_NUMBER_TEMPLATE = (
    r"^\s*[-+−(]?\p{{Sc}}?"
    r"(?:[\d\s']*\d{mark}(?:\d\d?|\d{{4,}})|0{mark}\d+|\d+(?:{group}\d{{3}})+{mark}\d+)"
    r"(?:[eE][-+]?\d+|\s?[\p{{Sc}}%)-])?\s*$"
)
_DECIMAL_POINT_PATTERN = _UNAMBIGUOUS_NUMBER_TEMPLATE.format(mark=r"\.", group=",")
_DECIMAL_COMMA_PATTERN = _UNAMBIGUOUS_NUMBER_TEMPLATE.format(mark=",", group=r"\.")
_INNER_MARK = re.compile(r"\d[.,]\d")


def count_decimal_mark_rows(column_count: int) -> int:
    """Return the number of rows from which the decimal mark is detected."""
    return max(10, DECIMAL_MARK_SAMPLE_SIZE // column_count)


def detect_decimal_mark(cells: pl.DataFrame) -> DecimalMark | None:
    """Return the decimal mark of a frame of text, if its first rows show exactly one."""
    sample = pl.concat(cells.head(count_decimal_mark_rows(cells.width)).get_columns())
    text = sample.str.join().item()
    has_points = "." in text and _has_match(sample, _DECIMAL_POINT_PATTERN)
    has_commas = "," in text and _has_match(sample, _DECIMAL_COMMA_PATTERN)
    if has_points == has_commas:
        return None
    return "." if has_points else ","


def has_decimal_mark(cell: str | None) -> bool:
    """Return whether `cell` proves that its column does not hold zero-padded codes."""
    return _INNER_MARK.search(cell or "") is not None


def detect_column_format(table: Table, column_name: str) -> NumberFormat:
    """Detect the unit and the magnitude suffixes of a column."""
    raw_values = table.get_raw_column(column_name)
    if raw_values.dtype != pl.String or _has_only_words(table, column_name):
        return NumberFormat()
    try:
        return detect_number_format(raw_values)
    except AmbiguousValueError as error:
        raise ParameterError(
            f"{table.format_value_location(column_name, error.index)} {error.reason}. Write the "
            "numbers in full, or read the column as categories with ",
            Parameter("categorical", column_name),
            ".",
        ) from None


def are_zero_padded_codes(table: Table, column_name: str) -> bool:
    """Detect codes such as 007. Rare leading zeros among numbers of many lengths do not count."""
    if _has_only_words(table, column_name):
        return False
    texts = table.get_raw_column(column_name)
    candidates = texts.filter(~is_initial_between(texts, "1", "z"))
    padded_count = candidates.str.contains(ZERO_PADDED_PATTERN).sum()
    if not padded_count or texts.str.contains(_INNER_MARK.pattern).any():
        return False
    lengths = texts.drop_nulls().str.len_bytes()
    return padded_count > MAX_ZERO_PADDED_FRACTION * len(lengths) or lengths.n_unique() == 1


def cast_number_columns(table: Table, column_names: Iterable[str]) -> dict[str, pl.Series]:
    """Cast columns to Float64. Return those that have only finite numbers."""
    if not _assumes_decimal_point(table.metadata):
        return {}
    columns = [
        column
        for column in map(table.frame.get_column, column_names)
        if not column.dtype.is_temporal() and not _starts_with_word(column)
    ]
    casts = {column.name: column for column in columns}
    other_columns = [column for column in columns if column.dtype != pl.Float64]
    if other_columns and len(table) >= MIN_QUERY_ROWS:
        casts |= pl.DataFrame(other_columns).cast(pl.Float64, strict=False).to_dict()
    else:
        casts |= {column.name: column.cast(pl.Float64, strict=False) for column in other_columns}
    return {
        name: numbers
        for column, (name, numbers) in zip(columns, casts.items(), strict=True)
        if numbers.null_count() == column.null_count() and _are_finite(numbers)
    }


def cast_unambiguous_numbers(table: Table, column_names: Iterable[str]) -> dict[str, pl.Series]:
    """As `cast_number_columns`, without the columns that are empty, or may be codes or dates."""
    names = [name for name in column_names if not is_date_name(name)]
    return {
        name: numbers
        for name, numbers in cast_number_columns(table, names).items()
        if numbers.null_count() < len(table) and not _may_be_codes(table.frame.get_column(name))
    }


def parse_number_column(
    table: Table, column_name: str, unit: str = "", has_magnitudes: bool = False
) -> pl.Series:
    """Parse a column to Float64, with null for a value that is not a number."""
    raw_values = table.get_raw_column(column_name)
    if raw_values.dtype.is_temporal() or (not unit and _has_only_words(table, column_name)):
        return pl.Series(column_name, dtype=pl.Float64).clear(len(raw_values))
    numbers = raw_values.cast(pl.Float64, strict=False)
    assumes_point = _assumes_decimal_point(table.metadata)
    if raw_values.dtype != pl.String or (assumes_point and numbers.count() == raw_values.count()):
        return numbers
    if not unit and is_initial_between(raw_values, "A", "z").sum() == raw_values.count():
        return numbers  # Every value is a word.
    number_format = NumberFormat(unit, has_magnitudes)
    with_point, with_comma = parse_numbers(raw_values, number_format).values()
    if with_point.count() != with_comma.count():
        return max(with_point, with_comma, key=pl.Series.count)
    if table.metadata.decimal_mark is not None:
        return with_point if table.metadata.decimal_mark == "." else with_comma
    is_ambiguous = (with_point != with_comma).fill_null(False)
    if assumes_point:
        is_ambiguous &= raw_values.str.contains(",", literal=True)
    if is_ambiguous.any():
        row_index = find_first_index(is_ambiguous)
        raise ParameterError(
            f"{table.format_value_location(column_name, row_index)} could be "
            f"{with_point[row_index]:g} or {with_comma[row_index]:g}. Pass the decimal mark: ",
            Parameter("decimal", "."),
            " or ",
            Parameter("decimal", ","),
        )
    return with_point


def _has_match(texts: pl.Series, pattern: str) -> bool:
    """Search the first texts before all others, because one of them usually matches."""
    return texts.head(200).str.contains(pattern).any() or texts.str.contains(pattern).any()


def _is_word(text: str) -> bool:
    return "A" <= text[:1] <= "z" and text.lower() not in ("nan", "inf", "infinity")


def _starts_with_word(column: pl.Series) -> bool:
    return column.dtype == pl.String and len(column) > 0 and _is_word(column[0] or "")


def _has_only_words(table: Table, column_name: str) -> bool:
    """Return True only if no text starts as a number does. It is fast for few distinct texts."""
    if not _starts_with_word(table.frame.get_column(column_name)):
        return False
    text_counts = table.count_texts(column_name)
    return text_counts is not None and all(map(_is_word, text_counts))


def _are_finite(numbers: pl.Series) -> bool:
    # The sum is faster, but it may overflow.
    return math.isfinite(numbers.sum()) or numbers.is_finite().all()


def _may_be_codes(column: pl.Series) -> bool:
    """Return whether a text starts with a zero and another digit, and the first is an integer."""
    if column.dtype != pl.String or has_decimal_mark(column[0]):
        return False
    return ((column >= "00") & (column <= "0:")).any()


def _assumes_decimal_point(metadata: SourceMetadata) -> bool:
    """Default to a decimal point, except with semicolons, which often go with decimal commas."""
    if metadata.decimal_mark is None:
        return metadata.delimiter != ";"
    return metadata.decimal_mark == "."
