import gzip
import re
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from nearkin.tables import delimited

pytestmark = pytest.mark.usefixtures("houses")


def test_output_preserves_input_cells_and_class_labels(run_cli, houses):
    run_cli("fit train.csv --target CATEGORY -o model")
    rows = run_cli("predict model test.csv").parse_csv()
    assert rows.drop("prediction").equals(pl.read_csv("test.csv", infer_schema=False))
    assert rows["prediction"].to_list() == houses.test["category"].to_list()


def test_coverage_adds_prediction_interval(run_cli):
    run_cli("fit train.csv --target price -o model")
    rows = run_cli("predict model test.csv --coverage 0.9").parse_csv()
    y_true, low, high = (rows[name].cast(float) for name in ("price", "low", "high"))
    assert y_true.is_between(low, high).mean() > 0.7


@pytest.mark.parametrize("options", ["", "--k 1"])
def test_explanation_uses_row_numbers_of_training_file(run_cli, options):
    lines = [f"{x},{'ab'[x >= 30]}" for x in range(60)]
    Path("table.csv").write_text("\n".join(["Title", "", "x,y", *lines]))
    run_cli(f"fit table.csv --target y {options} -o model")
    rows = run_cli("predict model - --explain", b"x\n-1\n").parse_csv()
    assert re.search(r"rows?:? (\d+)", rows["explanation"][0])[1] == "4"


def test_probabilities_sum_to_one(run_cli):
    run_cli("fit train.csv --target category --k 5 -o model")
    rows = run_cli("predict model test.csv --probabilities").parse_csv()
    assert_allclose(rows["probability_007"].cast(float) + rows["probability_NA"].cast(float), 1)


def test_predictions_are_independent_of_batch_size_and_file_format(run_cli, houses, monkeypatch):
    run_cli("fit train.csv --target price --k 3 -o model")
    expected = run_cli("predict model test.csv").parse_csv()["prediction"]
    houses.test.write_excel("test.xlsx")
    houses.test.select(houses.test.columns[::-1]).write_parquet("test.parquet")
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    for file_name in ("test.csv", "test.xlsx", "test.parquet"):
        from_file = run_cli(f"predict model {file_name}").parse_csv()
        assert from_file["prediction"].equals(expected)
        from_stdin = run_cli("predict model -", Path(file_name).read_bytes()).parse_csv()
        assert from_stdin["prediction"].equals(expected)
    run_cli("predict model test.csv -o output.tsv.gz")
    tsv = gzip.decompress(Path("output.tsv.gz").read_bytes())
    assert pl.read_csv(tsv, separator="\t", infer_schema=False)["prediction"].equals(expected)


@pytest.mark.usefixtures("saved_classifier")
def test_existing_prediction_column_is_renamed(run_cli):
    run_cli("predict model test.csv -o predicted.csv")
    result = run_cli("predict model predicted.csv")
    assert result.parse_csv().columns[-2:] == ["input_prediction", "prediction"]
    assert '"prediction" is renamed to "input_prediction"' in result.stderr


@pytest.mark.usefixtures("saved_estimator")
def test_predict_accepts_estimator_saved_from_python(run_cli):
    rows = run_cli("predict model -", b"y,x\n5,1\n8,20\n").parse_csv()
    assert rows["prediction"].to_list() == ["5", "7"]


@pytest.mark.usefixtures("saved_classifier")
def test_error_in_later_batch_leaves_output_file_unchanged(run_cli, monkeypatch):
    Path("output.csv").write_text("previous")
    model_bytes = Path("model").read_bytes()
    invalid_table = Path("test.csv").read_bytes() + b"h,big,Oslo,1,NA\n"
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    error = run_cli("predict model - -o output.csv", invalid_table).get_error()
    assert 'row 42, column "area": "big" is not a number' in error
    assert Path("output.csv").read_text() == "previous"
    assert Path("model").read_bytes() == model_bytes


@pytest.mark.usefixtures("saved_classifier")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test.csv model", "test.csv"),
        ("model model", "is a model, not a table"),
        ("model test.csv -o output.xlsx", "written as CSV"),
        ("model test.csv --coverage 90", "between 0 and 1"),
        ("model test.csv --coverage 0.9", "--coverage does not apply"),
        ("model test.csv --encoding klingon", "unknown"),
        ("model -", 'standard input has no column "town"'),
    ],
)
def test_invalid_arguments_print_error_and_no_rows(run_cli, arguments, message):
    result = run_cli(f"predict {arguments}", b"area,price\n1,2\n")
    assert message in result.get_error()
    assert not result.stdout
