import datetime as dt

import pytest

from nearkin.core.stored_classes import DECLARATIONS_BY_NAME, restore_instance
from nearkin.tables.parsers import ColumnSpec, parse_column
from tests.tables.text_tables import make_text_table


def parse_cells(cells, column_type, **spec_fields):
    spec = ColumnSpec("c", column_type, **spec_fields)
    return parse_column(make_text_table(cells), "c", spec).to_list()


def test_spec_determines_the_type():
    assert parse_cells(["7", "8"], "categorical") == ["7", "8"]
    assert parse_cells(["007"], "number") == [7]
    with pytest.raises(ValueError, match=r'"5 g" is not a number, but .* numbers in kg'):
        parse_cells(["5 g"], "number", unit="kg")


def test_boolean_column_accepts_zero_and_one():
    cells = ["TRUE", "false", "1", "0.0", None, " "]
    assert parse_cells(cells, "boolean") == [True, False, True, False, None, None]
    with pytest.raises(ValueError, match='row 3, column "c": "maybe" is not a boolean'):
        parse_cells(["true", "maybe"], "boolean")


def test_date_column_accepts_serial_dates():
    with pytest.warns(UserWarning, match="spreadsheet serial dates"):
        dates = parse_cells(["45322", "45322.5"], "date")
    assert dates == [dt.datetime(2024, 1, 31, hour) for hour in (0, 12)]


def test_unseen_value_maps_to_the_only_similar_level():
    cells = ["TRUE", "3.0", "aa", "Aa", "new"]
    with pytest.warns(UserWarning, match='row 4, column "c": "aa" was not seen'):
        values = parse_cells(cells, "categorical", levels=("true", "3", "Aa", "AA"))
    assert values == ["true", "3", "aa", "Aa", "new"]


@pytest.mark.parametrize(
    ("stored_type", "expected"), [("text", "categorical"), ("number", "number"), ("date", "date")]
)
def test_format_1_column_type_is_migrated(stored_type, expected):
    fields = {"name": "c", "kind": stored_type, "unit": "", "date_order": None, "levels": ()}
    assert restore_instance(DECLARATIONS_BY_NAME["Column"], 1, fields) == ColumnSpec("c", expected)
