import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine, make_classification
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import ProtoNNClassifier, export_c, load, save
from nearkin.estimators.protonn import training


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(training, "MIN_STEPS", 20)


@parametrize_with_checks([ProtoNNClassifier(600)])
def test_estimator_checks(estimator, check, short_training):
    check(estimator)


@given(st.integers(60, 3000), st.integers(1, 300), st.integers(1, 12), st.booleans())
def test_exported_arrays_fit_any_budget(
    tmp_path_factory, max_bytes, n_features, n_classes, is_homogeneous
):
    rng = np.random.default_rng(max_bytes)
    y = np.arange(400) % n_classes
    X = rng.normal(size=(400, n_features)) + rng.normal(size=(n_classes, n_features))[y] / 3
    X *= 1 if is_homogeneous else 10.0 ** rng.integers(-3, 3, n_features)
    labels = np.char.add("clàss ", y.astype(str))
    model = ProtoNNClassifier(max_bytes)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(training, "MAX_STEPS", 2)
        try:
            model.fit(X, labels)
        except ValueError as error:
            min_bytes = int(re.search(r"Use max_bytes=(\d+) or more", str(error))[1])
            assert min_bytes > max_bytes
            model.set_params(max_bytes=min_bytes).fit(X, labels)
    export = export_c(model, tmp_path_factory.getbasetemp() / "budget", validation=X[:9])
    assert export.table_bytes <= model.max_bytes


def test_two_kilobyte_digits_model_is_accurate_and_round_trips(tmp_path):
    X, y = load_digits(return_X_y=True)
    model = ProtoNNClassifier(2048).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.96
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_input_scaling_tolerates_outlier_and_extreme_magnitudes(scale):
    X, y = load_wine(return_X_y=True)
    X[0, 12] = 1e9
    model = ProtoNNClassifier(512).fit(X[::2] * scale, y[::2])
    assert model.score(X[1::2] * scale, y[1::2]) > 0.92


def test_small_budget_selects_informative_features():
    X, y = make_classification(
        2000, 200, n_informative=3, n_redundant=0, shuffle=False, random_state=0
    )
    model = ProtoNNClassifier(512).fit(X[::2], y[::2])
    assert {0, 1, 2} & set(model.prototypes_.feature_indices)
    assert model.score(X[1::2], y[1::2]) > 0.8


def test_save_rejects_out_of_range_feature_indices(short_training, tmp_path):
    model = ProtoNNClassifier().fit(*load_wine(return_X_y=True))
    prototypes = model.prototypes_
    model.prototypes_ = prototypes._replace(feature_indices=prototypes.feature_indices + 1)
    with pytest.raises(ValueError, match=r"columns must be in \[0, 13\)"):
        save(model, tmp_path / "model")


def test_failed_fit_keeps_previous_model(short_training):
    X, y = load_wine(return_X_y=True)
    model = ProtoNNClassifier(400).fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match="max_bytes=10 cannot hold"):
        model.set_params(max_bytes=10).fit(X[:, :5], y)
    assert_array_equal(model.predict_proba(X), expected)


def test_probabilities_match_reference_on_quantized_parameters(short_training):
    X, y = load_wine(return_X_y=True)
    classifier = ProtoNNClassifier(400).fit(X, y)
    model = classifier.prototypes_
    inputs = np.round((X[:, model.feature_indices] - model.input_centers) * model.input_scales)
    projected = np.round(inputs @ model.projection.T * model.output_scales + model.output_offsets)
    penalties = float(model.penalty_step) * model.penalties
    weights = np.exp(-model.gamma * (cdist(projected, model.points, "sqeuclidean") + penalties))
    expected = weights @ np.eye(3)[model.prototype_labels] / weights.sum(axis=1, keepdims=True)
    # The device rounds in single precision, so a value near a half may round the other way.
    assert np.isclose(classifier.predict_proba(X), expected, atol=1e-9).all(axis=1).mean() > 0.95
