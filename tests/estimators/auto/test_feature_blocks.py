"""Text columns and arrays of embeddings in the automatic estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import recall_score

import nearkin
from nearkin import AutoClassifier, AutoRegressor
from nearkin.estimators.auto.cell_kriging import CELL_SIZE, fit_cell_kriging
from nearkin.estimators.auto.ridge import cross_fit_ridge
from nearkin.estimators.auto.targets import TrainingTargets
from tests.generated_text import TOPICS, make_message, make_messages

EFFECTS = {"billing": 0.0, "delivery": 2.0, "login": 4.0}


def make_embeddings(row_count, class_count=30, seed=0):
    """Return classes that differ along many axes, under noise that is strong along a few."""
    fixed = np.random.default_rng(0)
    centers = fixed.normal(size=(class_count, 160)) * 0.35
    noise_axes = fixed.normal(size=(20, 160)) * 0.4
    rng = np.random.default_rng(seed + 1)
    y = rng.integers(class_count, size=row_count)
    noise = rng.normal(size=(row_count, 160)) + rng.normal(size=(row_count, 20)) @ noise_axes
    return centers[y] + noise, y


def make_tickets(row_count, seed=0):
    messages, topics = make_messages(row_count, seed)
    rng = np.random.default_rng(seed + 100)
    columns = {"age": rng.normal(size=row_count), "noise": rng.normal(size=row_count)}
    return pl.DataFrame({"message": messages, **columns}), topics


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("shape", [(60, 5), (30, 50)])
def test_ridge_predictions_are_out_of_fold(convert, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, shape).astype(np.float32)
    Y = rng.normal(3, 1, (len(X), 2)).astype(np.float32)
    folds = np.arange(len(X)) % 3
    model, actual = cross_fit_ridge(convert(X), Y, folds, 1)
    references = []
    for fold in range(3):
        train = folds != fold
        penalty = X[train].var(axis=0).sum() * max(1, 2 * train.sum() / shape[1])
        references.append(Ridge(penalty).fit(X[train], Y[train]))
        assert_allclose(actual[~train], references[-1].predict(X[~train]), atol=1e-3)
    expected = np.mean([reference.predict(X) for reference in references], axis=0)
    assert_allclose(X @ model.coefficients + model.intercept, expected, atol=1e-3)


def test_cell_estimates_match_a_gaussian_process_without_each_row():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 3)).astype(np.float32)
    y = rng.normal(size=40)
    _, actual = fit_cell_kriging(points, TrainingTargets(y), 0.1, np.arange(5), 1)
    distances = np.linalg.norm(points[:, None] - points, axis=2).astype(float)
    covariance = (1 + distances) * np.exp(-distances)
    for row in range(5):
        others = np.arange(40) != row
        system = covariance[others][:, others] + 0.1 * np.eye(39)
        expected = y.mean() + covariance[row, others] @ np.linalg.solve(
            system, y[others] - y.mean()
        )
        assert actual[row, 0] == pytest.approx(expected, abs=1e-5)


def test_embeddings_match_logistic_regression_and_explain_themselves():
    X, y = make_embeddings(1600)
    queries, expected = make_embeddings(1000, seed=1)
    model = AutoClassifier().fit(X, y)
    accuracy = model.score(queries, expected)
    assert (
        accuracy >= LogisticRegression(alpha=10 / len(X)).fit(X, y).score(queries, expected) - 0.01
    )
    probabilities = model.predict_proba(queries)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)
    assert model.held_out_score_ == pytest.approx(accuracy, abs=0.05)
    for explanation in model.explain(queries[:3]):
        assert len(explanation.rows) < 1.3 * CELL_SIZE
        assert explanation.weights.sum() == pytest.approx(1)
        assert (
            np.bincount(explanation.targets, explanation.weights).argmax() == explanation.prediction
        )


def test_random_labels_are_not_predicted_on_held_out_rows():
    messages, _ = make_messages(400)
    labels = np.random.default_rng(1).integers(2, size=400)
    assert AutoClassifier().fit(messages, labels).held_out_score_ < 0.6


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pl.Series])
def test_sequence_of_texts_is_one_text_column(convert):
    messages, topics = make_messages(60)
    queries, expected = make_messages(30, seed=1)
    with pytest.warns(UserWarning, match="read as text, and encoded with character n-grams"):
        model = AutoClassifier().fit(convert(messages), topics)
    assert_array_equal(model.predict(convert(queries)), expected)
    assert model.predict(convert([queries[0]])).tolist() == [expected[0]]


@pytest.mark.parametrize("text_weight", [0, 1])
def test_text_neither_dominates_numbers_nor_is_dominated(text_weight):
    def make_target(frame, topics):
        return 2 * frame["age"].to_numpy() + text_weight * np.vectorize(EFFECTS.get)(topics)

    frame, topics = make_tickets(400)
    queries, query_topics = make_tickets(200, seed=1)
    model = AutoRegressor().fit(frame, make_target(frame, topics))
    assert model.score(queries, make_target(queries, query_topics)) > 0.96
    message, age, noise = model.feature_importances_
    assert message + age + noise == pytest.approx(1)
    assert min(message, age) > 2 * noise if text_weight else age > 0.7
    (explanation,) = model.explain(queries[:1])
    assert explanation.weights @ explanation.targets == pytest.approx(explanation.prediction)
    neighbor = explanation.neighbors[0]
    assert neighbor.values["message"] == frame["message"][neighbor.row]


@pytest.mark.parametrize("copy_count", [30, 100])
def test_repeated_texts_are_copies(copy_count):
    messages, topics = make_messages(100)
    model = AutoClassifier().fit(messages + messages[:copy_count], [*topics, *topics[:copy_count]])
    assert_array_equal(model.duplicate_rows_, np.arange(100, 100 + copy_count))


def test_rare_class_is_recalled():
    messages, topics = make_messages(500, probabilities=[0.04, 0.48, 0.48])
    queries, expected = make_messages(300, seed=1)
    model = AutoClassifier().fit(messages, topics == "billing")
    assert recall_score(expected == "billing", model.predict(queries)) > 0.9


@pytest.mark.parametrize("first_character", ["а", "一", "ก", "ا"])
def test_text_in_any_script_is_classified(first_character):
    table = {ord("a") + index: ord(first_character) + index for index in range(26)}
    if first_character in "一ก":
        table[ord(" ")] = None
    messages, topics = make_messages(130)
    frame = pl.DataFrame({"x": [message.translate(table) for message in messages]})
    assert AutoClassifier().fit(frame[:100], topics[:100]).score(frame[100:], topics[100:]) > 0.95


@pytest.mark.parametrize("added_count", [1, 12])
def test_partial_fit_learns_new_words_and_classes(added_count):
    model = AutoClassifier().fit(*make_messages(200))
    rng = np.random.default_rng(0)
    added = [make_message(rng, ["zebra"]) for _ in range(added_count)]
    model.partial_fit(added, ["animal"] * added_count)
    assert model.predict(["a zebra zebra"]).tolist() == ["animal"]
    assert model.score(*make_messages(50, seed=1)) > 0.95


def test_added_rows_serve_before_a_refit_and_survive_saving(tmp_path):
    messages, topics = make_messages(205)
    model = AutoClassifier().fit(messages[:200], topics[:200])
    held_out_rows = model.held_out_rows_
    model.partial_fit(messages[200:], topics[200:])
    assert model.held_out_rows_ is held_out_rows
    assert model.explain(messages[-1:])[0].neighbors[0].row == 204
    nearkin.save(model, tmp_path / "model")
    queries = [*make_messages(20, seed=1)[0], None, "", "\ud800 😀"]
    for restored in (nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict_proba(queries), model.predict_proba(queries))


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["good film", "bad film"], [0, 1]),
        (["same", "same", "same"], [0, 1, 1]),
        (["a", None, "", "b"], [0, 1, 1, 0]),
        (["one text", "another text", "a third"], [0, 0, 0]),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_degenerate_texts_give_finite_predictions(texts, labels):
    assert np.isfinite(AutoClassifier().fit(texts, labels).predict_proba(["new", None])).all()
    assert np.isfinite(AutoRegressor().fit(texts, labels).predict_interval(["new"], 0.5)).all()


def test_missing_text_is_a_value_of_its_own():
    messages, topics = make_messages(90)
    messages[::6] = [None] * 15
    topics[::6] = "blank"
    model = AutoClassifier().fit(messages, topics)
    assert model.predict([None, " ", " ".join(TOPICS["login"])]).tolist() == [
        "blank",
        "blank",
        "login",
    ]


def test_result_does_not_depend_on_the_thread_count():
    frame, topics = make_tickets(150)
    first, second = (AutoClassifier(n_jobs=n).fit(frame, topics) for n in (1, 2))
    assert_array_equal(first.predict_proba(frame), second.predict_proba(frame))
