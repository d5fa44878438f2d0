import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from nearkin.tables.table import SourceMetadata, Table
from nearkin.tasks.duplicates import find_duplicate_rows
from nearkin.tasks.search_inputs import SearchConfig


def make_table(points):
    return Table(pl.DataFrame({"vector": points}), np.arange(len(points)), SourceMetadata("table"))


@pytest.mark.parametrize("recall", [1.0, 0.9])
def test_groups_are_connected_components_within_radius(recall):
    points = np.random.default_rng(0).random((400, 2))
    distances = cdist(points, points) + np.diag(np.full(400, np.inf))
    _, labels = connected_components(distances <= 0.03)
    expected = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    groups = find_duplicate_rows(make_table(points), SearchConfig(recall=recall), 0.03)
    actual = groups.to_frame().group_by("group", maintain_order=True).agg("row")
    assert actual["row"].to_list() == sorted(rows for rows in expected if len(rows) > 1)
    assert_array_equal(actual["group"], np.arange(groups.group_count) + 1)
    assert_allclose(groups.distances, distances.min(axis=1)[groups.indices])


@pytest.mark.parametrize(
    ("n_features", "metric", "noise"),
    [(2, "euclidean", 1e-5), (40, "euclidean", 0.1), (40, "cosine", 0.1)],
)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_default_radius_separates_copies_from_neighbors(n_features, metric, noise, unit):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600, n_features))
    copies = points[:50].repeat(4, axis=0) + rng.normal(0, noise, (200, n_features))
    groups = find_duplicate_rows(
        make_table(unit * np.vstack([points, copies])), SearchConfig(metric)
    )
    assert groups.group_count == 50
    assert sorted(groups.indices) == [*range(50), *range(600, 800)]


@pytest.mark.parametrize("recall", [1.0, 0.9])
@pytest.mark.parametrize("row_count", [1, 2, 500])
def test_identical_rows_are_one_group(row_count, recall):
    groups = find_duplicate_rows(make_table(np.ones((row_count, 3))), SearchConfig(recall=recall))
    assert groups.group_numbers.tolist() == ([1] * row_count if row_count > 1 else [])
