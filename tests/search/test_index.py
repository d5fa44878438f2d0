import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from nearkin import LSH, Index, Mahalanobis, Minkowski, Tree
from nearkin.search import executor
from tests.search.reference_search import assert_same_result, search_reference

RNG = np.random.default_rng(0)
POINTS = RNG.standard_normal((3000, 12))
QUERIES = RNG.standard_normal((400, 12))


@pytest.mark.parametrize("algorithm", ["auto", "brute", "cells", "kd_tree", "ball_tree"])
def test_self_search_excludes_query_but_not_its_duplicates(algorithm):
    points = np.random.default_rng(1).integers(0, 3, (1500, 5)).astype(float)
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    index = Index(points, algorithm=algorithm)
    assert_same_result(index.search(None, 9), search_reference(distances, 9))
    assert_array_equal(index.count_within(None, 1), (distances <= 1).sum(axis=1))


def test_result_does_not_depend_on_threads_or_batch_size():
    expected = Index(POINTS, n_jobs=1).search(POINTS, 10)
    assert_same_result(Index(POINTS, n_jobs=3).search(POINTS, 10), expected)
    index = Index(POINTS)
    for row_id in range(60):
        assert_same_result(
            index.search(POINTS[[row_id]], 10), (array[[row_id]] for array in expected)
        )


def test_tree_built_on_threads_matches_reference():
    points = np.random.default_rng(2).standard_normal((70_000, 2))
    actual = Index(points, algorithm="kd_tree", n_jobs=3).search(points[:100], 5)
    assert_array_equal(actual.indices, search_reference(cdist(points[:100], points), 5).indices)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64, bool, ">f8", object])
def test_every_dtype_gives_float64_result(dtype):
    points = np.random.default_rng(3).integers(0, 256, (600, 20)).astype(dtype)
    expected = search_reference(cdist(points[:5].astype(float), points.astype(float)), 5)
    assert_same_result(Index(points, algorithm="brute").search(points[:5], 5), expected)


def test_points_are_copied_and_keep_their_dtype():
    points = POINTS.astype(np.float32)
    index = Index(points)
    points[:] = 0
    assert_array_equal(index.points, POINTS.astype(np.float32), strict=True)
    assert not index.points.flags.writeable


def test_result_does_not_depend_on_memory_layout():
    strided = np.asfortranarray(np.repeat(POINTS, 2, axis=1))[:, ::2]
    strided.flags.writeable = False
    assert_same_result(Index(strided).search(strided[::7], 3), Index(POINTS).search(POINTS[::7], 3))


def test_limit_keeps_nearest_rows_within_radius():
    distances = cdist(QUERIES, POINTS)
    nearest = search_reference(distances, 4)
    actual = Index(POINTS).within(QUERIES, 2.4, limit=4)
    assert_array_equal(actual.indices, nearest.indices[nearest.distances <= 2.4])
    assert_array_equal(np.diff(actual.offsets), np.minimum((distances <= 2.4).sum(axis=1), 4))


def test_neighborhoods_may_exceed_collector_capacity():
    points = np.random.default_rng(5).standard_normal((9000, 2))
    expected = search_reference(cdist(points[:2], points), 9000)
    assert_array_equal(Index(points).within(points[:2], np.inf).indices, expected.indices.ravel())


def search_queries(index):
    return index.search(QUERIES, 5)


def test_unpickled_index_serves_many_threads():
    index = pickle.loads(pickle.dumps(Index(POINTS)))
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(search_queries, [index] * 8):
            assert_same_result(result, Index(POINTS).search(QUERIES, 5))


