import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.preprocessing.column_encoders import MAX_ONE_HOT_LEVELS
from nearkin.preprocessing.frame_encoder import FrameEncoder

pytestmark = pytest.mark.filterwarnings("ignore:The column .* is not used")

ROW_COUNT = 40
RECORDS = {
    "price": [None if row % 7 == 0 else row * 1.5 for row in range(ROW_COUNT)],
    "color": [("red", "green", None)[row % 3] for row in range(ROW_COUNT)],
    "member": [(True, False, None, True)[row % 4] for row in range(ROW_COUNT)],
    "day": [
        dt.date(2024, 1, 1) + dt.timedelta(row) if row != 3 else None for row in range(ROW_COUNT)
    ],
    "visited": [
        dt.datetime(2024, 1, 1, 1) + dt.timedelta(hours=5 * row) for row in range(ROW_COUNT)
    ],
    "name": [f"customer {row}" for row in range(ROW_COUNT)],
    "order_id": [2**60 + row for row in range(ROW_COUNT)],
    "year": list(range(1980, 1980 + ROW_COUNT)),
    "blank": [None] * ROW_COUNT,
}
COLUMN_TYPES = [
    "number",
    "categorical",
    "boolean",
    "date",
    "date",
    "identifier",
    "identifier",
    "number",
    "empty",
]
FRAMES = {
    "pandas": pd.DataFrame(RECORDS),
    "pandas objects": pd.DataFrame(RECORDS, dtype=object),
    "pandas nullable": pd.DataFrame(RECORDS).convert_dtypes(),
    "polars": pl.DataFrame(RECORDS),
    "polars lazy": pl.LazyFrame(RECORDS),
    "dates as text": pl.DataFrame(RECORDS).with_columns(pl.col("day", "visited").cast(pl.String)),
    "categories": pd.DataFrame(RECORDS).astype({"color": "category"}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_every_frame_type_gives_the_same_features_and_values(frame):
    encoder = FrameEncoder()
    raw_columns = encoder.fit_read(frame)
    assert [column.kind for column in encoder.columns_] == COLUMN_TYPES
    for other_frame in FRAMES.values():
        assert_array_equal(encoder.transform(other_frame), encoder.encode_columns(raw_columns))
    assert np.isfinite(encoder.encode_columns(raw_columns)).all()
    for row in range(ROW_COUNT):
        expected = {name: values[row] for name, values in RECORDS.items()}
        assert encoder.decode_row(raw_columns, row) == expected | {"order_id": str(2**60 + row)}


def test_numeric_array_is_copied_unchanged():
    X = np.random.default_rng(0).normal(size=(30, 4))
    raw_columns = FrameEncoder().fit_read(X)
    assert not np.shares_memory(raw_columns.numeric_values, X)
    assert_array_equal(FrameEncoder().fit_transform(X), X)


def test_features_are_summed_by_source_column():
    encoder = FrameEncoder().fit(FRAMES["polars"])
    feature_counts = encoder.sum_by_column(np.ones((2, len(encoder.roles_))))
    assert feature_counts.tolist() == [[2, 4, 2, 4, 5, 0, 0, 1, 0]] * 2


def test_columns_match_by_name_and_unused_columns_are_optional():
    frame = FRAMES["pandas"]
    encoder = FrameEncoder().fit(frame)
    rearranged = frame.drop(columns=["name", "blank"]).assign(extra=1).iloc[:, ::-1]
    assert_array_equal(encoder.transform(rearranged), encoder.transform(frame))
    with pytest.raises(ValueError, match=r'lacks.*"color"'):
        encoder.transform(frame.drop(columns="color"))


def test_thousands_of_levels_give_few_features():
    codes = np.random.default_rng(0).integers(0, 3000, 20_000)
    encoder = FrameEncoder().fit(pl.DataFrame({"town": [f"t{code}" for code in codes]}))
    most_frequent, unseen = encoder.transform([[encoder.columns_[0].levels[0]], ["nowhere"]])
    assert len(most_frequent) == MAX_ONE_HOT_LEVELS + 2
    assert_allclose(most_frequent[[0, -2, -1]], [1, 0, -np.log1p(np.bincount(codes).max())])
    assert unseen[[0, -2, -1]].tolist() == [0, 1, 0]


def test_level_matches_as_string_integer_or_float():
    encoder = FrameEncoder().fit(pd.DataFrame({"zone": pd.Categorical([7, 7, 8])}))
    for value in ("7", 7, 7.0):
        assert encoder.transform(pd.DataFrame({"zone": [value]})).tolist() == [[1, 0, 0]]


def test_zoned_times_durations_and_decimals_are_numeric():
    noon = dt.datetime(1970, 1, 1, 12, tzinfo=dt.UTC)
    frame = pl.DataFrame({"at": [noon], "took": [dt.timedelta(minutes=2)], "fee": [Decimal("1.5")]})
    frame = frame.with_columns(pl.col("at").dt.convert_time_zone("Asia/Tokyo"))
    for X in (frame, pd.DataFrame(frame.to_dict(as_series=False))):
        assert FrameEncoder().fit_transform(X).tolist() == [[43_200, 120, 1.5]]


def test_typical_values_are_weighted():
    encoder = FrameEncoder()
    raw_columns = encoder.fit_read([[1.0, "a", None], [5.0, "b", 2.0], [None, "a", None]])
    weights = np.array([0.3, 0.3, 0.4])
    typical_values = [
        column.compute_typical_value(raw_values, weights)
        for column, raw_values in encoder.iter_columns(raw_columns)
    ]
    assert typical_values == [3, "a", None]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("price", "12,5 kg", "Row 1, column \"price\": '12,5 kg' is not a number"),
        ("price", np.inf, 'Row 1, column "price" holds infinity'),
        ("day", "soon", "Row 1, column \"day\": 'soon' is not a date"),
    ],
)
def test_invalid_value_is_reported_with_its_location(column, value, message):
    frame = FRAMES["pandas objects"].copy()
    encoder = FrameEncoder().fit(frame)
    frame.loc[1, column] = value
    with pytest.raises(ValueError, match=message):
        encoder.transform(frame)


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (FRAMES["polars"].head(0), ValueError, "empty"),
        (FRAMES["polars"].select("name", "blank"), ValueError, r'"name" \(identifier\)'),
        (pl.DataFrame({"tags": [[1, 2], [3]]}), TypeError, '"tags"'),
    ],
)
def test_table_without_features_is_rejected(frame, error, message):
    with pytest.raises(error, match=message):
        FrameEncoder().fit(frame)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_short_frame_is_read_like_a_long_frame(frame):
    encoder = FrameEncoder().fit(frame)
    for actual, expected in zip(
        encoder.read_columns(frame.head(8))[:2], encoder.read_columns(frame)[:2], strict=True
    ):
        assert_array_equal(actual, expected[:8])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["TRUE", "false", " True", "n/a", None], "boolean"),
        (["true", "false", "maybe"], "categorical"),
        (["7", "8"], "categorical"),
        (["2024-01-31", "n/a", "2024-02-01T12"], "date"),
        (["31/01/2024", "01/02/2024"], "date"),
        (["31 Jan 2024", dt.date(2024, 2, 1)], "date"),
        (["2024-01-31-0001", "2024-01-31-0002"], "categorical"),
        (pd.Categorical(["2024-01-31", "2024-02-01"]), "categorical"),
        (pd.Categorical(["true", "false"]), "categorical"),
    ],
)
def test_type_of_text_column_is_inferred(values, expected):
    encoder = FrameEncoder()
    assert np.isfinite(encoder.fit_transform(pd.DataFrame({"x": values}))).all()
    assert encoder.columns_[0].kind == expected


