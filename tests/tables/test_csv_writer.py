import csv
import io

import polars as pl
import pytest

from nearkin.tables.csv_writer import CsvWriter


def write_and_read_rows(*frames):
    file = io.BytesIO()
    writer = CsvWriter(file)
    for frame in frames:
        writer.write_batch(frame)
    return list(csv.reader(io.StringIO(file.getvalue().decode())))


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =A1", "\t=A1", "＝A1"])
def test_formula_is_escaped_in_cells_and_header(text):
    assert write_and_read_rows(pl.DataFrame({text: [text]})) == [["'" + text], ["'" + text]]


@pytest.mark.parametrize("text", ["-1.5", "+3", "-1e-5", "-1.234,5", "-", "007", 'a,"b"\nc', "<=5"])
def test_other_text_is_unchanged(text):
    assert write_and_read_rows(pl.DataFrame({"a": [text]})) == [["a"], [text]]


def test_header_is_written_once():
    batch = pl.DataFrame({"a": [None], "b": [0.1]})
    assert write_and_read_rows(batch, batch) == [["a", "b"], ["", "0.1"], ["", "0.1"]]


@pytest.mark.parametrize(
    ("is_terminal", "expected"),
    [
        (True, "a\\x1b]0;x\\x07\né\\x1b[2J\\x9b\\x08\\u202e👩\u200d🔬\n"),
        (False, "a\x1b]0;x\x07\né\x1b[2J\x9b\x08\u202e👩\u200d🔬\n"),
    ],
)
def test_control_characters_are_escaped_only_on_a_terminal(is_terminal, expected):
    file = io.BytesIO()
    file.isatty = lambda: is_terminal
    frame = pl.DataFrame({"a\x1b]0;x\x07": ["é\x1b[2J\x9b\x08\u202e👩\u200d🔬"]})
    CsvWriter(file).write_batch(frame)
    assert file.getvalue().decode() == expected
