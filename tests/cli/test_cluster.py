from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

DATASETS = [
    make_moons(400, noise=0.05, random_state=0),
    make_blobs(400, centers=[[0, 0, 0], [9, 9, 0], [0, 9, 9]], random_state=0),
]


@pytest.mark.parametrize(("points", "y_true"), DATASETS)
def test_suggested_radius_recovers_separated_clusters(run_cli, points, y_true):
    np.save("points.npy", points)
    summary = run_cli("cluster points.npy -o output.csv --json").parse_json()
    labels = pl.read_csv("output.csv")["cluster"]
    assert adjusted_rand_score(y_true, labels) > 0.85
    assert summary["noise"] == (labels == -1).sum()


@pytest.mark.parametrize("points", [points for points, _ in DATASETS])
def test_explicit_parameters_match_scikit_learn(run_cli, points):
    np.save("points.npy", points)
    rows = run_cli("cluster points.npy --radius 0.2 --min-samples 4").parse_csv()
    expected = DBSCAN(0.2, min_samples=4).fit_predict(scale(points))
    assert_array_equal(rows["cluster"].cast(int), expected)


def test_groups_of_duplicate_rows_are_clusters(run_cli):
    summary = run_cli("cluster - --json", b"x\n" + b"1\n2\n" * 20).parse_json()
    assert summary["sizes"] == [20, 20]


def test_nonpositive_radius_is_usage_error(run_cli):
    result = run_cli("cluster - --radius 0")
    assert result.exit_code == 2
    assert "must be above 0, got 0" in result.stderr


@pytest.mark.usefixtures("houses")
def test_report_names_clustered_table(run_cli):
    result = run_cli("cluster test.csv --report report.html")
    assert result.exit_code == 0, result.stderr
    assert "test.csv" in Path("report.html").read_text("utf-8")
