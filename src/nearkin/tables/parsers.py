"""Parsing of a table's columns to typed values, once their types are known."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import polars as pl

from nearkin.core.column_types import BOOLEAN_LITERALS, MISSING_VALUE_TOKENS, DateOrder, ValueType
from nearkin.core.dates import CenturyRule
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored, StoredFields
from nearkin.tables.dates import parse_date_column, parse_time_column
from nearkin.tables.numbers import cast_number_columns, parse_number_column
from nearkin.tables.table import Table, find_first_index, normalize_name

CORRECTION_HINT = "Correct the cell or leave it empty"
# 1 and 0 are valid in a boolean column, although a column of only these is numeric.
_BOOLEANS_BY_TEXT = BOOLEAN_LITERALS | {"1": True, "1.0": True, "0": False, "0.0": False}
_TRUE_TEXTS = [text for text, value in _BOOLEANS_BY_TEXT.items() if value]

type MessageFragments = Sequence[str | Parameter]


def _migrate_to_format_2(fields: StoredFields) -> StoredFields:
    """Rename the type "text" to "categorical"."""
    if isinstance(column_type := fields.get("kind"), str) and column_type == "text":
        fields["kind"] = "categorical"
    return fields


@stored_class("Column", migrations={2: _migrate_to_format_2})
class ColumnSpec(NamedTuple):
    """How a model parses one column. Pickles of release 0.1.0 depend on the field order."""

    name: Annotated[str, Stored("name")]
    column_type: Annotated[ValueType, Stored("kind")]
    unit: Annotated[str, Stored("unit")] = ""  # Of a number column, such as "$" or "kg".
    date_order: Annotated[DateOrder | None, Stored("date_order")] = None
    levels: Annotated[tuple[str, ...], Stored("levels")] = ()  # Empty if there are too many.
    # Whether the M of 1.2M multiplies the number.
    has_magnitudes: Annotated[bool | None, Stored("has_magnitudes", optional=True)] = None
    # The last year that two digits can stand for. None is 2069, for birth dates too.
    max_year: Annotated[int | None, Stored("max_year", optional=True)] = None


def parse_columns(
    table: Table, specs: Sequence[ColumnSpec], column_names: Sequence[str]
) -> pl.DataFrame:
    """Parse the table's `column_names`, and return them with the names and types of `specs`."""
    pairs = list(zip(column_names, specs, strict=True))
    cast_columns = cast_number_columns(
        table, [name for name, spec in pairs if spec.column_type == "number"]
    )
    return pl.DataFrame(
        {
            spec.name: cast_columns[name]
            if name in cast_columns
            else parse_column(table, name, spec)
            for name, spec in pairs
        }
    )


def parse_column(
    table: Table, column_name: str, spec: ColumnSpec, reason: MessageFragments = ()
) -> pl.Series:
    """Parse one column as `spec` says. The error for an invalid value gives `reason`."""
    match spec.column_type:
        case "categorical":
            return _parse_known_levels(table, column_name, spec.levels).alias(spec.name)
        case "text":
            return parse_text_column(table, column_name).alias(spec.name)
        case "image":
            return parse_image_column(table, column_name).alias(spec.name)
        case "boolean":
            values = parse_boolean_column(table, column_name)
        case "date":
            century_rule = None if spec.max_year is None else CenturyRule(spec.name, spec.max_year)
            values = parse_date_column(table, column_name, spec.date_order, century_rule)
        case "time":
            values = parse_time_column(table, column_name)
        case "number":
            values = parse_number_column(table, column_name, spec.unit, bool(spec.has_magnitudes))
    unit_suffix = f" in {spec.unit}" if spec.unit else ""
    reason = reason or [f"the model was fitted on {spec.column_type}s{unit_suffix} in this column"]
    return validate_values(table, column_name, spec, values, [*reason, f". {CORRECTION_HINT}."])


def parse_boolean_column(table: Table, column_name: str) -> pl.Series:
    """Parse a column to Boolean, with null for a value that is not a boolean."""
    tokens = _to_tokens(table.get_raw_column(column_name))
    return tokens.is_in(_TRUE_TEXTS).set(~tokens.is_in(list(_BOOLEANS_BY_TEXT)), None)


def parse_text_column(table: Table, column_name: str) -> pl.Series:
    """Return a column as text in Unicode form NFC, without surrounding whitespace."""
    values = table.get_raw_column(column_name)
    if _get_clean_text_counts(table, column_name) is not None:
        return values
    if values.dtype.is_float():
        values = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    texts = values.cast(pl.String).str.strip_chars()
    if texts.str.contains(r"[^\x01-\x7f]").any():
        texts = texts.str.normalize("NFC").str.strip_chars_end("\0")
    return texts.set(texts == "", None)


