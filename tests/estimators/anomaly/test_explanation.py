import datetime as dt

import numpy as np
import pandas as pd
import pytest

from nearkin import AnomalyDetector
from nearkin.estimators.anomaly import AnomalyExplanation, AnomalyReason


@pytest.fixture
def housing():
    rng = np.random.default_rng(0)
    area = rng.uniform(30, 200, 400)
    frame = pd.DataFrame(
        {
            "area": area,
            "type": np.where(area < 100, "flat", "house"),
            "price": area * rng.normal(3000, 100, 400),
            "age": rng.integers(0, 80, 400),
        }
    )
    frame.loc[5, "price"] *= 100
    return frame


@pytest.mark.parametrize("novelty", [True, False])
def test_reason_has_row_value_and_weighted_neighbor_mean(housing, novelty):
    (explanation,) = AnomalyDetector(novelty=novelty).fit(housing).explain(housing, rows=[5])
    top_reason = explanation.reasons[0]
    neighbor_prices = housing["price"][list(explanation.neighbors)]
    assert (top_reason.column, top_reason.seen) == ("price", housing["price"][5])
    assert top_reason.expected == pytest.approx(np.dot(neighbor_prices, explanation.weights))
    assert top_reason.share > 0.5
    assert 5 not in explanation.neighbors


def test_explanation_scores_match_detector_scores_in_both_modes(housing):
    detector = AnomalyDetector().fit(housing[100:])
    scores = [explanation.score for explanation in detector.explain(housing)]
    assert scores == list(-detector.score_samples(housing))
    detector = AnomalyDetector(novelty=False).fit(housing)
    explanations = detector.explain(housing)
    assert [explanation.score for explanation in explanations] == list(detector.anomaly_scores_)
    assert sum(reason.share for reason in explanations[0].reasons) == pytest.approx(1)
    assert not any(row in explanation.neighbors for row, explanation in enumerate(explanations))


def test_rows_are_selected_by_index_or_mask(housing):
    detector = AnomalyDetector().fit(housing)
    assert detector.explain(housing, housing.index == 7) == detector.explain(housing[7:8])
    assert detector.explain(housing, []) == []
    assert len(detector.explain(housing, [5], most_reasons=1)[0].reasons) == 1
    with pytest.raises(ValueError, match="400 rows"):
        detector.explain(housing, [400])


def test_training_row_of_a_neighbor_has_original_values(housing):
    detector = AnomalyDetector().fit(housing)
    neighbor = detector.explain(housing, [5])[0].neighbors[0]
    assert detector.get_training_row(neighbor) == housing.loc[neighbor].to_dict()


@pytest.mark.parametrize(
    ("row_value", "neighbor_value", "expected_text"),
    [
        (950, 12.4321, "a is 950 (neighbours suggest 12.43)"),
        (0.1 + 0.2, 254321.7, "a is 0.3 (neighbours suggest 254322)"),
        (1.00002, 1.00001, "a is 1.00002 (neighbours suggest 1.00001)"),
        ("x\ny", "z", 'a is "x\\ny" (neighbours suggest "z")'),
        (None, dt.date(2030, 1, 2), "a is empty (neighbours suggest 2030-01-02)"),
        (dt.datetime(2030, 1, 2), None, "a is 2030-01-02 00:00:00 (neighbours suggest empty)"),
    ],
)
def test_explanation_is_one_line_without_minor_reasons(row_value, neighbor_value, expected_text):
    reasons = (AnomalyReason("a", row_value, neighbor_value, 0.95), AnomalyReason("b", 1, 2, 0.05))
    assert str(AnomalyExplanation(1.0, reasons, (), ())) == expected_text
