import pickle
import runpy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin import Recommender
from nearkin.estimators.recommender import item_similarity, scoring

ORDERS = {
    "user": ["ann", "ann", "ann", "bob", "bob", "cy", "dee", "dee", "eve"],
    "item": ["tea", "scone", "jam", "tea", "scone", "tea", "beer", "nuts", "beer"],
}


@pytest.fixture
def orders_model():
    return Recommender().fit(pl.DataFrame(ORDERS))


@pytest.fixture
def ratings():
    """A user-item matrix whose nonzero values are distinct, so that no two neighbors tie."""
    rng = np.random.default_rng(0)
    return rng.random((40, 30)) * (rng.random((40, 30)) < 0.3)


@pytest.fixture
def ratings_frame(ratings):
    users, items = np.nonzero(ratings)
    return pl.DataFrame({"user": users, "item": items, "value": ratings[users, items]})


@pytest.fixture
def weights(ratings):
    """The interaction weights that `ratings` are normalized to."""
    normalized = np.zeros_like(ratings)
    midranks = ratings[ratings > 0].argsort().argsort() + 0.5
    normalized[ratings > 0] = midranks / midranks.max()
    return normalized


def keep_top_k(values, k):
    return np.where(values >= np.sort(values)[..., -k, None], values, 0)


def compute_reference_attributions(weights, user, k, similar_item_count, damping, item_share):
    """Return the contribution of each of the user's items (rows) to each score (columns)."""
    history = weights[user]
    is_candidate = history == 0
    user_norms = np.linalg.norm(weights, axis=1)
    popularity = np.maximum(weights.sum(axis=0), 1)
    cosine_terms = weights * history / user_norms[:, None] / user_norms[user]
    cosine_terms[user] = 0
    user_cosines = keep_top_k(cosine_terms.sum(axis=1), k)
    user_based = cosine_terms.T * user_cosines @ weights / popularity**damping * is_candidate
    columns = weights / np.sqrt(user_norms)[:, None]
    columns /= np.linalg.norm(columns, axis=0)
    item_cosines = keep_top_k(columns.T @ columns * (1 - np.eye(len(history))), similar_item_count)
    item_based = (history / popularity**0.25)[:, None] * item_cosines * is_candidate
    user_based /= user_based.sum()
    item_based /= item_based.sum()
    return (1 - item_share) * user_based + item_share * item_based


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_scores_and_explanations_match_dense_reference(ratings_frame, weights, monkeypatch, n_jobs):
    monkeypatch.setattr(item_similarity, "MAX_SIMILAR_ITEMS", 8)
    monkeypatch.setattr(item_similarity, "MIN_ITEMS_PER_THREAD", 4)
    model = Recommender(7, damping=0.3, item_share=0.4, n_jobs=n_jobs)
    model.fit(ratings_frame, value="value")
    for user in range(len(weights)):
        attributions = compute_reference_attributions(weights, user, 7, 8, 0.3, 0.4)
        expected_scores = attributions.sum(axis=0)
        items, scores = model.recommend(user, 13)
        assert_array_equal(items, np.argsort(-expected_scores)[:13])
        assert_allclose(scores, expected_scores[items], rtol=1e-5)
        attributions[weights[user] < weights[user].max() / 2] = 0
        for explanation, item in zip(model.explain(user, 13), items, strict=True):
            contributor_count = min(3, np.count_nonzero(attributions[:, item]))
            expected_because = tuple(np.argsort(-attributions[:, item])[:contributor_count])
            assert (explanation.item, explanation.because) == (item, expected_because)


@pytest.mark.parametrize("users", [None, ["cy", "zed", ["beer"]], []])
def test_explain_all_matches_explain_for_each_user(orders_model, monkeypatch, users):
    monkeypatch.setattr(scoring, "MIN_USERS_PER_THREAD", 1)
    expected = [
        (user, rank, result.item, result.score, [*result.because, None, None, None][:3])
        for user in (orders_model.users_ if users is None else users)
        for rank, result in enumerate(orders_model.explain(user, 4), 1)
    ]
    columns = [column.tolist() for column in orders_model.explain_all(users, 4)]
    assert list(zip(*columns, strict=True)) == expected


