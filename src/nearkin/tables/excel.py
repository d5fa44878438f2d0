"""Reading of one worksheet of a workbook, with every cell as text."""

__lazy_modules__ = ["python_calamine"]  # Only the binary formats need it.

import io
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod

import fastexcel
import numpy as np
import polars as pl
import python_calamine

from nearkin.core.errors import Parameter
from nearkin.core.formatting import quote_value, quote_values
from nearkin.tables import limits
from nearkin.tables.excel_times import format_temporal_cells
from nearkin.tables.merged_cells import fill_merged_ranges
from nearkin.tables.table import Grid, SourceMetadata, normalize_name
from nearkin.tables.xlsx import CellRange, SheetMarkup, XlsxArchive, format_cell_reference

SERIAL_DATE_OFFSET_1904 = 1462
# With [0-9] in place of \d, which is Unicode, Polars compiles it several times faster.
_DATETIME_OR_HASH_PATTERN = r"^(?:#|[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9.]+$)"
# Some writers store an error as text.
_ERROR_PATTERN = (
    r"^#(?:N/A|NAME\?|GETTING_DATA|(?:BLOCKED|BUSY|CALC|CONNECT|DIV/0|EXTERNAL|FIELD|NULL|NUM"
    r"|PYTHON|REF|SPILL|TIMEOUT|UNKNOWN|VALUE)!)$"
)
_RECALCULATION_HINT = "To calculate them, open the file in a spreadsheet program and save it."


def read_sheet(content: bytes, metadata: SourceMetadata, sheet_name: str | None) -> Grid:
    """Read the sheet `sheet_name`, or else the visible sheet that has the most filled cells."""
    try:
        archive = XlsxArchive(content, metadata.name) if content.startswith(b"PK") else None
        try:
            cells = _read_cells(content, archive, metadata, sheet_name)
        except fastexcel.CalamineError:
            if archive is None:
                raise
            cells = _read_cells(archive.replace_error_values(), archive, metadata, sheet_name)
    except (fastexcel.FastExcelError, python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{metadata.name} cannot be read as a workbook: {str(error).splitlines()[0]}. Save it "
            "again with no password, or extract it if it is a ZIP archive."
        ) from None
    if archive is not None and archive.is_1904:
        metadata.serial_date_offset = SERIAL_DATE_OFFSET_1904
    return Grid(cells, np.arange(1, cells.height + 1))


def _read_cells(
    content: bytes, archive: XlsxArchive | None, metadata: SourceMetadata, sheet_name: str | None
) -> pl.DataFrame:
    workbook = fastexcel.read_excel(content)
    if sheet_name is None:
        sheet_name, texts = _load_largest_sheet(workbook, metadata)
    else:
        sheet_name = _resolve_sheet(workbook, sheet_name, metadata.name)
        texts = _load_sheet(workbook, sheet_name, "string").to_polars()
    limits.check_column_count(metadata.name, texts.width)
    sheet = _load_sheet(workbook, sheet_name, "float")
    numbers = sheet.to_polars()
    # Empty columns on the left are not loaded, whereas empty rows at the top are.
    column_offset = sheet.selected_columns[0].absolute_index if sheet.width else 0

    @cache
    def load_durations() -> pl.DataFrame:
        return _load_sheet(workbook, sheet_name, "duration").to_polars()

    def format_temporal_column(column_index: int, rows: pl.Series) -> pl.Series:
        def find_format(index: int) -> str | None:
            position = rows[index], column_offset + column_index
            return archive.find_number_format(sheet_name, *position) if archive else None

        return format_temporal_cells(
            texts.to_series(column_index)[rows],
            find_format,
            lambda: load_durations().to_series(column_index)[rows],
        )

    cells = pl.DataFrame(
        [
            _restore_cell_text(*columns, partial(format_temporal_column, index)).alias(str(index))
            for index, columns in enumerate(zip(texts, numbers, strict=True))
        ]
    )
    if archive is not None and archive.is_xlsx:
        markup = archive.get_markup(sheet_name)
    else:
        markup = _read_binary_markup(content, sheet_name)
    return _apply_markup(cells, column_offset, markup, metadata)


def _read_binary_markup(content: bytes, sheet_name: str) -> SheetMarkup:
    """Return the merged ranges of a sheet of an .xls or .xlsb file, which fastexcel omits."""
    workbook = python_calamine.load_workbook(io.BytesIO(content))
    try:
        corners = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True).merged_cell_ranges
    except python_calamine.MergedCellsNotSupported:  # In .ods.
        return SheetMarkup()
    return SheetMarkup(
        tuple(
            CellRange(top, bottom + 1, left, right + 1) for (top, left), (bottom, right) in corners
        )
    )


def _load_sheet(
    workbook: fastexcel.ExcelReader, sheet_name: str, dtype: fastexcel.DType
) -> fastexcel.ExcelSheet:
    return workbook.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)


