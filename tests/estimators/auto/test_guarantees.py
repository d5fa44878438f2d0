"""Coverage and held-out scores match those on new rows, with copies and after updates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoClassifier, AutoRegressor
from nearkin.estimators.auto.refit_schedule import RefitSchedule

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat the features")

ESTIMATOR_CLASSES = pytest.mark.parametrize("estimator_class", [AutoRegressor, AutoClassifier])


def make_dataset(estimator_class, n_samples, seed, is_discrete=False):
    rng = np.random.default_rng(seed)
    values = rng.integers(-2, 3, (n_samples, 3)) if is_discrete else rng.normal(size=(n_samples, 3))
    X = pd.DataFrame(values, columns=list("abc"))
    y = np.abs(X.a.to_numpy()) + X.b.to_numpy() + rng.normal(0, 0.6, n_samples)
    if not is_discrete:
        X["shop"] = [f"s{shop}" for shop in rng.integers(0, 40, n_samples)]
    return X, y if estimator_class is AutoRegressor else np.digitize(y, [0, 1.5, 3.5])


def assert_guarantees_hold(model, is_discrete=False):
    X, y = make_dataset(type(model), 2000, seed=99, is_discrete=is_discrete)
    if isinstance(model, AutoRegressor):
        low, high = model.predict_interval(X, coverage=0.9).T
        is_covered = (low <= y) & (y <= high)
    else:
        is_covered = model.predict_set(X, coverage=0.9)[np.arange(len(y)), y]
    assert is_covered.mean() == pytest.approx(0.9, abs=0.04)
    assert model.held_out_score_ == pytest.approx(model.score(X, y), abs=0.06)


@ESTIMATOR_CLASSES
@pytest.mark.parametrize("pattern", ["twice", "few_rows_often", "near", "discrete"])
def test_guarantees_hold_with_copies(estimator_class, pattern):
    rng = np.random.default_rng(0)
    X, y = make_dataset(estimator_class, 700, seed=1, is_discrete=pattern == "discrete")
    extra_rows = rng.integers(0, 20, 1000) if pattern == "few_rows_often" else np.arange(700)
    rows = rng.permutation(np.r_[:700, extra_rows])
    rows = rows[np.argsort(y[rows], kind="stable")]
    X = X.iloc[rows].assign(id=[f"r{row}" for row in range(len(rows))])
    if pattern == "near":
        X[list("abc")] += rng.normal(0, 1e-3, (len(rows), 3))
    model = estimator_class().fit(X, y[rows])
    assert len(model.duplicate_rows_) == pytest.approx(len(extra_rows), abs=10)
    assert_guarantees_hold(model, is_discrete=pattern == "discrete")


@ESTIMATOR_CLASSES
def test_chance_repeats_count_as_rows(estimator_class):
    model = estimator_class().fit(*make_dataset(estimator_class, 900, seed=2, is_discrete=True))
    assert len(model.duplicate_rows_) == 0
    assert_guarantees_hold(model, is_discrete=True)


def test_copies_are_reported_and_survive_saving_and_updates(tmp_path):
    X, y = make_dataset(AutoRegressor, 200, seed=3)
    queries, query_targets = make_dataset(AutoRegressor, 5, seed=4)
    X, queries = X[list("abc")], queries[list("abc")].clip(-1, 1)
    rows = np.repeat(np.arange(200), 3)
    with pytest.warns(UserWarning, match="400 of 600 rows"):
        nearkin.save(AutoRegressor().fit(X.iloc[rows], y[rows]), tmp_path / "model")
    model = nearkin.load(tmp_path / "model").partial_fit(queries, query_targets)
    reference = AutoRegressor().fit(X, y).partial_fit(queries, query_targets)
    assert_array_equal(model.duplicate_rows_, np.flatnonzero(np.arange(600) % 3))
    assert_array_equal(model.held_out_rows_, 3 * reference.held_out_rows_)
    assert_allclose(model.predict_interval(queries), reference.predict_interval(queries))
    explanation = model.explain(queries)[0]
    all_targets = np.r_[y[rows], query_targets]
    actual = explanation.weights @ all_targets[explanation.rows]
    assert actual == pytest.approx(explanation.prediction)


def test_balanced_class_weights_ignore_copies():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = np.arange(200) < 20
    rows = np.r_[:200, np.tile(np.arange(20), 8)]
    model = AutoClassifier(class_weight="balanced").fit(X[rows], y[rows])
    reference = AutoClassifier(class_weight="balanced").fit(X, y)
    for estimator in (model, reference):
        estimator.partial_fit([[0, 0, 0]], [True])
    assert_allclose(model.predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("n_samples", [900, 2600])
def test_held_out_rows_are_stratified(n_samples):
    class_counts = np.array([n_samples - 45, 30, 15])
    y = np.repeat([0, 1, 2], class_counts)
    model = AutoClassifier().fit(np.random.default_rng(0).normal(size=(n_samples, 2)), y)
    expected = class_counts * len(model.held_out_rows_) / n_samples
    assert_allclose(np.bincount(y[model.held_out_rows_]), expected, atol=1.5)


@ESTIMATOR_CLASSES
@pytest.mark.parametrize("batch_size", [3000, 300])
def test_guarantees_hold_after_partial_fit(estimator_class, batch_size):
    model = estimator_class().fit(*make_dataset(estimator_class, 100, seed=5))
    X, y = make_dataset(estimator_class, 3000, seed=6)
    for start in range(0, 3000, batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    assert_guarantees_hold(model)


@pytest.mark.parametrize(("n_samples", "seed"), [(500, 0), (2600, 1), (2600, 2), (2600, 3)])
def test_partial_fit_learns_single_rows_outside_fitted_range(n_samples, seed):
    X = np.random.default_rng(seed).uniform(0, 1, (n_samples, 1))
    model = AutoRegressor(random_state=seed).fit(X, 10 * X[:, 0])
    for value in (2, 5, -3):
        model.partial_fit([[value]], [10 * value])
    assert_allclose(model.predict([[2], [5], [-3]]), [20, 50, -30], rtol=0.1)


def test_partial_fit_learns_few_rows_of_new_levels_in_ignored_column():
    rng = np.random.default_rng(0)

    def make_rows(n_samples, towns):
        return pd.DataFrame({"town": rng.choice(towns, n_samples), "size": rng.random(n_samples)})

    X = make_rows(800, ["a", "b"])
    model = AutoRegressor().fit(X, X["size"] + rng.normal(0, 0.1, 800))
    for town, offset in (("c", 5), ("d", -5)):
        new_rows = make_rows(5, [town])
        model.partial_fit(new_rows, new_rows["size"] + offset)
    queries = pd.DataFrame({"town": ["c", "d", "a"], "size": 0.5})
    assert_allclose(model.predict(queries), [5.5, -4.5, 0.5], atol=0.5)


def test_later_timestamps_alone_cause_no_refit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2024", periods=1500, freq="h"), "a": rng.random(1500)})
    y = X.a + rng.normal(0, 0.1, 1500)
    model = AutoRegressor().fit(X[:1400], y[:1400])
    encoder = model.encoder_
    assert model.partial_fit(X[1400:], y[1400:]).encoder_ is encoder


@pytest.mark.parametrize(("is_requested", "max_rows_per_row"), [(False, 5), (True, 250)])
def test_refit_cost_is_amortized(is_requested, max_rows_per_row):
    schedule = RefitSchedule(100, 100)
    refitted_row_count = 0
    for row_count in range(101, 100_001):
        if schedule._replace(is_refit_requested=is_requested).is_refit_due(row_count):
            schedule = schedule.record_refit(row_count)
            refitted_row_count += row_count
        assert row_count < (1.011 if is_requested else 1.25) * schedule.fitted_row_count
    assert refitted_row_count <= max_rows_per_row * 100_000


def test_refit_fields_are_derived_for_format_1_state():
    X = np.random.default_rng(0).random((100, 2))
    state = AutoRegressor().fit(X, X[:, 0]).partial_fit([[0.5, 0.5]], [0.5])._get_state()
    stripped = type(state)(**vars(state) | {"refit_schedule": None, "numeric_bounds": None})
    restored = stripped.fill_refit_fields()
    assert restored.refit_schedule == state.refit_schedule
    assert_array_equal(restored.numeric_bounds, state.numeric_bounds)
