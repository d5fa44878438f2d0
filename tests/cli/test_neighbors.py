import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import scale

from nearkin.cli import neighbors
from nearkin.tables import readers

POINTS = np.random.default_rng(0).normal(size=(30, 3)) * [1, 10, 100]


@pytest.fixture(autouse=True)
def saved_points(tmp_path):
    np.save(tmp_path / "points.npy", POINTS)
    np.save(tmp_path / "queries.npy", POINTS[:2])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_match_pairwise_distances(run_cli, metric):
    features = scale(POINTS) if metric == "euclidean" else POINTS
    distances = cdist(features, features, metric)
    rows = run_cli(f"neighbors points.npy --k 3 --metric {metric}").parse_csv()
    indices = rows["neighbor"].cast(int) - 1
    assert_array_equal(indices, distances.argsort()[:, 1:4].ravel())
    assert_allclose(rows["distance"].cast(float), np.sort(distances)[:, 1:4].ravel())
    assert_allclose(rows["column_2"].cast(float), POINTS[indices, 1])
    rows = run_cli(f"neighbors points.npy queries.npy --k 3 --metric {metric}").parse_csv()
    assert_array_equal(rows["neighbor"].cast(int) - 1, distances.argsort()[:2, :3].ravel())


def test_output_is_independent_of_batch_size(run_cli, monkeypatch):
    expected = run_cli("neighbors points.npy --k 3").parse_csv()
    monkeypatch.setattr(neighbors, "MAX_BATCH_CELLS", 70)
    assert run_cli("neighbors points.npy --k 3").parse_csv().equals(expected)


def test_k_above_candidate_count_is_rejected(run_cli):
    error = run_cli("neighbors points.npy --k 30").get_error()
    assert "--k 30 is too large: points.npy has 29 rows to choose from" in error


def test_haversine_coordinates_are_in_degrees(run_cli):
    rows = run_cli("neighbors - --k 1 --metric haversine", b"lat,lon\n0,0\n0,90\n").parse_csv()
    assert_allclose(rows["distance"].cast(float), np.pi / 2)


EMBEDDINGS = np.random.default_rng(1).normal(size=(30, 6)).astype(np.float32) * np.float32(
    range(1, 7)
)
KEYS = [f"doc-{index:03}" for index in range(30)]


def write_embeddings(path="embeddings.parquet", **columns):
    pl.DataFrame({"id": KEYS, "vector": EMBEDDINGS.tolist(), **columns}).write_parquet(path)


@pytest.mark.parametrize(
    "dtype", [pl.List(pl.Float32), pl.List(pl.Float64), pl.Array(pl.Float32, 6)]
)
def test_list_column_is_searched_unscaled_and_rows_have_keys(run_cli, monkeypatch, dtype):
    monkeypatch.setattr(readers, "NESTED_ROWS_PER_BATCH", 7)
    vectors = pl.Series(EMBEDDINGS).cast(dtype)
    write_embeddings(vector=vectors, size=range(0, 3000, 100), tags=[["a"]] * 30)
    result = run_cli("neighbors embeddings.parquet --key id --k 2 --recall 0.9")
    rows = result.parse_csv()
    distances = cdist(EMBEDDINGS, EMBEDDINGS)
    expected = distances.argsort()[:, 1:3].ravel()
    assert rows.columns == ["row", "rank", "neighbor", "distance", "size"]
    assert_array_equal(rows["row"], np.repeat(KEYS, 2))
    assert_array_equal(rows["neighbor"], np.take(KEYS, expected))
    assert_array_equal(rows["size"].cast(int), 100 * expected)
    assert_allclose(rows["distance"].cast(float), np.sort(distances)[:, 1:3].ravel())
    assert 'and not "size"' in result.stderr
    assert 'are not used: "tags"' in result.stderr


