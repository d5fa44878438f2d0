import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import as_table
from nearkin.tasks.table_schema import infer_schema

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.core.errors.ParameterWarning")

COUNTER = np.arange(1, 201)
SHUFFLED = np.random.default_rng(0).permutation(COUNTER)


def infer_types(name, values):
    """Return the column's type in a data frame and in a table, beside a noise column."""
    frame = pd.DataFrame({name: values, "noise": np.random.default_rng(0).random(len(values))})
    table_type = infer_schema(as_table(frame)).unused_columns.get(name, "number")
    return {FrameEncoder().fit(frame).columns_[0].kind, table_type}


@pytest.mark.parametrize("name", ["n", "X", "V1", "Sr. No.", "RowNumber", "customer", "column_1"])
@pytest.mark.parametrize(
    "values",
    [
        COUNTER,
        COUNTER[:30] - 1,
        COUNTER[::-1],
        COUNTER + 100_000,
        COUNTER.astype(float),
        np.delete(COUNTER, [0, 3, 50, 51, 120]),
        np.maximum(COUNTER, 2),
        np.where(COUNTER == 7, np.nan, COUNTER),
        COUNTER.astype(str).astype(object),
    ],
)
def test_row_counter_is_an_identifier_under_any_name(name, values):
    assert infer_types(name, values) == {"identifier"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("RowNumber", SHUFFLED[:30]),
        ("No.", SHUFFLED[:160]),
        ("record", SHUFFLED),
        ("#", SHUFFLED),
        ("invoice_no", COUNTER + 1900),
        ("id", COUNTER[:8]),
    ],
)
def test_name_marks_shuffled_and_short_counters(name, values):
    assert infer_types(name, values) == {"identifier"}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("column_1", np.arange(1950, 2025)),
        ("column_1", np.arange(18, 91)),
        ("Age", np.arange(100)),
        ("days_since_start", COUNTER),
        ("week_number", COUNTER),
        ("atomic_number", COUNTER[:118]),
        ("wavelength (nm)", COUNTER + 400),
        ("rank", SHUFFLED),
        ("c", COUNTER - 50),
        ("c", COUNTER * 10),
        ("c", COUNTER + 0.5),
        ("c", COUNTER // 5),
        ("c", COUNTER[:10]),
        ("c", np.sort(np.random.default_rng(0).choice(2000, 200, replace=False))),
        ("c", COUNTER.astype("timedelta64[s]") * 60),
    ],
)
def test_measurements_stay_features(name, values):
    assert infer_types(name, values) == {"number"}


@pytest.mark.parametrize("other_columns", [[], [np.ones(200)], [COUNTER[::-1]]])
def test_counter_is_a_feature_if_nothing_else_varies(other_columns):
    X = np.column_stack([COUNTER, *other_columns])
    np.testing.assert_array_equal(FrameEncoder().fit_transform(X), X)


@pytest.mark.parametrize("seed", range(4))
def test_held_out_accuracy_of_sorted_noise_is_chance(seed):
    rng = np.random.default_rng(seed)
    counter = np.sort(rng.choice(420, 400, replace=False))[:: rng.choice([-1, 1])]
    X = np.column_stack([rng.normal(size=(400, 2)), counter + rng.choice([0, 1, 50_000])])
    y = np.repeat(["first", "second"], 200)
    assert nearkin.AutoClassifier().fit(X, y).held_out_score_ < 0.7
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=y)
    model = fit_table(frame, FitConfig(target="label", k=5)).model
    assert model.held_out_metrics["accuracy"] < 0.7


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda frame: nearkin.AutoRegressor().fit(frame.drop(columns="y"), frame.y),
        lambda frame: nearkin.AnomalyDetector().fit(frame),
        lambda frame: fit_table(frame, FitConfig(target="y")),
        lambda frame: fit_table(frame, FitConfig(target="y", k=3)),
    ],
)
def test_each_unused_column_is_reported_once(fit_model):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "y"])
    frame = frame.assign(n=COUNTER, name=[f"p{index}" for index in SHUFFLED], blank=np.nan)
    with pytest.warns(UserWarning, match="is not used") as records:
        fit_model(frame)
    messages = [str(record.message).split(".")[0] for record in records]
    assert [message for message in messages if "not used" in message] == [
        'The column "n" is not used: it is an identifier',
        'The column "name" is not used: it is an identifier',
        'The column "blank" is not used: it is empty',
    ]


