"""Exported searches against the estimators that they came from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from nearkin import (
    KNNN,
    CondensedClassifier,
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    LocalOutlierFactor,
    Mahalanobis,
    Minkowski,
    NeighborhoodComponentsAnalysis,
    ProtoNNClassifier,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    Tree,
)

BAD_ROW = -1001
NO_NEIGHBORS = -1003
CLASSIFIERS = {
    "standard": make_pipeline(StandardScaler(), KNeighborsClassifier(4)),
    "whitened": make_pipeline(RobustScaler(), PCA(3, whiten=True), KNeighborsClassifier(p=1)),
    "nca": make_pipeline(
        NeighborhoodComponentsAnalysis(2), KNeighborsClassifier(weights="distance")
    ),
    "selected": make_pipeline(MaxAbsScaler(), SelectKBest(k=3), KNeighborsClassifier(p=np.inf)),
    "cosine": make_pipeline(
        MinMaxScaler((-1, 2)), KNeighborsClassifier(metric="cosine", weights="distance")
    ),
    "correlation": KNeighborsClassifier(metric="correlation", algorithm="ball_tree"),
    "squared": KNeighborsClassifier(metric="sqeuclidean", weights="distance"),
    "minkowski": KNeighborsClassifier(metric=Minkowski(30, [1, 0, 2, 9, 1]), weights="distance"),
    "mahalanobis": KNeighborsClassifier(metric=Mahalanobis(np.eye(5) + 0.5)),
    "radius": RadiusNeighborsClassifier(3, weights="distance", outlier_label="most_frequent"),
    "condensed": make_pipeline("passthrough", make_pipeline(CondensedClassifier())),
    "cross_validated": KNeighborsClassifierCV(9),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_float32_classifier_matches_probabilities(name, make_blobs, predict_in_c):
    X, y, queries = make_blobs()
    model = CLASSIFIERS[name].fit(X, y)
    actual = predict_in_c(model, queries, number_type="float32")
    assert_array_equal(model.classes_[actual.statuses], model.predict(queries))
    assert_allclose(actual.values, model.predict_proba(queries), atol=1e-3)


@pytest.mark.parametrize("name", ["standard", "whitened", "cosine", "radius"])
def test_reported_agreement_matches_compiled_code(name, make_blobs, predict_in_c):
    X, y, queries = make_blobs(n_samples=1500)
    model = CLASSIFIERS[name].fit(X, y)
    actual = predict_in_c(model, queries, number_type="uint8", validation=queries)
    agreement = np.mean(model.classes_[actual.statuses] == model.predict(queries))
    assert 0.95 < agreement < 1
    assert actual.export.agreement == pytest.approx(agreement, abs=1 / 1500)


def test_uint8_is_exact_for_integer_data_with_ties_and_out_of_range_queries(predict_in_c):
    X, y = load_digits(return_X_y=True)
    model = KNeighborsClassifier(4).fit(X[:900], y[:900])
    queries = np.vstack([X[900:], X[900:1100] * 3 - 9, X[900:1100] + 0.0625 * (X[:200] % 3)])
    actual = predict_in_c(model, queries, flags=["-O2"])
    assert actual.export.number_type == "uint8"
    assert_array_equal(actual.statuses, model.predict(queries))
    assert_allclose(actual.values, model.predict_proba(queries))


@pytest.mark.parametrize(("outlier", "expected_type"), [(1e3, "uint16"), (1e7, "float32")])
def test_outlier_selects_larger_number_type(outlier, expected_type, make_blobs, predict_in_c):
    X, y, queries = make_blobs(n_samples=1000)
    X[0, 0] = outlier
    model = KNeighborsClassifier(1).fit(X, y)
    actual = predict_in_c(model, queries)
    assert actual.export.number_type == expected_type
    assert np.mean(model.classes_[actual.statuses] == model.predict(queries)) >= 0.995


def test_predictions_are_scale_invariant_within_float32_range(make_blobs, predict_in_c):
    X, y, queries = make_blobs()
    for scale in (1e-30, 1e30):
        model = KNeighborsClassifier(weights="distance").fit(X * scale, y)
        actual = predict_in_c(model, queries * scale, number_type="float32")
        assert_array_equal(model.classes_[actual.statuses], model.predict(queries * scale))
        assert_allclose(actual.values, model.predict_proba(queries * scale), atol=1e-4)


def test_radius_includes_boundary_and_neighborhood_may_be_empty(predict_in_c):
    X = [[0, 0], [3, 4], [3, 4]]
    y = ["a", "b", "b"]
    queries = [[0, 0], [-1, 0], [50, 50]]
    actual = predict_in_c(RadiusNeighborsClassifier(5).fit(X, y), queries)
    assert actual.statuses.tolist() == [1, 0, NO_NEIGHBORS]

    model = RadiusNeighborsClassifier(5, weights="distance", outlier_label="?").fit(X, y)
    actual = predict_in_c(model, queries)
    assert actual.statuses.tolist() == [0, 0, 2]
    assert actual.values.tolist() == [[1, 0], [1, 0], [0, 0]]


def test_zero_sample_has_cosine_distance_one(predict_in_c):
    model = KNeighborsClassifier(1, metric="cosine").fit([[1, 0], [0, 0], [1, 1]], [0, 1, 2])
    queries = [[3, 0.1], [-0.1, 1], [-1, 0.1], [0, 0]]
    actual = predict_in_c(model, queries, number_type="float32")
    assert actual.statuses.tolist() == [*model.predict(queries[:3]), BAD_ROW] == [0, 2, 1, BAD_ROW]


@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (KNeighborsRegressor(3), {}),
        (make_pipeline(PCA(3), KNeighborsRegressor(weights="distance")), {"samples": "file"}),
        (RadiusNeighborsRegressor(3), {"tree": Tree(), "number_type": "float32"}),
        (KNeighborsRegressorCV(), {"number_type": "float32"}),
    ],
)
def test_regressor_matches_predictions(model, options, make_blobs, predict_in_c):
    X, _, queries = make_blobs()
    model.fit(X, X[:, :2] * [1, 1e30] if options else X[:, 0])
    expected = model.predict(queries).reshape(len(queries), -1)
    actual = predict_in_c(model, queries, **options)
    has_no_neighbors = np.isnan(expected[:, 0])
    assert_array_equal(actual.statuses, np.where(has_no_neighbors, NO_NEIGHBORS, 0))
    assert np.isclose(actual.values, expected, rtol=1e-3)[~has_no_neighbors].mean() >= 0.995


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)), {}),
        (LocalOutlierFactor(5, metric="cosine", novelty=True), {"samples": "file"}),
        (KNNN(set_size=3), {}),
        (make_pipeline(StandardScaler(), KNNN(set_size=4, distance_function="euclidean", p=1)), {}),
    ],
)
def test_detector_matches_scores_of_inliers_and_outliers(model, options, make_blobs, predict_in_c):
    X, _, queries = make_blobs(n_features=7)
    outliers = np.s_[::3]
    queries[outliers] *= 20
    actual = predict_in_c(model.fit(X), queries, **options)
    assert not actual.statuses.any()
    is_close = np.isclose(actual.values[:, 0], -model.score_samples(queries), rtol=0.01)
    assert np.delete(is_close, outliers).mean() >= 0.99
    assert is_close[outliers].mean() >= 0.9


def test_knnn_detects_change_in_constant_feature(make_blobs, predict_in_c):
    X, _, queries = make_blobs()
    X[:, 2] = queries[:, 2] = 0.3
    queries[0, 2] = 0.301
    model = KNNN(distance_function="euclidean").fit(X)
    scores = predict_in_c(model, queries, number_type="float32").values[:, 0]
    assert scores[0] == np.finfo(np.float32).max
    assert_allclose(scores[1:], model.predict(queries[1:]), rtol=1e-3)


@pytest.mark.parametrize("distance_function", ["euclidean", "cosine"])
def test_knnn_does_not_amplify_rounding_of_binary_feature(
    distance_function, make_blobs, predict_in_c
):
    X, _, queries = make_blobs()
    for array in (X, queries):
        array[:, 2] = np.where(array[:, 2] > 2, 30.7, -0.1)  # Constant in each neighborhood.
    model = KNNN(distance_function=distance_function, p=1).fit(X)
    actual = predict_in_c(model, queries, validation=queries)
    agreement = np.isclose(actual.values[:, 0], model.predict(queries), rtol=0.01).mean()
    assert agreement > 0.99
    assert actual.export.agreement == pytest.approx(agreement, abs=0.004)


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(weights="distance", algorithm="ball_tree"),
        make_pipeline(PCA(3), KNeighborsRegressor(metric="cosine", weights="distance")),
        make_pipeline(StandardScaler(), LocalOutlierFactor(p=3, algorithm="kd_tree")),
        KNNN(),
        ProtoNNClassifier(512),
    ],
)
def test_extreme_input_gives_error_code_or_finite_output(model, make_blobs, predict_in_c):
    X, y, queries = make_blobs(n_samples=100)
    model.fit(X * 1e-3, np.unique(y, return_inverse=True)[1])
    extreme_values = [np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 1e19, 2.0**30, 1e-45, 32768]
    rng = np.random.default_rng(0)
    is_replaced = rng.random(queries.shape) < 0.4
    queries = np.where(is_replaced, rng.choice(extreme_values, queries.shape), queries)
    actual = predict_in_c(model, queries, number_type="uint8", flags=["-O1"])
    is_finite = np.isfinite(queries).all(axis=1)
    assert (actual.statuses[~is_finite] == BAD_ROW).all()
    assert np.isin(actual.statuses[is_finite], [0, 1, 2]).all()
    assert np.isfinite(actual.values).all()


@pytest.mark.parametrize("X", [[[7.0]], [[1.0, 2.0]] * 3, [[0.0], [1e-20]]])
def test_degenerate_training_set(X, predict_in_c):
    model = KNeighborsClassifier(1, algorithm="kd_tree").fit(X, np.arange(len(X)))
    assert_array_equal(predict_in_c(model, X).statuses, model.predict(X))
