import csv
import datetime as dt
import gzip
import io
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from nearkin.core.errors import ParameterError
from nearkin.tables import delimited, limits
from nearkin.tables.readers import read_batches, read_table
from nearkin.tables.source import Source
from nearkin.tasks.table_schema import infer_schema

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLEAN = "town,price,code\nZürich,1234.5,007\nSão Paulo,-2.25,NA\nOslo,,012\n"
EXPECTED_ROWS = [("Zürich", 1234.5, "007"), ("São Paulo", -2.25, "NA"), ("Oslo", None, "012")]
HEADER, *BODY = CLEAN.splitlines(keepends=True)
SEMICOLONS = CLEAN.replace(",", ";")

FILE_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no byte-order mark": CLEAN.encode("utf-16-le"),
    "Windows": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "semicolons": SEMICOLONS,
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "title": "Prices, 2024\n\n" + CLEAN,
    "details": "Exported;2024-01-31;\nBy;me;\n;;\n" + SEMICOLONS,
    "delimiter line": "sep=;\n" + SEMICOLONS,
    "groups above the names": "Place,Sale,Sale\n" + CLEAN,
    "blank rows": f"\n{HEADER}\n{BODY[0]}   \n{BODY[1]},,\n{BODY[2]}\n\n",
    "padding": CLEAN.replace(",", " , "),
    "padding and quotes": CLEAN.replace(",007", ', "007"'),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in (HEADER, *BODY)),
    "units": HEADER + ",EUR,\n" + "".join(BODY),
    "dimensionless units": HEADER + ",-,\n" + "".join(BODY),
    "units in brackets": HEADER + "[-],[€/m2],-\n" + "".join(BODY),
    "total": CLEAN + "Total,1232.25,\n",
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "a table [1]"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


def read_values(source):
    return infer_schema(read_table(source)).frame


def make_workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "d/m/yyyy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return data.getvalue()


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_every_file_variant_gives_the_same_values(write_file, variant):
    frame = read_values(write_file(FILE_VARIANTS[variant]))
    assert frame.columns == ["town", "price", "code"]
    assert frame.rows() == EXPECTED_ROWS


@pytest.mark.parametrize("text", ["−1", "👩‍🔬", "蒂变涵猴", "é\x1b[31m"])
def test_utf_8_is_not_detected_as_another_encoding(write_file, text):
    assert set(read_table(write_file("a,b\n" + f"1,{text}\n" * 30)).raw_values["b"]) == {text}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["plain", "temp °C", "price €", "area m²", "año", "größe", "£"])
def test_rare_symbols_among_numbers_are_decoded(write_file, name, encoding):
    text = f"{name},b\n" + "".join(f"{row / 7:.2f},{row}\n" for row in range(50))
    assert read_table(write_file(text.encode(encoding))).raw_values.columns == [name, "b"]


@pytest.mark.parametrize("cell", ["£0.95", "0.75 £", "€0.88", "0.88 €", "21.5°C", "°"])
def test_lone_symbol_in_a_western_file_is_decoded(write_file, cell):
    path = write_file(("a,b\n" + f"{cell},1\n" * 30).encode("cp1252"))
    assert set(read_table(path).raw_values["a"]) == {cell}


def test_symbol_after_many_ascii_rows_is_decoded(write_file):
    text = "a,b\n" + "1,2\n" * 100_000 + "£3,4\n"
    for encoding in ("utf-8", "cp1252"):
        assert read_table(write_file(text.encode(encoding))).raw_values["a"][-1] == "£3"


@pytest.mark.parametrize(
    ("town", "encoding"),
    [
        ("さいたま", "cp932"),
        ("서울특별시", "cp949"),
        ("中国北京", "gbk"),
        ("Eskişehir", "cp1254"),
        ("Москва", "cp1251"),
        ("Київ", "cp1251"),
    ],
)
def test_non_western_words_are_decoded(write_file, town, encoding):
    text = "town,n\n" + "".join(f"{town},{row}\n" for row in range(50))
    assert set(read_table(write_file(text.encode(encoding))).raw_values["town"]) == {town}


