import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import StandardScaler

from nearkin.core.errors import Parameter, ParameterError
from nearkin.tasks.inputs import as_table
from nearkin.tasks.neighbors import find_neighbors
from nearkin.tasks.search_inputs import SearchConfig

POINTS = np.random.default_rng(0).normal(size=(30, 2)) * [1, 100]
FRAME = pl.DataFrame(POINTS, schema=["x", "y"])
UNSCALED = SearchConfig(scale=False)


def test_self_search_excludes_each_row():
    actual = find_neighbors(as_table(FRAME), config=UNSCALED, k=3)
    distances = cdist(POINTS, POINTS)
    assert_array_equal(actual.indices, distances.argsort()[:, 1:4])
    assert_allclose(actual.distances, np.sort(distances)[:, 1:4])


def test_queries_are_matched_by_column_name_and_scaled_like_table():
    queries = np.random.default_rng(1).normal(size=(5, 2)) * [3, 10]
    query_frame = pl.DataFrame(queries, schema=["x", "y"]).select("y", "x")
    actual = find_neighbors(as_table(FRAME), as_table(query_frame), SearchConfig("manhattan"), k=2)
    scaler = StandardScaler().fit(POINTS)
    distances = cdist(scaler.transform(queries), scaler.transform(POINTS), "cityblock")
    assert_array_equal(actual.indices, distances.argsort()[:, :2])
    assert_allclose(actual.distances, np.sort(distances)[:, :2])


def test_frame_has_row_numbers_of_files(tmp_path):
    (tmp_path / "table.csv").write_text("x\n0\n10\n\n14\n")
    (tmp_path / "queries.csv").write_text("x\n1\n13\n")
    table = as_table(tmp_path / "table.csv")
    neighbors = find_neighbors(table, as_table(tmp_path / "queries.csv"), UNSCALED, k=2)
    expected = [(2, 1, 2, 1.0), (2, 2, 3, 9.0), (3, 1, 5, 1.0), (3, 2, 3, 3.0)]
    assert neighbors.to_frame().columns == ["row", "rank", "neighbor", "distance"]
    assert neighbors.to_frame().rows() == expected
    assert neighbors.to_frame(slice(1, 2)).rows() == expected[2:]


def test_categorical_codes_are_equidistant():
    table = as_table(pl.DataFrame({"code": [1, 1, 2, 2, 90, 90]}))
    distances = find_neighbors(table, config=SearchConfig(categorical=["code"]), k=5).distances
    assert_allclose(distances[:, 1:], np.sqrt(2))


def test_k_above_candidate_count_raises_error_with_parameter():
    table = as_table(FRAME)
    assert find_neighbors(table, table, k=30).indices.shape == (30, 30)
    with pytest.raises(ParameterError, match=r"^k=30 is too large: .* has 29 rows") as error_info:
        find_neighbors(table, k=30)
    assert Parameter("k", 30) in error_info.value.args


@pytest.mark.parametrize(("name", "row_count"), [("born", 500), ("built", 10)])
def test_nearest_birth_date_or_sparse_date_is_nearest_in_time(name, row_count):
    days = np.random.default_rng(0).choice(15_000, row_count, replace=False)
    table = as_table(pl.DataFrame({name: days.astype("datetime64[D]")}))
    indices = find_neighbors(table, table, k=2).indices
    expected = np.sort(np.abs(days[:, None] - days))[:, 1]
    assert np.abs(days[indices[:, 1]] - days).tolist() == expected.tolist()
