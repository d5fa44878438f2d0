import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.search.backends import sparse as sparse_backend
from tests.search.reference_search import assert_same_result

METRICS = ["euclidean", "cosine", "manhattan"]


@st.composite
def mostly_zero_arrays(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    shape = draw(st.integers(12, 150)), draw(st.sampled_from([1, 7, 8, 29, 300]))
    values = draw(
        st.sampled_from(
            [rng.normal(size=shape), rng.integers(1, 3, shape), rng.random(shape) + 1e9]
        )
    )
    is_stored = rng.random(shape) < rng.random(shape[1]) ** draw(st.sampled_from([1, 5, 300]))
    return values * is_stored * draw(st.sampled_from([1.0, 1.0, 1e-200, 1e-160, 1e145, 1e200]))


@given(mostly_zero_arrays(), st.integers(1, 100))
@pytest.mark.parametrize("metric", METRICS)
def test_sparse_results_equal_dense_results(metric, X, k):
    queries, points = np.split(X, [5])
    k = min(k, len(X) - 7)
    index = Index(sparse.csr_array(points), metric)
    dense_index = Index(points, metric, "brute")
    index.remove([2])
    dense_index.remove([2])
    expected = dense_index.search(queries, k)
    assert_same_result(index.search(sparse.coo_array(queries), k), expected)
    assert_same_result(index.search(None, k), dense_index.search(None, k))
    radii = expected.distances[:, -1]
    for limit in (None, 3):
        assert_same_result(
            index.within(queries, radii, limit), dense_index.within(queries, radii, limit)
        )


@given(mostly_zero_arrays(), st.sampled_from([np.asarray, sparse.csr_array]))
def test_jaccard_matches_scipy(X, convert):
    expected = cdist(X[:5] != 0, X[5:] != 0, "jaccard")
    actual = Index(convert(X[5:]), "jaccard").search(convert(X[:5]), 6)
    assert_array_equal(actual.indices, expected.argsort(kind="stable")[:, :6])
    assert_allclose(actual.distances, np.sort(expected)[:, :6])


@pytest.mark.parametrize("metric", METRICS)
def test_frequent_columns_give_dense_results(metric):
    X = sparse.random_array((619, 60), density=0.3, rng=0).tocsr()
    expected = Index(X.toarray(), metric, "brute").search(X[:19].toarray(), 5)
    assert_same_result(Index(X, metric).search(X[:19], 5), expected)


@pytest.mark.parametrize("metric", ["sqeuclidean", "jaccard"])
def test_unsorted_duplicate_and_zero_entries_follow_scipy(metric):
    X = sparse.csr_matrix(([1.0, 2, 3, 0, 4], [2, 0, 2, 1, 1], [0, 3, 4, 5]), (3, 3))
    assert_same_result(Index(X, metric).search(None, 2), Index(X.toarray(), metric).search(None, 2))
    assert X.indices.tolist() == [2, 0, 2, 1, 1]


@pytest.mark.parametrize("metric", [*METRICS, "inner_product"])
@pytest.mark.parametrize("scale", [1, 1e-145])
def test_nearly_tied_rows_give_dense_results(metric, scale, monkeypatch):
    spy = Mock(wraps=sparse_backend.search_sparse_brute_force)
    monkeypatch.setattr(sparse_backend, "search_sparse_brute_force", spy)
    rng = np.random.default_rng(0)
    X = rng.random((930, 805)) * (rng.random((930, 805)) < 0.008)
    X[::70, -5:] = rng.random((14, 5))  # Columns past the last whole vector.
    X[500:] = X[1]
    X[:, 0] += ~X.any(axis=1)
    X *= scale / np.linalg.norm(X, 1 if metric == "manhattan" else 2, axis=1, keepdims=True)
    X[[2, 200]] = 0
    for k in (5, 60):
        expected = Index(X, metric, "brute").search(X[:30], k, exclude=range(30))
        actual = Index(sparse.csr_array(X), metric).search(X[:30], k, exclude=range(30))
        assert_same_result(actual, expected)
    assert spy.called


def test_memory_does_not_depend_on_n_features():
    X = sparse.csr_array(([3.0, 4, 1], [5, 2**39, 7], [0, 1, 2, 3]), (3, 2**40))
    result = Index(X[:2]).search(X[1:], 2)
    assert_allclose(result.distances, np.sqrt([[0, 25], [10, 17]]))


@pytest.mark.parametrize(
    ("metric", "convert"), [("cosine", sparse.csr_array), ("jaccard", np.array)]
)
def test_added_rows_are_searched_and_pickled(metric, convert):
    X = sparse.random_array((40, 30), density=0.2, rng=0).toarray()
    index = Index(convert(X[:1]), metric)
    for row_id in range(1, 40):
        index.search(X[:1], 1)
        index.add(sparse.csr_array(X[[row_id]]) if row_id % 2 else X[[row_id]])
    expected = Index(X, metric).search(None, 5)
    assert_same_result(index.search(None, 5), expected)
    assert_same_result(pickle.loads(pickle.dumps(index)).search(None, 5), expected)


def test_invalid_input_raises_value_error():
    X = sparse.lil_array((9, 6))
    with pytest.raises(ValueError, match=r"chebyshev.*cosine"):
        Index(X, "chebyshev")
    with pytest.raises(ValueError, match="'auto' or 'brute'"):
        Index(X, algorithm="kd_tree")
    with pytest.raises(ValueError, match="5 columns"):
        Index(X).search(X[:, :5], 1)
    X[7, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 4"):
        Index(X)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [4, 100])
def test_rows_with_no_common_column_tie_at_cosine_distance_one(convert, k):
    X = np.kron(np.eye(500), np.ones(5)) * np.random.default_rng(0).random(2500)
    X[450] += X[499]
    index = Index(convert(X[:499]), "cosine")
    query = X[499:]
    expected = [450, *range(k - 1)]
    distances, indices = index.search(query, k)
    assert indices[0].tolist() == expected
    assert set(distances[0, 1:]) == {1}
    assert index.count_within(query, 1.0).tolist() == [499]
    assert index.within(query, 1.0, limit=k).indices.tolist() == expected
