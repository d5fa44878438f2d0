"""A replayed search gives the result of a planned one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearkin import Index
from nearkin.search.operations import FIND_NEAREST
from nearkin.search.structures.tree import KDTreeStructure
from tests.search.reference_search import assert_same_result, list_built_structures

POINTS, QUERIES = np.split(np.random.default_rng(0).standard_normal((2060, 2)), [2000])


def search_in_batches(index, queries, k, batch_size=1):
    starts = range(0, len(queries), batch_size)
    results = [index.search(queries[start : start + batch_size], k) for start in starts]
    return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]


@pytest.mark.parametrize(("k", "batch_size"), [(1, 1), (7, 3), (200, 1)])
@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [
        *(("euclidean", name) for name in ("brute", "cells", "kd_tree", "lsh")),
        ("cosine", "kd_tree"),
        ("haversine", "kd_tree"),
    ],
)
def test_replayed_searches_match_one_batch(metric, algorithm, k, batch_size):
    index = Index(POINTS, metric, algorithm)
    expected = index.search(QUERIES, k)
    assert_same_result(search_in_batches(index, QUERIES, k, batch_size), expected)
    prepared = index._snapshot.prepared_searches.get_search(
        FIND_NEAREST, QUERIES[:batch_size], k, None
    )
    assert prepared.remaining_replays


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_replayed_radius_searches_match_planned_ones(algorithm):
    index = Index(np.tile(POINTS, (20, 1)), algorithm=algorithm)
    for call_index, query in enumerate(QUERIES[:, None]):
        # One result is too large for the reusable collector.
        radius = np.inf if call_index == 30 else call_index % 3 / 20
        expected = index.within(query.tolist(), radius)
        assert_same_result(index.within(query, radius), expected)
        assert index.count_within(query, radius) == len(expected.indices)
    for radius in (-1, np.nan, None):
        with pytest.raises(ValueError, match="radius must be 0 or more"):
            index.within(query, radius)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_invalid_input_is_still_rejected(metric):
    index = Index(POINTS, metric)
    expected = search_in_batches(index, QUERIES, 1)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        index.search(np.array([[0, np.nan]]), 1)
    with pytest.raises(TypeError, match="k must be an integer"):
        index.search(QUERIES[:1], True)
    assert_same_result(search_in_batches(index, QUERIES, 1), expected)


def test_update_invalidates_prepared_search():
    index = Index(POINTS)
    original = search_in_batches(index, QUERIES, 1)
    added_ids = index.add(QUERIES)
    expected = np.zeros((len(added_ids), 1)), added_ids[:, None]
    assert_same_result(search_in_batches(index, QUERIES, 1), expected)
    index.remove(added_ids)
    assert_same_result(search_in_batches(index, QUERIES, 1), original)


def test_threads_do_not_share_buffers():
    index = Index(POINTS, algorithm="cells")
    query_sets = np.split(POINTS, 4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda queries: search_in_batches(index, queries, 3), query_sets))
    for queries, result in zip(query_sets, results, strict=True):
        assert_same_result(result, index.search(queries, 3))


def test_planner_builds_kd_tree_after_repeated_single_queries():
    index = Index(np.tile(POINTS, (20, 1)))
    search_in_batches(index, POINTS, 1)
    assert list_built_structures(index) == [KDTreeStructure]


def test_measured_recall_is_that_of_last_search():
    index = Index(np.random.default_rng(0).standard_normal((4000, 2)), recall=0.8)
    recall_by_k = {}
    for query in QUERIES[:, None]:
        for k in (1, 10):
            index.search(query, k)
            assert recall_by_k.setdefault(k, index.measured_recall) == index.measured_recall
    assert recall_by_k[1] != recall_by_k[10]
