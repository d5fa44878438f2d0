import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.kernels.sort import NeighborPairs, allocate_sort_scratch, argsort_keys, sort_run

DISTRIBUTIONS = {
    "uniform": lambda rng, size: rng.random(size),
    "tied": lambda rng, size: rng.integers(0, 3, size).astype(float),
    "skewed": lambda rng, size: 10 ** rng.uniform(-300, 300, size),
    "infinite": lambda rng, size: rng.choice([0, 1, np.inf], size),
}


@given(
    st.lists(st.sampled_from([0, 1, 2, 20, 21, 40, 500]), min_size=1),
    st.sampled_from(list(DISTRIBUTIONS)),
)
def test_sort_run_matches_lexsort(run_sizes, distribution):
    rng = np.random.default_rng(len(run_sizes))
    distances = DISTRIBUTIONS[distribution](rng, sum(run_sizes))
    row_ids = rng.permutation(sum(run_sizes))
    order = np.lexsort((row_ids, distances, np.repeat(np.arange(len(run_sizes)), run_sizes)))
    pairs = NeighborPairs(distances.copy(), row_ids.copy())
    for start, size in zip(np.cumsum([0, *run_sizes]), run_sizes, strict=False):
        sort_run(pairs, start, size, allocate_sort_scratch(size))
    assert_array_equal(pairs.distances, distances[order])
    assert_array_equal(pairs.row_ids, row_ids[order])


@given(st.lists(st.integers(0, 9)))
def test_argsort_keys_matches_stable_argsort(keys):
    order, offsets = argsort_keys(np.array(keys, np.int64), 10)
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(offsets, np.searchsorted(sorted(keys), np.arange(11)))
