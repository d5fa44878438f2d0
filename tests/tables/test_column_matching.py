import numpy as np
import polars as pl
import pytest

from nearkin.tables.column_matching import match_columns
from nearkin.tables.table import SourceMetadata, Table


def make_table(*column_names, has_header=True):
    raw_values = pl.DataFrame({name: ["1"] for name in column_names})
    return Table(raw_values, np.array([2]), SourceMetadata("f.csv", has_header=has_header))


def test_names_match_in_any_order_case_or_punctuation():
    required_names = ["weight_kg", "age"]
    table = make_table("AGE", "x", "Weight (kg)")
    assert match_columns(table, required_names, required_names) == ["Weight (kg)", "AGE"]


def test_exact_match_is_not_reused_for_a_similar_name():
    with pytest.raises(ValueError, match='no column "a"'):
        match_columns(make_table("A"), ["A", "a"], ["A", "a"])


def test_unnamed_columns_match_by_position():
    table = make_table("column_1", "column_2", has_header=False)
    assert match_columns(table, ["b"], ["y", "id", "b"], target="y") == ["column_2"]
    with pytest.raises(ValueError, match="has 2 columns, but 1 are expected"):
        match_columns(table, ["column_1"], ["column_1"])
