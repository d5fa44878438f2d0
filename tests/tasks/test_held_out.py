import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.estimators.p_values import calibrate_scores
from nearkin.tasks.fit import FitConfig, fit_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.core.errors.ParameterWarning")

ROW_INDICES = pl.int_range(pl.len())
GROWING_COLUMNS = {
    "timestamp": dt.datetime(2024, 1, 1) + pl.duration(minutes=5 * ROW_INDICES),
    "invoice": 100_000 + ROW_INDICES // 2,
    "odometer": (pl.col("a").abs() + 0.1).cum_sum(),
    "batch": "lot " + (ROW_INDICES // 50).cast(pl.String),
}


def generate_rows(rng, row_count):
    return pl.DataFrame(rng.normal(size=(row_count, 3)), schema=["a", "b", "c"])


def repeat_rows(rng, frame, copy_count):
    return frame[rng.permutation(np.arange(len(frame)).repeat(copy_count))]


@pytest.mark.parametrize("method", ["knn", "knnn", "condensed", "protonn"])
@pytest.mark.parametrize("has_text", [False, True])
def test_copies_do_not_raise_the_held_out_accuracy(method, has_text):
    rng = np.random.default_rng(0)
    frame = generate_rows(rng, 300).with_columns(label=rng.choice(["x", "y"], 300))
    if has_text:
        frame = frame.with_columns(town=rng.choice(["p", "q"], 300))
    result = fit_table(repeat_rows(rng, frame, 4), FitConfig(target="label", method=method))
    assert result.model.held_out_metrics["held_out_rows"] == 300
    assert result.model.held_out_metrics["accuracy"] == pytest.approx(0.5, abs=0.1)


def test_copies_do_not_raise_the_held_out_r2():
    rng = np.random.default_rng(0)
    frame = repeat_rows(rng, generate_rows(rng, 300), 2)
    assert fit_table(frame, FitConfig(target="c", k=1)).model.held_out_metrics["r2"] < 0


@pytest.mark.parametrize("seed", range(3))
def test_held_out_rows_are_stratified(seed):
    rng = np.random.default_rng(seed)
    frame = generate_rows(rng, 5000).with_columns(label=rng.permutation(5000) < 50)
    result = fit_table(frame, FitConfig(target="label", k=1))
    assert len(result.held_out.row_indices) == 1000
    assert abs(np.sum(result.targets[result.held_out.row_indices] == "true") - 10) <= 1


@pytest.mark.parametrize("method", ["lof", "knnn"])
@pytest.mark.parametrize("copy_count", [1, 2, 5])
def test_false_alarm_rate_holds_with_copies(method, copy_count):
    rng = np.random.default_rng(0)
    frame = repeat_rows(rng, generate_rows(rng, 1000), copy_count)
    model = fit_table(frame, FitConfig(method=method, false_alarm_rate=0.05)).model
    assert 0.025 < np.mean(model.predict(generate_rows(rng, 3000)) == "anomaly") < 0.08


@pytest.mark.parametrize("method", ["lof", "knnn"])
@pytest.mark.parametrize("name", GROWING_COLUMNS)
def test_false_alarm_rate_holds_with_a_growing_column(method, name, tmp_path):
    rng = np.random.default_rng(0)
    frame = generate_rows(rng, 5000).with_columns(GROWING_COLUMNS[name].alias(name))
    model = fit_table(frame[:1500], FitConfig(method=method, false_alarm_rate=0.05)).model
    if method == "knnn":
        model.partial_fit(frame[1500:2000])
    nearkin.save(model, tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    assert 0.02 < np.mean(model.predict(frame[2000:]) == "anomaly") < 0.08
    assert set(model.predict(frame[2000:2050].with_columns(b=12.0))) == {"anomaly"}


@pytest.mark.parametrize("false_alarm_rate", [1e-9, 0.01, 0.07, 0.1, 0.29, 0.5])
def test_threshold_separates_the_flagged_scores(false_alarm_rate):
    rng = np.random.default_rng(0)
    model = fit_table(generate_rows(rng, 40), FitConfig(method="lof")).model
    calibration_scores = np.sort(rng.integers(0, 200, 99).astype(float))
    model = replace(model, calibration_scores=calibration_scores, false_alarm_rate=false_alarm_rate)
    scores = np.arange(-1, 201, 0.5)
    expected = calibrate_scores(scores, calibration_scores, false_alarm_rate).flagged
    assert_array_equal(scores > model.anomaly_threshold, expected)
