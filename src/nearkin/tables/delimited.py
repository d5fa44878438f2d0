"""Splitting of delimited text, such as CSV, into cells, one block at a time."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables import limits
from nearkin.tables.dialect import (
    Dialect,
    create_csv_reader,
    detect_dialect,
    to_single_byte_delimiter,
)
from nearkin.tables.table import Grid, SourceMetadata

BLOCK_BYTES = 8 << 20
SAMPLE_BYTES = 1 << 20
SCAN_BYTES = 1 << 18  # NumPy's temporary arrays of this size stay in the cache.


def read_dialect(
    first_block: bytes, metadata: SourceMetadata, separator: str | None
) -> tuple[Dialect, bytes]:
    """Return the dialect of a file, and its `first_block` with the dialect's leading lines."""
    sample = first_block[: first_block.find(b"\n", SAMPLE_BYTES) + 1 or None]
    dialect = detect_dialect(sample.decode(), metadata, separator)
    metadata.delimiter = dialect.delimiter
    limits.check_column_count(metadata.name, dialect.column_count)
    if dialect.leading_lines:
        body = first_block.split(b"\n", len(dialect.leading_lines))[-1]
        first_block = "\n".join([*dialect.leading_lines, ""]).encode() + body
    return dialect, first_block


def iter_grids(
    line_blocks: Iterable[bytes], dialect: Dialect, metadata: SourceMetadata
) -> Iterator[Grid]:
    """Split blocks of UTF-8 lines into cells. The grids may have different numbers of columns."""
    row_number = 1
    incomplete_record = b""
    for block in line_blocks:
        text = incomplete_record + block
        grid, incomplete_record = _split_block(text, dialect, metadata.name, row_number)
        yield grid
        row_number += len(grid)
    if incomplete_record:
        raise ValueError(
            f'{metadata.name}, row {row_number:,}: a quotation mark (") opens a cell and is never '
            "closed. Close it or remove it."
        )


def align_to_lines(blocks: Iterable[bytes], source_name: str) -> Iterator[bytes]:
    """Yield blocks of complete lines, each ending in LF."""
    remainder = b""
    for block in blocks:
        text = remainder + block
        # A final CR may be the first half of a CRLF.
        end = (text.rfind(b"\n") + 1) or (text.rfind(b"\r", 0, -1) + 1)
        text, remainder = text[:end], text[end:]
        if len(remainder) > limits.MAX_LINE_BYTES:
            raise ValueError(
                f"{source_name} has a line of over {limits.MAX_LINE_BYTES >> 20} MB, which is the "
                "limit. Check that it is a table."
            )
        if text:
            yield _normalize_newlines(text)
    if remainder:
        yield _normalize_newlines(remainder + b"\n")


def split_strict_grid(text: bytes, dialect: Dialect) -> Grid | None:
    """Return the cells of the first lines of a file, if they conform to RFC 4180."""
    cells = _split_strict(text, dialect.delimiter, dialect.column_count)
    if cells is None:
        return None
    null_token = "NA" if dialect.quotes_all_strings and b"NA" in text else None
    return Grid(cells, np.arange(1, cells.height + 1), null_token, may_have_large_cell(text))


def may_split_strictly(text: bytes, delimiter: str, column_count: int) -> bool:
    """Rule out text that Polars would split unlike a spreadsheet, or into too many cells."""
    if delimiter == " ":  # Consecutive spaces are one delimiter.
        return False
    if b'"' in text and (_count_character(text, '"') % 2 or _has_spaced_quote(text, delimiter)):
        return False
    # The byte count bounds the line count, and is free.
    return (
        len(text) * column_count <= limits.MAX_CELLS
        or _count_character(text, "\n") * column_count <= limits.MAX_CELLS
    )


def may_have_long_line(text: bytes) -> bool:
    """Return False only if each line is within the limit of a cell. This reads few bytes."""
    step = limits.MAX_CELL_BYTES // 2
    starts = range(0, len(text) - step, step)
    return any(text.find(b"\n", start, start + step) < 0 for start in starts)


def may_have_large_cell(text: bytes) -> bool:
    """Return False only if each cell is within the limit. A quoted cell may span lines."""
    return len(text) > limits.MAX_CELL_BYTES and (b'"' in text or may_have_long_line(text))


def has_zero_padded_cell(text: bytes, delimiter: str) -> bool:
    """Return whether a zero and another digit follow a delimiter, whitespace or a quote."""
    if text[:1] == b"0" and text[1:2].isdigit():
        return True
    for codes in _iter_chunks(text, overlap=2):
        is_boundary = (codes[:-2] <= ord('"')) | (codes[:-2] == ord(delimiter))
        if (is_boundary & (codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10)).any():
            return True
    return False


