import numpy as np
import pytest

from nearkin.core.errors import ParameterError
from nearkin.tables.column_matching import match_columns
from nearkin.tables.header_detection import make_default_names
from nearkin.tables.readers import read_table
from nearkin.tables.source import Source
from nearkin.tasks.table_schema import infer_schema

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROW_COUNT = 40
GENERATORS = {
    "f": lambda rng, index: f"{rng.normal(20, 5):.2f}",
    "i": lambda rng, index: str(rng.integers(0, 6)),
    "I": lambda rng, index: str(rng.integers(100, 5000)),
    "y": lambda rng, index: str(rng.integers(1990, 2025)),
    "c": lambda rng, index: rng.choice(["oak", "elm", "ash"]),
    "g": lambda rng, index: rng.choice(["A", "B", "C"]),
    "b": lambda rng, index: rng.choice(["true", "false"]),
    "d": lambda rng, index: f"2024-{rng.integers(1, 13):02}-{rng.integers(1, 29):02}",
    "k": lambda rng, index: f"u{index + 10}",
    "w": lambda rng, index: "".join(rng.choice(list("aeioubcd"), 9)),
    "?": lambda rng, index: rng.choice(["?", "?", "1.5", "2.25"]),
}


def generate_lines(column_types, seed=0):
    """Return CSV lines with one column for each key of `GENERATORS` in `column_types`."""
    rng = np.random.default_rng(seed)
    return [
        ",".join(GENERATORS[column_type](rng, index) for column_type in column_types)
        for index in range(ROW_COUNT)
    ]


@pytest.fixture
def read_lines(tmp_path):
    def read(lines, *training, **options):
        path = tmp_path / "table.csv"
        path.write_text("\n".join(lines) + "\n")
        return read_table(Source(path, **options), *training)

    return read


@pytest.mark.parametrize(
    ("first_line", "column_types"),
    [
        ("21.5,?,19.25", "fff"),
        ("NA,20.5,NaN", "fff"),
        ("21.5,,19.25", "fff"),
        (",20.5,19.25", "fff"),
        ("21.5,20.5,", "fff"),
        ("21.5,,", "fff"),
        ("?,oak", "fc"),
        ("oak,elm,", "ccf"),
        ("oak,,ash", "ccc"),
        ("oak,?,ash", "ccc"),
        ("?,?,oak", "??c"),
        ("oak,elm,ash", "ccc"),
        ("oak,oak,oak", "ccc"),
        ("oak", "c"),
        ("someone,oak", "wc"),
        ("u1,someone", "kw"),
        ("true,someone", "bw"),
        ("someone,2020", "wy"),
        ("1995,2020", "yy"),
        ("someone,0", "wi"),
        ("oak,0,1", "cii"),
        ("1,2,3", "iii"),
        ("2024-01-02,2024-01-05,2024-01-09", "ddd"),
        ("95.5,-70.25,310.75", "fff"),
    ],
)
def test_first_row_of_data_is_kept(read_lines, first_line, column_types):
    table = read_lines([first_line, *generate_lines(column_types)])
    assert table.column_names == make_default_names(len(column_types))
    assert table.raw_values.row(0) == tuple(cell or None for cell in first_line.split(","))


@pytest.mark.parametrize(
    ("header", "column_types"),
    [
        ("tree,soil,site", "ccc"),
        ("name,town", "ww"),
        ("oak,other,third", "ccc"),
        ("type,Na", "cf"),
        ("x1,x2", "ff"),
        ("name,2020", "wf"),
        ("name,2020", "wi"),
        ("name,2021,2020", "wff"),
        ("name,2020,2021,2022", "wIII"),
        ("name,2022,2021,2020", "wIII"),
        ("2020,2018,2019", "iii"),
        ("4000,3990,3980", "fff"),
        ("400,500", "ff"),
        ("1650.5,1648.6,1646.7,1644.8", "ffff"),
        ("30.5,28.1,25.3,22.2,20.9,18.4,15.5,12.1", "ffffffff"),
        ("101,205,103", "fff"),
        ("1,2,3", "fff"),
        ("1,2,3,4,5", "iiiii"),
        ("0,1,2,3", "iiii"),
        ("0", "f"),
        ("id,10,20,30", "Ifff"),
        ("0.5,1.0,2.0,target", "ffff"),
        ("name,2024-02,2024-01", "wff"),
        ("name,0-4,5-9", "wII"),
    ],
)
def test_header_is_recognized(read_lines, header, column_types):
    table = read_lines([header, *generate_lines(column_types)])
    assert (table.column_names, len(table)) == (header.split(","), ROW_COUNT)


