import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import metrics, neighbors
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import KNeighborsClassifierCV, KNeighborsRegressorCV

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 3))
TARGETS = X[:, 0] + rng.normal(size=30)


def compute_reference_scores(model, cls, score_function, y, groups=None, method="predict"):
    """Score each of the model's candidates by refitting `cls` without each row or group."""
    splitter = LeaveOneOut() if groups is None else LeaveOneGroupOut()
    candidates = zip(model.cv_results_["n_neighbors"], model.cv_results_["weights"], strict=True)
    estimators = (cls(k, weights=weights) for k, weights in candidates)
    return [
        score_function(
            y, cross_val_predict(estimator, X, y, groups=groups, cv=splitter, method=method)
        )
        for estimator in estimators
    ]


@pytest.mark.parametrize(
    ("scoring", "score_function", "method"),
    [
        (None, metrics.accuracy_score, "predict"),
        ("balanced_accuracy", metrics.balanced_accuracy_score, "predict"),
        ("roc_auc", lambda y, y_proba: metrics.roc_auc_score(y, y_proba[:, 1]), "predict_proba"),
        (lambda model, X, y: model.score(X, y), metrics.accuracy_score, "predict"),
    ],
)
def test_classifier_scores_match_leave_one_out(scoring, score_function, method):
    y = np.where(TARGETS > 0, "up", "down")
    model = KNeighborsClassifierCV([2, 5], scoring=scoring).fit(X, y)
    expected = compute_reference_scores(
        model, neighbors.KNeighborsClassifier, score_function, y, method=method
    )
    assert_allclose(model.cv_results_["score"], expected)
    assert model.best_score_ == pytest.approx(max(expected))


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    ("scoring", "score_function"),
    [
        (None, metrics.r2_score),
        ("neg_mean_absolute_error", lambda y, y_pred: -metrics.mean_absolute_error(y, y_pred)),
    ],
)
def test_regressor_scores_match_leave_one_group_out(n_outputs, scoring, score_function):
    y = TARGETS if n_outputs == 1 else np.c_[TARGETS, TARGETS**2]
    groups = np.array(list("abcde") * 6)
    model = KNeighborsRegressorCV(4, scoring=scoring).fit(X, y, groups=groups)
    expected = compute_reference_scores(
        model, neighbors.KNeighborsRegressor, score_function, y, groups
    )
    assert_allclose(model.cv_results_["score"], expected)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_distance_and_vote_ties_break_as_in_predict(n_outputs):
    rng = np.random.default_rng(1)
    rows = rng.integers(0, 5, (200, 3))
    y = rng.integers(0, 4, (200, n_outputs)).squeeze()
    results = KNeighborsClassifierCV(12).fit(rows, y).cv_results_
    for k, weights, score in zip(*results.values(), strict=True):
        predictions = nearkin.KNeighborsClassifier(k, weights=weights).fit(rows, y).predict(None)
        assert score == (predictions == y).reshape(200, -1).all(axis=1).mean()


def test_groups_prevent_leakage_between_duplicates():
    rows = X.repeat(3, axis=0)
    y = np.tile([0, 1], 15).repeat(3)
    assert KNeighborsClassifierCV().fit(rows, y, groups=np.arange(len(y))).best_score_ == 1
    assert KNeighborsClassifierCV().fit(rows, y, np.arange(30).repeat(3)).best_score_ < 0.8


def test_score_tie_goes_to_smallest_odd_k():
    rows = np.r_[:10, 100:110][:, None]
    model = KNeighborsClassifierCV([7, 2, 4, 5]).fit(rows, np.repeat([0, 1], 10))
    assert (model.n_neighbors_, model.weights_) == (5, "uniform")


def test_k_is_limited_to_rows_outside_largest_group():
    model = KNeighborsRegressorCV(99, weights="distance").fit(X, TARGETS, groups=np.arange(30) < 20)
    assert model.cv_results_["n_neighbors"].tolist() == list(range(1, 11))


def test_single_class_and_singleton_class():
    assert KNeighborsClassifierCV().fit(X, ["a"] * 30).best_score_ == 1
    assert KNeighborsClassifierCV().fit(X, ["a"] * 29 + ["b"]).best_score_ == 29 / 30


def test_constant_target():
    assert KNeighborsRegressorCV().fit(X, np.ones(30)).best_score_ == 1


