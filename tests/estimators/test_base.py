"""The lifecycle that all estimators share."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

import nearkin
from nearkin.estimators.base import Estimator, get_update_lock, is_rebuild_due
from nearkin.preprocessing.pretrained.base import PretrainedEncoder

X = np.random.default_rng(0).normal(size=(300, 6))
y = np.arange(300) % 3
TIMEOUT_SECONDS = 120
INCREMENTAL_ESTIMATORS = [
    nearkin.KNeighborsClassifier,
    nearkin.KNeighborsRegressor,
    nearkin.KNNN,
    nearkin.KNNNClassifier,
    nearkin.AnomalyDetector,
    nearkin.AutoRegressor,
]


def test_every_public_estimator_derives_from_base_class():
    classes = [getattr(nearkin, name) for name in nearkin.__all__]
    bases = Estimator, PretrainedEncoder
    assert [cls for cls in classes if hasattr(cls, "fit") and not issubclass(cls, bases)] == []


def test_rebuilds_have_constant_amortized_cost():
    rebuilt_rows = sum(size for size in range(1, 100_000) if is_rebuild_due(size, size + 1))
    assert 30 < rebuilt_rows / 100_000 < 40


@pytest.mark.parametrize("cls", INCREMENTAL_ESTIMATORS)
def test_update_blocks_neither_predictions_nor_other_models(cls):
    model = cls().fit(X, y)
    other = cls().fit(X, y)
    with ThreadPoolExecutor(1) as pool, get_update_lock(model):
        actual = pool.submit(model.predict, X[:3]).result(TIMEOUT_SECONDS)
        assert_array_equal(actual, pool.submit(other.predict, X[:3]).result(TIMEOUT_SECONDS))
        pool.submit(other.partial_fit, X[:9], y[:9]).result(TIMEOUT_SECONDS)


@pytest.mark.parametrize("cls", INCREMENTAL_ESTIMATORS)
def test_update_does_not_mutate_previous_state(cls):
    model = cls().fit(X, y)
    shallow_copy = copy.copy(model)
    expected = model.predict(X + 9)
    assert (model.partial_fit(X + 9, y + 3).predict(X + 9) != expected).any()
    assert_array_equal(shallow_copy.predict(X + 9), expected)


@pytest.mark.parametrize("method_name", ["fit", "partial_fit"])
@pytest.mark.parametrize("cls", INCREMENTAL_ESTIMATORS)
def test_failed_call_changes_nothing(cls, method_name):
    model = cls().fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=r"infinity|features"):
        getattr(model, method_name)(np.r_[X[:, :4], np.full((1, 4), np.inf)], np.r_[y, 0])
    assert model.n_features_in_ == 6
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("cls", [*INCREMENTAL_ESTIMATORS, nearkin.CondensedClassifier])
def test_n_jobs_applies_without_refitting(cls, monkeypatch):
    model = cls(n_jobs=1).fit(X, y)
    shallow_copy = copy.copy(model)
    n_jobs_used = set()
    search = nearkin.Index.search

    def record_search(index, *arguments, **options):
        n_jobs_used.add(index.n_jobs)
        return search(index, *arguments, **options)

    monkeypatch.setattr(nearkin.Index, "search", record_search)
    actual = model.set_params(n_jobs=3).predict(X)
    assert n_jobs_used == {3}
    n_jobs_used.clear()
    assert_array_equal(actual, shallow_copy.predict(X))
    assert n_jobs_used == {1}


def test_fitted_attribute_is_absent_before_fit_and_assignable_after():
    model = nearkin.LocalOutlierFactor(novelty=True)
    with pytest.raises(NotFittedError):
        _ = model.offset_
    assert not hasattr(model.fit(X), "feature_names_in_")
    model.offset_ = 0.0
    assert (model.predict(X) == -1).all()


def test_subclass_may_call_validate_data_before_fit():
    class ValidatingRegressor(nearkin.KNeighborsRegressor):
        def fit(self, X, y):
            validate_data(self, X, y)
            return super().fit(X, y)

    model = ValidatingRegressor().fit(pl.DataFrame(X, list("abcdef"), orient="row"), y)
    assert model.feature_names_in_.tolist() == list("abcdef")
    refitted = copy.copy(model.fit(X[:, :2], y))
    assert refitted.n_features_in_ == 2
    assert not hasattr(refitted, "feature_names_in_")


@pytest.mark.parametrize(
    "cls",
    [
        nearkin.AutoClassifier,
        nearkin.AutoRegressor,
        nearkin.KNNNClassifier,
        nearkin.ProtoNNClassifier,
    ],
)
def test_metadata_routing_passes_weights_to_scaler_and_score(cls):
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), cls())
        params = {"sample_weight": 1.0 + y}
        results = cross_validate(pipeline, X, y, cv=2, params=params, error_score="raise")
    assert np.isfinite(results["test_score"]).all()


def test_concurrent_search_never_sees_zero_weight_row():
    model = nearkin.KNeighborsClassifier(1).fit([[5]], [0])
    finished = threading.Event()

    def collect_neighbors():
        row_ids = {model.kneighbors([[0]])[1].item()}
        while not finished.is_set():
            row_ids.add(model.kneighbors([[0]])[1].item())
        return row_ids

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(collect_neighbors)
        for _ in range(500):
            model.partial_fit([[0]], [1], sample_weight=[0])
        finished.set()
    assert future.result() == {0}
