"""The accuracy of the automatic estimators on tables whose generating rule is known."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import balanced_accuracy_score, log_loss

from nearkin import AutoClassifier, AutoRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_and_score(estimator, X, y):
    """Fit on the first half of the rows, and return the score on the second."""
    split = len(y) // 2
    return estimator.fit(X[:split], y[:split]).score(X[split:], y[split:])


def test_interaction_is_found_among_irrelevant_columns(rng):
    X = rng.normal(size=(3000, 12))
    model = AutoClassifier()
    assert fit_and_score(model, X, X[:, 3] * X[:, 7] > 0) > 0.97
    assert model.feature_importances_[[3, 7]].sum() > 0.85
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_irrelevant_columns_are_dropped(rng):
    X = rng.normal(size=(1500, 40))
    model = AutoRegressor().fit(X, 2 * X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.2, len(X)))
    assert model.feature_importances_[:2].all()
    assert model.embed(X[:1]).shape[1] == np.count_nonzero(model.feature_importances_) < 20


def test_column_that_isolates_few_rows_does_not_suppress_other_columns(rng):
    X = rng.normal(size=(20_000, 6))
    X[:, 0] = np.where(rng.random(len(X)) < 0.1, rng.integers(1, 40, len(X)) ** 3, 0)
    y = np.where(X[:, 0] > 0, X[:, 0] > 3000, X[:, 1:].sum(axis=1) + rng.normal(size=len(X)) > 0)
    assert fit_and_score(AutoClassifier(), X, y) > 0.85  # The Bayes accuracy is 0.88.


def test_high_cardinality_column_is_used_and_identifier_is_ignored(rng):
    towns = rng.integers(0, 1000, 12_000)
    y = rng.normal(size=1000)[towns] + rng.normal(0, 0.2, len(towns))
    X = pl.DataFrame({"town": [f"t{town}" for town in towns], "sale_id": y.argsort().argsort()})
    model = AutoRegressor()
    assert fit_and_score(model, X, y) > 0.8
    assert model.feature_importances_.tolist() == [1, 0]


def test_day_of_week_and_missingness_are_features(rng):
    days = [dt.date(2022, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 900, 1200)]
    is_missing = rng.random(len(days)) < 0.3
    is_weekend = [day.weekday() > 4 for day in days]
    notes = np.where(is_missing, np.nan, rng.normal(size=len(days)))
    X = pl.DataFrame({"day": days, "note": notes})
    assert fit_and_score(AutoClassifier(), X, is_missing ^ is_weekend) > 0.98


def test_high_dimensional_table_uses_single_columns_and_latent_factors(rng):
    factor = rng.normal(size=1200)
    X = 0.3 * factor[:, None] + rng.normal(size=(1200, 400))
    X[:, 5] = rng.normal(size=1200)
    model = AutoRegressor()
    assert fit_and_score(model, X, factor + X[:, 5]) > 0.9
    assert model.feature_importances_.argmax() == 5


def test_table_sorted_by_target_does_not_bias_tied_neighbors():
    X = [["a"]] * 300 + [["b"]] * 700 + [["a"]] * 700 + [["b"]] * 300
    model = AutoClassifier().fit(X, [0] * 1000 + [1] * 1000)
    assert model.predict_proba([["a"], ["b"]])[:, 1] == pytest.approx([0.7, 0.3], abs=0.12)


@pytest.mark.parametrize("column_type", ["numeric", "categorical"])
def test_held_out_score_is_near_chance_on_noise(rng, column_type):
    if column_type == "numeric":
        X = rng.normal(size=(500, 500))
    else:
        X = rng.integers(0, 200, (500, 5)).astype(str)
    model = AutoClassifier().fit(X, rng.integers(0, 2, 500))
    assert model.held_out_score_ < 0.58


@pytest.mark.parametrize("n_samples", [900, 3000])
def test_intervals_have_requested_coverage_and_widen_with_noise(rng, n_samples):
    X = rng.random((n_samples + 3000, 3))
    y = 3 * X[:, 0] + rng.normal(size=len(X)) * np.where(X[:, 0] > 0.5, 1, 0.1)
    model = AutoRegressor().fit(X[:n_samples], y[:n_samples])
    X_test = X[n_samples:]
    y_test = y[n_samples:]
    for coverage in (0.6, 0.9):
        low, high = model.predict_interval(X_test, coverage).T
        assert np.mean((low <= y_test) & (y_test <= high)) == pytest.approx(coverage, abs=0.04)
    widths = high - low
    assert widths[X_test[:, 0] > 0.6].mean() > 2 * widths[X_test[:, 0] < 0.4].mean()
    assert model.held_out_score_ == pytest.approx(model.score(X_test, y_test), abs=0.07)
    assert model.baseline_score_ == pytest.approx(0, abs=0.02)


def test_probabilities_are_calibrated_and_sets_have_requested_coverage(rng):
    X = rng.normal(size=(5000, 3))
    odds = np.exp(1.5 * X)
    y = (np.log(odds) + rng.gumbel(size=X.shape)).argmax(axis=1)
    model = AutoClassifier().fit(X[:2000], y[:2000])
    X_test = X[2000:]
    y_test = y[2000:]
    bayes_loss = log_loss(y_test, (odds / odds.sum(axis=1, keepdims=True))[2000:])
    assert log_loss(y_test, model.predict_proba(X_test)) < bayes_loss + 0.04
    sets = model.predict_set(X_test, coverage=0.9)
    rows = np.arange(len(y_test))
    assert sets[rows, y_test].mean() == pytest.approx(0.9, abs=0.03)
    assert sets[rows, model.predict(X_test)].all()


def test_balanced_class_weight_improves_recall_of_rare_class(rng):
    y = rng.random(5000) < 0.05
    X = rng.normal(size=(5000, 4)) + 1.5 * y[:, None] * [1, 0, 0, 0]
    unweighted_score, balanced_score = (
        balanced_accuracy_score(y[2500:], model.fit(X[:2500], y[:2500]).predict(X[2500:]))
        for model in (AutoClassifier(), AutoClassifier(class_weight="balanced"))
    )
    assert balanced_score > 0.72 > unweighted_score + 0.1
