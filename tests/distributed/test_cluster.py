"""These tests share one cluster of worker processes, which they start on the loopback interface."""

import copy
import os
import pickle
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal, assert_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import nearkin
from nearkin import Index
from nearkin.distributed import (
    ShardedClassifier,
    ShardedDetector,
    ShardedIndex,
    ShardedRegressor,
    shards,
    spread,
)
from nearkin.distributed import index as index_module
from nearkin.search.metrics import Pairwise

BLOCK_SIZES = (0, 150, 2, 0, 47, 1)  # Uneven, empty, and smaller than k.
POINTS = np.random.default_rng(0).integers(0, 3, (200, 4)).astype(float)
QUERIES = POINTS[::7] + np.array([0, 0, 0.5, 1])
DASK_POINTS = da.from_array(POINTS, chunks=(BLOCK_SIZES, (3, 1)))


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def index(client):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(shards, "SHARD_BYTES", 1)
        index = ShardedIndex(DASK_POINTS, client=client)
    assert index.shard_sizes == [150, 2, 47, 1]
    return index


@pytest.mark.parametrize("k", [1, 10, 199])
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "self"])
def test_search_matches_local_index(index, queries, k):
    assert_equal(index.search(queries, k), Index(POINTS).search(queries, k))


@pytest.mark.parametrize("limit", [None, 2])
def test_batched_radius_search_matches_local_index(index, limit, monkeypatch):
    monkeypatch.setattr(index_module, "MAX_BATCH_ELEMENTS", 400)
    reference = Index(POINTS)
    radii = np.linspace(0, 2, 200)
    assert_equal(index.within(None, radii, limit), reference.within(None, radii, limit))
    assert_equal(index.within(DASK_POINTS, 1, limit), reference.within(POINTS, 1, limit))


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "self"])
@pytest.mark.parametrize("include", [None, POINTS[:, 0] > 0, [3, 9, 20, 77, 150, 151, 199]])
def test_filtered_search_matches_local_index(index, queries, include, monkeypatch):
    monkeypatch.setattr(index_module, "MAX_BATCH_ELEMENTS", 800)
    reference = Index(POINTS)
    filters = {"include": include, "exclude": reference.search(queries, 2, include=include).indices}
    for method, argument in [("search", 4), ("within", 1.5), ("count_within", 1.5)]:
        actual = getattr(index, method)(queries, argument, **filters)
        assert_equal(actual, getattr(reference, method)(queries, argument, **filters))


def test_filter_with_too_few_rows_is_rejected(index):
    assert not index.count_within(QUERIES, 9, include=[]).any()
    with pytest.raises(ValueError, match="k is 3, but include selects only 2 rows"):
        index.search(QUERIES, 3, include=[0, 199])
    with pytest.raises(ValueError, match="leaves only 1 of 2 rows for query 1"):
        index.search(QUERIES[:2], 2, include=[0, 199], exclude=[5, 199])
    with pytest.raises(ValueError, match="mask of length 3, but the index has 200"):
        index.search(QUERIES, 1, include=[True] * 3)


@pytest.mark.usefixtures("client")
def test_keys_and_inner_product_match_local_index():
    frame = pd.DataFrame(POINTS).assign(key=[f"row {row_id}" for row_id in range(200)])
    collection = dd.from_pandas(frame, npartitions=3)
    index = ShardedIndex(collection.drop(columns="key"), "inner_product", keys=collection["key"])
    reference = Index(POINTS, "inner_product", keys=frame["key"])
    actual = index.search(None, 3, include=collection[0] > 0)
    assert_equal(actual, reference.search(None, 3, include=POINTS[:, 0] > 0))
    assert_equal(index.within(QUERIES, -9), reference.within(QUERIES, -9))
    assert_array_equal(index.keys[actual.indices], reference.keys[actual.indices])
    assert index.keys.get_row_ids(["row 160"]).tolist() == [160]
    with pytest.raises(ValueError, match="duplicate key 1 at"):
        ShardedIndex(POINTS[:2], keys=[1, 1])
    with pytest.raises(ValueError, match="ShardedDetector requires a true distance"):
        ShardedDetector(metric="inner_product").fit(POINTS)


