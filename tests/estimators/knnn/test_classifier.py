import pickle

import knnn
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import KNNN_class, KNNNClassifier

X, CLASS_INDICES = load_wine(return_X_y=True)
Y = np.array(["c", "a", "b"])[CLASS_INDICES]


def test_predictions_match_knnn():
    model = KNNNClassifier().fit(X[::2], Y[::2])
    reference = knnn.KNNNClassifier().fit(X[::2], Y[::2])
    assert_array_equal(model.classes_, ["a", "b", "c"])
    assert_array_equal(model.predict(X[1::2]), reference.predict(X[1::2]))
    assert_array_equal(model.predict_proba(X[1::2]), reference.predict_proba(X[1::2]))


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("return_neighbors", [True, False])
def test_calling_knnn_class_matches_knnn(metric, return_neighbors):
    model = KNNN_class(3, distance_function=metric).fit(X[::2], y=Y[::2])
    reference = knnn.KNNN_class(3, distance_function=metric).fit(X[::2], gt=Y[::2])
    outputs = model(X[1::2], return_neighbors)
    for actual, expected in zip(outputs, reference(X[1::2], return_neighbors), strict=True):
        assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("p", [1.0, 2.0])
@pytest.mark.parametrize(("class_name", "args"), [("KNNNClassifier", ()), ("KNNN_class", (3,))])
def test_float_p_matches_knnn_after_save_and_load(class_name, args, p, tmp_path):
    model = getattr(nearkin, class_name)(*args, p=p).fit(X[::2], Y[::2])
    reference = getattr(knnn, class_name)(*args, p=p).fit(X[::2], Y[::2])
    nearkin.save(model, tmp_path / "model")
    for actual in (model, nearkin.load(tmp_path / "model")):
        assert type(actual.p) is float
        assert_array_equal(actual.predict(X[1::2]), reference.predict(X[1::2]))


def test_tie_splits_the_vote_and_predicts_the_first_class():
    model = KNNNClassifier().fit(np.vstack([X[:9], X[:9], X[-9:]]), np.repeat([7, 2, 5], 9))
    assert_array_equal(model.predict_proba(X[:1]), [[0.5, 0, 0.5]])
    assert_array_equal(model.predict(X[:1]), [2])


def test_partial_fit_adds_a_new_class():
    model = KNNNClassifier(set_size=1).partial_fit(X[:100], Y[:100])
    model.partial_fit(X[100:], Y[100:])
    expected = KNNNClassifier(set_size=1).fit(X, Y).predict(X * 1.1)
    assert_array_equal(model.predict(X * 1.1), expected)


def test_partial_fit_does_not_mutate_the_previous_models():
    model = KNNNClassifier().fit(X[::2], Y[::2])
    old_models = model.models_
    expected = pickle.dumps(old_models)
    model.partial_fit(X[1::2], Y[1::2])
    assert pickle.dumps(old_models) == expected


def test_n_jobs_applies_to_each_model_without_refitting():
    model = KNNNClassifier(n_jobs=1).fit(X, Y).set_params(n_jobs=2)
    assert [class_model.index_.n_jobs for class_model in model.models_] == [2, 2, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "z"], "Class z has 1"), ([1, 1], "all (text|strings)"), (["a"], "2 and 1")],
)
def test_failed_partial_fit_changes_nothing(labels, message):
    model = KNNNClassifier().fit(X, Y)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[:2], labels)
    assert pickle.dumps(model) == expected


def test_invalid_input_is_reported():
    with pytest.raises(ValueError, match="number_of_classes is 2, but the labels hold 3"):
        KNNN_class(2).fit(X, Y)
    with pytest.raises(ValueError, match="passed twice"):
        KNNN_class(3).fit(X, Y, y=Y)
    X_with_nan = X.copy()
    X_with_nan[150, 4] = np.nan
    with pytest.raises(ValueError, match="row 150, column 4"):
        KNNNClassifier().fit(X_with_nan, Y)


@pytest.mark.parametrize("model", [KNNNClassifier(), KNNN_class(3)])
def test_grid_searched_pipeline_is_accurate_and_can_be_saved(model, tmp_path):
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__p": [1, 2]}, cv=3).fit(X, Y)
    assert search.best_score_ > 0.9
    nearkin.save(search.best_estimator_, tmp_path / "model")
    assert_array_equal(nearkin.load(tmp_path / "model").predict(X + 1), search.predict(X + 1))


@parametrize_with_checks([KNNNClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
