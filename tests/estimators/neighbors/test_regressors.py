import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsRegressor, RadiusNeighborsRegressor

rng = np.random.default_rng(0)
X = rng.random((120, 3))
QUERIES = rng.random((40, 3))
Y = rng.normal(size=(120, 2))
parametrize_regressors = pytest.mark.parametrize(
    "cls", [KNeighborsRegressor, RadiusNeighborsRegressor]
)


@parametrize_regressors
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["1-D", "column", "multi-output"])
def test_predictions_match_sklearn(cls, weights, y):
    model = cls(weights=weights).fit(X, y)
    reference = getattr(sklearn.neighbors, cls.__name__)(weights=weights).fit(X, y)
    for queries in (QUERIES, X[:5], None):
        assert_allclose(model.predict(queries), reference.predict(queries), strict=True)


def test_sample_weight_multiplies_neighbor_weight():
    model = KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90], sample_weight=[3, 1, 50])
    assert model.predict([[0]]) == [12.5]


def test_empty_neighborhood_predicts_nan_for_integer_targets():
    model = RadiusNeighborsRegressor(1).fit([[0], [1]], np.array([1, 2]))
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(model.predict([[7], [0]]), [np.nan, 1.5])


@parametrize_regressors
def test_partial_fit_of_single_rows_matches_fit(cls):
    model = cls()
    for row, target in zip(X, Y, strict=True):
        model.partial_fit([row], [target])
    with pytest.raises(ValueError, match="1 output"):
        model.partial_fit(X[:1], [0.5])
    assert_array_equal(model.predict(QUERIES), cls().fit(X, Y).predict(QUERIES))


def test_fit_copies_targets_and_weights():
    y = Y[:, 0].copy()
    weights = np.ones(120)
    model = KNeighborsRegressor().fit(X, y, weights)
    expected = model.predict(QUERIES)
    y[:] = 0
    weights[::2] = 9
    assert_array_equal(model.predict(QUERIES), expected)