def test_shards_are_distributed_over_worker_processes(client):
    index = ShardedIndex(POINTS)
    assert index.shard_sizes == [100, 100]
    index.search(QUERIES, 1)
    workers_by_shard = client.who_has([shard.index for shard in index.shards])
    assert set().union(*workers_by_shard.values()) == set(client.nthreads())
    assert os.getpid() not in client.run(os.getpid).values()


@pytest.mark.usefixtures("client")
def test_small_blocks_are_merged_into_one_shard_per_thread():
    index = ShardedIndex(da.from_array(POINTS, (10, 4)))
    assert index.shard_sizes == [100, 100]
    assert_equal(index.search(QUERIES, 5), Index(POINTS).search(QUERIES, 5))
    assert_equal(index.within(QUERIES, [1]), Index(POINTS).within(QUERIES, [1]))


@pytest.mark.usefixtures("client")
def test_sparse_rows_and_queries_match_local_index():
    index = ShardedIndex(da.from_array(POINTS, (50, 4)).map_blocks(csr_array))
    reference = Index(POINTS)
    assert_equal(index.search(None, 3), reference.search(None, 3))
    assert_equal(index.search(csr_array(QUERIES), 3), reference.search(QUERIES, 3))


def test_estimator_with_a_client_can_be_cross_validated(client):
    actual = cross_val_score(ShardedRegressor(client=client), POINTS, POINTS[:, 0], cv=2)
    expected = cross_val_score(nearkin.KNeighborsRegressor(), POINTS, POINTS[:, 0], cv=2)
    assert_equal(actual, expected)


@pytest.mark.parametrize("cls", [ShardedClassifier, ShardedRegressor, ShardedDetector])
def test_unfitted_estimator_can_be_pickled_and_cloned(cls):
    estimator = cls(3, metric="manhattan")
    for duplicate in (pickle.loads(pickle.dumps(estimator)), clone(estimator)):
        assert type(duplicate) is cls
        assert duplicate.get_params() == estimator.get_params()
        with pytest.raises(NotFittedError):
            _ = duplicate.index_


@pytest.mark.usefixtures("client")
def test_fitted_state_survives_a_failed_fit_and_a_shallow_copy():
    model = ShardedClassifier().fit(DASK_POINTS, POINTS[:, 0] > 0)
    expected = model.predict(QUERIES)
    with pytest.raises(ValueError, match="y has 2 rows"):
        model.fit(POINTS[:50], [1, 2])
    assert_array_equal(copy.copy(model).predict(QUERIES), expected)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.usefixtures("client")
def test_estimators_match_local_estimators(weights):
    targets = np.random.default_rng(1).normal(size=(200, 2))
    labels = np.where(targets[:, 0] > 0, "yes", "no").astype(object)
    labels[-1] = "only in the last shard"
    model = ShardedClassifier(6, weights=weights).fit(DASK_POINTS, labels)
    reference = nearkin.KNeighborsClassifier(6, weights=weights).fit(POINTS, labels)
    assert_array_equal(model.predict(POINTS), reference.predict(POINTS))
    assert_array_equal(model.predict_proba(QUERIES), reference.predict_proba(QUERIES))
    model = ShardedRegressor(6, weights=weights).fit(DASK_POINTS, da.from_array(targets, (64, 1)))
    reference = nearkin.KNeighborsRegressor(6, weights=weights).fit(POINTS, targets)
    assert_array_equal(model.predict(QUERIES), reference.predict(QUERIES))


@pytest.mark.usefixtures("client")
def test_anomaly_scores_are_kth_neighbor_distances():
    detector = ShardedDetector(5).fit(DASK_POINTS)
    assert_array_equal(detector.anomaly_score(), np.sort(cdist(POINTS, POINTS))[:, 5])
    assert_array_equal(detector.score_samples(QUERIES), -np.sort(cdist(QUERIES, POINTS))[:, 4])


@pytest.mark.usefixtures("client")
def test_frame_with_an_empty_partition_matches_local_estimator():
    columns = list("abcd")
    frame = pd.DataFrame(POINTS, columns=columns).assign(row=range(200), y=list("pq") * 100)
    dask_frame = dd.from_pandas(frame, npartitions=4)
    dask_frame = dask_frame[dask_frame.row > 60]
    frame = frame[frame.row > 60]
    model = ShardedClassifier().fit(dask_frame[columns], dask_frame.y)
    reference = nearkin.KNeighborsClassifier().fit(frame[columns], frame.y)
    expected = reference.predict(frame[columns])
    assert_array_equal(model.predict(dask_frame[columns]), expected)
    assert_array_equal(spread(reference, dask_frame[columns]), expected)
    with pytest.raises(ValueError, match="have the columns"):
        model.predict(frame[columns[::-1]])


