import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import CondensedClassifier, load, save

METHODS = ["fast", "hart"]


@parametrize_with_checks([CondensedClassifier(method) for method in METHODS])
def test_estimator_checks(estimator, check):
    check(estimator)


@given(st.integers(0, 10**6), st.sampled_from(METHODS), st.sampled_from(["euclidean", "manhattan"]))
def test_training_rows_are_correct_unless_duplicates_conflict(seed, method, metric):
    rng = np.random.default_rng(seed)
    n_samples = rng.integers(25, 200)
    X = rng.integers(8, size=(n_samples, 2))  # Many ties.
    y = rng.integers(3, size=n_samples)
    model = CondensedClassifier(method, metric=metric).fit(X, y)
    is_duplicate = cdist(X, X) == 0
    assert (is_duplicate & (model.predict(X)[:, None] == y)).any(axis=1).all()


def test_hart_matches_sequential_reference():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 2)).round(2)
    y = (X[:, 0] + 0.3 * rng.normal(size=len(X)) > 0).astype(int)
    distances = cdist(X, X)
    expected = sorted(np.unique(y, return_index=True)[1])
    previous_count = 0
    while len(expected) > previous_count:
        previous_count = len(expected)
        for row in range(len(X)):
            nearest = expected[distances[row, expected].argmin()]
            if y[nearest] != y[row] and distances[row, nearest] > 0:
                expected = sorted([*expected, row])
    assert CondensedClassifier("hart").fit(X, y).sample_indices_.tolist() == expected


@pytest.mark.parametrize("method", METHODS)
def test_digits_are_condensed_without_losing_accuracy(method, tmp_path):
    X, y = load_digits(return_X_y=True)
    save(CondensedClassifier(method).fit(X[::2], y[::2]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert len(model.sample_indices_) < 150
    assert model.score(X[::2], y[::2]) == 1
    assert model.score(X[1::2], y[1::2]) > 0.93


def test_n_jobs_is_passed_to_fitted_estimator():
    model = CondensedClassifier().fit([[0], [1]], [0, 1]).set_params(n_jobs=1)
    assert model.estimator_.n_jobs == 1