@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [(Minkowski(3, np.arange(12)), Tree(2, "ball")), (Mahalanobis(np.eye(12)), LSH(50, 0.1, 3))],
)
def test_pickle_holds_stored_names_instead_of_module_paths(metric, algorithm):
    pickled = pickle.dumps(Index(POINTS, metric, algorithm, n_jobs=2))
    assert b"nearkin.search" not in pickled
    index = pickle.loads(pickled)
    assert repr((index.metric, index.algorithm, index.n_jobs)) == repr((metric, algorithm, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_can_search_and_add_while_parent_holds_lock():
    index = Index(POINTS, n_jobs=2)
    expected = search_queries(index)

    def run_child():
        assert_same_result(search_queries(index), expected)
        index.add(QUERIES)

    with index._update_lock:
        process = multiprocessing.get_context("fork").Process(target=run_child)
        process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.parametrize("algorithm", ["brute", "cells"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_are_split_among_threads_for_few_queries(algorithm, metric, monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.integers(0, 3, (9000, 12)) * 1.0
    index = Index(points[:8500], metric, algorithm, n_jobs=1)
    index.search(points[:300], 5)
    index.add(points[8500:])
    filters = {"include": rng.random(9000) < 0.7, "exclude": [0, 8999]}

    def run_searches(index):
        queries = points[[0, -1]].tolist()
        nearest = index.search(queries, 5, **filters)
        radii = nearest.distances[:, -1]
        neighborhoods = [index.within(queries, radii, limit, **filters) for limit in (None, 3)]
        return nearest, *neighborhoods, [index.count_within(queries, radii, **filters)]

    expected = run_searches(index)
    monkeypatch.setattr(executor, "MIN_CYCLES_PER_THREAD", 100)
    monkeypatch.setattr(executor, "map_in_threads", spy := Mock(wraps=executor.map_in_threads))
    threaded_index = index.with_n_jobs(3)
    for results in zip(run_searches(threaded_index), expected, strict=True):
        assert_same_result(*results)
    for row_id in range(20):  # The later searches are replayed.
        actual = threaded_index.search(points[[row_id]], 5, exclude=row_id)
        assert_same_result(actual, index.search(points[[row_id]].tolist(), 5, exclude=row_id))
    assert spy.called or algorithm != "brute"


def corrupt_points(value):
    points = POINTS.copy()
    points[137, 11] = value
    return points


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(corrupt_points(np.nan)), "points contains NaN at row 137, column 11"),
        (
            lambda: Index(POINTS).search(corrupt_points(-np.inf), 1),
            "infinity at row 137, column 11",
        ),
        (lambda: Index(POINTS).search(QUERIES[:, :5], 1), "has 5 columns, but the index has 12"),
        (lambda: Index(POINTS[:, :0]), "no columns"),
        (lambda: Index(POINTS).search(POINTS[:0], 1), "no rows"),
        (lambda: Index(POINTS[0]), "must be 2-D"),
        (lambda: Index([["a"]]), "real numbers"),
        (lambda: Index(POINTS * 1j), "real numbers"),
        (lambda: Index(POINTS[:3]).search(QUERIES, 4), "k is 4, but the index has only 3 rows"),
        (lambda: Index(POINTS[:3]).search(None, 3), "not its own neighbor"),
        (lambda: Index(POINTS).search(QUERIES, 0), "k must be at least 1"),
        (lambda: Index(POINTS).within(QUERIES, -1), "radius must be 0 or more"),
        (lambda: Index(POINTS).within(QUERIES, np.nan), "radius must be 0 or more"),
        (lambda: Index(POINTS).within(QUERIES, [1, 2]), "one per query"),
        (lambda: Index(POINTS, "euclidian"), "Use one of euclidean"),
        (lambda: Index(POINTS, algorithm="hnsw"), "Use one of auto"),
        (lambda: Index(POINTS, algorithm=None), "Use one of auto"),
        (lambda: Index(POINTS, "hamming", "kd_tree"), '"kd_tree" supports .* except hamming'),
        (lambda: Index(POINTS, "manhattan", "lsh"), '"lsh" supports euclidean'),
        (lambda: Index(POINTS, "manhattan", "cells"), '"ivf" supports euclidean'),
        (lambda: Index(POINTS, "haversine"), "12 columns"),
        (lambda: Index(POINTS * 1e200, "sqeuclidean"), "do not fit in float64"),
        (lambda: Index(POINTS, Minkowski(2, [1, 2])), "2 Minkowski weights for 12 columns"),
        (lambda: Index(POINTS, Mahalanobis(-np.eye(12))), "positive semi-definite"),
        (lambda: Index(POINTS, recall=0), "recall must be above 0"),
        (lambda: Index(POINTS, recall=1.01), "at most 1"),
        (lambda: Index(POINTS, n_jobs=0), "n_jobs"),
        (lambda: Tree(alpha=0.9), "alpha must be"),
        (lambda: LSH(budget=0), "budget must be"),
        (lambda: Minkowski(p=0), "above 0"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
