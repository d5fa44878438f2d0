"""The contracts of the automatic estimators that hold for any table."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import nearkin
from nearkin import AutoClassifier, AutoRegressor
from nearkin.core.stored_fields import check_fields
from nearkin.estimators.auto import PredictionExplanation, WeightedNeighbor


def make_dataset(n_samples, seed=0):
    """Return X and y, with so much noise that a small table gets global kriging."""
    rng = np.random.default_rng(seed)
    numeric_values = rng.normal(size=(n_samples, 8))
    X = pd.DataFrame(numeric_values, columns=list("abcdefgh"))
    X["town"] = [f"t{town}" for town in rng.integers(0, 30, n_samples)]
    X.loc[::9, "a"] = np.nan
    return X, numeric_values.sum(axis=1) + rng.normal(0, 3, n_samples)


def to_labels(y):
    return np.array(["low", "middle", "high"])[np.digitize(y, [-1, 3])]


QUERIES = make_dataset(30, seed=1)[0].assign(town=["t1", "unseen", None] * 10)


@pytest.fixture(scope="module", params=[300, 1500], ids=["small", "large"])
def dataset(request):
    return make_dataset(request.param)


@pytest.fixture(scope="module")
def regressor(dataset):
    X, y = dataset
    model = AutoRegressor().fit(X, y)
    assert (model._get_state().ensemble.global_kriging is None) == (len(y) > 300)
    return model


def test_explanation_weights_reproduce_predicted_value(dataset, regressor):
    X, y = dataset
    predictions = regressor.predict(QUERIES)
    for explanation, prediction in zip(regressor.explain(QUERIES), predictions, strict=True):
        assert explanation.prediction == prediction
        assert explanation.weights.sum() == pytest.approx(1)
        assert explanation.weights @ y[explanation.rows] == pytest.approx(prediction)
        first = explanation.neighbors[0]
        assert (first.weight, first.target) == (explanation.weights.max(), y[first.row])
        assert first.values == X.iloc[first.row].replace({np.nan: None}).to_dict()
        assert f"row {first.row} (" in str(explanation)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"middle": 5}])
def test_explanation_weights_reproduce_predicted_class(dataset, class_weight):
    X, y = dataset
    labels = to_labels(y)
    model = AutoClassifier(class_weight=class_weight).fit(X, labels)
    expected_labels = model.classes_[model.predict_proba(QUERIES).argmax(axis=1)]
    for explanation, expected in zip(model.explain(QUERIES), expected_labels, strict=True):
        class_totals = pd.Series(explanation.weights).groupby(labels[explanation.rows]).sum()
        assert explanation.prediction == class_totals.idxmax() == expected


def test_explanation_prints_on_one_line():
    values = {"area": 80.123456789, "town": "Ayr\nNorth", "lift": None, "omitted": 1}
    neighbor = WeightedNeighbor(row=7, weight=0.254, target=1234567.0, values=values)
    explanation = PredictionExplanation(2.5, (neighbor,), *np.zeros((3, 1200)))
    assert str(explanation) == (
        "2.5, from 1,200 rows, led by: "
        r"row 7 (area=80.1235, town=Ayr\nNorth, lift=empty) is 1234567, weight 0.25"
    )


def test_predictions_are_independent_of_batch_size_threads_and_frame_library(dataset, regressor):
    X, y = dataset
    expected = regressor.predict(QUERIES)
    one_by_one = [regressor.predict(QUERIES[row : row + 1])[0] for row in range(30)]
    assert_array_equal(one_by_one, expected)
    for n_jobs in (1, 2):
        model = AutoRegressor(n_jobs=n_jobs).fit(pl.DataFrame(X.to_dict("list")), y)
        assert_array_equal(model.predict(QUERIES), expected)


def test_n_jobs_applies_to_indexes_without_refit():
    model = AutoRegressor().fit(*make_dataset(50))
    for n_jobs in (None, 2):
        predictors = model._get_state().ensemble.predictors
        assert {predictor.index.n_jobs for predictor in predictors} == {n_jobs}
        model.set_params(n_jobs=2)


@pytest.mark.parametrize("scale", [2.0**-660, 2.0**660])
def test_predictions_are_scale_invariant(dataset, regressor, scale):
    def rescale_columns(frame):
        return frame.assign(a=frame.a * scale, b=frame.b / scale)

    X, y = dataset
    model = AutoRegressor().fit(rescale_columns(X), y * scale)
    actual = model.predict_interval(rescale_columns(QUERIES)) / scale
    assert_allclose(actual, regressor.predict_interval(QUERIES), atol=1e-3)


def test_model_round_trips_through_file_and_pickle(dataset, regressor, tmp_path):
    X, y = dataset
    classifier = AutoClassifier().fit(X, to_labels(y))
    for model, method in ((regressor, "predict_interval"), (classifier, "predict_proba")):
        nearkin.save(model, tmp_path / "model")
        for restored in (nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(getattr(restored, method)(QUERIES), getattr(model, method)(QUERIES))
            assert restored.explain(QUERIES[:2]) == model.explain(QUERIES[:2])


def test_inconsistent_stored_fields_raise_value_error(regressor):
    ensemble = regressor._get_state().ensemble
    for invalid in (
        replace(ensemble, row_order=ensemble.row_order + 1),
        replace(ensemble, row_order=ensemble.row_order.astype(np.uint64)),
        replace(ensemble, raw_columns=ensemble.raw_columns.take_rows(slice(5))),
        replace(ensemble.predictors[0], k=64, kriging_noise=1.0),
        replace(ensemble.metric, projection=np.eye(99)),
    ):
        with pytest.raises(ValueError, match="must"):
            check_fields(invalid)


def test_partial_fit_adds_class_and_keeps_metric(dataset):
    X, y = dataset
    model = AutoClassifier().fit(X, to_labels(y))
    expected_points = model.embed(QUERIES)
    new_rows = QUERIES.iloc[[0] * 40]
    model.partial_fit(new_rows, ["extra"] * 40, classes=["none yet"])
    assert model.classes_.tolist() == ["extra", "high", "low", "middle", "none yet"]
    assert_array_equal(model.embed(QUERIES), expected_points)
    explanation = model.explain(new_rows[:1])[0]
    assert explanation.prediction == explanation.neighbors[0].target == "extra"
    assert explanation.neighbors[0].row >= len(y)


def test_partial_fit_beyond_global_kriging_limit_improves_score():
    test_set = make_dataset(1000, seed=2)
    model = AutoRegressor().fit(*make_dataset(200))
    initial_score = model.score(*test_set)
    assert model.partial_fit(*make_dataset(2000, seed=3)).score(*test_set) > initial_score


def test_failed_partial_fit_keeps_previous_model(regressor):
    expected = regressor.predict(QUERIES)
    for X, y in ((QUERIES, [np.nan] * 30), (QUERIES, [1]), (QUERIES.assign(b=np.inf), [1] * 30)):
        with pytest.raises(ValueError, match=r"NaN|inconsistent|infinity"):
            regressor.partial_fit(X, y)
    assert_array_equal(regressor.predict(QUERIES), expected)


def test_concurrent_predict_never_sees_partial_update():
    model = AutoRegressor().fit(*make_dataset(1300))
    reference = pickle.loads(pickle.dumps(model))
    updates = [(QUERIES, np.full(30, step)) for step in range(6)]
    with ThreadPoolExecutor(1) as pool:
        actual = pool.map(lambda _: model.predict(QUERIES).tobytes(), range(20))
        for update in updates:
            model.partial_fit(*update)
    expected = {reference.predict(QUERIES).tobytes()}
    expected |= {reference.partial_fit(*update).predict(QUERIES).tobytes() for update in updates}
    assert set(actual) <= expected


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n_samples", [2, 3, 5, 40])
def test_degenerate_tables_give_valid_predictions(n_samples):
    X = np.arange(n_samples * 2.0).reshape(n_samples, 2)
    single_class = AutoClassifier().fit(X, ["only"] * n_samples)
    assert single_class.predict_proba(X + 1e300).tolist() == [[1]] * n_samples
    constant_target = AutoRegressor().fit(X, [7] * n_samples)
    assert_allclose(constant_target.predict(-X), 7)
    constant_features = AutoRegressor().fit(np.ones((n_samples, 2)), np.arange(n_samples))
    assert 0 <= constant_features.predict(X[:1])[0] < n_samples
    singleton_class = AutoClassifier().fit(X, ["first"] + ["rest"] * (n_samples - 1))
    assert singleton_class.predict(X[-1:]).tolist() == ["rest"]
    assert singleton_class.predict_proba(X[:1])[0, 0] > singleton_class.predict_proba(X[-1:])[0, 0]


def test_too_few_held_out_rows_give_infinite_interval():
    model = AutoRegressor().fit([[1], [2], [3]], [1, 2, 3])
    with pytest.warns(UserWarning, match="too few"):
        assert model.predict_interval([[2]]).tolist() == [[-np.inf, np.inf]]


def test_errors_name_cause(regressor):
    with pytest.raises(ValueError, match=r'"price".*row 1'):
        clone(regressor).fit(QUERIES[:2], pl.Series("price", [1.0, None]))
    with pytest.raises(ValueError, match=r'"grade".*row 1'):
        AutoClassifier().fit(QUERIES[:2], pd.Series(["a", None], name="grade"))
    with pytest.raises(ValueError, match=r'lacks.*"town"'):
        regressor.predict(QUERIES.drop(columns="town"))
    with pytest.raises(ValueError, match="between 0 and 1"):
        regressor.predict_interval(QUERIES, coverage=90)
    with pytest.raises(ValueError, match="above 0"):
        AutoClassifier(class_weight={0: 0}).fit(QUERIES[:2], [0, 1])


@pytest.mark.parametrize("estimator", [AutoClassifier(), AutoRegressor()], ids=repr)
def test_estimator_checks(estimator):
    check_estimator(estimator, on_skip=None)