def test_encoding_parameter_overrides_detection(write_file):
    path = write_file("town,n\nŁódź,1\n".encode("cp1250"))
    assert read_table(Source(path, encoding="cp1250")).raw_values["town"][0] == "Łódź"
    with pytest.raises(ParameterError, match="Name its encoding with encoding"):
        read_table(Source(path, encoding="utf-8"))


def test_encoding_is_detected_in_a_later_block(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    text = "town,n\n" + "Oslo,1\n" * 50 + "Besançon et Orléans,2\n"
    assert (
        read_table(write_file(text.encode("cp1252"))).raw_values["town"][-1]
        == "Besançon et Orléans"
    )


cell_texts = st.text(alphabet='ab1é ,;"\n', max_size=5).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(cell_texts, cell_texts, cell_texts), min_size=1, max_size=25),
    st.integers(20, 200),
    st.sampled_from(["\n", "\r\n"]),
)
def test_block_boundaries_do_not_change_the_rows(tmp_path_factory, rows, block_bytes, newline):
    text = io.StringIO()
    rows = [("x", "y", "z")] * 40 + rows
    csv.writer(text, lineterminator=newline).writerows([("a", "b", "c"), *rows])
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        table = read_table(Source(path, encoding="utf-8"))
    assert table.raw_values.rows() == rows
    assert table.row_numbers.tolist() == list(range(2, len(rows) + 2))


@given(st.lists(st.tuples(*[st.sampled_from(["a", '5" pipe', 'b"c"', '"d,e"'])] * 2), min_size=1))
def test_unbalanced_quotation_marks_match_the_csv_module(tmp_path_factory, rows):
    lines = ["one,two\n", *(",".join(row) + "\n" for row in rows)]
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    path.write_text("".join(lines))
    assert read_table(path).raw_values.rows() == [*map(tuple, csv.reader(lines[1:]))]


def test_row_numbers_match_a_spreadsheet(write_file):
    assert read_table(write_file('Title\n\na,b\n1,"x\ny"\n\n2,z\n')).row_numbers.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("text", "column_names", "row_count"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", ["column_1", "column_2", "column_3"], 2),
        ("0,1,2\n0.5,0.25,7\n", ["0", "1", "2"], 1),
        ("country,2019,2020\nPeru,3,4\n", ["country", "2019", "2020"], 1),
        (",a,b\n0,1.5,2\n1,2.5,3\n", ["index", "a", "b"], 2),
        ("a,,c\n1,2,3\n4,5,6\n", ["a", "column_2", "c"], 2),
        ("a,b\nx,\ny,\n", ["a", "b"], 2),
        ("a,b,c\n1,,\n", ["a", "b", "c"], 1),
        ("price\n1,5\n2,25\n", ["price"], 2),
        ("brand,n\nShell,1\nTotal,2\nBP,3\nTotal,4\n", ["brand", "n"], 4),
        ("a b\n 1  2.5\n30  4\n", ["a", "b"], 2),
        ("full name\nAnn Lee\nBo Ek\n", ["full name"], 2),
        ("a,b\nNA,n/a\n1,2\n3,4\n", ["a", "b"], 3),
        ("a,b\nm/s,°C\n1,2\n3,4\n", ["a", "b"], 2),
        ("town,b\nOslo,\nRome,2\nBern,4\n", ["town", "b"], 3),
        ("x^2,y\n1,2\n", ["x^2", "y"], 1),
        ("^a$,*\n1,2\n", ["[^a$]", "[*]"], 1),
    ],
)
def test_header_is_detected(write_file, text, column_names, row_count):
    frame = read_values(write_file(text))
    assert (frame.columns, frame.height) == (column_names, row_count)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ('[\n {"a": 1, "b": 2},\n {"a": 3, "b": 4}]', "JSON"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", '2 columns are named "a"'),
        ("a,b\n1,x\n2,Smith, J\n3,y\n4,z\n", r'row 3: " J" is in column 3'),
        ('a,b\n1,x\n2,"open\n3,y\n', "row 3: a quotation mark"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        (b"PAR1\x15" + bytes(40), "damaged"),
        (b"PK\x03\x04" + bytes(40), "workbook"),
        (b"\x93NUMPY" + bytes(40), "array"),
        (bytes(range(256)) * 3 + b"\x81", "not CSV"),
    ],
)
def test_malformed_file_is_rejected_with_the_cause(write_file, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_file(content))


