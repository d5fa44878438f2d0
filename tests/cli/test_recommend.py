from pathlib import Path

import pytest


@pytest.fixture
def saved_recommender(run_cli):
    """Writes orders.csv, and the file "model" that is fitted on it."""
    lines = ["ann,tea", "ann,scone", "bob,tea", "bob,scone", "007,tea", "dee,beer"]
    Path("orders.csv").write_text("\n".join(["Customer ID,product", *lines]))
    assert run_cli("recommend orders.csv --save model").exit_code == 0


@pytest.mark.usefixtures("saved_recommender")
@pytest.mark.parametrize(
    "arguments", ["orders.csv --for 007 --save model", "model --for 007", "model --liked tea"]
)
def test_recommendation_comes_from_table_or_saved_model(run_cli, arguments):
    rows = run_cli(f"recommend {arguments} -n 1").parse_csv()
    assert rows["item", "because"].row(0) == ("scone", "liked tea")


@pytest.mark.usefixtures("saved_recommender")
def test_similar_to_lists_similar_items(run_cli):
    assert run_cli("recommend model --similar-to tea").parse_csv()["item"].to_list() == ["scone"]


@pytest.mark.usefixtures("saved_recommender")
def test_default_is_all_users(run_cli):
    assert set(run_cli("recommend model").parse_csv()["user"]) == {"ann", "bob", "007", "dee"}


@pytest.mark.usefixtures("saved_recommender")
def test_unknown_user_and_item_print_warnings(run_cli):
    stderr = run_cli("recommend model --for zed --liked jam").stderr
    assert '"zed" has no history' in stderr
    assert '"jam" is not in the table' in stderr


@pytest.mark.usefixtures("saved_estimator")
@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("-", b"a,b\nx,y\n", "--user"),
        ("-", b"user,item\nx,y\nz,\n", 'row 3, column "item" is empty'),
        ("- --similar-to tea --for ann", b"", "cannot be combined"),
        ("model", b"", "not a Recommender"),
    ],
)
def test_invalid_input_prints_error(run_cli, arguments, stdin, message):
    assert message in run_cli(f"recommend {arguments}", stdin).get_error()


def format_ratings(separator, suffix=""):
    """Ann dislikes "flop", which many users rate together with "sequel", and likes "hit"."""
    rows = [("ann", "hit", 5), ("ann", "flop", 1)]
    rows += [(f"u{user}", item, 4) for user in range(9) for item in ("flop", "sequel")]
    rows += [(f"v{user}", item, 5) for user in range(3) for item in ("hit", "gem")]
    return "".join(separator.join(map(str, row)) + f"{suffix}\n" for row in rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("userId,movieId,rating\n" + format_ratings(","), ""),
        ("User-ID;Book-ID;Book-Rating\n" + format_ratings(";") + "bob;hit;\n", ""),
        ("user,item,note\n" + format_ratings(","), "--value note"),
        (format_ratings("\t", "\t978300001"), ""),
        (format_ratings("::", "::978300001"), "--user column_1 --item column_2"),
    ],
    ids=["named", "missing rating", "inferred from values", "no header", "double colon"],
)
def test_ratings_are_used_and_reported(run_cli, text, options):
    result = run_cli(f"recommend - --for ann {options}", text.encode())
    rows = result.parse_csv()["item", "because"].rows()
    assert rows == [("gem", "liked hit"), ("sequel", "liked by others")]
    assert "is used as ratings: a value above 2.5 is a like" in result.stderr


def test_ignored_ratings_count_as_likes(run_cli):
    text = "user,item,rating\n" + format_ratings(",")
    result = run_cli("recommend - --for ann --ignore rating", text.encode())
    assert ("sequel", "liked flop") in result.parse_csv()["item", "because"].rows()
    assert result.stderr == ""


def test_unused_columns_are_reported(run_cli):
    stderr = run_cli("recommend -", b"user,item,rating,plays\na,x,PG,1\nb,x,R,2\n").stderr
    assert 'not used: "rating", "plays". To use one as ratings or counts, pass --value.' in stderr


@pytest.mark.usefixtures("saved_recommender")
@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("-", b"user,item,stars\na,x,5\nb,x,4\nc,x,five\n", 'row 4, column "stars": "five"'),
        ("- --value plays", b"user,item,plays\na,x,5\nb,x,\n", 'row 3, column "plays" is empty'),
        ("-", b"user,item,stars,score\na,x,5,90\n", "Name one with --value"),
        ("orders.csv --user product", b"", "must each name a different column"),
        ("model --value stars", b"", "is a model, so it has no columns"),
    ],
)
def test_invalid_value_column_prints_error(run_cli, arguments, stdin, message):
    assert message in run_cli(f"recommend {arguments}", stdin).get_error()
