"""Detection of the table in a grid of text: its header, and any titles, units and totals."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import polars as pl

from nearkin.core.column_types import MISSING_VALUE_TOKENS
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value, quote_values
from nearkin.tables import limits
from nearkin.tables.numbers import count_decimal_mark_rows, detect_decimal_mark
from nearkin.tables.row_classification import (
    SparseRow,
    TrainingColumns,
    classify_top_row,
    is_numeric_literal,
    is_partial_data_row,
)
from nearkin.tables.table import Grid, SourceMetadata, Table, find_first_index, is_initial_between

SAMPLE_ROWS = 100
MANY_COLUMNS = 1000  # From this many columns, a fifth of the sample is used.
MAX_FOOTER_COMMENT_ROWS = 20

_UNIT = re.compile(r"[\[(]\D[^\])]{0,14}[\])]|[%$€£]|°?[^\W\d_]{1,5}[23]?([/·][^\W\d_]{1,3}[23]?)?")
# Such as "deg C", "1/s" or "years". One alone may be a placeholder, such as "unknown".
_LONG_UNIT = re.compile(r"(?:1/|[^\d\s.,+-]).{0,19}")
_DIMENSIONLESS = frozenset("-–—")
TOTAL_LABEL = re.compile(r"(?i)((grand )?totals?|totaal|totale|sum|summe|gesamt|итого|合计|合計):?")


def iter_tables(
    grids: Iterator[Grid],
    metadata: SourceMetadata,
    training: TrainingColumns,
    *,
    has_end: bool = True,
) -> Iterator[Table]:
    """Yield the rows below the header, in batches that are not empty.

    Without `has_end`, the file continues below `grids`, so their last rows are not a footer.
    """
    nonempty_grids = filter(len, map(drop_blank_rows, grids))
    names_by_index: dict[int, str] = {}
    for grid, next_grid in pairwise(chain(nonempty_grids, [None])):
        assert grid is not None
        check_cell_sizes(grid, metadata)
        if next_grid is None and has_end:
            grid = _drop_footer_comments(grid, metadata)
        if not names_by_index:
            names_by_index, grid = _split_header(grid, metadata, training)
            metadata.decimal_mark = metadata.decimal_mark or detect_decimal_mark(grid.cells)
        if next_grid is None and has_end:
            grid = _drop_footer(grid, metadata)
        if len(grid):
            raw_values = _apply_names(grid, names_by_index, metadata)
            if grid.null_token is not None:
                raw_values = raw_values.select(pl.when(pl.all() != grid.null_token).then(pl.all()))
            yield Table(raw_values, grid.row_numbers, metadata)


def count_detection_rows(column_count: int) -> int:
    """Return the number of leading rows that suffices to detect the header and the decimal mark."""
    return _count_sample_rows(column_count) + count_decimal_mark_rows(column_count)


def may_start_footer(cell: str) -> bool:
    """Return whether a last row with this `cell` could be a comment, a total or a fence."""
    return cell.startswith("#") or _is_footer_label(cell.strip())


def make_default_names(column_count: int) -> list[str]:
    """Return the column names of a table that has no header."""
    return [f"column_{column_index + 1}" for column_index in range(column_count)]


def sanitize_name(name: str) -> str:
    """Collapse whitespace, and bracket a name that Polars would interpret as a pattern."""
    name = " ".join(name.split())
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return f"[{name}]" if is_pattern else name


def _count_sample_rows(column_count: int) -> int:
    return SAMPLE_ROWS if column_count < MANY_COLUMNS else SAMPLE_ROWS // 5


def _is_footer_label(label: str) -> bool:
    return label == "```" or TOTAL_LABEL.fullmatch(label) is not None


def _is_filled(cells: pl.Series) -> pl.Series:
    return (cells.str.strip_chars().str.len_bytes() > 0).fill_null(False)


def _has_numeric_literal(row: SparseRow) -> bool:
    return any(map(is_numeric_literal, row.values()))


def _has_duplicates(row: SparseRow) -> bool:
    return len(set(row.values())) < len(row)


def _to_sparse_rows(cells: pl.DataFrame) -> list[SparseRow]:
    return [
        {index: text for index, cell in enumerate(row) if cell and (text := cell.strip())}
        for row in cells.rows()
    ]


def drop_blank_rows(grid: Grid) -> Grid:
    """Drop the rows that have only empty cells and whitespace."""
    # Nearly all rows start with a visible ASCII character, and need no further test.
    starts_visible = is_initial_between(grid.cells.to_series(), "!", "~")
    if starts_visible.all():
        return grid
    blank_indices = np.flatnonzero(~starts_visible.to_numpy())
    for column_index in range(grid.cells.width):
        if not len(blank_indices):
            return grid
        is_filled = _is_filled(grid.cells.to_series(column_index)[blank_indices])
        blank_indices = blank_indices[~is_filled.to_numpy()]
    return grid.take_rows(np.delete(np.arange(len(grid)), blank_indices))


def check_cell_sizes(grid: Grid, metadata: SourceMetadata) -> None:
    """Raise ValueError if a cell is above the size limit."""
    if not grid.may_have_large_cell:
        return
    max_size = grid.cells.select(pl.max_horizontal(pl.all().str.len_bytes().max())).item()
    if (max_size or 0) > limits.MAX_CELL_BYTES:
        row_sizes = grid.cells.select(pl.max_horizontal(pl.all().str.len_bytes())).to_series()
        raise ValueError(
            f"{metadata.name}, row {grid.row_numbers[row_sizes.arg_max()]:,}: a cell holds over "
            f"{limits.MAX_CELL_BYTES:,} bytes, which is the limit. Check for an unclosed "
            "quotation mark."
        )


def _split_header(
    grid: Grid, metadata: SourceMetadata, training: TrainingColumns
) -> tuple[dict[int, str], Grid]:
    """Return the name of each used column, by index, and the data rows."""
    sample = _to_sparse_rows(grid.cells.head(_count_sample_rows(grid.cells.width)))
    top_index, has_header = _locate_table(sample, metadata.declared_header, training)
    if has_header is None:
        raise ParameterError(
            f"{metadata.name}, row {grid.row_numbers[top_index]:,} could be column names or data: "
            f"{quote_values(list(sample[top_index].values()))}. Pass ",
            Parameter("header", True),
            " or ",
            Parameter("header", False),
            ".",
        )
    if top_index:
        title = next(iter(sample[0].values()))
        metadata.warn_once(
            f"{metadata.name}: the table starts at row {grid.row_numbers[top_index]:,}, and the "
            f"rows above it are skipped ({quote_value(title)})."
        )
    if not has_header:
        metadata.has_header = False
        if metadata.declared_header is None:
            metadata.warn_once(
                f"{metadata.name} has no header, so its columns are column_1, column_2, ... If "
                f"row {grid.row_numbers[top_index]:,} names them, pass ",
                Parameter("header"),
                ".",
            )
        header = _name_expected_columns(sample[top_index:], grid.cells.width, training.names)
        max_column_index = max(chain(header, map(max, sample[top_index:])))
        data_index = top_index
    else:
        header = {index: sanitize_name(name) for index, name in sample[top_index].items()}
        max_column_index = max(header)
        data_index = top_index + 1
        may_have_index = 0 not in header and "index" not in header.values()
        if may_have_index and _is_filled(grid.cells[data_index:, 0]).any():
            # pandas writes its index with no name. This name marks it as an identifier.
            header[0] = "index"
        rows_below = sample[data_index + 1 :]
        if rows_below and _is_units_row(sample[data_index], rows_below):
            metadata.warn_once(
                f"{metadata.name}, row {grid.row_numbers[data_index]:,} is skipped, because it "
                "holds the columns' units."
            )
            data_index += 1
    body = grid.take_rows(slice(data_index, None))
    names_by_index = {
        index: header.get(index, default_name)
        for index, default_name in enumerate(make_default_names(max_column_index + 1))
        if index in header or _is_filled(body.cells.to_series(index)).any()
    }
    [(name, name_count)] = Counter(names_by_index.values()).most_common(1)
    if name_count > 1:
        raise ParameterError(
            f"{metadata.name}, row {grid.row_numbers[top_index]:,}: {name_count} columns are named "
            f"{quote_value(name)}. Give each a unique name or, if the row is data, pass ",
            Parameter("header", False),
            ".",
        )
    return names_by_index, body


def _locate_table(
    sample: list[SparseRow], declared_header: bool | None, training: TrainingColumns
) -> tuple[int, bool | None]:
    """Return the index of the table's first row, and whether it is a header (None if ambiguous)."""
    top_index = _find_top_row(sample)
    if declared_header:
        # The header may leave some columns unnamed, above a complete row of data.
        min_length = max(2, len(sample[top_index]) // 2 + 1)
        if top_index and len(sample[top_index - 1]) >= min_length:
            top_index -= classify_top_row(sample[top_index:], training) is False
        return top_index, True
    if declared_header is None:
        has_header = classify_top_row(sample[top_index:], training)
        if has_header is not False:
            return top_index, has_header
    # Rows with empty cells may precede the first complete row of data.
    complete_rows = sample[top_index:]
    while top_index:
        row = sample[top_index - 1]
        is_declared_data = declared_header is False and len(row) > 1
        if not (is_declared_data or is_partial_data_row(row, complete_rows, training)):
            if len(row) > 1 and 2 * len(row) > len(complete_rows[0]):
                return top_index - 1, True  # A header that leaves some columns unnamed.
            break
        top_index -= 1
    return top_index, False


def _name_expected_columns(
    rows: list[SparseRow], column_count: int, training_names: Sequence[str]
) -> dict[int, str]:
    """Name the columns that a model matches by position, so that an empty one is not dropped."""
    if not training_names:
        return {}
    names_by_index = dict(enumerate(make_default_names(column_count)))
    if all(re.fullmatch(r"column_\d+", name) for name in training_names):
        expected_names = set(training_names)  # The training table's empty columns are absent.
        return {index: name for index, name in names_by_index.items() if name in expected_names}
    first_index = min(max(0, column_count - len(training_names)), *map(min, rows))
    end_index = min(column_count, first_index + len(training_names))
    return {index: names_by_index[index] for index in range(first_index, end_index)}


def _find_top_row(sample: list[SparseRow]) -> int:
    """Return the index of the first row that spans the columns which the rows below it use."""
    lower_half = sample[len(sample) // 2 :]
    fill_counts = Counter(chain.from_iterable(lower_half))
    frequent_columns = {
        index for index, fill_count in fill_counts.items() if 2 * fill_count >= len(lower_half)
    }
    used_columns = frequent_columns or set(fill_counts)
    # The first column often has no name, as in files that pandas writes.
    named_columns = used_columns - {min(used_columns)} if len(used_columns) > 1 else used_columns
    overlap_counts = [len(named_columns & row.keys()) for row in sample]
    top_index = overlap_counts.index(max(overlap_counts))
    # One named column beside an unnamed index, as pandas and R write a vector.
    is_vector = (
        sample[top_index].keys() == {1}
        and fill_counts.keys() == {0, 1}
        and any(map(_has_numeric_literal, sample[top_index + 1 : top_index + 2]))
    )
    if len(sample[top_index]) == 1 < len(fill_counts) and not is_vector:
        # A title above a sparsely filled table.
        top_index = next((i for i, row in enumerate(sample) if len(row) > 1), len(sample) - 1)
    if _has_numeric_literal(sample[top_index]):
        # This may be a data row, below a header that leaves some columns unnamed.
        for row_index in reversed(range(top_index)):
            row = sample[row_index]
            if not _has_numeric_literal(row):
                is_header = len(row) > 1 and 2 * len(row) > len(used_columns)
                return row_index if is_header else top_index
    elif top_index + 1 < len(sample) and _has_duplicates(sample[top_index]):
        # These may be the names of column groups, above the names of the columns.
        next_row = sample[top_index + 1]
        is_header = not _has_duplicates(next_row) and not _has_numeric_literal(next_row)
        if is_header and any(map(_has_numeric_literal, sample[top_index + 2 :])):
            return top_index + 1
    return top_index


def _find_numeric_columns(rows: Sequence[SparseRow]) -> set[int]:
    """Return the indices of the columns that have a numeric literal in most of `rows`."""
    literal_counts = Counter(
        index for row in rows for index, cell in row.items() if is_numeric_literal(cell)
    )
    return {
        index for index, literal_count in literal_counts.items() if 2 * literal_count > len(rows)
    }


def _is_units_row(row: SparseRow, rows_below: Sequence[SparseRow]) -> bool:
    """Return whether `row` has only units, and fills at least half of the numeric columns."""
    units = {index: cell for index, cell in row.items() if cell.lower() not in MISSING_VALUE_TOKENS}
    if not units and _DIMENSIONLESS.issuperset(row.values()):
        units = row
    pattern = _LONG_UNIT if len(set(units.values())) > 1 else _UNIT
    if not units or not all(
        unit in _DIMENSIONLESS or pattern.fullmatch(unit) for unit in units.values()
    ):
        return False
    if any(map(is_numeric_literal, units.values())):
        return False
    numeric_columns = _find_numeric_columns(rows_below)
    # In a text column, a short word without brackets is an ordinary value.
    unbracketed_columns = {index for index, unit in units.items() if unit[0] not in "[(-–—"}
    recurs_below = any(
        row_below.get(index) == unit for row_below in rows_below for index, unit in units.items()
    )
    return (
        unbracketed_columns <= numeric_columns
        and 2 * len(numeric_columns & row.keys()) >= len(numeric_columns) > 0
        and not recurs_below
    )


def _drop_footer_comments(grid: Grid, metadata: SourceMetadata) -> Grid:
    """Drop the "# " lines that `numpy.savetxt` writes below its numbers."""
    first_cells = grid.cells.to_series().tail(MAX_FOOTER_COMMENT_ROWS + 1).to_list()
    first_cells = [cell or "" for cell in first_cells]
    comment_count = 0
    while first_cells and first_cells[-1].partition(" ")[0] == "#":
        first_cells.pop()
        comment_count += 1
    if not (comment_count and first_cells and is_numeric_literal(first_cells[-1].strip())):
        return grid
    metadata.warn_once(
        f"{metadata.name}: the comments from row {grid.row_numbers[-comment_count]:,} on are "
        "skipped."
    )
    return grid.take_rows(slice(-comment_count))


def _drop_footer(grid: Grid, metadata: SourceMetadata) -> Grid:
    """Drop a final row of totals, and the closing fence of a Markdown code block."""
    for row in reversed(_to_sparse_rows(grid.cells.tail(2))):
        column_index, label = next(iter(row.items()))
        if not _is_footer_label(label):
            break
        if sum(not is_numeric_literal(cell) for cell in row.values()) > 1:
            break
        if (grid.cells.to_series(column_index).str.strip_chars() == label).sum() > 1:
            break  # It is an ordinary value of this column.
        metadata.warn_once(
            f"{metadata.name}, row {grid.row_numbers[-1]:,}: {quote_value(label)} is skipped, "
            "because it is not a data row."
        )
        grid = grid.take_rows(slice(-1))
    return grid


def _apply_names(
    grid: Grid, names_by_index: dict[int, str], metadata: SourceMetadata
) -> pl.DataFrame:
    """Return the named columns of `grid`. Raise ValueError if any other column has a value."""
    if len(names_by_index) == grid.cells.width == max(names_by_index) + 1:
        raw_values = grid.cells.clone()
        raw_values.columns = list(names_by_index.values())
        return raw_values
    columns = dict(enumerate(grid.cells))
    for column_index, cells in columns.items():
        if column_index not in names_by_index and (is_filled := _is_filled(cells)).any():
            row_index = find_first_index(is_filled)
            raise ParameterError(
                f"{metadata.name}, row {grid.row_numbers[row_index]:,}: "
                f"{quote_value(cells[row_index])} is in column {column_index + 1}, which has no "
                "name in the header. Name the column, or quote any cell of this row that contains "
                "the delimiter.",
                *_suggest_separator(metadata),
            )
    nulls = pl.repeat(None, len(grid), dtype=pl.String, eager=True)
    return pl.DataFrame(
        [columns.get(index, nulls).alias(name) for index, name in names_by_index.items()]
    )


def _suggest_separator(metadata: SourceMetadata) -> list[str | Parameter]:
    if metadata.delimiter is None:
        return []
    return [
        f" If that is not {quote_value(metadata.delimiter)}, pass ",
        Parameter("separator"),
        ".",
    ]
