import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric

from nearkin import Minkowski, NearestNeighbors

rng = np.random.default_rng(0)
POINTS = rng.random((80, 5))
QUERIES = rng.random((9, 5))
SCALES = rng.random(5) + 0.1
COVARIANCE = np.cov(POINTS.T)


@pytest.mark.parametrize(
    "params",
    [
        {"p": 1},
        {"p": 3},
        {"p": np.inf},
        {"p": 0.5},
        {"p": 3, "metric_params": {"w": SCALES}},
        {"metric": "seuclidean", "metric_params": {"V": SCALES}},
        {"metric": "mahalanobis", "metric_params": {"VI": COVARIANCE}},
        {"metric": "mahalanobis", "metric_params": {"V": COVARIANCE}, "algorithm": "ball_tree"},
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"metric": "canberra"},
        {"metric": "braycurtis", "algorithm": "ball_tree"},
        {"metric": lambda x, y, scale: abs(x - y).sum() * scale, "metric_params": {"scale": 2}},
        {"metric": DistanceMetric.get_metric("manhattan")},
    ],
    ids=lambda params: "-".join(params),
)
@pytest.mark.filterwarnings("ignore:Mind that")
def test_metrics_match_sklearn(params):
    actual = NearestNeighbors(**params).fit(POINTS).kneighbors(QUERIES)
    expected = sklearn.neighbors.NearestNeighbors(**params).fit(POINTS).kneighbors(QUERIES)
    assert_allclose(actual[0], expected[0])
    assert_array_equal(actual[1], expected[1])


@pytest.mark.filterwarnings("ignore:Data was converted")
@pytest.mark.parametrize(
    "metric",
    ["canberra", "braycurtis", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"],
)
def test_pairwise_metrics_match_sklearn_on_negative_values_and_zeros(metric):
    rows = np.random.default_rng(1).integers(-2, 3, (150, 9)).astype(float)
    if metric in ("canberra", "braycurtis"):
        rows[:2] = 0
    actual, expected = (
        cls(n_neighbors=150, metric=metric, algorithm="brute").fit(rows).kneighbors(rows[:9])[0]
        for cls in (NearestNeighbors, sklearn.neighbors.NearestNeighbors)
    )
    assert_allclose(actual, expected)


def test_nan_euclidean_rejects_unsupported_parameter():
    with pytest.raises(ValueError, match="missing_values"):
        NearestNeighbors(metric="nan_euclidean", metric_params={"missing_values": 0}).fit(POINTS)


def test_metric_object_is_accepted():
    distances, _ = NearestNeighbors(metric=Minkowski(3)).fit(POINTS).kneighbors(QUERIES)
    assert_allclose(distances, np.sort(cdist(QUERIES, POINTS, "minkowski", p=3))[:, :5])


def test_nan_euclidean_skips_missing_values_and_ranks_disjoint_rows_last():
    model = NearestNeighbors(n_neighbors=3, metric="nan_euclidean")
    distances, indices = model.fit([[np.nan, 1], [4, 0], [2, np.nan]]).kneighbors([[1, np.nan]])
    assert indices.tolist() == [[2, 1, 0]]
    assert_allclose(distances, [[2**0.5, 3 * 2**0.5, np.inf]])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": "nearest"}, "Unknown metric"),
        ({"metric": "canberra", "algorithm": "kd_tree"}, "brute"),
        ({"metric": "seuclidean", "metric_params": {"V": 0 * SCALES}}, "V above 0"),
        ({"metric": "mahalanobis", "metric_params": {"w": 1}}, "'VI'"),
        ({"metric": "euclidean", "metric_params": {"w": SCALES}}, "takes no parameter 'w'"),
    ],
)
def test_invalid_metric_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(**params).fit(POINTS)
