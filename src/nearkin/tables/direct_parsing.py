"""Parsing of a large, clean text table straight to numbers, without a string for each cell.

The first rows are read as text, which decides the header, the decimal mark and the number columns.
If a later row could change any of these, the caller reads the whole file as text instead.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from nearkin.tables import delimited, header_detection
from nearkin.tables.dialect import Dialect
from nearkin.tables.numbers import cast_unambiguous_numbers, has_decimal_mark
from nearkin.tables.row_classification import TrainingColumns
from nearkin.tables.table import DeferredText, Grid, SourceMetadata, Table

MAX_LEADING_BLANK_ROWS = 20
DECIMAL_SAMPLE_ROWS = 5
# Fewer integer columns stay text. They are often labels or keys, whose text is needed.
MIN_INTEGER_COLUMN_FRACTION = 0.25


def parse_directly(
    blocks: list[bytes],
    remaining_blocks: Iterator[bytes],
    dialect: Dialect,
    metadata: SourceMetadata,
    training: TrainingColumns,
) -> Table | None:
    """Return the table, or None unless it provably equals the table that is read as text.

    `blocks` holds the first block of lines. Any that are read from `remaining_blocks` are appended.
    """
    min_row_count = header_detection.count_detection_rows(dialect.column_count)
    head_line_count = min_row_count + MAX_LEADING_BLANK_ROWS
    head_size = delimited.find_line_end(blocks[0], head_line_count)
    if head_size is None or len(blocks[0]) < 2 * head_size:
        return None
    head_text = blocks[0][:head_size]
    if not _is_parsable(head_text, dialect):
        return None
    grid = delimited.split_strict_grid(head_text, dialect)
    if grid is None or len(filled_grid := header_detection.drop_blank_rows(grid)) < min_row_count:
        return None
    [head] = header_detection.iter_tables(iter([filled_grid]), metadata, training, has_end=False)
    if head.frame.width != dialect.column_count:
        return None
    numbers_by_name = cast_unambiguous_numbers(head, head.column_names)
    integer_names = _find_integer_names(head, list(numbers_by_name))
    if len(integer_names) < MIN_INTEGER_COLUMN_FRACTION * dialect.column_count:
        _remove_keys(numbers_by_name, integer_names)
    if not numbers_by_name:
        return None
    blocks.extend(remaining_blocks)
    clean_blocks = blocks.copy()
    if blocks[-1].endswith(b"\n\n"):
        clean_blocks[-1] = blocks[-1].rstrip(b"\n") + b"\n"
    if not all(_is_parsable(block, dialect) for block in clean_blocks):
        return None
    if not integer_names.isdisjoint(numbers_by_name) and any(
        delimited.has_zero_padded_cell(block, dialect.delimiter) for block in clean_blocks
    ):
        _remove_keys(numbers_by_name, integer_names)
    scan_body = partial(_scan_body, clean_blocks, head_line_count, dialect, head.column_names)
    body = _collect_body(scan_body(numbers_by_name))
    if body is None:
        return None
    first_row_number = len(grid) + 1
    row_numbers = np.arange(first_row_number - len(head), first_row_number + body.height)
    row_numbers[: len(head)] = head.row_numbers
    text_cells = body[:, [name for name in body.columns if name not in numbers_by_name]]
    if text_cells.width and any(map(delimited.may_have_large_cell, clean_blocks)):
        header_detection.check_cell_sizes(Grid(text_cells, row_numbers[len(head) :]), metadata)
    head_frame = pl.DataFrame([numbers_by_name.get(column.name, column) for column in head.frame])
    read_columns = partial(_read_text_columns, head.frame, scan_body)
    deferred_text = DeferredText(list(numbers_by_name), row_numbers, read_columns)
    return Table(head_frame.vstack(body), row_numbers, metadata, deferred_text)


def _is_parsable(block: bytes, dialect: Dialect) -> bool:
    return (
        len(dialect.delimiter.encode()) == 1
        and delimited.may_split_strictly(block, dialect.delimiter, dialect.column_count)
        and not delimited.may_have_long_line(block)
        # Polars would read the quoted string as a missing value.
        and not (dialect.quotes_all_strings and b'"NA"' in block)
    )


def _find_integer_names(head: Table, names: list[str]) -> set[str]:
    """Return those of `names` that show no decimal mark, and so could be codes such as 007."""
    rows = head.frame.head(DECIMAL_SAMPLE_ROWS).rows()
    cells_by_name = dict(zip(head.column_names, zip(*rows, strict=True), strict=True))
    return {name for name in names if not any(map(has_decimal_mark, cells_by_name[name]))}


def _remove_keys(numbers_by_name: dict[str, pl.Series], names: set[str]) -> None:
    for name in names:
        del numbers_by_name[name]


def _scan_body(
    blocks: list[bytes],
    head_line_count: int,
    dialect: Dialect,
    names: list[str],
    number_names: Iterable[str],
) -> pl.LazyFrame:
    """Scan the lines below the head, with `number_names` as Float64 and the others as text."""
    scan = partial(
        pl.scan_csv,
        has_header=False,
        separator=dialect.delimiter,
        schema=dict.fromkeys(names, pl.String()) | dict.fromkeys(number_names, pl.Float64()),
        missing_columns="insert",
        null_values="NA" if dialect.quotes_all_strings else None,
    )
    first_scan = scan(blocks[0], skip_lines=head_line_count)
    return pl.concat([first_scan, scan(blocks[1:])]) if blocks[1:] else first_scan


def _collect_body(scan: pl.LazyFrame) -> pl.DataFrame | None:
    """Return None if a number does not parse, or if a row may be blank or a footer."""
    with suppress(pl.exceptions.PolarsError, OSError):
        body = scan.collect()
        if body.is_empty():
            return None
        last_texts = [cell for cell in body.row(-1) if isinstance(cell, str)]
        if not (any(map(header_detection.may_start_footer, last_texts)) or _has_blank_row(body)):
            return body
    return None


def _has_blank_row(body: pl.DataFrame) -> bool:
    if any(column.dtype == pl.Float64 and not column.has_nulls() for column in body):
        return False
    candidates = body.filter(pl.all_horizontal(True, pl.col(pl.Float64).is_null()))
    grid = Grid(candidates.cast(pl.String), np.arange(candidates.height))
    return len(header_detection.drop_blank_rows(grid)) < len(grid)


def _read_text_columns(
    head: pl.DataFrame, scan_body: Callable[[Iterable[str]], pl.LazyFrame], names: list[str]
) -> pl.DataFrame:
    return head[:, names].vstack(scan_body([]).select(names).collect())
