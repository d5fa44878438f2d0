"""What fastexcel does not expose of an .xlsx archive: merges, formulas, formats and the epoch.

A worksheet's XML is searched, not parsed, because parsing it in Python would take several times
as long as loading it.
"""

__lazy_modules__ = ["xml.etree"]

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from nearkin.tables import limits

_ZIP_ENCRYPTED_FLAG = 1
_WORKBOOK_PART = "xl/workbook.xml"
_RELATIONSHIPS_PART = "xl/_rels/workbook.xml.rels"
_STYLES_PART = "xl/styles.xml"
_BUILTIN_TIME_FORMAT_IDS = ("18", "19", "20", "21", "45", "46", "47")

_FILLED_CELL = re.compile(rb'[<:]c r="([A-Z]{1,3})(\d{1,7})"[^>/]{0,200}>')
# A sheet with no cell beyond column Z or row 999,999 is within `limits.MAX_CELLS`.
_DISTANT_CELL = re.compile(rb'c r="[A-Z](?:[A-Z]|\d{7})')
_RANGE = rb"""["']([A-Z]{1,3})(\d{1,7})(?::([A-Z]{1,3})(\d{1,7}))?["']"""
_CELL_REFERENCE = re.compile(rb"\sr=" + _RANGE)
_MERGED_RANGE = re.compile(rb"mergeCell\s+ref=" + _RANGE)
_ARRAY_RANGE = re.compile(rb"""(?=[^>]*\st=["']array)[^>]*\sref=""" + _RANGE)
_STYLE_INDEX = re.compile(rb"""\ss=["'](\d{1,7})""")
_ERROR_VALUE = re.compile(rb"(v>)#[^<>]{1,40}(?=</(?:\w+:)?v>)")
# The end of an <f> element. It starts with a literal, which `re` finds fastest.
_FORMULA_END = rb"f(?:(?<=/f)>|(?<=:f)>(?=\s*<)|(?<=[<:]f)(?:\s[^<>]*)?/>)"
_VALUE_START = rb"\s*<(?:\w+:)?v(?:\s[^<>/]*)?>"
_VALUELESS_FORMULA = re.compile(_FORMULA_END + rb"(?!" + _VALUE_START + rb"[^<])")
_ZERO_FORMULA = re.compile(_FORMULA_END + _VALUE_START + rb"0<")
_NONZERO_FORMULA = re.compile(_FORMULA_END + _VALUE_START + rb"(?!0<)[^<]")
_FORMULA_CELL_START = re.compile(rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b([^<>]*)>")
_EMPTY_VALUE = re.compile(rb"\s*<(?:\w+:)?v\b")
_STRING_TYPE = re.compile(rb"""\st=["']str["']""")
_DATE_1904 = re.compile(rb"""\sdate1904=["'](?:1|true)""")
# XlsxWriter, whose calcId this is, omits fullCalcOnLoad in manual calculation mode.
_RECALCULATION = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)|"124519"[^>]*calcOnSave="0\"""")


