"""Parsing of a table of user-item interactions."""

import re

import polars as pl

from nearkin.core.column_types import BOOLEAN_LITERALS
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_values
from nearkin.tables.numbers import parse_number_column
from nearkin.tables.parsers import ColumnSpec, find_invalid_values, parse_column, parse_text_column
from nearkin.tables.table import Table, find_first_index, normalize_name

SAMPLE_ROWS = 200
DEFAULT_NAME_PATTERNS = {
    "user": r"(user|customer|person|member)[\W_]*(id|name)?",
    "item": r"(item|product|movie|film|book|song)[\W_]*(id|name)?",
}


def resolve_id_columns(table: Table, user: str | None, item: str | None) -> tuple[str, str]:
    """Return the names of the user and item columns. Without a header, they default to 1 and 2."""
    is_positional = user is None and item is None and not table.metadata.has_header
    if is_positional and len(table.column_names) > 1:
        user, item = table.column_names[:2]
        table.metadata.warn_once(
            f"The users are read from {user}, and the items from {item}. To change that, pass ",
            Parameter("user"),
            " and ",
            Parameter("item"),
            ".",
        )
    return _resolve_role_column(table, user, "user"), _resolve_role_column(table, item, "item")


def parse_id_column(table: Table, column_name: str) -> pl.Series:
    """Parse user or item ids as text. None may be missing."""
    ids = parse_text_column(table, column_name)
    check_no_empty_cell(table, column_name, ids)
    return ids


def parse_value_column(table: Table, column_name: str) -> pl.Series:
    """Parse ratings or counts as numbers, with 1 for true, 0 for false and null for no value."""
    if _is_boolean_column(table, column_name):
        return parse_column(table, column_name, ColumnSpec(column_name, "boolean")).cast(pl.Float64)
    reason = (Parameter("value"), " must name a column of numbers")
    return parse_column(table, column_name, ColumnSpec(column_name, "number"), reason)


def is_value_column(table: Table, column_name: str) -> bool:
    """Return whether most of the column's first values are numbers or booleans."""
    sample = _take_sample(table, column_name)
    values = parse_number_column(sample, column_name, "")
    invalid_count = find_invalid_values(sample.raw_values[column_name], values).sum()
    return values.count() > invalid_count or _is_boolean_column(table, column_name)


def check_no_empty_cell(table: Table, column_name: str, values: pl.Series) -> None:
    """Raise ValueError if the parsed `values` of a column have a null."""
    if values.has_nulls():
        location = table.format_location(column_name, find_first_index(values.is_null()))
        raise ValueError(f"{location} is empty. Fill the cell or delete the row.")


def _take_sample(table: Table, column_name: str) -> Table:
    is_filled = table.raw_values[column_name].is_not_null()
    return table.take_rows(is_filled.arg_true().head(SAMPLE_ROWS).to_numpy())


def _is_boolean_column(table: Table, column_name: str) -> bool:
    texts = _take_sample(table, column_name).raw_values[column_name].cast(pl.String)
    return 2 * texts.str.to_lowercase().is_in(list(BOOLEAN_LITERALS)).sum() > len(texts)


def _resolve_role_column(table: Table, requested_name: str | None, role: str) -> str:
    """Return the requested column, or else the only one with a conventional name for `role`."""
    if requested_name is not None:
        return table.resolve_column(requested_name)
    pattern = DEFAULT_NAME_PATTERNS[role]
    matches = [name for name in table.column_names if re.fullmatch(pattern, normalize_name(name))]
    if len(matches) != 1:
        raise ParameterError(
            f"Name the {role} column of {table.metadata.name} with ",
            Parameter(role),
            f": {quote_values(table.column_names)}.",
        )
    return matches[0]
