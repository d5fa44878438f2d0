"""Filling of a worksheet's merged ranges, and flattening of a header that has them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from nearkin.core.array_types import BoolArray
from nearkin.tables.header_detection import TOTAL_LABEL
from nearkin.tables.xlsx import CellRange

_NUMERIC_TEXT = re.compile(r"-?\d[\d.: eE+-]*")  # A number, a date or a time, as it is loaded.
SAMPLE_ROWS = 20

type _Updates = dict[tuple[int, int], str | None]  # By row index and column index.


def fill_merged_ranges(cells: pl.DataFrame, merged_ranges: Sequence[CellRange]) -> pl.DataFrame:
    """Copy each range's value to its other cells. Titles, captions and totals stay in one cell.

    Rows and columns that hold no value of their own are only layout, and stay empty.
    """
    is_filled = cells.select(pl.all().is_not_null()).to_numpy()
    ranges = [
        merged for merged in merged_ranges if is_filled[merged.row_start, merged.column_start]
    ]
    is_used_column = is_filled.any(axis=0)
    column_count = int(is_used_column.sum())
    value_counts = is_filled.sum(axis=1)
    if not ranges:
        return cells
    # The first row with two values that, with its merges, spans most columns. Above are titles.
    spans = value_counts.copy()
    for merged in ranges:
        spans[merged.row_start] += is_used_column[
            merged.column_start + 1 : merged.column_stop
        ].sum()
    is_table_row = value_counts >= min(2, column_count)
    top_row = int((is_table_row & (2 * spans > column_count)).argmax())
    ranges = [merged for merged in ranges if merged.row_start >= top_row]
    table_rows = (np.flatnonzero(is_table_row[top_row:])[:SAMPLE_ROWS] + top_row).tolist()
    if not table_rows:
        return cells
    header_stop, updates = _flatten_header(cells, ranges, table_rows, is_used_column)
    last_row = int(np.flatnonzero(value_counts)[-1])
    for merged in ranges:
        if merged.row_start < header_stop:
            continue
        value = cells.item(merged.row_start, merged.column_start)
        columns = _list_used_columns(merged, is_used_column)
        is_caption = len(columns) > 1 and value_counts[merged.row_start] == 1
        is_total = merged.row_start >= last_row - 1 and TOTAL_LABEL.fullmatch(value.strip())
        if is_total or (is_caption and not _NUMERIC_TEXT.fullmatch(value)):
            continue
        for row in range(merged.row_start, merged.row_stop):
            if value_counts[row] or column_count == 1:
                updates |= {(row, column): value for column in columns}
    return _apply_updates(cells, updates)


def _flatten_header(
    cells: pl.DataFrame, ranges: list[CellRange], table_rows: list[int], is_used_column: BoolArray
) -> tuple[int, _Updates]:
    """Return the row index after a header that has merges, and the updates that make it one row."""
    used_columns = np.flatnonzero(is_used_column).tolist()
    rows = {row: cells.row(row) for row in table_rows}
    is_text_row = {
        row: not any(_NUMERIC_TEXT.fullmatch(value) for value in values if value)
        for row, values in rows.items()
    }
    is_complete = {
        row: all(values[column] for column in used_columns) for row, values in rows.items()
    }
    header_rows: list[int] = []
    name_parts: dict[int, list[str]] = defaultdict(list)
    for position, row in enumerate(table_rows):
        row_ranges = [merged for merged in ranges if merged.row_start == row]
        names = {column: name for column, name in enumerate(rows[row]) if name}
        value_count = len(names)
        for merged in row_ranges:
            name = names[merged.column_start]
            names |= dict.fromkeys(_list_used_columns(merged, is_used_column), name)
        has_groups = len(names) > value_count
        if not header_rows and not has_groups:
            return (row + 1 if is_text_row[row] else row), {}
        header_rows.append(row)
        for column, name in names.items():
            name_parts[column].append(name.strip())
        if not has_groups or position + 1 == len(table_rows):
            break
        next_row = table_rows[position + 1]
        has_text_only = all(is_text_row[below] for below in table_rows[position + 2 :])
        has_empty_cell = len(names) < len(used_columns) or not is_complete[next_row]
        is_subheader = any(merged.row_stop > next_row for merged in row_ranges) or (
            is_text_row[next_row] and (has_empty_cell or not has_text_only)
        )
        if not is_subheader:
            break
    if len(header_rows) == 1 and not is_text_row[header_rows[0]]:
        return header_rows[0], {}  # It is a data row.
    updates: _Updates = {(row, column): None for row in header_rows for column in used_columns}
    updates |= {(header_rows[-1], column): name for column, name in _make_names(name_parts).items()}
    return header_rows[-1] + 1, updates


def _make_names(name_parts: dict[int, list[str]]) -> dict[int, str]:
    """Return each column's last name. A repeated one gets its groups' names, or else a number."""
    last_name_counts = Counter(parts[-1] for parts in name_parts.values())
    name_counts: Counter[str] = Counter()
    names = {}
    for column, parts in sorted(name_parts.items()):
        name = " ".join(parts) if last_name_counts[parts[-1]] > 1 else parts[-1]
        name_counts[name] += 1
        names[column] = name if name_counts[name] == 1 else f"{name} {name_counts[name]}"
    return names


def _list_used_columns(merged: CellRange, is_used_column: BoolArray) -> list[int]:
    columns = range(merged.column_start, merged.column_stop)
    return [column for column in columns if is_used_column[column]]


def _apply_updates(cells: pl.DataFrame, updates: _Updates) -> pl.DataFrame:
    values_by_column: dict[int, dict[int, str | None]] = defaultdict(dict)
    for (row, column), value in sorted(updates.items(), key=lambda update: update[0]):
        values_by_column[column][row] = value
    return cells.with_columns(
        cells.to_series(column).scatter(list(values), pl.Series(values.values(), dtype=pl.String))
        for column, values in values_by_column.items()
    )
