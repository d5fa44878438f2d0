import numpy as np
import polars as pl
import pytest

from nearkin.tables import delimited
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.txt"
        path.write_text(text, encoding="utf-8")
        return read_table(Source(path, **options))

    return read


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("row_names", [["1", "2", "3"], ["Fiat", "Audi", "Saab"]])
def test_r_row_names_are_an_index_column(read_text, delimiter, quote, row_names):
    rows = [[f"{quote}{name}{quote}" for name in ("mpg", "hp")]]
    rows += [[f"{quote}{name}{quote}", "21.5", f"1{i}.5"] for i, name in enumerate(row_names)]
    table = read_text("".join(delimiter.join(row) + "\n" for row in rows))
    assert table.column_names == ["index", "mpg", "hp"]
    assert table.raw_values.row(2) == (row_names[2], "21.5", "12.5")
    assert table.row_numbers.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("text", "column_names", "last_row"),
    [
        ('"a" "b"\n"1" "x, y" "u"\n"2" "z, w" NA\n', ["index", "a", "b"], ("2", "z, w", None)),
        ('"x"\n"1" 2.5\n"2" 3.5\n', ["index", "x"], ("2", "3.5")),
        ('"","x"\n"1",2.5\n"2",NA\n', ["index", "x"], ("2", None)),
        ("Prices, draft\ntown,a,b\nOslo,1,2\nRome,3,4\n", ["town", "a", "b"], ("Rome", "3", "4")),
        ("a,b\n1,2,\n3,4,\n", ["a", "b"], ("3", "4")),
        ("order date\n30 Jan 2024\n31 Jan 2024\n", ["order date"], ("31 Jan 2024",)),
        ("1,2\n3,4,5\n6,2,8\n", ["column_1", "column_2", "column_3"], ("6", "2", "8")),
        ("# of rooms,price\n1,2\n3,4\n", ["# of rooms", "price"], ("3", "4")),
        ("#,town\n1,Oslo\n2,Rome\n", ["#", "town"], ("2", "Rome")),
        ("# Made by me\n# one, two\na,b\n1,2\n", ["a", "b"], ("1", "2")),
        ("# Made by me\na b\n1 2\n", ["a", "b"], ("1", "2")),
        ("a b c\n1 2 3 \n4 ? ? \n", ["a", "b", "c"], ("4", "?", "?")),
        ("name,n\nstd::map,1\nstd::set,2\n", ["name", "n"], ("std::set", "2")),
        ("name\nstd::map\nstd::set\n", ["name"], ("std::set",)),
        ("id::title\n1::A, The: B\n2::C, The\n", ["id", "title"], ("2", "C, The")),
        ('a::b::c\n1::::"x::y"\n', ["a", "b", "c"], ("1", None, "x::y")),
        ("1::2,5::3\n4::1,5::2\n", ["column_1", "column_2", "column_3"], ("4", "1,5", "2")),
    ],
)
def test_dialect_is_detected(read_text, text, column_names, last_row):
    table = read_text(text)
    assert (table.column_names, table.raw_values.row(-1)) == (column_names, last_row)


def test_unquoted_decimal_commas_are_not_row_names(read_text):
    with pytest.raises(ValueError, match=r"column 3, which has no name.* pass separator"):
        read_text("name,price\nann,1,5\nbo,2,25\n")


@pytest.mark.parametrize("block_bytes", [60, 1 << 20])
@pytest.mark.parametrize("delimiter", [",", ";", " "])
def test_unquoted_na_among_quoted_strings_is_missing(
    read_text, monkeypatch, delimiter, block_bytes
):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    values = [None, "EU", "NA", "a,NA,b", "x\nNA\ny", "NAME"]
    rows = [("EU", "EU")] * 8 + [(left, right) for left in values for right in values]
    lines = [
        delimiter.join("NA" if value is None else f'"{value}"' for value in row) + "\n"
        for row in [("from", "to"), *rows]
    ]
    assert read_text("".join(lines)).raw_values.rows() == rows


@pytest.mark.parametrize(
    "text", ['"n","region"\n1,EU\n2,NA\n', 'n,region\n1,"EU, north"\n2,NA\n', '1,"a,b"\n2,NA\n']
)
def test_na_is_a_level_unless_every_string_is_quoted(read_text, text):
    assert read_text(text).raw_values[-1, 1] == "NA"


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize(
    ("header", "column_names"),
    [
        ("a b c", ["a", "b", "c"]),
        ("a, b b, c", ["a", "b b", "c"]),
        ("Run 7 of the experiment\na\tb\tc", ["a", "b", "c"]),
        ("7 3 5", ["7", "3", "5"]),
        ("Results of the first run", ["column_1", "column_2", "column_3"]),
    ],
)
def test_savetxt_header_and_footer_are_read(tmp_path, delimiter, header, column_names):
    expected = np.random.default_rng(0).normal(size=(6, 3))
    path = tmp_path / "array.txt"
    np.savetxt(path, expected, delimiter=delimiter, header=header, footer="The end of it\nall")
    table = read_table(path)
    assert table.column_names == column_names
    assert table.row_numbers[0] == header.count("\n") + 2
    np.testing.assert_array_equal(table.raw_values.cast(pl.Float64), expected)


def test_skipped_comment_is_reported(read_text):
    with pytest.warns(UserWarning, match="comments above the table are skipped.*Run 7"):
        read_text("# Run 7 today\n# a b\n1 2\n")


@pytest.mark.parametrize("separator", [":", "~|~", "§", " ", "\t"])
def test_separator_parameter_overrides_detection(read_text, separator):
    text = "a,b_c\nx,y_z\n".replace("_", separator)
    assert read_text(text, separator=separator).raw_values.to_dicts() == [{"a,b": "x,y", "c": "z"}]


def test_unused_reader_option_is_reported(tmp_path):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "table")
    with pytest.warns(UserWarning, match="is Parquet, so header=False is not used"):
        read_table(Source(tmp_path / "table", header=False))
