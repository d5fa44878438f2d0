import pytest

from nearkin.core.errors import ParameterError
from nearkin.tables.interactions import (
    is_value_column,
    parse_id_column,
    parse_value_column,
    resolve_id_columns,
)
from nearkin.tables.readers import read_table


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("userId,film,stars,comment\n007,Alien,4.5,\nann,Heat,3,good\n")
    return read_table(path)


def test_conventional_names_are_detected_and_identifiers_stay_text(table):
    assert resolve_id_columns(table, None, None) == ("userId", "film")
    assert parse_id_column(table, "userId").to_list() == ["007", "ann"]
    assert parse_value_column(table, "stars").to_list() == [4.5, 3.0]


def test_text_column_is_not_a_value_column(table):
    assert is_value_column(table, "stars")
    assert not is_value_column(table, "comment")
    with pytest.raises(ParameterError, match='"good" is not a number, but value must'):
        parse_value_column(table, "comment")


def test_empty_id_is_reported(table):
    with pytest.raises(ValueError, match='row 2, column "comment" is empty'):
        parse_id_column(table, "comment")
