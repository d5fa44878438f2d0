from pathlib import Path

import pytest


def test_top_outlier_is_listed_first_with_reason(run_cli, houses):
    frame = houses.train.clone()
    frame[10, "price"] = 9000
    frame.write_csv("corrupted.csv")
    result = run_cli("outliers corrupted.csv")
    rows = result.parse_csv()
    assert (len(rows), rows["row"][0], rows["id"][0]) == (20, "12", "h10")
    assert rows["reasons"][0].startswith("price is 9")
    assert rows["anomaly_score"].cast(float).is_sorted(descending=True)
    assert "--all ranks every row" in result.stderr
    assert run_cli("outliers corrupted.csv --all").parse_csv()["row"].n_unique() == 160


@pytest.mark.usefixtures("houses")
def test_report_names_ranked_table(run_cli):
    result = run_cli("outliers test.csv --report report.html")
    assert result.exit_code == 0, result.stderr
    assert "test.csv" in Path("report.html").read_text("utf-8")


def test_all_conflicts_with_top(run_cli):
    assert "--all cannot be combined with --top 3" in run_cli("outliers - --all -n 3").get_error()
