import json

import polars as pl
import pytest

import nearkin
from nearkin.core.errors import Parameter, ParameterError
from nearkin.tasks.evaluate import evaluate_model
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import as_table
from nearkin.tasks.model import as_table_model


def evaluate_classifier(training_labels, x, true_labels):
    training_frame = pl.DataFrame({"x": [float(index) for index in range(len(training_labels))]})
    model = as_table_model(nearkin.KNeighborsClassifier(1).fit(training_frame, training_labels))
    return evaluate_model(model, as_table(pl.DataFrame({"x": x, "y": true_labels})), "y").metrics


@pytest.mark.parametrize(("a", "b", "c"), [("a", "b", "c"), (5, 7, 10), (1.0, 2.0, 3.0)])
def test_undefined_precision_and_recall_are_none(a, b, c):
    metrics = evaluate_classifier([a, b], [0, 0, 1, 0], [a, a, a, c])
    expected = {
        "rows": 4,
        "accuracy": 0.5,
        "balanced_accuracy": 1 / 3,
        "classes": [
            {"class": a, "rows": 3, "precision": 2 / 3, "recall": 2 / 3},
            {"class": b, "rows": 0, "precision": 0.0, "recall": None},
            {"class": c, "rows": 1, "precision": None, "recall": 0.0},
        ],
    }
    assert json.dumps(metrics) == json.dumps(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[False, True], ["a"], [f"c{index:02}" for index in range(40)]])
def test_any_number_of_classes_is_evaluated_without_warnings(labels):
    metrics = evaluate_classifier(labels * 3, list(range(len(labels))), labels)
    expected = [{"class": label, "rows": 1, "precision": 1, "recall": 1} for label in labels]
    assert metrics["classes"] == expected


def test_anomaly_label_is_required_unless_it_is_conventional():
    frame = pl.DataFrame({"x": [index / 100 for index in range(100)]})
    model = fit_table(frame, FitConfig(method="lof", false_alarm_rate=0.05)).model
    table = as_table(pl.DataFrame({"x": [0.5, 99], "y": ["good", "Bad"]}))
    with pytest.raises(ParameterError) as raised:
        evaluate_model(model, table, "y")
    assert Parameter("anomaly_label") in raised.value.args
    metrics = evaluate_model(model, table, "y", "bad").metrics
    assert (metrics["share_caught"], metrics["false_alarm_rate"], metrics["auroc"]) == (1, 0, 1)
    assert evaluate_model(model, table).metrics == {"rows": 2, "flagged": 1, "share_flagged": 0.5}
