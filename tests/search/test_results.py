from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal

from nearkin import Index
from nearkin.search.results import (
    concatenate_results,
    count_queries,
    get_offsets,
    get_query_indices,
    merge_nearest,
    merge_within,
    offset_indices,
)


@given(st.integers(0, 99), st.sets(st.integers(1, 39), max_size=6), st.integers(1, 40))
def test_merging_shards_in_any_order_matches_one_index(seed, boundaries, k):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 3, (40, 2)) * 1.0
    queries = rng.integers(0, 5, (6, 2))
    row_ranges = rng.permutation(list(pairwise([0, *sorted(boundaries), 40])))
    shards = [(Index(points[start:stop]), start) for start, stop in row_ranges]
    index = Index(points)
    nearest = (
        offset_indices(shard.search(queries, min(k, len(shard))), start) for shard, start in shards
    )
    assert_equal(merge_nearest(nearest, k), index.search(queries, k))
    neighborhoods = [offset_indices(shard.within(queries, 1.5), start) for shard, start in shards]
    for limit in (None, k):
        assert_equal(merge_within(neighborhoods, limit), index.within(queries, 1.5, limit))


def test_concatenated_batches_match_one_search():
    points = np.random.default_rng(0).random((30, 2))
    index = Index(points)
    batches = np.split(points, [1, 12])
    nearest = concatenate_results(index.search(batch, 3) for batch in batches)
    assert_equal(nearest, index.search(points, 3))
    neighborhoods = concatenate_results(index.within(batch, 0.2) for batch in batches)
    assert_equal(neighborhoods, index.within(points, 0.2))


def test_accessors_agree_between_result_types():
    index = Index([[0.0], [1.0], [5.0]])
    for result in (index.search([[0], [4]], 3), index.within([[0], [4]], np.inf)):
        assert count_queries(result) == 2
        assert get_offsets(result).tolist() == [0, 3, 6]
        assert get_query_indices(result).shape == result.indices.shape
        assert get_query_indices(result).ravel().tolist() == [0, 0, 0, 1, 1, 1]