def _resolve_sheet(workbook: fastexcel.ExcelReader, requested_name: str, source_name: str) -> str:
    for sheet_name in workbook.sheet_names:
        if normalize_name(sheet_name) == normalize_name(requested_name):
            return sheet_name
    raise ValueError(
        f"{source_name} has no sheet {quote_value(requested_name)}. It has "
        f"{quote_values(workbook.sheet_names)}."
    )


def _load_largest_sheet(
    workbook: fastexcel.ExcelReader, metadata: SourceMetadata
) -> tuple[str, pl.DataFrame]:
    """Return the name and the text of the visible sheet that has the most filled cells."""
    nonempty_names = []
    max_cell_count = 0
    for sheet_name in workbook.sheet_names:
        sheet = _load_sheet(workbook, sheet_name, "string")
        texts = sheet.to_polars()
        cell_count = sum(column.count() for column in texts)
        if cell_count and sheet.visible == "visible":
            nonempty_names.append(sheet_name)
            if cell_count > max_cell_count:
                max_cell_count = cell_count
                largest_name = sheet_name
                largest_texts = texts
    if not nonempty_names:
        raise ValueError(f"{metadata.name} is empty.")
    if len(nonempty_names) > 1:
        metadata.warn_once(
            f"{metadata.name} has the sheets {quote_values(nonempty_names)}. The largest, "
            f"{quote_value(largest_name)}, is read. To read another, pass ",
            Parameter("sheet"),
            ".",
        )
    return largest_name, largest_texts


def _restore_cell_text(
    texts: pl.Series, numbers: pl.Series, format_temporal_rows: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Undo fastexcel's formatting, which rounds to nine decimals and makes a time a datetime."""
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    texts = numbers.cast(pl.String).zip_with(is_rounded, texts)
    rows = texts.str.contains(_DATETIME_OR_HASH_PATTERN).arg_true()
    if rows.is_empty():
        return texts
    has_hash = texts[rows].str.starts_with("#")
    if has_hash.any():
        texts = texts.set(texts.str.contains(_ERROR_PATTERN).fill_null(False), None)
        rows = rows.filter(~has_hash)
    return texts.scatter(rows, format_temporal_rows(rows)) if len(rows) else texts


def _apply_markup(
    cells: pl.DataFrame, column_offset: int, markup: SheetMarkup, metadata: SourceMetadata
) -> pl.DataFrame:
    """Clear and report the formulas that have no value, and fill the merged ranges."""
    if formulas := markup.uncached_formulas:
        metadata.warn_once(
            f"{_format_location(formulas, metadata)}: formulas with no cached value are read as "
            f"empty cells. {_RECALCULATION_HINT}"
        )
        rows_by_column: dict[int, set[int]] = defaultdict(set)
        for formula in _clip_ranges(formulas, cells, column_offset, metadata):
            for column in range(formula.column_start, formula.column_stop):
                rows_by_column[column].update(range(formula.row_start, formula.row_stop))
        cells = cells.with_columns(
            cells.to_series(column).scatter(sorted(rows), None)
            for column, rows in rows_by_column.items()
        )
    if formulas := markup.ambiguous_formulas:
        metadata.warn_once(
            f"{_format_location(formulas, metadata)}: formulas have the cached value 0, which may "
            f"be a placeholder. {_RECALCULATION_HINT}"
        )
    merged_ranges = _clip_ranges(markup.merged_ranges, cells, column_offset, metadata)
    return fill_merged_ranges(cells, merged_ranges) if merged_ranges else cells


def _format_location(ranges: Sequence[CellRange], metadata: SourceMetadata) -> str:
    reference = format_cell_reference(ranges[0].row_start, ranges[0].column_start)
    suffix = f" and {len(ranges) - 1:,} more" if len(ranges) > 1 else ""
    return f"{metadata.name}, cell {reference}{suffix}"


def _clip_ranges(
    ranges: Sequence[CellRange], cells: pl.DataFrame, column_offset: int, metadata: SourceMetadata
) -> list[CellRange]:
    """Return the ranges that start within `cells`, in its indices and cut to its shape."""
    clipped_ranges = [
        CellRange(
            row_start,
            min(row_stop, cells.height),
            column_start - column_offset,
            min(column_stop - column_offset, cells.width),
        )
        for row_start, row_stop, column_start, column_stop in ranges
        if 0 <= row_start < min(row_stop, cells.height)
        and column_offset <= column_start < min(column_stop, column_offset + cells.width)
    ]
    area = sum((bottom - top) * (right - left) for top, bottom, left, right in clipped_ranges)
    if area > 2 * prod(cells.shape):  # Filling them would take quadratic time.
        raise ValueError(f"{metadata.name} is damaged: its cell ranges overlap. Save it again.")
    return clipped_ranges
