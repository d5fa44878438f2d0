import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearkin import Recommender
from nearkin.estimators.recommender.ratings import find_like_threshold, is_rating_name

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", ["rating", "Stars", "Book-Rating", "review_score", "Rating (1-5)"])
def test_rating_name_is_recognized(name):
    assert is_rating_name(name)


@pytest.mark.parametrize("name", ["avg_rating", "rating_count", "rating date", "imdb_score", 2])
def test_item_statistic_is_not_a_rating_name(name):
    assert not is_rating_name(name)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("rating", [0.5, 3, 5], 2.5),
        ("rating", [4, 5], 2.5),
        ("rating", [1, 1], 0.5),
        ("rating", [-1, 1, 10], 5),
        ("rating", [-9.5, 0, 9], 0),
        ("rating", [1, 5] * 100 + [55], 2.5),
        ("score", [20, 95], 50),
        ("score", [20, 9500], None),
        ("quantity", [1, 4, 5, 5], None),
        ("value", [1, 3, 4, 5], 2.5),
        ("value", [1] * 8 + [2] * 4 + [3, 3, 4, 5], None),
    ],
)
def test_like_threshold_follows_name_and_scale(name, values, expected):
    assert find_like_threshold(name, np.array(values, float)) == expected


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("scale_maximum", [5, 10])
def test_low_ratings_are_never_cited_and_add_to_no_score(seed, scale_maximum):
    """The rows are in random order, pairs repeat, and some users have only low ratings."""
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "user": rng.integers(0, 40, 200),
            "item": rng.integers(0, 15, 200),
            "rating": rng.integers(1, scale_maximum + 1, 200),
        }
    )
    low_ratings = frame.filter(pl.col("rating") <= scale_maximum / 2)
    disliked_pairs = set(low_ratings["user", "item"].rows())
    liked_pairs = set(frame["user", "item"].rows()) - disliked_pairs
    model = Recommender().fit(frame)
    table = model.explain_all(n=15)
    for user, item, score, because in zip(table.users, *table[2:], strict=True):
        assert {(user, cited) for cited in because if cited is not None} <= liked_pairs
        assert (user, item) not in disliked_pairs
        assert any(pair[1] == item for pair in liked_pairs)
        assert score == 0 or any(pair[0] == user for pair in liked_pairs)
    shuffled = pl.concat([frame, frame]).sample(fraction=1, shuffle=True, seed=seed)
    assert Recommender().fit(shuffled).explain_all(n=15).scores.tolist() == table.scores.tolist()


def test_low_count_is_a_like():
    frame = pl.DataFrame({"user": [1, 2, 2], "item": ["a", "a", "b"], "plays": [1, 5, 5]})
    assert Recommender().fit(frame, value="plays").explain(1)[0].because == ("a",)


@pytest.mark.parametrize("dtype", ["Int64", "float64", "string", "category"])
def test_default_and_unused_columns_are_reported_to_the_caller(dtype):
    frame = pd.DataFrame({"user": [1, 2, 2], "item": [7, 7, 8], "time": 0})
    frame["stars"] = pd.Series([1, None, 5]).astype(dtype)
    with pytest.warns(UserWarning, match="olumn") as records:
        model = Recommender().fit(frame)
    missing, used, unused = (str(record.message) for record in records)
    assert "is empty in 1 of 3 rows" in missing
    assert used.startswith('Column "stars" is used as ratings')
    assert unused == 'These columns are not used: "time".'
    assert {record.filename for record in records} == {__file__}
    assert model.explain(1)[0].because == ()


def test_third_column_of_unnamed_frame_is_used_as_ratings():
    frame = pd.DataFrame([[1, 7, 1], [2, 7, 5], [2, 8, 5]])
    assert Recommender().fit(frame, user=0, item=1).explain(1)[0].because == ()


@pytest.mark.parametrize("method", ["recommend", "explain"])
def test_unknown_liked_items_are_reported(method):
    model = Recommender().fit(pl.DataFrame({"user": [1, 1], "item": ["a", "b"]}))
    with pytest.warns(UserWarning, match='have no effect: "x", "y"'):
        getattr(model, method)(["a", "x"], liked=["y", "x"])
