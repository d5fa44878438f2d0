import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearkin.tables import delimited, header_detection, numbers, readers
from nearkin.tables.readers import read_table
from nearkin.tasks.table_schema import infer_schema

ROW_COUNT = 400
COLUMN_FORMATS = {
    "float": lambda value: f"{value:.2f}",
    "three decimals": lambda value: f"{value:.3f}",
    "integer": lambda value: str(int(abs(value) * 1000)),
    "quoted": lambda value: f'"{value:.2f}"',
    "sparse": lambda value: f"{value:.2f}" if value > 0 else "",
    "word": lambda value: "high" if value > 0 else "low",
    "quoted word": lambda value: '"a, b"' if value > 0 else '"c"',
}
IRREGULAR_CELLS = [
    *["", " ", '""', " 1.5", "1.5 ", "\t2", "007", " 007", '"007"', "+1", "1e3", ".5", "1e999"],
    *["nan", "inf", "NA", '"NA"', "?", "1,5", '"1,5"', "12 kg", "Total", "# note", "é", '5" pipe'],
    *['"x\ny"', "1,2,3", "\n", "9007199254740993"],
]
IRREGULAR_LINES = ["", " ", ",,", "Total,1.5", "```", "# end", "1.5", "Title"]


@pytest.fixture(autouse=True, scope="module")
def _reduce_sample_sizes():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(numbers, "DECIMAL_MARK_SAMPLE_SIZE", 60)
        monkeypatch.setattr(header_detection, "SAMPLE_ROWS", 10)
        yield


def generate_rows(column_formats: list[str]) -> list[list[str]]:
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, len(column_formats)))
    return [
        [COLUMN_FORMATS[name](value) for name, value in zip(column_formats, row, strict=True)]
        for row in values
    ]


def write_rows(path: Path, rows: list[list[str]]) -> Path:
    header = [f"x{index}" for index in range(len(rows[0]))]
    path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]))
    return path


def describe_file(path: Path) -> tuple:
    """Return everything that a caller can observe, including warnings and errors."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        try:
            table = read_table(path)
            schema = infer_schema(table)
            raw_values = table.raw_values.to_dict(as_series=False)
            result = (schema.columns, schema.frame.rows(), raw_values, table.row_numbers.tolist())
        except ValueError as error:
            return (str(error),)
    return (*result, table.metadata, sorted(str(record.message) for record in records))


@st.composite
def irregular_files(draw) -> str:
    column_formats = draw(st.lists(st.sampled_from(list(COLUMN_FORMATS)), min_size=1, max_size=4))
    rows = generate_rows(column_formats)
    row_indices = st.sampled_from([0, ROW_COUNT - 1]) | st.integers(0, ROW_COUNT - 1)
    for cell in draw(st.lists(st.sampled_from(IRREGULAR_CELLS), max_size=2)):
        column_index = draw(st.integers(0, len(column_formats) - 1))
        start = draw(row_indices)
        for row in rows[start : start + draw(st.sampled_from([1, 40]))]:
            row[column_index] = cell
    if name_format := draw(st.sampled_from(["x{}", '"x{}"', ""])):
        rows.insert(0, [name_format.format(index) for index in range(len(column_formats))])
    lines = list(map(draw(st.sampled_from(",,,\t;")).join, rows))
    for line in draw(st.lists(st.sampled_from(IRREGULAR_LINES), max_size=1)):
        lines.insert(draw(st.just(len(lines)) | row_indices), line)
    return "\n".join(lines) + "\n"


@settings(max_examples=100)
@given(irregular_files(), st.sampled_from([3000, 1 << 20]))
def test_direct_parsing_equals_reading_as_text(tmp_path_factory, text, block_bytes):
    path = tmp_path_factory.getbasetemp() / "irregular.csv"
    path.write_text(text)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        actual = describe_file(path)
        monkeypatch.setattr(readers, "parse_directly", lambda *_: None)
        assert actual == describe_file(path)


@pytest.mark.parametrize("column_format", ["float", "integer", "quoted", "sparse"])
def test_number_column_of_a_clean_file_is_parsed_directly(tmp_path, column_format):
    table = read_table(write_rows(tmp_path / "f.csv", generate_rows([column_format, "word"])))
    assert table.frame.dtypes == [pl.Float64, pl.String]


def test_zero_padded_codes_below_the_first_rows_stay_text(tmp_path):
    rows = generate_rows(["integer", "float"])
    for row in rows[-50:]:
        row[0] = "00501"
    schema = infer_schema(read_table(write_rows(tmp_path / "f.csv", rows)))
    assert schema.frame[-1, "x0"] == "00501"


def test_original_text_outlives_the_file_and_follows_selections(tmp_path):
    rows = generate_rows(["float", "word", "three decimals", "float"])
    path = write_rows(tmp_path / "f.csv", rows)
    table = read_table(path).take_rows(np.array([399, 3, 200])).drop_columns(["x0"])
    path.write_text("")
    assert table.get_raw_column("x2").to_list() == [rows[index][2] for index in (399, 3, 200)]
    assert table.raw_values.rows() == [tuple(rows[index][1:]) for index in (399, 3, 200)]


@pytest.mark.parametrize("cell", ["0." + "1" * 1_000_000, '"' + "a\n" * 500_001 + '"'], ids=len)
def test_cell_size_limit_applies_below_the_first_rows(tmp_path, cell):
    rows = generate_rows(["float", "word"])
    rows[300][cell.startswith('"')] = cell
    with pytest.raises(ValueError, match="row 302: a cell holds over 1,000,000 bytes"):
        read_table(write_rows(tmp_path / "f.csv", rows))
