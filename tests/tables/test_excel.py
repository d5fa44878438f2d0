import datetime as dt
import io
import re
import warnings
import zipfile

import pytest
import xlsxwriter

from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.table_schema import infer_schema
from tests.tables.binary_workbooks import make_xls, make_xlsb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def write_workbook(tmp_path):
    """A function that writes `rows` from B1 to the second sheet, and returns it as a source.

    A tuple is a formula and its cached value. `edit` rewrites the text of each XML part.
    """

    def write_rows(rows, merges=(), number_format=None, edit=str, **options):
        buffer = io.BytesIO()
        with xlsxwriter.Workbook(buffer, options) as workbook:
            workbook.add_worksheet("Notes").merge_range("B2:C3", "Notes")
            sheet = workbook.add_worksheet("R&D")
            cell_format = workbook.add_format({"num_format": number_format or "General"})
            for merged_range in merges:
                sheet.merge_range(merged_range, "")
            for row_index, row in enumerate(rows):
                for column_index, value in enumerate(row, 1):
                    if isinstance(value, tuple):
                        sheet.write_formula(row_index, column_index, value[0], None, value[1])
                    elif value is not None:
                        sheet.write(row_index, column_index, value, cell_format)
        path = tmp_path / "book.xlsx"
        with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                target.writestr(name, edit(source.read(name).decode()))
        return Source(path, sheet="R&D")

    return write_rows


def read_rows(source):
    raw_values = read_table(source).raw_values
    return [raw_values.columns, *map(list, raw_values.rows())]


def add_namespace_prefix(xml):
    if "<sheetData" not in xml:
        return xml
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    ("number_format", "values", "expected"),
    [
        ("h:mm", [0, 8.5 / 24], ["00:00:00", "08:30:00"]),
        ("h:mm AM/PM", [0.75, 1], ["18:00:00", "24:00:00"]),
        ("mm:ss.000", [61.25 / 86_400, 0], ["00:01:01.250", "00:00:00"]),
        ("[h]:mm:ss", [0.5, 1.5, -0.0625], ["12:00:00", "36:00:00", "-01:30:00"]),
        ("[Red][mm]", [59, 60, 61], ["1416:00:00", "1440:00:00", "1464:00:00"]),
        ('d "days" h:mm', [2.25, 0.25], ["54:00:00", "06:00:00"]),
        ('d "days"', [0, 45, 400], ["0", "45", "400"]),
        ("d/m/yyyy", [dt.date(1904, 1, 5), dt.date(1904, 3, 1)], ["1904-01-05", "1904-03-01"]),
        ("d-mmm", [dt.date(1920, 1, 5), dt.date(2024, 3, 1)], ["1920-01-05", "2024-03-01"]),
        ("h:mm", [dt.datetime(2024, 3, 1, 8)], ["2024-03-01 08:00:00"]),
    ],
)
def test_times_are_independent_of_date_system(
    write_workbook, date_1904, number_format, values, expected
):
    rows = [["name", "value"], *(["a", value] for value in values)]
    source = write_workbook(rows, number_format=number_format, date_1904=date_1904)
    assert read_table(source).raw_values["value"].to_list() == expected


@pytest.mark.parametrize(("date_1904", "serial_date"), [(False, 45_322), (True, 43_860)])
def test_unformatted_serial_date_follows_date_system(write_workbook, date_1904, serial_date):
    source = write_workbook([["order date"], [serial_date], [serial_date + 9]], date_1904=date_1904)
    assert infer_schema(read_table(source)).frame[0, 0] == dt.datetime(2024, 1, 31)


MERGED_LAYOUTS = {
    "groups below a title": (
        [["Report"], [], ["town", "x", "y"], ["Oslo", 1, 2], [None, 3], ["Rome", 5, 6]],
        ["B1:D2", "B4:B5", "C5:D5"],
        [["town", "x", "y"], ["Oslo", "1", "2"], ["Oslo", "3", "3"], ["Rome", "5", "6"]],
    ),
    "title beside a date": (
        [["Report", None, "May"], [], ["town", "x", "y"], ["Oslo", 1, 2], ["Rome", 5, 6]],
        ["B1:C1"],
        [["town", "x", "y"], ["Oslo", "1", "2"], ["Rome", "5", "6"]],
    ),
    "two header rows": (
        [["town", "size"], [None, "x", "y"], ["Oslo", 1, 2], [None, 3, 4]],
        ["B1:B2", "C1:D1", "B3:B4"],
        [["town", "x", "y"], ["Oslo", "1", "2"], ["Oslo", "3", "4"]],
    ),
    "repeated subheader": (
        [[2023, None, 2024], ["Q1", "Q2", "Q1", "Q2"], [1, 2, 3, 4]],
        ["B1:C1", "D1:E1"],
        [["2023 Q1", "2023 Q2", "2024 Q1", "2024 Q2"], ["1", "2", "3", "4"]],
    ),
    "one name for two columns": (
        [["town", "size"], ["Oslo", 1, 2]],
        ["C1:D1"],
        [["town", "size", "size 2"], ["Oslo", "1", "2"]],
    ),
    "layout only": (
        [["town", None, "x"], [], ["Oslo", None, 1], [], ["Rome", None, 2]],
        ["B1:C2", "D1:D2", "B3:C4", "D3:D4", "B5:C6"],
        [["town", "x"], ["Oslo", "1"], ["Rome", "2"]],
    ),
    "totals": (
        [["town", "shop", "x"], ["Oslo", "a", 1], [None, "b", 2], ["Total", None, 3]],
        ["B2:B3", "B4:C4"],
        [["town", "shop", "x"], ["Oslo", "a", "1"], ["Oslo", "b", "2"]],
    ),
    "no header": (
        [["Oslo", 1.5], [None, 2.5], ["Rome", 3.5]],
        ["B1:B2"],
        [["column_1", "column_2"], ["Oslo", "1.5"], ["Oslo", "2.5"], ["Rome", "3.5"]],
    ),
}


