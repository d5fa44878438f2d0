import polars as pl
import pytest

from nearkin import Recommender
from nearkin.tasks import recommend
from nearkin.tasks.inputs import as_table
from nearkin.tasks.recommend import find_similar_items, fit_recommender, recommend_items

RATINGS = pl.DataFrame(
    {
        "viewer": ["ann", "ann", "bob", "bob", "bob", "cy", "dee"],
        "title": ["Alien", "Heat", "Alien", "Heat", "Up", "Alien", "Jaws"],
        "stars": [5.0, 4.0, 4.0, 5.0, 3.0, 3.0, 4.0],
    }
)


@pytest.fixture(scope="module")
def model():
    return fit_recommender(as_table(RATINGS), user="viewer", item="title", value="stars")


def test_recommendations_match_recommender(model):
    expected = Recommender().fit(RATINGS, "viewer", "title", "stars").recommend("cy", 3)
    (actual,) = recommend_items(model, ["cy"], top=3).batches
    assert actual.columns == ["user", "rank", "item", "score", "because"]
    assert actual["item"].to_list() == expected.items.tolist()
    assert actual["score"].to_list() == expected.scores.tolist()
    assert actual["because"].to_list() == ["liked Alien", "liked Alien", "liked by others"]


def test_all_users_are_processed_in_batches(model, monkeypatch):
    (expected,) = recommend_items(model).batches
    monkeypatch.setattr(recommend, "USER_BATCH_SIZE", 3)
    result = recommend_items(model)
    batches = list(result.batches)
    assert result.batch_count == len(batches) == 2
    assert pl.concat(batches).equals(expected)
    assert set(expected["user"]) == set(RATINGS["viewer"])


def test_liked_items_without_users_describe_one_new_user(model):
    (batch,) = recommend_items(model, liked=["Alien"], top=1).batches
    assert batch["user", "rank", "item"].rows() == [(None, 1, "Heat")]


def test_unknown_ids_are_returned_and_nothing_is_printed(model, capsys):
    result = recommend_items(model, ["zed", "ann", "eve"], liked=["Tron", "Heat"])
    assert result.unknown_users == ["eve", "zed"]
    assert result.unknown_items == ["Tron"]
    assert capsys.readouterr() == ("", "")


def test_similar_items_match_recommender(model):
    expected = model.similar("Alien", 2)
    actual = find_similar_items(model, "Alien", top=2)
    assert actual.rows() == list(zip(expected.items, expected.scores, strict=True))