def resolve_image_path(table: Table, text: str) -> str:
    """Return an absolute path. A relative one starts at the directory of the table's file."""
    return os.path.abspath(table.metadata.directory / os.path.expanduser(text))  # noqa: PTH100, PTH111


def parse_image_column(table: Table, column_name: str) -> pl.Series:
    """Return a column of absolute paths. Raise FileNotFoundError if one names no file."""
    texts = table.raw_values[column_name].cast(pl.String).str.strip_chars()
    texts = texts.set(_to_tokens(texts).is_in(list(MISSING_VALUE_TOKENS)).fill_null(False), None)
    paths = [None if text is None else resolve_image_path(table, text) for text in texts]
    for row_index, path in enumerate(paths):
        if path is not None and not os.path.isfile(path):  # noqa: PTH113
            raise FileNotFoundError(
                f"{table.format_location(column_name, row_index)}: there is no image file "
                f"{path!r:.300}. {CORRECTION_HINT}."
            )
    return pl.Series(column_name, paths, pl.String)


def normalize_level(level: str) -> str:
    """Return the form that TRUE and true, or 3 and 3.0, have in common."""
    return re.sub(r"(?<=\w)\.$|(?<=\d)[.,]0+$", "", normalize_name(level))


def count_levels(table: Table, column_name: str, levels: pl.Series) -> pl.DataFrame:
    """Return each "level" and its "count", where `levels` is the result of `parse_text_column`."""
    if (text_counts := _get_clean_text_counts(table, column_name)) is None:
        return levels.drop_nulls().alias("level").value_counts()
    distinct_levels = pl.Series("level", list(text_counts), pl.String)
    return pl.DataFrame([distinct_levels, pl.Series("count", list(text_counts.values()), pl.Int64)])


def find_invalid_values(raw_values: pl.Series, values: pl.Series) -> pl.Series:
    """Return a mask of the `raw_values` that did not parse, and are not missing-value tokens."""
    is_missing = _to_tokens(raw_values).is_in(list(MISSING_VALUE_TOKENS)).fill_null(True)
    return values.is_null() & ~is_missing


def validate_values(
    table: Table, column_name: str, spec: ColumnSpec, values: pl.Series, reason: MessageFragments
) -> pl.Series:
    """Return the parsed `values`, with null for NaN. Raise if one is invalid or infinite."""
    raw_values = table.get_raw_column(column_name)
    if spec.column_type == "number" and not values.is_finite().all():
        if (is_infinite := values.is_infinite().fill_null(False)).any():
            location = table.format_value_location(column_name, find_first_index(is_infinite))
            raise ValueError(f"{location} is infinite, so it has no distance. {CORRECTION_HINT}.")
        values = values.fill_nan(None)
    if values.count() < raw_values.count():
        if (is_invalid := find_invalid_values(raw_values, values)).any():
            location = table.format_value_location(column_name, find_first_index(is_invalid))
            raise ParameterError(f"{location} is not a {spec.column_type}, but ", *reason)
        if raw_values.dtype == pl.String:
            is_token = values.is_null() & (raw_values.str.strip_chars() != "")
            if is_token.any():
                location = table.format_value_location(column_name, find_first_index(is_token))
                table.metadata.warn_once(
                    f"{location} and similar cells are read as missing values.",
                    topic=(column_name, "missing-value token"),
                )
    return values.alias(spec.name)


def _get_clean_text_counts(table: Table, column_name: str) -> dict[str, int] | None:
    """Return the counts of a column's texts, if they are few and parsing would change none."""
    text_counts = table.count_texts(column_name)
    is_clean = text_counts is not None and all(
        text and text == text.strip() and "\0" not in text and text.isascii()
        for text in text_counts
    )
    return text_counts if is_clean else None


def _to_tokens(raw_values: pl.Series) -> pl.Series:
    return raw_values.cast(pl.String).str.strip_chars().str.to_lowercase()


def _parse_known_levels(table: Table, column_name: str, levels: Sequence[str]) -> pl.Series:
    """Parse text, and map an unseen value to the one level that has the same normalized form."""
    values = parse_text_column(table, column_name)
    if not levels:
        return values
    unseen_values = values.filter(~values.is_in(list(levels))).unique()
    if unseen_values.is_empty():
        return values
    keys = [normalize_level(level) for level in levels]
    key_counts = Counter(keys)
    levels_by_key = {
        key: level for key, level in zip(keys, levels, strict=True) if key_counts[key] == 1
    }
    replacements = {
        value: levels_by_key[key]
        for value in unseen_values
        if (key := normalize_level(value)) in levels_by_key
    }
    values = values.replace(replacements)
    if (is_unseen := ~values.is_in(list(levels))).any():
        location = table.format_value_location(column_name, find_first_index(is_unseen))
        table.metadata.warn_once(
            f"{location} was not seen in training.", topic=(column_name, "unseen level")
        )
    return values
