import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nearkin.kernels.union_find import DisjointSet


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=30))
def test_roots_are_lowest_items_of_connected_components(edges):
    sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
    disjoint_set = DisjointSet(20)
    disjoint_set.union_pairs(sources, targets)
    graph = csr_array((np.ones(len(edges)), (sources, targets)), (20, 20))
    _, labels = connected_components(graph, directed=False)
    _, lowest_items = np.unique(labels, return_index=True)
    assert_array_equal(disjoint_set.find_roots(np.arange(20)), lowest_items[labels])