@pytest.mark.parametrize("edit", [str, add_namespace_prefix])
@pytest.mark.parametrize("layout", MERGED_LAYOUTS)
def test_merged_cells_fill_their_range(write_workbook, layout, edit):
    rows, merges, expected = MERGED_LAYOUTS[layout]
    assert read_rows(write_workbook(rows, merges, edit=edit)) == expected


@pytest.mark.parametrize(
    "edit",
    [
        str,
        add_namespace_prefix,
        lambda xml: xml.replace("</f><v>0</v>", "</f><v />"),
        lambda xml: xml.replace("</f><v>0</v>", "</f>").replace(' fullCalcOnLoad="1"', ""),
        lambda xml: xml.replace("<f>B3</f>", '<f t="shared" si="0"/>'),
    ],
    ids=["placeholder", "prefixed", "empty value", "no value", "shared"],
)
def test_uncached_formulas_are_empty_and_reported(write_workbook, edit):
    source = write_workbook([["x", "y"], [1, ("=B2", 0)], [2, ("=B3", 0)], [3, 0]], edit=edit)
    with pytest.warns(UserWarning, match="cell C2 and 1 more: formulas with no cached value"):
        assert read_rows(source)[1:] == [["1", None], ["2", None], ["3", "0"]]


def test_uncached_array_formula_is_empty_in_its_entire_range(write_workbook):
    rows = [["x", "y"], [1, ("{=B2:B3}", 0)], [2, 0]]
    source = write_workbook(rows, edit=lambda xml: xml.replace('ref="C2"', 'ref="C2:C3"'))
    assert read_rows(source)[1:] == [["1", None], ["2", None]]


def test_calculated_zero_and_empty_string_are_not_reported(write_workbook):
    def edit_xml(xml):
        return xml.replace(' fullCalcOnLoad="1"', "").replace("<v>empty</v>", "<v></v>")

    source = write_workbook([["x", "y"], [1, ("=B2-1", 0)], [2, ('=""', "empty")]], edit=edit_xml)
    with warnings.catch_warnings(action="error"):
        assert read_rows(source)[1] == ["1", "0"]


def test_zero_among_supplied_formula_values_is_retained_and_reported(write_workbook):
    source = write_workbook([["x", "y"], [1, ("=B2-1", 0)], [2, ("=B3-1", 1)]])
    with pytest.warns(UserWarning, match="cell C2: formulas have the cached value 0"):
        assert read_rows(source)[1:] == [["1", "0"], ["2", "1"]]


@pytest.mark.parametrize("cell_type", ["e", "str"])
@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#DIV/0!", "#GETTING_DATA", "#FIELD!"])
def test_error_cell_is_empty(write_workbook, error, cell_type):
    rows = [["code", "y"], ["#1", ("=A1", "error")], ["#REF", 2]]

    def edit_xml(xml):
        return xml.replace('t="str"', f't="{cell_type}"').replace(">error<", f">{error}<")

    assert read_rows(write_workbook(rows, edit=edit_xml))[1:] == [["#1", None], ["#REF", "2"]]


@pytest.mark.parametrize("make_workbook", [make_xls, make_xlsb])
def test_merged_cells_of_binary_formats_fill_their_range(make_workbook, tmp_path):
    rows = [["", "town", "area"], ["", "Oslo", "1"], ["", "", "2"], ["", "Rome", "3"]]
    (tmp_path / "book").write_bytes(make_workbook(rows, (1, 2, 1, 1)))
    expected = [["town", "area"], ["Oslo", "1"], ["Oslo", "2"], ["Rome", "3"]]
    assert read_rows(tmp_path / "book") == expected
