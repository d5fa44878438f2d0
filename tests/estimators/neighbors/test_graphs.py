import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.pipeline import make_pipeline

import nearkin

rng = np.random.default_rng(0)
X = rng.random((60, 3))
QUERIES = rng.random((9, 3))
y = rng.random(60)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize(
    ("function_name", "k_or_radius"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.3)]
)
def test_graphs_match_sklearn(function_name, k_or_radius, mode, include_self):
    actual, expected = (
        getattr(library, function_name)(X, k_or_radius, mode=mode, include_self=include_self)
        for library in (nearkin, sklearn.neighbors)
    )
    assert (type(actual), actual.nnz) == (type(expected), expected.nnz)
    assert_allclose(actual.toarray(), expected.toarray())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", [nearkin, sklearn.neighbors])
@pytest.mark.parametrize(
    "transformer", [nearkin.KNeighborsTransformer(), nearkin.RadiusNeighborsTransformer()]
)
def test_transformer_output_is_valid_precomputed_input(transformer, library):
    pipeline = make_pipeline(transformer, library.KNeighborsRegressor(metric="precomputed"))
    reference = sklearn.neighbors.KNeighborsRegressor()
    assert_allclose(pipeline.fit(X, y).predict(QUERIES), reference.fit(X, y).predict(QUERIES))


def test_graph_class_follows_sparse_interface_config():
    with config_context(sparse_interface="sparray"):
        assert isinstance(nearkin.kneighbors_graph(X, 2), sparse.csr_array)
