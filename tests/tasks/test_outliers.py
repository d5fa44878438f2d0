import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from nearkin import AnomalyDetector
from nearkin.tasks import outliers
from nearkin.tasks.inputs import as_table
from nearkin.tasks.outliers import rank_outliers

pytestmark = pytest.mark.filterwarnings("error")


def make_frame(row_count):
    """Return normally distributed rows, with an outlier in "y" at index 3."""
    points = np.random.default_rng(0).normal(size=(row_count, 2))
    points[3, 1] = 40
    return pl.DataFrame(points, schema=["x", "y"])


def test_ranking_matches_anomaly_detector(monkeypatch):
    monkeypatch.setattr(outliers, "EXPLANATION_BATCH_SIZE", 2)
    frame = make_frame(200)
    table = as_table(frame)
    actual = rank_outliers(table, top=5).to_frame()
    detector = AnomalyDetector(novelty=False).fit(frame)
    expected_indices = np.argsort(-detector.anomaly_scores_)[:5]
    assert expected_indices[0] == 3
    assert actual.columns == ["row", "anomaly_score", "reasons"]
    assert_array_equal(actual["row"], table.row_numbers[expected_indices])
    assert_array_equal(actual["anomaly_score"], detector.anomaly_scores_[expected_indices])
    assert actual["reasons"].to_list() == list(map(str, detector.explain(frame, expected_indices)))


@pytest.mark.parametrize(
    ("row_count", "top", "expected_count"),
    [(8, None, 8), (200, None, 20), (3000, None, 30), (8, 50, 8)],
)
def test_ranked_row_count(row_count, top, expected_count):
    ranking = rank_outliers(as_table(make_frame(row_count)), top=top)
    assert len(ranking.top_indices) == len(ranking.reasons) == expected_count


def test_unused_columns_are_reported_and_nothing_is_printed(capsys):
    frame = make_frame(60).with_columns(id=pl.format("row{}", pl.row_index()))
    with pytest.warns(UserWarning, match='"id" is not used'):
        ranking = rank_outliers(as_table(frame), ignore=["y"])
    assert ranking.features.columns == ["x"]
    assert ranking.unused_columns == {"id": "identifier"}
    assert capsys.readouterr() == ("", "")
