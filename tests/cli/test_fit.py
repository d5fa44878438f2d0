from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin

pytestmark = pytest.mark.usefixtures("houses")


def test_classifier_summary_has_size_accuracy_and_baseline(run_cli):
    summary = run_cli("fit train.csv --target CATEGORY -o model --json").parse_json()
    assert (summary["task"], summary["rows"], summary["columns"]) == ("class", 160, 3)
    assert summary["accuracy"] > 0.95 > 0.7 > summary["baseline"]["accuracy"]


def test_text_summary_has_baseline(run_cli):
    assert "always guessing" in run_cli("fit train.csv --target price -o model").stdout


def test_fixed_k_matches_scikit_learn_pipeline_in_cli_and_python(run_cli, houses):
    run_cli("fit train.csv --target price --k 3 --ignore town --ignore category -o model")
    reference = make_pipeline(StandardScaler(), KNeighborsRegressor(3))
    reference.fit(houses.train[["area"]], houses.train["price"])
    expected = reference.predict(houses.test[["area"]])
    actual = run_cli("predict model test.csv").parse_csv()["prediction"].cast(float).to_numpy()
    assert np.isclose(actual, expected).mean() > 0.9  # Ties may be broken differently.
    model = nearkin.load("model")
    frame = houses.test
    for table in ("test.csv", frame, frame.to_pandas(), frame[["area"]].to_numpy()):
        assert_allclose(model.predict(table), actual)


@pytest.mark.parametrize("exponent", ["", "e200", "e-200"])
def test_prediction_is_invariant_to_feature_scale(run_cli, exponent):
    lines = [f"1{exponent},0,a", f"2{exponent},9,a", f"8{exponent},4,b", f"9{exponent},5,b"]
    Path("table.csv").write_text("\n".join(["x,noise,y", *lines, ""]))
    run_cli("fit table.csv --target y --k 1 -o model")
    rows = run_cli("predict model -", f"x,noise\n1{exponent},3\n".encode()).parse_csv()
    assert rows["prediction"][0] == "a"


@pytest.mark.parametrize("method", ["knn", "knnn", "condensed", "protonn"])
def test_each_classifier_fits_table_with_categorical_column(run_cli, method):
    run_cli(f"fit train.csv --target category --method {method} -o model")
    metrics = run_cli("evaluate model test.csv --json").parse_json()
    assert metrics["accuracy"] > 0.9
    assert [record["class"] for record in metrics["classes"]] == ["007", "NA"]


@pytest.mark.parametrize(
    ("labels", "option", "expected_task", "expected_prediction"),
    [
        (["1", "2", "1.0"], "", "class", "1"),
        (["1", "2", "3"], "--task regress", "number", "1.0"),
        (["1.5", "2", "3"], "", "number", "1.5"),
        (["1.50", "2", "3"], "--task classify", "class", "1.50"),
        (["1.50", "2", "3"], "--categorical y", "class", "1.50"),
        (["=A1", "<script>", ""], "", "class", "'=A1"),
    ],
)
def test_task_is_inferred_from_target(run_cli, labels, option, expected_task, expected_prediction):
    lines = [f"{x},{labels[x % 3]}" for x in range(12)]
    Path("table.csv").write_text("\n".join(["x,y", *lines, ""]))
    summary = run_cli(f"fit table.csv --target y --k 1 {option} -o model --json").parse_json()
    assert summary["task"] == expected_task
    rows = run_cli("predict model -", b"x\n0\n").parse_csv()
    assert rows["prediction"][0] == expected_prediction


def test_error_suggests_categorical_flag_that_resolves_it(run_cli):
    lines = [f"{x % 7},{x},{x % 2}" for x in range(60)]
    Path("table.csv").write_text("\n".join(["zip code,x,y", *lines, "unknown,60,0"]))
    command = "fit table.csv --target y --k 1 -o model"
    assert '--categorical "zip code"' in run_cli(command).get_error()
    assert run_cli(f'{command} --categorical "zip code"').exit_code == 0
    columns = run_cli("info model --json").parse_json()["inputs"]
    assert columns[0] == {"name": "zip code", "kind": "categorical"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv -o model", "missing.csv: No such file"),
        ("train.csv --target prize -o model", 'no column "prize". Did you mean "price"?'),
        ("train.csv --target id -o model", "looks like an identifier"),
        ("train.csv --target town --task regress -o model", 'row 2, column "town"'),
        ("train.csv --target town --task rank -o model", "must be classify or regress"),
        ("train.csv --target category --k 999 -o model", "has 160 rows"),
        ("train.csv --target category --method lof -o model", "must be one of: auto, knn"),
        ("train.csv --target category --method auto --k 3 -o model", "selects k itself"),
        ("train.csv --task classify -o model", "--target"),
        ("train.csv -o test.csv", "must name a model file"),
        ("train.csv -o missing/model", "an existing directory"),
    ],
)
def test_invalid_arguments_print_error_and_write_nothing(run_cli, arguments, message):
    result = run_cli(f"fit {arguments}")
    assert message in result.get_error()
    assert not result.stdout
    assert not Path("model").exists()


@pytest.mark.parametrize(
    "options",
    ["--target category", "--target price --k 3 --ignore town --ignore category", "--method lof"],
)
def test_report_names_training_table(run_cli, options):
    result = run_cli(f"fit train.csv {options} -o model --report report.html")
    assert result.exit_code == 0, result.stderr
    assert "train.csv" in Path("report.html").read_text("utf-8")