class CellRange(NamedTuple):
    """A rectangle of cells, by zero-based index. The stops are exclusive."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int


@dataclass(frozen=True)
class SheetMarkup:
    """The cells of a worksheet whose stored values are not those that a spreadsheet shows."""

    merged_ranges: tuple[CellRange, ...] = ()
    uncached_formulas: tuple[CellRange, ...] = ()
    # Formulas with the value 0, which may be a placeholder, in columns where others have values.
    ambiguous_formulas: tuple[CellRange, ...] = ()


class XlsxArchive:
    """Checks the limits first: a sheet is loaded densely, so one distant cell can exhaust memory.

    For another ZIP format, such as .xlsb, the markup is empty and the formats are unknown.
    """

    def __init__(self, content: bytes, source_name: str) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._source_name = source_name
        self._entries = {
            entry.filename.lower(): entry
            for entry in self._archive.filelist
            if not entry.flag_bits & _ZIP_ENCRYPTED_FLAG
        }
        decompressed_bytes = sum(entry.file_size for entry in self._archive.filelist)
        limits.check_decompressed_size(source_name, decompressed_bytes, len(content))
        workbook_xml = self._read_part(_WORKBOOK_PART)
        self.is_xlsx = bool(workbook_xml)
        self.is_1904 = _DATE_1904.search(workbook_xml) is not None
        self._needs_recalculation = _RECALCULATION.search(workbook_xml) is not None
        self._markup_by_part = {
            part: self._scan_sheet(self._read_part(part))
            for part in self._entries
            if "worksheets/" in part
        }
        self._xml_by_sheet: dict[str, bytes] = {}

    def get_markup(self, sheet_name: str) -> SheetMarkup:
        """Return the merged ranges and the uncached formulas of a sheet."""
        no_markup = SheetMarkup()
        if all(markup == no_markup for markup in self._markup_by_part.values()):
            return no_markup
        return self._markup_by_part.get(self._find_sheet_part(sheet_name), no_markup)

    def find_number_format(self, sheet_name: str, row_index: int, column_index: int) -> str | None:
        """Return the format code of a date or time cell, or None if it cannot be located."""
        if sheet_name not in self._xml_by_sheet:
            self._xml_by_sheet[sheet_name] = self._read_part(self._find_sheet_part(sheet_name))
        xml = self._xml_by_sheet[sheet_name]
        offset = xml.find(f' r="{format_cell_reference(row_index, column_index)}"'.encode())
        style = _STYLE_INDEX.search(xml, xml.rfind(b"<", 0, offset), xml.find(b">", offset))
        return self._formats_by_style.get(int(style[1])) if offset >= 0 and style else None

    def replace_error_values(self) -> bytes:
        """Return the archive with #N/A for each error, since fastexcel rejects the newer ones."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for part, entry in self._entries.items():
                xml = self._read_part(part)
                is_sheet = part in self._markup_by_part
                archive.writestr(
                    entry.filename, _ERROR_VALUE.sub(rb"\1#N/A", xml) if is_sheet else xml
                )
        return buffer.getvalue()

    def _read_part(self, part: str) -> bytes:
        if (entry := self._entries.get(part)) is None:
            return b""
        with self._archive.open(entry) as stream:
            return stream.read(entry.file_size)

    def _find_elements(self, part: str, path: str) -> list[ElementTree.Element]:
        try:
            return ElementTree.fromstring(self._read_part(part)).findall(path)
        except ElementTree.ParseError:  # The part is absent.
            return []

    def _find_sheet_part(self, sheet_name: str) -> str:
        relationship_ids = {
            value
            for sheet in self._find_elements(_WORKBOOK_PART, "{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if sheet.get("name") == sheet_name and key.endswith("}id")
        }
        for relationship in self._find_elements(_RELATIONSHIPS_PART, "{*}Relationship"):
            if relationship.get("Id") in relationship_ids:
                target = relationship.get("Target", "").removeprefix("xl/")
                return str(PurePosixPath("/xl", target)).lstrip("/").lower()
        return ""

    @cached_property
    def _formats_by_style(self) -> dict[int, str]:
        """The format codes of date and time styles. A built-in one is only told apart as either."""
        codes = dict.fromkeys(_BUILTIN_TIME_FORMAT_IDS, "h:mm:ss")
        for element in self._find_elements(_STYLES_PART, "{*}numFmts/{*}numFmt"):
            codes[element.get("numFmtId", "")] = element.get("formatCode", "")
        styles = self._find_elements(_STYLES_PART, "{*}cellXfs/{*}xf")
        return {
            index: codes.get(style.get("numFmtId", ""), "yyyy-mm-dd")
            for index, style in enumerate(styles)
        }

    def _scan_sheet(self, xml: bytes) -> SheetMarkup:
        self._check_extent(xml)
        data_start = xml.find(b"sheetData")
        if data_start < 0:
            return SheetMarkup()
        data_stop = xml.rfind(b"sheetData")
        merged_ranges = tuple(map(_parse_range, _MERGED_RANGE.finditer(xml, data_stop)))
        # Among cells, the letter f is rare outside formulas, and one byte is fastest to find.
        if (start := xml.find(b"f", data_start, data_stop)) < 0:
            return SheetMarkup(merged_ranges)
        uncached = list(self._iter_formulas(_VALUELESS_FORMULA, xml, start, data_stop))
        ambiguous: list[CellRange] = []
        if self._needs_recalculation and (
            zeros := list(self._iter_formulas(_ZERO_FORMULA, xml, start, data_stop))
        ):
            nonzeros = self._iter_formulas(_NONZERO_FORMULA, xml, start, data_stop)
            cached_columns = {cells.column_start for cells in nonzeros}
            for cells in zeros:
                (ambiguous if cells.column_start in cached_columns else uncached).append(cells)
        return SheetMarkup(merged_ranges, tuple(sorted(uncached)), tuple(ambiguous))

    def _iter_formulas(
        self, pattern: re.Pattern[bytes], xml: bytes, start: int, stop: int
    ) -> Iterator[CellRange]:
        """Yield the cell, or the range of an array formula, of each match of `pattern`."""
        for match in pattern.finditer(xml, start, stop):
            # The cell starts at one of the last three tags: <c>, <f> and perhaps </f>.
            offset = match.start()
            cell = None
            for _ in range(3):
                offset = xml.rfind(b"<", 0, offset)
                if cell := _FORMULA_CELL_START.match(xml, offset):
                    break
            if cell is None:
                continue
            if pattern is _VALUELESS_FORMULA and _is_empty_string(cell[1], xml, match.end()):
                continue
            if not (reference := _ARRAY_RANGE.match(cell[2]) or _CELL_REFERENCE.search(cell[1])):
                if pattern is _NONZERO_FORMULA:
                    continue
                raise ValueError(
                    f"{self._source_name} has formulas with no cached value. Open it in a "
                    "spreadsheet program and save it, to calculate them."
                )
            yield _parse_range(reference)

    def _check_extent(self, xml: bytes) -> None:
        if _DISTANT_CELL.search(xml):
            row_count = 0
            column_labels = {b"A"}
            for cell in _FILLED_CELL.finditer(xml):
                row_count = max(row_count, int(cell[2]))
                column_labels.add(cell[1])
            column_count = max(map(_parse_column_label, column_labels))
            limits.check_cell_count(self._source_name, row_count, column_count)


def format_cell_reference(row_index: int, column_index: int) -> str:
    """Convert zero-based indices such as (1, 26) to a reference, "AA2"."""
    label = ""
    while column_index >= 0:
        label = chr(ord("A") + column_index % 26) + label
        column_index = column_index // 26 - 1
    return f"{label}{row_index + 1}"


def _is_empty_string(cell_attributes: bytes, xml: bytes, formula_stop: int) -> bool:
    """Return whether the formula's cached value is "", as that of IF(A1, 1, "") may be."""
    return bool(_STRING_TYPE.search(cell_attributes) and _EMPTY_VALUE.match(xml, formula_stop))


def _parse_range(match: re.Match[bytes]) -> CellRange:
    first_label, first_row, last_label, last_row = match.groups()
    return CellRange(
        int(first_row) - 1,
        int(last_row or first_row),
        _parse_column_label(first_label) - 1,
        _parse_column_label(last_label or first_label),
    )


def _parse_column_label(label: bytes) -> int:
    """Convert a label such as b"AA" to its column number, 27."""
    return sum((code - ord("A") + 1) * 26**power for power, code in enumerate(label[::-1]))
