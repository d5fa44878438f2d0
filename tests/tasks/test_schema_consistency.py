"""A data frame and its CSV file give the same column types, features and model."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import nearkin
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.tables.readers import read_table
from nearkin.tasks.feature_matrix import select_features
from nearkin.tasks.fit import FitConfig, fit_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.core.errors.ParameterWarning")

ROW_COUNT = 60
EXPECTED_TYPES = {
    "amount": "number",
    "count": "number",
    "member": "boolean",
    "member_text": "boolean",
    "color": "categorical",
    "day": "date",
    "day_text": "date",
    "visited": "date",
    "name": "identifier",
    "id": "identifier",
    "order_id": "identifier",
    "blank": "empty",
}
FRAME_BUILDERS = {
    "polars": pl.DataFrame,
    "polars categorical": lambda columns: pl.DataFrame(columns).cast({"color": pl.Categorical}),
    "polars time zone": lambda columns: pl.DataFrame(columns).with_columns(
        pl.col("visited").dt.replace_time_zone("Asia/Tokyo")
    ),
    "pandas": pd.DataFrame,
    "pandas categorical": lambda columns: pd.DataFrame(columns).astype({"color": "category"}),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
}


def generate_columns(seed, missing_fraction):
    rng = np.random.default_rng(seed)
    days = [
        dt.date(2023, 1, 1) + dt.timedelta(day) for day in rng.integers(0, 800, ROW_COUNT).tolist()
    ]
    offsets = rng.integers(0, 10**13, ROW_COUNT).tolist()
    nullable_columns = {
        "amount": (rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-8, 9)).tolist(),
        "count": rng.integers(-5, 2000, ROW_COUNT).tolist(),
        "member": (rng.random(ROW_COUNT) < 0.5).tolist(),
        "member_text": rng.choice(["TRUE", "FALSE"], ROW_COUNT).tolist(),
        "color": rng.choice(["red", "grün", "NA", 'a, "b"'], ROW_COUNT).tolist(),
        "day": days,
        "day_text": [day.strftime("%d/%m/%Y") for day in reversed(days)],
        "visited": [
            dt.datetime(2024, 1, 1) + dt.timedelta(microseconds=offset) for offset in offsets
        ],
        "name": [f"customer {index}" for index in range(ROW_COUNT)],
    }
    columns = {
        name: [None if rng.random() < missing_fraction else value for value in values]
        for name, values in nullable_columns.items()
    }
    return columns | {
        "id": rng.permutation(ROW_COUNT).tolist(),
        "order_id": [2**60 + index for index in range(ROW_COUNT)],
        "blank": [None] * ROW_COUNT,
    }


def write_csv(frame, path):
    if isinstance(frame, pl.DataFrame):
        frame.write_csv(path)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("build_frame", FRAME_BUILDERS.values(), ids=FRAME_BUILDERS)
@settings(max_examples=10, deadline=None)
@given(seed=st.integers(0, 2**32), missing_fraction=st.sampled_from([0, 0.1]))
def test_encoder_is_the_same_for_a_frame_and_its_csv(
    tmp_path_factory, build_frame, seed, missing_fraction
):
    frame = build_frame(generate_columns(seed, missing_fraction))
    path = write_csv(frame, tmp_path_factory.getbasetemp() / "frame.csv")
    schema = select_features(read_table(path))
    frame_encoder = FrameEncoder().fit(frame)
    csv_encoder = FrameEncoder().fit(schema.frame)
    assert {column.name: column.kind for column in frame_encoder.columns_} == EXPECTED_TYPES
    csv_types = {column.name: column.kind for column in csv_encoder.columns_}
    assert csv_types | schema.unused_columns == EXPECTED_TYPES
    assert_array_equal(csv_encoder.transform(schema.frame), frame_encoder.transform(frame))


@pytest.mark.parametrize("build_frame", FRAME_BUILDERS.values(), ids=FRAME_BUILDERS)
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_table_model_is_the_same_for_a_frame_and_its_csv(tmp_path, build_frame, missing_fraction):
    frame = build_frame(generate_columns(0, missing_fraction))
    path = write_csv(frame, tmp_path / "training.csv")
    queries = build_frame(generate_columns(1, 0.1))
    query_path = write_csv(queries, tmp_path / "queries.csv")
    config = FitConfig(target="amount", k=3)
    frame_result = fit_table(frame, config)
    csv_result = fit_table(path, config)
    assert csv_result.model.columns == frame_result.model.columns
    assert csv_result.unused_columns == frame_result.unused_columns
    assert csv_result.model.held_out_metrics == frame_result.model.held_out_metrics
    expected = frame_result.model.predict(queries)
    assert_array_equal(csv_result.model.predict(queries), expected)
    assert_array_equal(csv_result.model.predict(query_path), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_estimator_on_a_frame_equals_table_model_on_its_csv(tmp_path, library):
    columns = generate_columns(0, 0.1)
    y = np.random.default_rng(0).normal(size=ROW_COUNT)
    build_frame = FRAME_BUILDERS[library]
    path = write_csv(build_frame(columns | {"y": y}), tmp_path / "training.csv")
    queries = build_frame(generate_columns(1, 0.1))
    expected = nearkin.AutoRegressor().fit(build_frame(columns), y).predict(queries)
    assert_array_equal(fit_table(path, FitConfig(target="y")).model.predict(queries), expected)
