import datetime as dt
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from nearkin.core.stored_classes import DECLARATIONS_BY_NAME, restore_instance
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.migrations import Format1Column

FRAME = pl.DataFrame(
    {
        "size": [1.0, None, 3.0, 4.0] * 5,
        "member": [True, False] * 10,
        "day": [dt.date(2024, 1, 1 + index) for index in range(20)],
        "color": ["red", "red", "blue", None] * 5,
        "name": [f"customer {index}" for index in range(20)],
        "blank": [None] * 20,
    }
)
# What release 0.1.0 fitted on FRAME.
FORMAT_1_COLUMNS = (
    Format1Column("size", "number", 3.0, True, (), (), ()),
    Format1Column("member", "boolean", 1.0, False, (), (), ()),
    Format1Column("day", "date", 1704931200.0, False, (604800.0,), (), ()),
    Format1Column("color", "text", 0.0, False, (), ("red", "", "blue"), (10, 5, 5)),
    Format1Column("name", "identifier", 0.0, False, (), (), ()),
    Format1Column("blank", "empty", 0.0, False, (), (), ()),
)


def restore_from_model_file(fields):
    return restore_instance(DECLARATIONS_BY_NAME["FrameEncoder"], 1, fields)


def restore_from_pickle_state(fields):
    encoder = FrameEncoder.__new__(FrameEncoder)
    encoder.__setstate__(fields)
    return encoder


@pytest.mark.parametrize("restore", [restore_from_model_file, restore_from_pickle_state])
@pytest.mark.parametrize("has_names", [True, False])
def test_format_1_encoder_equals_a_newly_fitted_encoder(restore, has_names):
    fields = {"columns_": FORMAT_1_COLUMNS, "n_features_in_": 6}
    if has_names:
        fields["feature_names_in_"] = np.array(FRAME.columns, dtype=object)
    actual = restore(fields)
    expected = FrameEncoder().fit(FRAME)
    expected_columns = tuple(
        replace(column, max_year=None) if column.kind == "date" else column
        for column in expected.columns_
    )
    assert actual.columns_ == expected_columns
    assert (actual.feature_names_in_ is not None) == has_names
    assert_array_equal(actual.transform(FRAME), expected.transform(FRAME))
    assert pickle.loads(pickle.dumps(actual)).columns_ == expected_columns


def test_unfitted_format_1_encoder_can_be_fitted():
    assert restore_from_pickle_state({}).fit(FRAME).n_features_in_ == 6


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (list(FORMAT_1_COLUMNS), "columns_ must be tuple"),
        (("size",), "An item of columns_ must be"),
        ((FORMAT_1_COLUMNS[0]._replace(column_type="image"),), "got 'image'"),
        ((FORMAT_1_COLUMNS[3]._replace(level_counts=(10,)),), "level_counts must have 3 items"),
    ],
)
def test_invalid_format_1_columns_are_rejected(columns, message):
    with pytest.raises(ValueError, match=message):
        restore_from_model_file({"columns_": columns, "n_features_in_": len(columns)})
