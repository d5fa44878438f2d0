"""The recall of queries that are unlike the rows, and the overhead of verifying it."""

import numpy as np
import pytest

from nearkin import Index
from nearkin.search.query_monitor import MonitorState, QueryMonitor
from nearkin.search.request import NO_FILTER, SearchRequest

N_FEATURES = 24
ALGORITHMS = ["auto", "cells", "kd_tree", "graph"]


def generate_loose_duplicates(rng):
    points = np.repeat(rng.normal(size=(200, N_FEATURES)), 30, axis=0)
    return points + rng.uniform(0.2, 0.4) * rng.normal(size=points.shape)


def assert_recall_holds(index, queries, k, batch_size, exclude=None, **filters):
    def search(searched_index, batch):
        batch_exclude = None if exclude is None else exclude[batch]
        return searched_index.search(queries[batch], k, exclude=batch_exclude, **filters).distances

    starts = range(0, len(queries), batch_size)
    actual = np.vstack([search(index, slice(start, start + batch_size)) for start in starts])
    recall = (actual <= search(Index(index.points), slice(None))[:, -1:]).mean()
    assert recall >= index.recall - 0.02
    assert index.measured_recall == pytest.approx(recall, abs=0.04)


@pytest.mark.parametrize("seed", range(16))
def test_recall_holds_for_queries_unlike_the_rows(seed):
    rng = np.random.default_rng(seed)
    points = generate_loose_duplicates(rng)
    k = int(rng.choice([5, 10]))
    index = Index(points, algorithm=ALGORITHMS[seed % 4], recall=0.95)
    if seed % 2 == seed // 4 % 2:  # Easy queries come first.
        index.search(points[::2] + 0.1 * rng.normal(size=(3000, N_FEATURES)), k)
    queries = rng.normal(size=(800, N_FEATURES))
    assert_recall_holds(index, queries, k, batch_size=[1, 7, 31, 800][seed // 4])


@pytest.mark.parametrize("algorithm", ["cells", "graph"])
@pytest.mark.parametrize("batch_size", [1, 600])
def test_recall_holds_when_filters_remove_the_queries_clusters(algorithm, batch_size):
    points = generate_loose_duplicates(np.random.default_rng(0))
    index = Index(points, algorithm=algorithm, recall=0.95)
    index.search(points, 5)
    row_ids = np.arange(0, 3000, 5)
    assert_recall_holds(index, points[row_ids], 5, batch_size, include=np.arange(3000, 6000))
    source_clusters = (row_ids // 30 * 30)[:, None] + np.arange(30)
    assert_recall_holds(index, points[row_ids], 5, batch_size, exclude=source_clusters)


@pytest.mark.parametrize(("drift_rate", "max_count"), [(0, 6), (0.1, 60)])
def test_verifications_become_rare_and_memory_is_bounded(drift_rate, max_count):
    monitor = QueryMonitor(100, MonitorState())
    distances = np.random.default_rng(0).random(100_000) + drift_rate * np.arange(100_000)
    verification_count = 0
    for distance in distances.reshape(-1, 1, 1):
        if monitor.record_queries(distance, distance, NO_FILTER):
            sample = monitor.take_sample(SearchRequest(distance, 1))
            assert distance in sample.queries
            verification_count += 1
    assert 4 < verification_count <= max_count
    assert len(monitor._entries) <= 200
