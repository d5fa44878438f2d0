"""The scikit-learn conventions that every drop-in estimator follows."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
import sklearn.neighbors
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

ESTIMATORS = [
    nearkin.NearestNeighbors(),
    nearkin.KNeighborsClassifier(),
    nearkin.KNeighborsRegressor(),
    nearkin.RadiusNeighborsClassifier(),
    nearkin.RadiusNeighborsClassifier(outlier_label="most_frequent"),
    nearkin.RadiusNeighborsRegressor(),
    nearkin.KNeighborsTransformer(),
    nearkin.RadiusNeighborsTransformer(),
    nearkin.LocalOutlierFactor(),
    nearkin.LocalOutlierFactor(novelty=True),
    nearkin.DBSCAN(),
    nearkin.KNeighborsClassifier(metric="precomputed"),
]
X, y = load_iris(return_X_y=True)
FEATURE_NAMES = ["a", "b", "c", "d"]


def get_expected_failures(estimator):
    weight_checks = [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ]
    reasons = {}
    if isinstance(estimator, nearkin.KNeighborsClassifier | nearkin.KNeighborsRegressor):
        reasons = dict.fromkeys(weight_checks, "A weighted row is one neighbor, not several.")
    if getattr(estimator, "outlier_label", "") is None:
        reasons = dict.fromkeys(weight_checks, "Some of their queries have no neighbors.")
    if estimator.metric == "precomputed":
        reasons["check_estimators_nan_inf"] = "Its queries also have the wrong number of columns."
    return reasons


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        *sorted({type(estimator).__name__ for estimator in ESTIMATORS}),
        "kneighbors_graph",
        "radius_neighbors_graph",
    ],
)
def test_parameters_and_defaults_match_sklearn(name):
    def list_parameters(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]

    actual = [parameter for parameter in list_parameters(nearkin) if parameter[0] != "recall"]
    assert actual == list_parameters(sklearn.cluster if name == "DBSCAN" else sklearn.neighbors)


def test_grid_search_over_pipeline_matches_sklearn():
    rows = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    grid = {"kneighborsclassifier__n_neighbors": [1, 7], "kneighborsclassifier__p": [1, 2]}
    actual, expected = (
        GridSearchCV(make_pipeline(StandardScaler(), library.KNeighborsClassifier()), grid)
        .fit(rows, y)
        .cv_results_["mean_test_score"]
        for library in (nearkin, sklearn.neighbors)
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_preserves_feature_names(output):
    frame = pd.DataFrame(X, columns=FEATURE_NAMES)
    model = make_pipeline(StandardScaler(), nearkin.KNeighborsClassifier(1))
    model.set_output(transform=output).fit(frame, y)
    assert model[-1].feature_names_in_.tolist() == FEATURE_NAMES
    assert_array_equal(model.predict(frame), y)


@pytest.mark.parametrize("library", [pd, pl])
def test_queries_must_have_fitted_feature_names(library):
    frame = library.DataFrame(dict(zip(FEATURE_NAMES, X.T, strict=True)))
    model = nearkin.KNeighborsClassifier(1).fit(frame, library.Series(y.astype(str).tolist()))
    assert model.predict(frame[:1]).tolist() == ["0"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[FEATURE_NAMES[::-1]])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X[:1])


def test_sparse_frame_of_distances_is_read_as_graph():
    frame = pd.DataFrame([[0, 0, 7.0], [0, 0, 3], [7, 3, 0]], columns=FEATURE_NAMES[:3])
    graph = frame.astype(pd.SparseDtype(float, 0))
    model = nearkin.NearestNeighbors(n_neighbors=1, metric="precomputed").fit(graph)
    assert model.kneighbors(graph)[1].tolist() == [[2], [2], [1]]


@pytest.mark.parametrize("metric", ["minkowski", "canberra", "nan_euclidean"])
@pytest.mark.parametrize(
    "estimator",
    [
        nearkin.KNeighborsClassifier(),
        nearkin.RadiusNeighborsRegressor(),
        nearkin.LocalOutlierFactor(novelty=True),
    ],
    ids=repr,
)
def test_save_and_pickle_round_trip(estimator, metric, tmp_path):
    model = clone(estimator).set_params(metric=metric).fit(X, y)
    nearkin.save(model, tmp_path / "model")
    for restored in (nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict(X), model.predict(X))


def test_save_rejects_label_code_out_of_range(tmp_path):
    model = nearkin.KNeighborsClassifier().fit(X, y)
    model._get_state().labels.codes[7] = 3
    with pytest.raises((ValueError, TypeError), match=r"must be in \[0, 3\)"):
        nearkin.save(model, tmp_path / "model")


@pytest.mark.parametrize(
    "estimator",
    [
        *(estimator for estimator in ESTIMATORS if estimator.metric != "precomputed"),
        nearkin.KNeighborsClassifierCV(),
        nearkin.KNeighborsRegressorCV(),
        nearkin.CondensedClassifier(),
        nearkin.NeighborhoodComponentsAnalysis(max_iter=1),
    ],
    ids=repr,
)
def test_failed_refit_keeps_previous_state(estimator):
    model = clone(estimator).fit(X, y)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[np.nan], [0]], [0, 1])
    assert model.n_features_in_ == 4
    assert pickle.dumps(model) == expected
