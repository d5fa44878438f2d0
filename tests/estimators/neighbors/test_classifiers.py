import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier

from nearkin import KNeighborsClassifier, RadiusNeighborsClassifier
from nearkin.estimators.neighbors import supervised

rng = np.random.default_rng(0)
X = rng.random((120, 3))
QUERIES = rng.random((40, 3))
LABELS = rng.choice(["pear", "fig", "apple"], 120)
parametrize_classifiers = pytest.mark.parametrize(
    "cls", [KNeighborsClassifier, RadiusNeighborsClassifier]
)


@parametrize_classifiers
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("y", [LABELS, rng.integers(0, 4, (120, 2))], ids=["str", "multi-output"])
def test_predictions_match_sklearn(cls, weights, y):
    model = cls(weights=weights).fit(X, y)
    reference = getattr(sklearn.neighbors, cls.__name__)(weights=weights).fit(X, y)
    for queries in (QUERIES, X[:5], None):
        assert_array_equal(model.predict(queries), reference.predict(queries))
        assert_allclose(model.predict_proba(queries), reference.predict_proba(queries))


def compute_batch_dependent_weights(distances):
    return np.mean(np.hstack(distances)) ** 9 + distances**9


@parametrize_classifiers
@pytest.mark.parametrize("weights", ["uniform", "distance", compute_batch_dependent_weights])
def test_batch_size_does_not_change_predictions(cls, weights, monkeypatch):
    model = cls(weights=weights).fit(X, LABELS)
    expected = model.predict(QUERIES)
    expected_held_out = model.predict(None)
    monkeypatch.setattr(supervised, "MAX_BATCH_PAIRS", 64)
    assert_array_equal(model.predict(QUERIES), expected)
    assert_array_equal(model.predict(None), expected_held_out)
    with pytest.raises(ValueError, match="NaN at row 40"):
        model.predict(np.vstack([QUERIES, [0, 0, np.nan]]))


def test_tie_goes_to_first_class():
    assert KNeighborsClassifier(2).fit([[0], [2]], ["b", "a"]).predict([[0.1]]).tolist() == ["a"]


def test_sample_weight_multiplies_vote():
    model = KNeighborsClassifier(3, weights="distance")
    model.fit([[1], [2], [4], [50]], [0, 0, 1, 1], sample_weight=[1, 2, 24, 1000])
    assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]])


@parametrize_classifiers
def test_zero_weight_rows_are_not_neighbors(cls):
    has_weight = np.arange(120) % 3 > 0
    model = cls(weights="distance").fit(X, LABELS, sample_weight=has_weight)
    reference = cls(weights="distance").fit(X[has_weight], LABELS[has_weight])
    assert_array_equal(model.predict_proba(X), reference.predict_proba(X))
    assert_array_equal(model.predict(None)[has_weight], reference.predict(None))
    assert_array_equal(model.predict(None)[~has_weight], reference.predict(X[~has_weight]))


def test_bagging_resamples_through_sample_weight():
    model = BaggingClassifier(KNeighborsClassifier(1), 15, random_state=0).fit(X, LABELS)
    assert model.score(X, LABELS) > 0.8


@parametrize_classifiers
def test_partial_fit_matches_fit(cls):
    order = np.argsort(LABELS)[::-1]
    rows = X[order]
    labels = LABELS[order]
    weights = np.r_[np.ones(60), rng.integers(0, 3, 60)]
    model = cls()
    for batch in np.array_split(np.arange(120), 12):
        batch_weights = None if batch[0] < 60 else weights[batch]
        model.partial_fit(rows[batch], labels[batch].tolist(), sample_weight=batch_weights)
    reference = cls().fit(rows, labels, weights)
    assert_array_equal(model.classes_, reference.classes_)
    assert_array_equal(model.predict_proba(QUERIES), reference.predict_proba(QUERIES))


def test_partial_fit_declares_classes_without_rows():
    model = KNeighborsClassifier(1).partial_fit([[0]], [5], classes=[3, 5, 8])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([[0, np.nan, 0]], ["kiwi"], "NaN"),
        ([[0, 0]], ["kiwi"], "2 features"),
        ([[0, 0, 0]], [4], "all strings or all numbers"),
        ([[0, 0, 0]], ["kiwi", "fig"], "1 and 2"),
        ([[0, 0, 0]], [["kiwi", "fig"]], "2 output"),
    ],
)
def test_failed_partial_fit_changes_nothing(rows, labels, message):
    model = KNeighborsClassifier().fit(X, LABELS).partial_fit(X[:1], ["fig"])
    expected = model.predict_proba(QUERIES)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(rows, labels)
    assert_array_equal(model.predict_proba(QUERIES), expected)
    assert model.partial_fit([[9, 9, 9]] * 5, ["pear"] * 5).predict([[9, 9, 9]]) == ["pear"]


def test_concurrent_predictions_see_consistent_state():
    model = KNeighborsClassifier(1).fit([[0]], [0])
    with ThreadPoolExecutor(3) as pool:
        # Each new class sorts first, and so changes the codes of all the others.
        updates = [pool.submit(model.partial_fit, [[step]], [-step]) for step in range(1, 150)]
        predictions = []
        while not updates[-1].done():
            predictions.append(model.predict([[0], [1000]])[0])
    assert not any(predictions)
    assert_array_equal(model.predict(np.arange(150)[:, None]), -np.arange(150))


@pytest.mark.parametrize("missing_value", [None, np.nan, pd.NA])
def test_missing_label_error_names_row(missing_value):
    with pytest.raises(ValueError, match="in row 2"):
        KNeighborsClassifier(1).fit(X[:4], np.array(["a", "b", missing_value, "a"], dtype=object))


def test_negative_weight_error_names_row():
    with pytest.raises(ValueError, match=r"-2\.0 in row 1"):
        KNeighborsClassifier(1).fit(X[:2], [0, 1], sample_weight=[1, -2])


def test_empty_neighborhood_follows_outlier_label():
    def fit_model(outlier_label):
        model = RadiusNeighborsClassifier(outlier_label=outlier_label)
        return model.fit([[0], [5], [6]], ["a", "b", "b"])

    with pytest.raises(ValueError, match=r"No neighbors.*\[1\]"):
        fit_model(None).predict([[0], [99]])
    with pytest.warns(UserWarning, match="not in training classes") as records:
        assert fit_model("unknown").predict([[0], [99]]).tolist() == ["a", "unknown"]
    assert records[0].filename == __file__
    with warnings.catch_warnings(action="ignore"):
        assert fit_model("unknown").predict_proba([[99]]).tolist() == [[0, 0]]
    model = fit_model("most_frequent")
    assert model.predict_proba([[99]]).tolist() == [[0, 1]]
    assert model.partial_fit([[1], [2]], ["a", "a"]).predict([[99]]).tolist() == ["a"]


def test_weights_function_must_not_return_nan():
    model = KNeighborsClassifier(weights=lambda distances: distances * np.nan).fit(X, LABELS)
    with pytest.raises(ValueError, match="not NaN"):
        model.predict(QUERIES)
