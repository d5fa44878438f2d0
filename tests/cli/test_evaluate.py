from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score


def test_regression_metrics_match_predict_output(run_cli, houses):
    run_cli("fit train.csv --target price -o model")
    rows = run_cli("predict model test.csv").parse_csv()
    y_true = rows["price"].cast(float)
    metrics = run_cli("evaluate model test.csv --json").parse_json()
    assert metrics["r2"] == pytest.approx(r2_score(y_true, rows["prediction"].cast(float)))
    assert metrics["r2"] > 0.95
    expected_baseline_error = (y_true - houses.train["price"].mean()).abs().mean()
    assert metrics["baseline"]["mean_absolute_error"] == pytest.approx(expected_baseline_error)


@pytest.mark.parametrize("method", ["auto", "knnn", "lof"])
def test_each_detector_flags_rows_with_corrupted_price(run_cli, houses, method):
    is_corrupted = pl.int_range(pl.len()) < 4
    price = pl.when(is_corrupted).then(pl.col("price") * 4).otherwise("price")
    houses.test.with_columns(price=price, corrupted=is_corrupted).write_csv("corrupted.csv")
    run_cli(f"fit train.csv --method {method} --false-alarm-rate 0.05 -o model")
    is_flagged = run_cli("predict model corrupted.csv").parse_csv()["prediction"] == "anomaly"
    assert is_flagged[:4].all()
    assert is_flagged[4:].mean() < 0.2
    metrics = run_cli("evaluate model corrupted.csv --target corrupted --json").parse_json()
    assert (metrics["anomalies"], metrics["share_caught"]) == (4, 1)
    assert metrics["false_alarm_rate"] == is_flagged[4:].mean()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_regression_metrics_are_invariant_to_target_scale(run_cli, scale):
    pl.DataFrame({"x": [0, 9], "y": [scale, 5 * scale]}).write_csv("train.csv")
    pl.DataFrame({"x": [1, 8], "y": [2 * scale, 8 * scale]}).write_csv("test.csv")
    assert run_cli("fit train.csv --target y --task regress --k 1 -o model").exit_code == 0
    metrics = run_cli("evaluate model test.csv --json").parse_json()
    assert_allclose([metrics["r2"], metrics["root_mean_squared_error"] / scale], [4 / 9, 5**0.5])


@pytest.mark.usefixtures("saved_estimator")
def test_evaluate_accepts_estimator_saved_from_python(run_cli):
    metrics = run_cli("evaluate model - --target y --json", b"y,x\n5,1\n8,20\n").parse_json()
    assert metrics["accuracy"] == 0.5


@pytest.mark.usefixtures("saved_array_estimator")
def test_unnamed_features_match_non_target_columns_in_order(run_cli):
    assert run_cli("evaluate model table.csv --target y --json").parse_json()["accuracy"] == 2 / 3


@pytest.mark.usefixtures("houses")
def test_report_names_evaluated_table(run_cli):
    run_cli("fit train.csv --target category --k 3 -o model")
    result = run_cli("evaluate model test.csv --report report.html")
    assert result.exit_code == 0, result.stderr
    assert "test.csv" in Path("report.html").read_text("utf-8")