@pytest.mark.usefixtures("client")
def test_spread_concatenates_each_output_type():
    model = nearkin.KNeighborsClassifier().fit(POINTS, POINTS[:, :2].astype(int))
    for method in ("predict", "predict_proba", "kneighbors"):
        assert_equal(spread(model, DASK_POINTS, method), getattr(model, method)(POINTS))
    graph = spread(model, QUERIES, "kneighbors_graph", mode="distance")
    assert_array_equal(graph.toarray(), model.kneighbors_graph(QUERIES, mode="distance").toarray())
    local_index = Index(POINTS)
    actual = spread(local_index, DASK_POINTS, "within", radius=1)
    assert_equal(actual, local_index.within(POINTS, 1))


def test_invalid_input_is_reported_with_its_location(index):
    with_nan = POINTS.copy()
    with_nan[155, 2] = np.nan
    dask_with_nan = da.from_array(with_nan, (BLOCK_SIZES, 4))
    for call, message in [
        (lambda: ShardedIndex(dask_with_nan), "block 4.*row 3, column 2"),
        (lambda: ShardedIndex(DASK_POINTS[:0]), "no rows"),
        (lambda: ShardedIndex(DASK_POINTS[:, 0]), "must be 2-D"),
        (lambda: index.search(QUERIES, 201), "k must be at most 200"),
        (lambda: index.within(None, 1, limit=0), "limit must be"),
        (lambda: index.search(QUERIES[:, :3], 1), "3 columns"),
        (lambda: index.search(with_nan, 1), "row 155, column 2"),
        (lambda: index.within(QUERIES, [1] * 40), "radius has 40 values"),
        (lambda: ShardedRegressor().fit(DASK_POINTS, [1, 2]), "each of 200 rows"),
        (lambda: ShardedRegressor().fit(DASK_POINTS, with_nan[:, 2]), "row 150 of y.*NaN in row 5"),
        (lambda: ShardedRegressor().fit(DASK_POINTS, None), "got array.None"),
        (lambda: spread(index, QUERIES), "no method 'predict'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


SHUFFLES = {
    "merge": lambda frame, lookup: frame.merge(lookup, on="key"),
    "broadcast": lambda frame, lookup: frame.merge(lookup, on="key", broadcast=True),
    "disk": lambda frame, _: frame.shuffle("key", shuffle_method="disk"),
    "tasks": lambda frame, _: frame.shuffle("key", shuffle_method="tasks"),
    "set_index": lambda frame, _: frame.set_index("key"),
    "sort_values": lambda frame, _: frame.sort_values("key"),
    "drop_duplicates": lambda frame, _: frame.drop_duplicates(),
}
RANDOM_STEPS = {
    "sample": lambda frame, _: frame.sample(frac=1, random_state=0),
    "map_partitions": lambda frame, _: frame.map_partitions(pd.DataFrame.sample, frac=1),
}
FEATURES = list("abcdef")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Return local rows, the same rows from Parquet, and a lookup table to merge them with."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(400, 6)), columns=FEATURES)
    rows = rows.assign(key=rng.integers(0, 40, 400), y=10 * rows.a, label=rows.b > 0)
    directory = tmp_path_factory.mktemp("rows")
    dd.from_pandas(rows, npartitions=4).to_parquet(directory, write_index=False)
    lookup = dd.from_pandas(pd.DataFrame({"key": range(40), "region": 0.0}), npartitions=2)
    return rows, dd.read_parquet(directory), lookup


@pytest.mark.parametrize("operation", SHUFFLES | RANDOM_STEPS)
@pytest.mark.usefixtures("client")
def test_rows_and_targets_stay_aligned_after_reordering(operation, tables):
    rows, frame, lookup = tables
    frame = (SHUFFLES | RANDOM_STEPS)[operation](frame, lookup)
    model = ShardedRegressor(1).fit(frame[FEATURES], frame.y)
    assert_array_equal(model.predict(rows[FEATURES]), rows.y)
    assert model.score(frame[FEATURES], frame.y, frame.c.abs()) == 1
    if operation in SHUFFLES:
        with pytest.raises(ValueError, match=r"rows of queries come from a shuffle.*persist"):
            model.predict(frame[FEATURES])


@pytest.mark.usefixtures("client")
def test_shuffled_rows_without_a_common_order_are_rejected(tables):
    rows, frame, lookup = tables
    merged = frame.merge(lookup, on="key")
    X = merged[FEATURES]
    model = ShardedClassifier(1).fit(X, merged.label)
    assert model.score(X, merged.label) == 1
    detector = ShardedDetector(1).fit(X)
    assert not detector.anomaly_score(rows[FEATURES]).any()
    for call in [
        lambda: model.fit(X, rows.label),
        lambda: model.fit(X, frame.label),
        lambda: model.fit(X.to_dask_array(), merged.label.to_dask_array()),
        lambda: model.fit(X.persist(), merged.label.persist()),
        lambda: model.score(rows[FEATURES], merged.label),
        lambda: model.score(X, merged.label, sample_weight=rows.c),
        lambda: model.predict(None),
        lambda: model.predict_proba(X.to_dask_array()),
        lambda: detector.anomaly_score(),
        lambda: ShardedIndex(X),
        lambda: spread(Index(rows[FEATURES]), X, "search", k=1),
    ]:
        with pytest.raises(ValueError, match=r"shuffle.*frame\.persist\(\)"):
            call()


@pytest.mark.parametrize(
    "operation",
    [
        lambda frame, lookup: frame.merge(lookup, on="key").persist(),
        lambda frame, lookup: frame.merge(lookup.compute(), on="key"),
        lambda frame, lookup: frame.merge(lookup, on="key").sort_values("c"),
        lambda frame, _: frame.set_index("c", drop=False),
    ],
    ids=["persisted", "local_lookup", "unique_sort", "unique_index"],
)
@pytest.mark.usefixtures("client")
def test_rows_in_a_defined_order_are_accepted(operation, tables):
    frame = operation(*tables[1:])
    expected = frame.y.compute()
    model = ShardedRegressor(1).fit(frame[FEATURES], expected)
    assert_array_equal(model.predict(frame[FEATURES]), expected)


@pytest.mark.usefixtures("client")
def test_arrays_from_one_computation_stay_aligned(tables):
    rows, frame, lookup = tables
    merged = frame.merge(lookup, on="key")
    array = merged[[*FEATURES, "y"]].to_dask_array()
    persisted = merged.persist()
    for X, y in [
        (array[:, :-1], array[:, -1]),
        (persisted[FEATURES].to_dask_array(), persisted.y.compute()),
        (persisted[FEATURES].persist(), persisted.y.persist()),
    ]:
        assert_array_equal(ShardedRegressor(1).fit(X, y).predict(rows[FEATURES]), rows.y)


def test_block_that_is_recomputed_in_another_order_is_rejected(client):
    block = dask.delayed(lambda: np.random.default_rng().permutation(POINTS))()
    index = ShardedIndex(da.from_delayed(block, POINTS.shape, float))
    client.restart_workers(list(client.nthreads()))
    with pytest.raises(RuntimeError, match="recomputed a lost block"):
        index.search(QUERIES, 1)


def test_worker_failure_during_a_query_does_not_change_the_result(client, tmp_path):
    def compute_distances_or_exit(trigger_path, queries, points):
        try:
            trigger_path.unlink()  # Only one worker can succeed.
        except FileNotFoundError:
            return cdist(queries, points)
        os._exit(1)

    trigger_path = tmp_path / "trigger"
    y = np.arange(200.0)
    model = ShardedRegressor(7, metric=Pairwise(partial(compute_distances_or_exit, trigger_path)))
    model.fit(da.from_array(POINTS, (50, 4)), y)
    original_workers = set(client.nthreads())
    trigger_path.touch()
    actual = model.predict(QUERIES)
    assert original_workers - set(client.nthreads())
    assert_array_equal(actual, nearkin.KNeighborsRegressor(7).fit(POINTS, y).predict(QUERIES))