@pytest.mark.parametrize(
    ("training_date", "expected"),
    [("31/01/2024", dt.date(2024, 2, 1)), ("01/31/2024", dt.date(2024, 1, 2))],
)
def test_date_order_of_training_applies_to_new_rows(training_date, expected):
    encoder = pickle.loads(pickle.dumps(FrameEncoder().fit([[training_date]])))
    assert encoder.decode_row(encoder.read_columns([["01/02/2024"]]), 0) == {"x0": expected}


def test_ambiguous_date_is_rejected_if_training_had_no_order():
    encoder = FrameEncoder().fit([["2024-01-31"]])
    with pytest.raises(ValueError, match=r'Row 1, column "x0".*01/02/2024.* is ambiguous'):
        encoder.transform([["2024-01-31"], ["01/02/2024"]])


def test_array_with_iso_dates_does_not_import_polars():
    script = f"""
import sys
sys.path = {sys.path!r}
from nearkin.preprocessing.frame_encoder import FrameEncoder
rows = [[1.5, "red", "2024-01-31", "true"], [2.5, "blue", "2024-02-01T12:00", "false"]]
FrameEncoder().fit(rows).transform(rows)
print("polars" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"


def test_refit_equals_fit_on_all_rows_and_leaves_the_encoder_unchanged():
    frame = FRAMES["polars"].drop("name", "order_id", "blank")
    encoder = FrameEncoder().fit(frame[1:3])
    columns = encoder.columns_
    raw_columns = encoder.read_columns(frame)
    refitted = encoder.refit(raw_columns)
    assert encoder.columns_ == columns
    assert refitted.columns_ == FrameEncoder().fit(frame).columns_
    assert not encoder.can_represent(raw_columns)
    assert refitted.can_represent(raw_columns)


def test_unseen_level_and_first_missing_value_are_unrepresented():
    encoder = FrameEncoder().fit([[1.0, None, "a"], [2.0, 3.0, "b"]])
    rows = [[9.0, None, "a"], [None, 3.0, "a"], [1.0, 3.0, "c"], [1.0, 3.0, None]]
    mask = encoder.find_unrepresented_rows(encoder.read_columns(rows))
    assert mask.tolist() == [False, True, True, True]
