"""`recall` holds for new queries, and `measured_recall` is true, whatever duplicates there are."""

import numpy as np
import pytest

from nearkin import Index
from nearkin.search import recall_calibration

N_FEATURES = 24


def generate_duplicates(rng, group_count, copy_counts, noise_scale):
    points = np.repeat(rng.normal(size=(group_count, N_FEATURES)), copy_counts, axis=0)
    return points + noise_scale * rng.normal(size=points.shape)


def assert_recall_holds(index, queries, k, batch_size=25):
    """By default the batches are too small to be verified, so the rows alone set the effort."""
    expected = Index(index.points, index.metric).search(queries, k).distances
    batches = np.split(queries, len(queries) // batch_size)
    actual = np.vstack([index.search(batch, k).distances for batch in batches])
    recall = (actual <= expected[:, -1:]).mean()
    assert recall >= index.recall - 0.025
    assert index.measured_recall == pytest.approx(recall, abs=0.04)
    return recall


@pytest.mark.parametrize("seed", range(12))
def test_recall_holds_with_duplicates_in_any_order_and_after_add(seed):
    rng = np.random.default_rng(seed)
    algorithm = ["cells", "kd_tree", "lsh"][seed % 3]
    copy_counts = [2, 4, rng.geometric(0.5, 3000), rng.choice([1, 1, 1, 6], 3000)][seed % 4]
    points = generate_duplicates(rng, 3000, copy_counts, rng.choice([0, 1e-6, 0.05]))
    if rng.random() < 0.5:
        rng.shuffle(points)
    queries = rng.normal(size=(1000, N_FEATURES))
    k = int(rng.choice([1, 3, 10]))
    index = Index(points[:2500], algorithm=algorithm, recall=0.9)
    index.search(queries[:1], k)
    index.add(points[2500:])
    assert assert_recall_holds(index, queries, k) < 0.99


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("noise_scale", [0, 0.01])
@pytest.mark.parametrize("copy_count", [10, 100, 400])
def test_few_distinct_rows_are_searched_exactly(metric, noise_scale, copy_count):
    rng = np.random.default_rng(0)
    points = generate_duplicates(rng, 8000 // copy_count, copy_count, noise_scale)
    index = Index(points, metric, "cells", recall=0.9)
    assert assert_recall_holds(index, rng.normal(size=(100, N_FEATURES)), 5) == 1


def test_one_large_group_does_not_lower_recall():
    rng = np.random.default_rng(0)
    points = generate_duplicates(rng, 5000, [5000, *[1] * 4999], 0)
    index = Index(points, algorithm="cells", recall=0.9)
    assert assert_recall_holds(index, rng.normal(size=(1000, N_FEATURES)), 5) < 0.99


@pytest.mark.parametrize("algorithm", ["cells", "kd_tree", "lsh"])
def test_batch_of_harder_queries_raises_the_effort(algorithm):
    rng = np.random.default_rng(0)
    points = generate_duplicates(rng, 200, 30, 0.4)  # Too loose to count as duplicates.
    index = Index(points, algorithm=algorithm, recall=0.9)
    assert_recall_holds(index, rng.normal(size=(1000, N_FEATURES)), 5, batch_size=1000)


@pytest.mark.parametrize("n_features", [1, 2, 4, 8, 64])
@pytest.mark.parametrize("cluster_count", [1, 3, 40])
def test_rows_without_duplicates_are_their_own_sample(monkeypatch, n_features, cluster_count):
    rng = np.random.default_rng(0)
    centers = rng.uniform(-10, 10, (cluster_count, n_features))
    points = centers[rng.integers(cluster_count, size=4000)] + rng.normal(size=(4000, n_features))
    monkeypatch.delattr(recall_calibration, "_calibrate_on_held_out_groups")
    index = Index(points, algorithm="kd_tree", recall=0.8)
    index.search(points[:1], 5)
    assert 0.8 <= index.measured_recall < 1
