import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_moons
from sklearn.preprocessing import scale

from nearkin.tasks.cluster import cluster_table
from nearkin.tasks.inputs import as_table

POINTS = make_moons(300, noise=0.08, random_state=0)[0] * [1, 50]
FRAME = pl.DataFrame(POINTS, schema=["x", "y"])


@pytest.mark.parametrize(
    ("metric", "should_scale", "radius"), [("euclidean", None, 0.2), ("manhattan", False, 1.0)]
)
def test_labels_match_scikit_learn(metric, should_scale, radius):
    clustering = cluster_table(
        as_table(FRAME), radius=radius, min_samples=4, metric=metric, scale=should_scale
    )
    features = POINTS if should_scale is False else scale(POINTS)
    expected = DBSCAN(radius, min_samples=4, metric=metric).fit_predict(features)
    assert_array_equal(clustering.labels, expected)
    assert_array_equal(clustering.cluster_sizes, np.bincount(expected[expected >= 0]))
    assert clustering.noise_count == (expected == -1).sum() > 0


def test_suggested_parameters_reproduce_labels():
    suggested = cluster_table(as_table(FRAME))
    expected = DBSCAN(suggested.radius, min_samples=suggested.min_samples).fit(scale(POINTS))
    assert_array_equal(suggested.labels, expected.labels_)


def test_unused_columns_are_reported_and_nothing_is_printed(capsys):
    frame = FRAME.with_columns(id=pl.format("row{}", pl.row_index()), weight=pl.col("x") ** 2)
    with pytest.warns(UserWarning, match='"id" is not used'):
        clustering = cluster_table(as_table(frame), ignore=["weight"])
    assert clustering.encoded_table.frame.columns == ["x", "y"]
    assert clustering.encoded_table.unused_columns == {"id": "identifier"}
    assert capsys.readouterr() == ("", "")