def test_header_with_an_unnamed_column_is_recognized_above_words(read_lines):
    table = read_lines(["tree,,site", *generate_lines("ccc")])
    assert (table.column_names, len(table)) == (["tree", "column_2", "site"], ROW_COUNT)


def test_repeated_header_does_not_make_the_first_one_data(read_lines):
    lines = ["tree,soil", *generate_lines("cc")]
    assert read_lines(lines * 2).column_names == ["tree", "soil"]


def test_increasing_row_among_increasing_rows_is_data(read_lines):
    totals = np.random.default_rng(0).uniform(1, 9, (ROW_COUNT, 10)).cumsum(axis=1)
    assert len(read_lines([",".join(map(str, row)) for row in totals])) == ROW_COUNT


def test_title_above_a_table_without_header_is_skipped(read_lines):
    assert read_lines(["Trees", *generate_lines("cff")]).row_numbers[0] == 2


@pytest.mark.parametrize("seed", range(40))
def test_random_table_loses_no_row_and_gains_none(read_lines, seed):
    rng = np.random.default_rng(seed)
    column_types = rng.choice(list("fiIycbdk"), rng.integers(2, 8))
    lines = generate_lines(column_types, seed)
    header = ",".join(f"field {letter}" for letter in "pqrstuv"[: len(column_types)])
    cells = lines[0].split(",")
    cells[rng.integers(len(cells))] = rng.choice(["", "?", "NA"])
    lines[0] = ",".join(cells)
    assert len(read_lines(lines)) == len(read_lines([header, *lines])) == ROW_COUNT


@pytest.mark.parametrize(
    ("first_line", "column_types"),
    [("A,B,C", "ggg"), ("1,2,3,4", "iiii"), ("21.5,unknown,18.5,22.25", "ffff")],
)
def test_ambiguous_first_row_requires_the_header_parameter(read_lines, first_line, column_types):
    lines = [first_line, *generate_lines(column_types)]
    with pytest.raises(ParameterError, match=r"row 1 could be .* header=True or header=False"):
        read_lines(lines)
    assert read_lines(lines, header=True).column_names == first_line.split(",")
    assert len(read_lines(lines, header=False)) == ROW_COUNT + 1


def test_header_parameter_overrides_detection(read_lines):
    assert read_lines(["7,3", "1,2"], header=True).column_names == ["7", "3"]
    assert len(read_lines(["ann,,oslo", "bo,x,rome"], header=False)) == 2


@pytest.mark.parametrize("header", [[], ["tree,soil,size"]])
@pytest.mark.parametrize(
    "lines", [["oak,elm,"], ["oak,,3.5"], [",elm,3.5"], ["oak,elm,?", "ash,ash,?"]]
)
def test_training_columns_identify_rows_without_header(read_lines, header, lines):
    training = read_lines([*header, *generate_lines("ccf")])
    table = read_lines(lines, training.column_names, infer_schema(training).columns)
    assert table.column_names == make_default_names(3)
    assert table.raw_values.rows() == [
        tuple(cell or None for cell in line.split(",")) for line in lines
    ]


@pytest.mark.parametrize(
    ("header", "column_types"), [("7,3,5", "iii"), ("a,b,c", "ggg"), ("Tree,SOIL,site", "ccc")]
)
def test_training_names_identify_a_header(read_lines, header, column_types):
    training = read_lines([header.lower(), *generate_lines(column_types)], header=True)
    lines = [header, *generate_lines(column_types, seed=1)[:2]]
    assert len(read_lines(lines, training.column_names, infer_schema(training).columns)) == 2


def test_column_errors_name_the_reader_options(read_lines):
    with pytest.raises(ParameterError, match="first row is data, pass header=False"):
        match_columns(read_lines(["ann,oslo", "bo,rome"]), ["xyz"], ["xyz"])
    with pytest.raises(ParameterError, match="several columns, pass separator"):
        read_lines(["a^b", "1^2"]).resolve_column("b")
