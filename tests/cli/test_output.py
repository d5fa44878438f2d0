import io
import json

import numpy as np
import pytest

from nearkin.cli.output import print_message, print_summary


def test_text_summary_aligns_values_and_indents_nested_items(capsys):
    summary = {
        "held_out_rows": 1234,
        "baseline": {"r2": -0.012345, "always_guessing": 2500.4},
        "classes": [{"class": "ant", "recall": None}, {"class": "beetle", "recall": 0.5}],
        "sizes": np.array([3, 2]),
    }
    print_summary(summary, as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        "held-out rows              1,234",
        "baseline",
        "  R²                       -0.01235",
        "  always guessing          2,500",
        "classes",
        "  class   recall",
        "  ant     -",
        "  beetle  0.5",
        "sizes                      3, 2",
    ]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("[red]a[/red] [/] :smile:", "[red]a[/red] [/] :smile:"),
        ("https://example.org 12", "https://example.org 12"),
        ("\x1b[2Ja\tb\nc", r"\x1b[2Ja\tb\nc"),
        ("word " * 500 + "end", "word " * 500 + "end"),
        ("", ""),
    ],
    ids=["markup", "highlighting", "control characters", "long", "empty"],
)
def test_table_prints_text_literally(capsys, monkeypatch, label, expected):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_summary({"classes": [{"class": label, "rows": 1}, {"class": "b", "rows": 2}]}, False)
    width = max(len(expected), len("class"))
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"  {'class':<{width}}  rows",
        f"  {expected:<{width}}  1",
        f"  {'b':<{width}}  2",
    ]


def test_table_aligns_double_width_characters(capsys):
    print_summary({"classes": [{"class": "漢字漢字", "rows": 1}]}, as_json=False)
    assert capsys.readouterr().out.splitlines()[1:] == ["  class     rows", "  漢字漢字  1"]


def test_json_summary_converts_numpy_values_and_nan(capsys):
    print_summary({"sizes": np.array([3, 2]), "r2": np.float64("nan")}, as_json=True)
    assert json.loads(capsys.readouterr().out) == {"sizes": [3, 2], "r2": None}


def test_message_escapes_control_and_unencodable_characters(monkeypatch):
    stderr = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr("sys.stderr", stderr)
    print_message("ros\xe9\x1b[2J\nsecond line")
    assert stderr.buffer.getvalue() == b"ros\\xe9\\x1b[2J\nsecond line\n"
