import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist, pdist

import nearkin
from nearkin import plot
from nearkin.plot.style import PALETTE
from tests.plot.sample_plots import LABELS, X, get_contour_vertices, get_legend_labels

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("frame_class", [None, pd.DataFrame, pl.DataFrame])
def test_decision_regions_have_color_of_predicted_class(ax, frame_class):
    rows = frame_class({"east": X[:, 0], "north": X[:, 1]}) if frame_class else X
    plot.decision_regions(nearkin.KNeighborsClassifier().fit(rows, LABELS), rows, LABELS, ax=ax)
    (image,) = ax.images
    assert image.origin == "lower"
    assert get_legend_labels(ax) == ["down", "up"]
    assert tuple(image.get_array()[0, 150]) == to_rgb(PALETTE[0])
    assert tuple(image.get_array()[-1, 150]) == to_rgb(PALETTE[1])
    assert ax.get_ylabel() == ("north" if frame_class else "")


def test_decision_regions_of_regressor_increase_with_target(ax):
    plot.decision_regions(nearkin.KNeighborsRegressor().fit(X, X[:, 0]), X, X[:, 0], ax=ax)
    predictions = ax.images[0].get_array()
    assert predictions[150, 0] < -1 < 1 < predictions[150, -1]


@pytest.mark.parametrize(
    ("metric", "scipy_params"),
    [
        ("euclidean", {"metric": "euclidean"}),
        ("manhattan", {"metric": "cityblock"}),
        (nearkin.Minkowski(3), {"metric": "minkowski", "p": 3}),
    ],
)
def test_neighborhood_contour_passes_through_kth_neighbor(ax, metric, scipy_params):
    query = [[0.3, -0.2]]
    plot.neighborhood(X, query[0], 7, y=LABELS, metric=metric, ax=ax)
    distances = cdist(query, X, **scipy_params)[0]
    neighbor_indices = np.argsort(distances)[:7]
    (lines,) = (artist for artist in ax.collections if isinstance(artist, LineCollection))
    assert_array_equal([end for _, end in lines.get_segments()], X[neighbor_indices])
    contour_distances = cdist(query, get_contour_vertices(ax), **scipy_params)
    assert np.allclose(contour_distances, distances[neighbor_indices[-1]], rtol=0.02)
    assert ax.get_xlim()[0] < X[:, 0].min() < X[:, 0].max() < ax.get_xlim()[1]


def test_neighborhood_draws_radius_that_contains_no_row(ax):
    plot.neighborhood(X, [9, 9], radius=0.5, ax=ax)
    assert np.allclose(cdist([[9, 9]], get_contour_vertices(ax)), 0.5, rtol=0.02)


@pytest.mark.parametrize(
    ("points", "query", "message"),
    [(np.ones((5, 3)), [0, 0], "two columns, but X has 3"), (X, [0, np.nan], "query contains NaN")],
)
def test_neighborhood_rejects_invalid_input(ax, points, query, message):
    with pytest.raises(ValueError, match=message):
        plot.neighborhood(points, query, ax=ax)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_row_map_preserves_relative_distances_of_coplanar_rows(ax, scale):
    embedding = np.linalg.qr(np.random.default_rng(1).normal(size=(5, 2))).Q.T
    plot.row_map(X @ embedding * scale, marked={3: "outlier"}, ax=ax)
    points = ax.collections[0].get_offsets()
    assert np.allclose(pdist(points) / pdist(points).max(), pdist(X) / pdist(X).max())
    assert_array_equal(ax.texts[0].xy, points[3])


@pytest.mark.parametrize("rows", [X[:1], X[:, :1], np.ones((5, 3))])
def test_row_map_of_rank_deficient_rows_has_zero_second_component(ax, rows):
    assert not plot.row_map(rows, ax=ax).collections[0].get_offsets()[:, 1].any()


def test_row_map_escapes_labels_and_groups_rare_classes(ax):
    labels = [r"$\bad{$", "_hidden", "x" * 99, *"abcdefg"] * 19 + list("0123456789")
    actual = get_legend_labels(plot.row_map(X, labels=labels, ax=ax))
    assert actual == [r"\$\bad{\$", "_hidden", *"abcdefg", "x" * 40 + "...", "others"]


def test_row_map_rejects_wrong_label_count(ax):
    with pytest.raises(ValueError, match="labels must have one value for each of 200 rows"):
        plot.row_map(X, labels=[1, 2], ax=ax)
