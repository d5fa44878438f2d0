"""With metadata routing enabled, `sample_weight` goes where it goes in scikit-learn's classes."""

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 2))
y = (X[:, 0] + rng.normal(size=90) > 0).astype(int)
WEIGHTS = rng.exponential(size=90)
SUPERVISED_PARAMS = {
    "KNeighborsClassifier": {},
    "KNeighborsRegressor": {},
    "RadiusNeighborsClassifier": {"radius": 2.5},
    "RadiusNeighborsRegressor": {"radius": 2.5},
}
parametrize_supervised = pytest.mark.parametrize("name", SUPERVISED_PARAMS)


@pytest.fixture(autouse=True)
def enable_metadata_routing():
    with config_context(enable_metadata_routing=True):
        yield


def make_scaled_pipeline(estimator):
    return make_pipeline(StandardScaler().set_fit_request(sample_weight=True), estimator)


def make_pipelines(name):
    """Return pipelines that end in nearkin's estimator and in scikit-learn's."""
    return [
        make_scaled_pipeline(getattr(library, name)(**SUPERVISED_PARAMS[name]))
        for library in (nearkin, sklearn.neighbors)
    ]


@parametrize_supervised
@pytest.mark.parametrize("auto_requests", [True, False])
def test_fit_ignores_weights_requested_by_scaler(name, auto_requests):
    with config_context(enable_metadata_auto_requests=auto_requests):
        actual, expected = (
            pipeline.fit(X, y, sample_weight=WEIGHTS).predict(X)
            for pipeline in make_pipelines(name)
        )
    assert_allclose(actual, expected)


@parametrize_supervised
def test_score_matches_sklearn(name):
    actual, expected = (
        pipeline.fit(X, y).score(X, y, sample_weight=WEIGHTS) for pipeline in make_pipelines(name)
    )
    assert actual == pytest.approx(expected)


@parametrize_supervised
def test_cross_validate_matches_sklearn(name):
    actual, expected = (
        cross_validate(pipeline, X, y, params={"sample_weight": WEIGHTS}, error_score="raise")
        for pipeline in make_pipelines(name)
    )
    assert_allclose(actual["test_score"], expected["test_score"])


@parametrize_supervised
def test_grid_search_matches_sklearn(name):
    grid = {f"{name.lower()}__p": [1, 2]}
    actual, expected = (
        GridSearchCV(pipeline, grid, error_score="raise").fit(X, y, sample_weight=WEIGHTS)
        for pipeline in make_pipelines(name)
    )
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@parametrize_supervised
def test_set_fit_request_routes_weights_to_estimator(name):
    estimator = getattr(nearkin, name)(**SUPERVISED_PARAMS[name])
    pipeline = make_scaled_pipeline(estimator.set_fit_request(sample_weight=True))
    actual = pipeline.fit(X, y, sample_weight=WEIGHTS).predict(X)
    scaled = pipeline[0].transform(X)
    assert_array_equal(actual, estimator.fit(scaled, y, WEIGHTS).predict(scaled))
    assert not np.array_equal(actual, estimator.fit(scaled, y).predict(scaled))


@pytest.mark.parametrize(
    "cls",
    [nearkin.KNeighborsClassifierCV, nearkin.KNeighborsRegressorCV, nearkin.CondensedClassifier],
)
def test_estimators_without_counterpart_accept_routed_weights(cls):
    results = cross_validate(
        make_scaled_pipeline(cls()), X, y, params={"sample_weight": WEIGHTS}, error_score="raise"
    )
    assert np.isfinite(results["test_score"]).all()


def test_cross_validated_fit_can_request_only_groups():
    model = nearkin.KNeighborsClassifierCV().set_fit_request(groups=True)
    assert model.get_metadata_routing().fit.requests == {"groups": True}


def test_dbscan_receives_weights_as_in_sklearn():
    actual, expected = (
        make_scaled_pipeline(library.DBSCAN(0.4)).fit_predict(X, sample_weight=WEIGHTS)
        for library in (nearkin, sklearn.cluster)
    )
    assert_array_equal(actual, expected)