def test_similar_matches_dense_reference(ratings_frame, weights):
    columns = weights / np.sqrt(np.linalg.norm(weights, axis=1))[:, None]
    squared_norms = (columns**2).sum(axis=0)
    columns /= np.sqrt(squared_norms + 2 * squared_norms.sum() / weights.sum())
    expected_scores = columns[:, 4] @ columns * (np.arange(30) != 4)
    items, scores = Recommender().fit(ratings_frame, value="value").similar(4, 6)
    assert_array_equal(items, np.argsort(-expected_scores)[:6])
    assert_allclose(scores, expected_scores[items], rtol=1e-5)


def test_concurrent_requests_after_refit_match_new_model(ratings_frame):
    model = Recommender().fit(pl.DataFrame(ORDERS))
    model.recommend("cy")
    model.fit(ratings_frame)
    users = [*range(40)] * 10
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(model.explain, users))
    assert actual == list(map(Recommender().fit(ratings_frame).explain, users))


def test_ids_that_span_their_dtype_keep_their_values():
    ids = np.arange(-128, 128, dtype=np.int8)
    model = Recommender().fit(pd.DataFrame({"user": ids[::-1] // 2, "item": ids}))
    assert_array_equal(model.items_, ids)
    assert model.similar(127).items.tolist() == [126]


def test_scored_items_precede_popular_items_and_history_is_excluded(orders_model):
    items, scores = orders_model.recommend("cy", 100)
    assert items.tolist() == ["scone", "jam", "beer", "nuts"]
    assert scores[0] > scores[1] > scores[2] == scores[3] == 0


@pytest.mark.parametrize("unknown_user", ["zed", 7, None, [], ["unknown item"]])
def test_unknown_user_gets_popular_items(orders_model, unknown_user):
    assert orders_model.recommend(unknown_user, 3).items.tolist() == ["tea", "beer", "scone"]
    assert str(orders_model.explain(unknown_user, 1)[0]) == "tea: liked by other people"


def test_item_list_and_liked_define_history(orders_model):
    assert orders_model.recommend(["beer", "unknown item"], 1).items.tolist() == ["nuts"]
    assert orders_model.recommend(n=1, liked={"beer"}).items.tolist() == ["nuts"]
    assert orders_model.recommend("cy", 1, liked=["scone"]).items.tolist() == ["jam"]


def test_explanations_name_contributing_items(orders_model):
    actual = {result.item: result.because for result in orders_model.explain(["scone", "beer"])}
    assert actual == {"tea": ("scone",), "jam": ("scone",), "nuts": ("beer",)}


def test_similar_items_share_users(orders_model):
    items, scores = orders_model.similar("tea")
    assert items.tolist() == ["scone", "jam"]
    assert 1 > scores[0] > scores[1] > 0
    assert_allclose(orders_model.similar("scone", 1).scores, scores[0])


def test_low_rating_is_not_cited_and_nonpositive_rating_is_not_a_like():
    rows = [(user, film, 5) for user in range(4) for film in ("alien", "moon")]
    rows += [(user, film, 5) for user in range(4, 9) for film in ("up", "coco")]
    rows += [(9, "alien", 5), (9, "up", 1), (10, "alien", 5), (10, "moon", 0), (10, "flop", -1)]
    frame = pl.DataFrame(rows, schema=["user", "item", "stars"], orient="row")
    model = Recommender().fit(frame, value="stars")
    actual = [(result.item, result.because) for result in model.explain(9)]
    assert actual == [("moon", ("alien",)), ("coco", ())]
    assert model.explain(9)[1].score == 0
    assert sorted(model.recommend(10).items) == ["coco", "up"]
    assert len(model.similar("flop").items) == 0


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(ORDERS),
        pd.DataFrame(ORDERS, dtype="category"),
        pl.DataFrame(ORDERS).cast(pl.Categorical),
        pl.concat([pl.DataFrame(ORDERS).reverse(), pl.DataFrame(ORDERS).head(2)]),
    ],
)
def test_results_are_independent_of_frame_type_row_order_and_duplicates(orders_model, frame):
    assert Recommender().fit(frame).explain("cy") == orders_model.explain("cy")


def test_numeric_id_may_be_passed_as_string(ratings_frame):
    model = Recommender().fit(ratings_frame)
    assert model.explain("3") == model.explain(3) != model.explain(3.5)


def test_fit_accepts_single_interaction():
    model = Recommender().fit(pl.DataFrame({"user": [1], "item": [2]}))
    assert model.explain(1) == []
    assert model.recommend(5).items.tolist() == [2]


def test_user_with_every_item_does_not_need_quadratic_memory(monkeypatch):
    monkeypatch.setattr(item_similarity, "MAX_HISTORY_LENGTH", 50)
    frame = pl.DataFrame({"user": np.zeros(20_000, int), "item": np.arange(20_000)})
    tracemalloc.start()
    model = Recommender(n_jobs=1).fit(frame)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model._get_state().model.item_similarities.nnz <= 50 * 20_000
    assert peak_bytes < 100e6


def test_model_round_trips_through_file_and_pickle(ratings_frame, tmp_path):
    frame = ratings_frame.with_columns(pl.col("value") - 0.2, pl.col("item").cast(pl.String))
    model = Recommender().fit(frame, value="value")
    model.recommend(3)
    nearkin.save(model, tmp_path / "model")
    for restored in (nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert restored.explain(3, 30) == model.explain(3, 30)


def test_save_rejects_inconsistent_state(orders_model, tmp_path):
    settings = orders_model.settings_
    orders_model.settings_ = settings._replace(n_neighbors=0)
    with pytest.raises(ValueError, match="n_neighbors >= 1"):
        nearkin.save(orders_model, tmp_path / "model")
    orders_model.settings_ = settings
    orders_model.items_ = orders_model.items_[1:]
    with pytest.raises(ValueError, match="do not match"):
        nearkin.save(orders_model, tmp_path / "model")


@pytest.mark.parametrize(
    ("columns", "fit_params", "message"),
    [
        ({}, {"user": "who"}, "no column 'who'"),
        ({}, {"user": "item"}, "different column"),
        ({"item": [1, None]}, {}, "'item' is empty .* row 1"),
        ({"user": ["a", None]}, {}, "'user' is empty .* row 1"),
        ({"stars": [np.inf, 1]}, {"value": "stars"}, "'stars' .* row 0"),
        ({"stars": ["good", "bad"]}, {"value": "stars"}, "'stars' must hold numbers"),
        ({"stars": [0, -1]}, {"value": "stars"}, "no value above 0"),
        ({"user": [], "item": []}, {}, "no rows"),
    ],
)
@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_invalid_frame_raises_value_error(frame_class, columns, fit_params, message):
    frame = frame_class({"user": [1, 2], "item": [1, 2], **columns})
    with pytest.raises(ValueError, match=message):
        Recommender().fit(frame, **fit_params)


def test_invalid_arguments_raise(orders_model):
    with pytest.raises(NotFittedError):
        Recommender().recommend("cy")
    with pytest.raises(ValueError, match="'ale' was not seen"):
        orders_model.similar("ale")
    with pytest.raises(ValueError, match="n == 0"):
        orders_model.recommend("cy", 0)
    with pytest.raises(TypeError, match="list of ids"):
        orders_model.recommend(liked="tea")
    with pytest.raises(TypeError, match="only text or only numbers"):
        Recommender().fit(pd.DataFrame({"user": [1, "a"], "item": [1, 2]}))
    with pytest.raises(TypeError, match="pandas or Polars"):
        Recommender().fit(np.ones((3, 2)))


def test_films_example_recommends_within_genre(capsys):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "films.py"))
    assert "because you liked" in capsys.readouterr().out
    recommended = example["model"].recommend(["Alien", "Moon"], 4).items
    assert {*recommended, "Alien", "Moon"} == set(example["FILMS_BY_GENRE"]["science fiction"])