def find_line_end(text: bytes, line_count: int) -> int | None:
    """Return the offset after the first `line_count` lines, or None if there are fewer."""
    for chunk_index, codes in enumerate(_iter_chunks(text)):
        offsets = np.flatnonzero(codes == ord("\n"))
        if line_count <= len(offsets):
            return chunk_index * SCAN_BYTES + int(offsets[line_count - 1]) + 1
        line_count -= len(offsets)
    return None


def _iter_chunks(text: bytes, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    codes = np.frombuffer(text, np.uint8)
    for start in range(0, len(codes), SCAN_BYTES):
        yield codes[start : start + SCAN_BYTES + overlap]


def _count_character(text: bytes, character: str) -> int:
    return sum(int(np.count_nonzero(codes == ord(character))) for codes in _iter_chunks(text))


def _has_spaced_quote(text: bytes, delimiter: str) -> bool:
    return b" " in text and f'{delimiter} "'.encode() in text


def _normalize_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _split_block(
    text: bytes, dialect: Dialect, source_name: str, first_row_number: int
) -> tuple[Grid, bytes]:
    """Return the cells of `text`, and its last record if that has an open quotation."""
    delimiter = to_single_byte_delimiter(dialect.delimiter)
    if delimiter != dialect.delimiter:
        text = text.replace(dialect.delimiter.encode(), delimiter.encode())
    null_token = None
    if dialect.quotes_all_strings and b"NA" in text:
        text, null_token = _mark_unquoted_na(text, delimiter)
    incomplete_record = b""
    cells = _split_strict(text, delimiter, dialect.column_count)
    if cells is None:
        cells, incomplete_record = _split_lenient(text, delimiter, source_name, first_row_number)
        if null_token == "<NA>":  # The next block may have another token.
            incomplete_record = _replace_unquoted(incomplete_record, delimiter, "<NA>", "NA")
    if delimiter != dialect.delimiter and b'"' in text:  # Restore it within quoted cells.
        cells = cells.select(pl.all().str.replace_many([delimiter], [dialect.delimiter]))
    row_numbers = np.arange(first_row_number, first_row_number + cells.height)
    return Grid(cells, row_numbers, null_token, may_have_large_cell(text)), incomplete_record


def _mark_unquoted_na(text: bytes, delimiter: str) -> tuple[bytes, str]:
    """Return `text`, and the cell that means missing in it. Splitting removes the quotes."""
    if b'"NA"' not in text:
        return text, "NA"
    return _replace_unquoted(text, delimiter, "NA", "<NA>"), "<NA>"


def _replace_unquoted(text: bytes, delimiter: str, old_cell: str, new_cell: str) -> bytes:
    within_cell = f"[^{re.escape(delimiter)}\\n ]"
    pattern = re.compile(f'"[^"]*"?|(?<!{within_cell})({old_cell})(?!{within_cell})'.encode())
    replacement = new_cell.encode()
    return pattern.sub(lambda match: replacement if match[1] else match[0], text)


def _make_text_schema(column_count: int) -> dict[str, pl.DataType]:
    return dict.fromkeys(map(str, range(column_count)), pl.String())


def _split_strict(text: bytes, delimiter: str, column_count: int) -> pl.DataFrame | None:
    """Split with Polars, which is fast. Return None unless `text` conforms to RFC 4180."""
    if not may_split_strictly(text, delimiter, column_count):
        return None
    with suppress(pl.exceptions.PolarsError, OSError):
        return pl.read_csv(
            text,
            has_header=False,
            separator=delimiter,
            schema=_make_text_schema(column_count),
            missing_columns="insert",
        )
    return None


def _split_lenient(
    text: bytes, delimiter: str, source_name: str, first_row_number: int
) -> tuple[pl.DataFrame, bytes]:
    """Split as spreadsheets do. Also return the last record, if its quotation is still open."""
    # This appends an empty line, which is a separate record unless a quotation is open.
    lines = [line + "\n" for line in text.decode().split("\n")]
    reader = create_csv_reader(lines, delimiter)
    records = []
    start_lines = [0]
    try:
        for record in reader:
            records.append(record)
            start_lines.append(reader.line_num)
    except csv.Error as error:
        raise ValueError(
            f"{source_name}, row {first_row_number + len(records):,}: {error}. Check for an "
            "unclosed quotation mark."
        ) from None
    records.pop()
    column_count = max(map(len, records), default=0) or 1
    limits.check_column_count(source_name, column_count)
    limits.check_cell_count(source_name, len(records), column_count)
    padded_records = [
        [cell or None for cell in record] + [None] * (column_count - len(record))
        for record in records
    ]
    cells = pl.DataFrame(padded_records, schema=_make_text_schema(column_count), orient="row")
    return cells, "".join(lines[start_lines[-2] : -1]).encode()