def list_used_columns(frame, targets):
    """Return the columns that the automatic estimators use, which `fit_table` must use too."""
    is_regression = targets.dtype.kind == "f"
    model = (nearkin.AutoRegressor if is_regression else nearkin.AutoClassifier)()
    names = [
        column.name for column in model.fit(frame, targets).encoder_.columns_ if column.is_used
    ]
    table_model = fit_table(frame.assign(y=targets), FitConfig(target="y", k=3)).model
    assert [column.name for column in table_model.columns] == names
    return names


SORTED_CLASSES = np.repeat(["b", "a", "c"], [20, 45, 35])
NOISE = np.random.default_rng(1).normal(size=100)


@pytest.mark.parametrize("targets", [SORTED_CLASSES, -np.sort(NOISE**2)], ids=["class", "number"])
@pytest.mark.parametrize(
    "values",
    [np.r_[10:110], np.r_[1501:1601], np.r_[1700:1600:-1], np.r_[:20, :45, :35], np.r_[:1000:10]],
)
def test_ambiguous_counter_is_dropped_only_from_a_sorted_table(values, targets):
    frame = pd.DataFrame({"c": values, "noise": NOISE})
    assert list_used_columns(frame, targets) == ["noise"]
    assert list_used_columns(frame, np.random.default_rng(0).permutation(targets)) == ["c", "noise"]


def test_counter_is_dropped_from_a_sorted_table_after_a_shuffled_split():
    rows = np.random.default_rng(0).permutation(100)[:75]
    frame = pd.DataFrame({"c": rows, "noise": NOISE[rows]})
    assert list_used_columns(frame, SORTED_CLASSES[rows]) == ["noise"]


@pytest.mark.parametrize(
    ("name", "values", "targets"),
    [
        ("c", np.r_[1925:2025], SORTED_CLASSES),
        ("age", np.r_[10:110], SORTED_CLASSES),
        ("c", np.arange(100) % 24, SORTED_CLASSES),
        ("c", np.r_[1700:1800], 1.02 ** np.arange(100)),
        ("c", np.r_[1700:1800], np.arange(100) + NOISE),
        ("c", np.r_[:20, :45, :35], np.r_[20:0:-1, 45:0:-1, 35:0:-1] / 2),
    ],
    ids=["recent years", "named", "hours", "growth", "trend", "remaining life"],
)
def test_consecutive_data_stays_a_feature_beside_an_ordered_target(name, values, targets):
    frame = pd.DataFrame({name: values, "noise": NOISE})
    assert list_used_columns(frame, targets) == [name, "noise"]


def test_extra_column_is_reported_at_prediction():
    frame = pd.DataFrame({"a": NOISE, "id": COUNTER[:100]})
    encoder = FrameEncoder().fit(frame)
    with pytest.warns(UserWarning, match='not fitted on them: "colour"'):
        encoder.transform(frame.assign(colour="red"))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Dec-23", "Jan-24", "Feb-24"], "date"),
        (["2023-Q4", "2024-Q1"], "date"),
        ([f"Jan-{day:02}" for day in range(1, 32)], "categorical"),
        (["Jan-10", "Jan-20", "Feb-05"], "categorical"),
    ],
)
def test_months_and_quarters_are_dates_but_days_of_months_are_not(values, expected):
    frame = pd.DataFrame({"when": values * 3})
    assert FrameEncoder().fit(frame).columns_[0].kind == expected
    assert infer_schema(as_table(frame)).columns[0].column_type == expected
