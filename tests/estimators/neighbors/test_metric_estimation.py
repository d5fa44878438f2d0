"""`V` and `VI` are estimated from the training rows, as in scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import LocalOutlierFactor

import nearkin
from nearkin.estimators.neighbors import metric_estimation

X = np.random.default_rng(0).normal(size=(80, 3)) @ [[1, 5, 0], [0, 10, 0], [0, 3, 100]] + 1000


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_results_match_scikit_learn(metric):
    distances = pairwise_distances(X, metric=metric)
    assert_array_equal(
        nearkin.DBSCAN(0.9, metric=metric).fit_predict(X),
        sklearn.cluster.DBSCAN(0.9, metric="precomputed").fit_predict(distances),
    )
    assert_allclose(
        nearkin.LocalOutlierFactor(metric=metric).fit(X).negative_outlier_factor_,
        LocalOutlierFactor(metric="precomputed").fit(distances).negative_outlier_factor_,
    )


def test_out_of_core_rows_are_estimated_in_blocks(monkeypatch):
    monkeypatch.setattr(metric_estimation, "MAX_BLOCK_VALUES", 100)
    model = nearkin.NearestNeighbors(metric="mahalanobis")
    model.fit(lambda start, count: X[start : start + count])
    assert_allclose(model.effective_metric_params_["VI"], np.linalg.inv(np.cov(X.T)))


@pytest.mark.parametrize(
    ("metric", "rows", "message"),
    [
        ("seuclidean", X[:1], "n_samples=1 is below 2"),
        ("mahalanobis", X[:3], "n_samples=3 is below 4"),
        ("seuclidean", X * [1, 0, 1] + 0.1, "column 1 is constant"),
        ("mahalanobis", X[:, [0, 1, 1]], "has rank 2"),
        ("mahalanobis", X * [1, np.nan, 1], "NaN at row 0, column 1"),
    ],
)
def test_degenerate_rows_are_rejected(metric, rows, message):
    with pytest.raises(ValueError, match=message):
        nearkin.DBSCAN(metric=metric).fit(rows)