def test_selection_survives_partial_fit_and_save(tmp_path):
    model = KNeighborsRegressorCV().partial_fit(X[:20], TARGETS[:20])
    selected_k = model.n_neighbors_
    assert selected_k == KNeighborsRegressorCV().fit(X[:20], TARGETS[:20]).n_neighbors_
    nearkin.save(model.partial_fit(X[20:], TARGETS[20:]), tmp_path / "model")
    reference = neighbors.KNeighborsRegressor(selected_k, weights=model.weights_).fit(X, TARGETS)
    assert_allclose(nearkin.load(tmp_path / "model").predict(X + 0.1), reference.predict(X + 0.1))


def test_first_partial_fit_applies_classes_and_sample_weight():
    model = KNeighborsClassifierCV([1]).partial_fit(
        [[0], [1], [5]], [0, 1, 1], classes=[0, 1, 2], sample_weight=[0, 1, 1]
    )
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]


def test_feature_names_are_recorded():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KNeighborsRegressorCV().fit(frame, pd.Series(TARGETS))
    assert_array_equal(model.feature_names_in_, list("abc"))
    with pytest.raises(ValueError, match=r"(?s)missing.*c"):
        model.predict(frame[["a", "b"]])


@pytest.mark.parametrize(
    ("params", "groups", "message"),
    [
        ({"ks": [3, 30]}, None, "from 1 to 29"),
        ({"ks": [0]}, None, "from 1 to 29"),
        ({"ks": [1.5]}, None, "must be integers"),
        ({"ks": []}, None, "must be integers"),
        ({"weights": ["nearest"]}, None, "one or both"),
        ({"scoring": "best"}, None, "not a valid scoring"),
        ({"scoring": lambda *_: np.nan}, None, "NaN for every k"),
        ({}, [1] * 30, "one group"),
        ({}, [1, 2], "each of 30 rows"),
        ({}, [1] * 29 + [np.nan], "row 29"),
        ({}, ["a"] * 29 + [None], "none missing"),
    ],
)
def test_failed_first_fit_raises_and_leaves_estimator_unfitted(params, groups, message):
    model = KNeighborsRegressorCV(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, TARGETS, groups=groups)
    with pytest.raises(NotFittedError):
        model.predict(X)


@parametrize_with_checks([KNeighborsClassifierCV(), KNeighborsRegressorCV(5)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("input_format", ["dense", "sparse", "precomputed"])
@pytest.mark.parametrize("estimator_class", [KNeighborsClassifierCV, KNeighborsRegressorCV])
def test_copies_are_held_out_together(estimator_class, input_format):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 40))
    y = X[:, 0] + rng.normal(size=150)
    y = y > 0 if estimator_class is KNeighborsClassifierCV else y
    rows = rng.permutation(np.tile(np.arange(150), 2))
    X, y = X[rows], y[rows]
    expected = estimator_class().fit(X, y, groups=rows).cv_results_["score"]
    if input_format == "precomputed":
        model = estimator_class(metric="precomputed").fit(cdist(X, X), y)
    else:
        model = estimator_class().fit(csr_array(X) if input_format == "sparse" else X, y)
    np.testing.assert_allclose(model.cv_results_["score"], expected)


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_row_with_many_copies_counts_once_in_score(scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, 0] + rng.normal(size=300) > 0
    rows = np.r_[:300, np.full(900, 5)]
    actual = KNeighborsClassifierCV(1, scoring=scoring).fit(X[rows], y[rows]).best_score_
    assert actual == KNeighborsClassifierCV(1, scoring=scoring).fit(X, y).best_score_


def test_chance_repeats_are_held_out_singly():
    X = np.random.default_rng(0).integers(0, 4, (400, 3))
    y = X.sum(axis=1) % 2
    assert KNeighborsClassifierCV().fit(X, y).best_score_ > 0.98


@pytest.mark.parametrize("copy_count", [2, 35])
@pytest.mark.parametrize("estimator_class", [KNeighborsClassifierCV, KNeighborsRegressorCV])
def test_near_copies_are_held_out_together(estimator_class, copy_count):
    rng = np.random.default_rng(0)
    rows = np.tile(np.arange(150), copy_count)
    X = rng.normal(size=(150, 8))[rows] + rng.normal(0, 0.005, (len(rows), 8))
    y = rng.normal(size=150)[rows]
    y = y > 0 if estimator_class is KNeighborsClassifierCV else y
    expected = estimator_class().fit(X, y, groups=rows).best_score_
    assert expected < 0.7
    assert estimator_class().fit(X, y).best_score_ == pytest.approx(expected, abs=0.05)