def test_queries_are_lists_or_numeric_columns(run_cli):
    write_embeddings()
    np.save("queries.npy", EMBEDDINGS[[4, 2]])
    pl.DataFrame({"id": [7, 8], "query": EMBEDDINGS[[4, 2]]}).write_parquet("queries.parquet")
    for name, query_keys in [("queries.npy", ["1", "2"]), ("queries.parquet", ["7", "8"])]:
        rows = run_cli(f"neighbors embeddings.parquet {name} --key id --k 1").parse_csv()
        assert rows["row"].to_list() == query_keys
        assert rows["neighbor"].to_list() == ["doc-004", "doc-002"]
    assert (
        "or 6 numeric columns, but has 3"
        in run_cli("neighbors embeddings.parquet points.npy").get_error()
    )
    pl.DataFrame({"vector": [[1.0, 2.0]]}).write_parquet("short.parquet")
    error = run_cli("neighbors embeddings.parquet short.parquet").get_error()
    assert "length 2, but those that are searched have length 6" in error


def test_key_of_ordinary_table_is_no_feature(run_cli):
    rows = run_cli("neighbors - --key code --k 1", b"code,x\n900,1.5\n007,2.5\n901,9\n").parse_csv()
    assert rows.select("row", "neighbor").rows() == [("900", "007"), ("007", "900"), ("901", "007")]


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("id", "doc-001", 'row 4, column "id": "doc-001" is also the key of row 2'),
        ("id", None, 'row 4, column "id" is empty'),
        ("vector", None, 'row 4, column "vector" is null'),
        ("vector", [1.0], 'row 4, column "vector" has length 1, but 29 of 30 rows have length 6'),
        ("vector", [], "has length 0, but"),
        ("vector", [0.0, 0.0, None, 0.0, 0.0, 0.0], 'row 4, column "vector" has null at index 2'),
        ("vector", [0.0, -np.inf, 0.0, 0.0, 0.0, 0.0], "has -inf at index 1"),
    ],
)
def test_invalid_key_or_embedding_is_named(run_cli, column, value, expected):
    values = {"id": KEYS.copy(), "vector": EMBEDDINGS.tolist()}[column]
    values[3] = value
    write_embeddings(**{column: values})
    assert expected in run_cli("neighbors embeddings.parquet --key id").get_error()


def test_one_of_several_list_columns_must_be_selected(run_cli):
    write_embeddings(token_ids=[[1, 2]] * 30)
    assert '"vector", "token_ids"' in run_cli("neighbors embeddings.parquet").get_error()
    assert len(run_cli("neighbors embeddings.parquet --ignore token_ids").parse_csv()) == 150


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--scale", "--scale does not apply to the embeddings"),
        ("--radius 1", "--radius does not apply without --duplicates"),
        ("--duplicates --k 2", "--k does not apply with --duplicates"),
        ("points.npy --duplicates", "Omit points.npy"),
        ("--duplicates --metric inner_product", "is not a distance"),
        ("--recall 0", "must be above 0 and at most 1"),
        ("--key vector", "a key must be one number"),
    ],
)
def test_inapplicable_option_is_rejected(run_cli, options, expected):
    write_embeddings()
    assert expected in run_cli(f"neighbors embeddings.parquet {options}").get_error()


def test_duplicates_are_listed_by_group(run_cli):
    vectors = EMBEDDINGS.copy()
    vectors[[20, 9, 25]] = vectors[[5, 1, 5]] + [[0], [1e-3], [0]]
    write_embeddings(vector=vectors)
    result = run_cli("neighbors embeddings.parquet --key id --duplicates")
    expected = [("1", 1), ("1", 9), ("2", 5), ("2", 20), ("2", 25)]
    assert result.parse_csv().select("group", "row").rows() == [
        (group, KEYS[index]) for group, index in expected
    ]
    assert "Groups of near duplicates: 2. Rows in them: 5 of 30." in result.stderr
    rows = run_cli("neighbors embeddings.parquet --duplicates --radius 0").parse_csv()
    assert rows["id"].to_list() == ["doc-005", "doc-020", "doc-025"]
    assert run_cli("neighbors points.npy --duplicates").parse_csv().is_empty()


def test_inner_product_lists_largest_first(run_cli):
    write_embeddings()
    command_line = "neighbors embeddings.parquet embeddings.parquet --metric inner_product"
    rows = run_cli(command_line).parse_csv()
    distances = -EMBEDDINGS.astype(float) @ EMBEDDINGS.T
    assert_array_equal(rows["neighbor"].cast(int) - 1, distances.argsort()[:, :5].ravel())
    assert_allclose(rows["distance"].cast(float), np.sort(distances)[:, :5].ravel())