def test_workbook_preserves_precision_dates_and_codes(write_file):
    rows = [["Title"], [], ["x", "day", "code"], [1 / 3, dt.date(2024, 1, 2), "007"]]
    path = write_file(
        make_workbook(Notes=[["Read me"]], Data=[*rows, [1e-12, dt.date(2024, 2, 1), "NA"]])
    )
    assert read_table(path).row_numbers.tolist() == [4, 5]
    assert read_values(path).rows() == [
        (1 / 3, dt.datetime(2024, 1, 2), "007"),
        (1e-12, dt.datetime(2024, 2, 1), "NA"),
    ]


def test_sheet_parameter_overrides_the_largest_sheet(write_file):
    path = write_file(make_workbook(Big=[["a"], [1], [2]], Small=[["b"], [3]]))
    with pytest.warns(UserWarning, match='largest, "Big"'):
        read_table(path)
    assert read_values(Source(path, sheet="small")).rows() == [(3.0,)]
    with pytest.raises(ValueError, match=r'no sheet "Other"\. It has "Big", "Small"'):
        read_table(Source(path, sheet="Other"))


def test_parquet_and_npy_preserve_values(tmp_path):
    frame = pl.DataFrame({"x": [0.1, None], "ok": [True, False], "day": [dt.date(2024, 1, 2)] * 2})
    frame.write_parquet(tmp_path / "t[1].parquet")
    day = dt.datetime(2024, 1, 2)
    assert read_values(tmp_path / "t[1].parquet").rows() == [(0.1, True, day), (None, False, day)]
    np.save(tmp_path / "t.npy", np.array([[0.1, np.nan], [3, 4]], dtype=">f8", order="F"))
    assert read_values(tmp_path / "t.npy").rows() == [(0.1, None), (3.0, 4.0)]


def test_object_array_is_not_unpickled(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="numbers or strings"):
        read_table(tmp_path / "t.npy")


def test_long_file_is_read_in_batches(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    batch_sizes = [len(batch) for batch in read_batches(write_file("a,b\n" + "1,2\n" * 2000))]
    assert sum(batch_sizes) == 2000
    assert max(batch_sizes) < 300


def test_column_count_and_cell_size_are_limited(write_file):
    with pytest.raises(ValueError, match="50,001 columns"):
        read_table(write_file("a," * limits.MAX_COLUMNS + "a\n"))
    with pytest.raises(ValueError, match="row 2: a cell holds over"):
        read_table(write_file("a,b\n1," + "x" * (limits.MAX_CELL_BYTES + 1) + "\n"))


def test_decompressed_size_is_limited(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 1000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings.xml", bytes(5_000_000))
    for content in (gzip.compress(b"a\n" * 3_000_000), archive.getvalue()):
        with pytest.raises(ValueError, match="decompresses to over"):
            read_table(write_file(content))


def test_sheet_extent_is_limited(write_file):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD9000", 1)
    with pytest.raises(ValueError, match="9,000 rows by 16,384 columns"):
        read_table(write_file(data.getvalue()))


def test_row_of_spelled_out_units_is_skipped_but_placeholders_are_not(write_file):
    body = "1,2,3\n4,5,6\n7,8,9\n"
    with pytest.warns(UserWarning, match="holds the columns' units"):
        assert len(read_table(write_file("a,b,c\ndeg C,kg/m^3,1/s\n" + body))) == 3
    assert len(read_table(write_file("a,b,c\nunknown,unknown,unknown\n" + body))) == 4
