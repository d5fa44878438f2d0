import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin import Index


def test_precomputed_distances_match_builtin_metric():
    rng = np.random.default_rng(0)
    points = rng.integers(0, 200, (50, 2), dtype=np.uint8) // 20
    queries = rng.integers(0, 200, (7, 2), dtype=np.uint8) // 20
    distances = cdist(queries, points, "cityblock")
    precomputed = Index(cdist(points, points, "cityblock"), "precomputed")
    builtin = Index(points, "manhattan")
    for index in (precomputed, builtin):
        index.remove([3, 40])
    assert_array_equal(precomputed.search(distances, 9), builtin.search(queries, 9))
    assert_array_equal(precomputed.search(None, 4), builtin.search(None, 4))
    assert_array_equal(precomputed.within(distances, 3).indices, builtin.within(queries, 3).indices)


def test_rows_cannot_be_added():
    with pytest.raises(ValueError, match="cannot be added"):
        Index([[0]], "precomputed").add([[1]])


def test_only_stored_entries_of_graph_are_neighbors():
    graph = csr_array(([5.0, 0, 0, 2, 5], [2, 1, 0, 2, 0], [0, 2, 4, 5]), (3, 3))
    index = Index(graph, "precomputed")
    assert index.search(None, 1).indices.tolist() == [[1], [0], [0]]
    assert index.count_within(graph, np.inf).tolist() == [2, 2, 1]
    with pytest.raises(ValueError, match="only 1"):
        index.search(None, 2)


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (np.ones((2, 3)), "square"),
        ([[0, 1], [-1, 0]], "row 1, column 0"),
        (csr_array([[0, 1], [-1, 0]]), "row 1, column 0"),
    ],
)
def test_invalid_distances_raise_value_error(distances, message):
    with pytest.raises(ValueError, match=message):
        Index(distances, "precomputed").search(None, 1)


@pytest.mark.parametrize(("columns", "expected"), [([2, 1, 0], [2, 1]), ([2, 2, 0], [2, 0])])
def test_graph_may_be_unsorted_and_duplicate_entries_are_summed(columns, expected):
    graph = csr_array(([1.0, 2, 4], columns, [0, 3, 3, 3]), (3, 3))
    index = Index(graph, "precomputed")
    assert index.search(graph[:1], 2).indices.tolist() == [expected]
    graph.data[:] = 9
    assert index.points.sum() == 7
