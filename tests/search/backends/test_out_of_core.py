import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import nearkin
from nearkin import Index
from nearkin.search import executor, sources
from nearkin.search.backends import out_of_core


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 128)


@pytest.fixture
def points():
    """Rows with many ties, whose last block has three rows."""
    return np.random.default_rng(0).integers(0, 3, (515, 20)).astype(float)


@pytest.fixture
def map_to_file(tmp_path):
    def write_and_map(rows, mode="r"):
        np.save(tmp_path / "rows.npy", rows)
        return np.load(tmp_path / "rows.npy", mmap_mode=mode)

    return write_and_map


class ShortReader:
    """Returns fewer rows than requested, and always in the same buffer."""

    def __init__(self, rows):
        self.rows = rows
        self.buffer = np.empty((37, rows.shape[1]))

    def __call__(self, start, max_rows):
        chunk = self.rows[start : start + min(max_rows, len(self.buffer))]
        self.buffer[: len(chunk)] = chunk
        return self.buffer[: len(chunk)]


@pytest.fixture(params=["cached", "uncached", "reader"])
def source(request, points, map_to_file, monkeypatch):
    if request.param == "uncached":
        monkeypatch.setenv("NEARKIN_KEPT_MB", "0")
    return ShortReader(points) if request.param == "reader" else map_to_file(points)


def assert_same_searches(streamed, in_memory, explicit_queries, radius=4):
    for queries in (explicit_queries, None):
        for k in (1, 7, 140):
            assert_equal(streamed.search(queries, k), in_memory.search(queries, k))
        for limit in (None, 3):
            expected = in_memory.within(queries, radius, limit)
            assert_equal(streamed.within(queries, radius, limit), expected)
        assert_equal(
            streamed.count_within(queries, radius), in_memory.count_within(queries, radius)
        )


@pytest.mark.parametrize(
    ("metric", "radius"), [("euclidean", 4), ("cosine", 0.2), ("jaccard", 0.3)]
)
def test_results_equal_in_memory_results(source, points, metric, radius):
    assert_same_searches(Index(source, metric), Index(points, metric), points[::9] + 1, radius)


@pytest.mark.parametrize(
    ("params", "min_recall"),
    [
        ({"algorithm": "kd_tree"}, 1),
        ({"algorithm": "cells"}, 1),
        ({"algorithm": "lsh"}, 0.8),
        ({"algorithm": "cells", "recall": 0.8}, 0.8),
    ],
)
def test_named_algorithm_searches_each_block(source, points, params, min_recall):
    actual = Index(source, **params).search(None, 7)
    exact = Index(points).search(None, 7)
    assert actual.indices.max() < len(points)
    assert (actual.distances <= exact.distances[:, -1:]).mean() >= min_recall


@pytest.mark.parametrize("max_pairs", [2048, 256])
def test_neighborhoods_may_exceed_collector_capacity(source, points, monkeypatch, max_pairs):
    monkeypatch.setattr(executor, "MAX_CHUNK_PAIRS", max_pairs)
    monkeypatch.setattr(out_of_core, "MAX_RADIUS_CHUNK_SIZE", 4)
    radii = np.linspace(5, 9, 10)
    assert_equal(Index(source).within(points[:10], radii), Index(points).within(points[:10], radii))


def test_queries_may_take_several_passes(source, points, monkeypatch):
    monkeypatch.setattr(out_of_core, "MAX_PASS_VALUES", 4000)
    assert_same_searches(Index(source), Index(points), points[::9])
    assert_equal(Index(source).search(None, 3), Index(points).search(None, 3))


def test_add_remove_and_save(source, points, tmp_path):
    streamed = Index(source)
    in_memory = Index(points)
    for index in (streamed, in_memory):
        index.search(points[:50], 3)
        index.remove([300, *range(128, 256), 5])
        assert_array_equal(index.add(points[:2] + 0.5), [515, 516])
        index.add(points[:40])
        index.remove([516, 0, 514])
    assert_same_searches(streamed, in_memory, points[::9])
    assert_array_equal(streamed.points[[516, 3, -1]], in_memory.points[[516, 3, -1]])
    nearkin.save(streamed, tmp_path / "index")
    assert_equal(nearkin.load(tmp_path / "index").search(None, 4), in_memory.search(None, 4))


@pytest.mark.parametrize("n_queries", [1, 60])
def test_threads_share_one_source(source, points, n_queries):
    index = Index(source)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: index.search(points[:n_queries], 5), range(8)):
            assert_equal(result, Index(points).search(points[:n_queries], 5))


def test_writable_mapping_is_validated_at_each_search(points, map_to_file, monkeypatch):
    monkeypatch.setenv("NEARKIN_KEPT_MB", "0")
    index = Index(mapped := map_to_file(points, "r+"))
    mapped[300, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 300, column 4"):
        index.search(points[:1], 1)


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.float16, np.int64, lambda X: X.astype(">f8")]
)
def test_file_may_have_any_layout(points, map_to_file, convert):
    actual = Index(map_to_file(convert(points))).search(points[:9], 4)
    assert_equal(actual, Index(points).search(points[:9], 4))


def test_changes_to_copy_on_write_mapping_survive(points, map_to_file):
    rows = map_to_file(points, "c")
    rows[400] = 9
    assert Index(rows).search([[9] * 20], 1).indices == 400
    assert rows[400, 0] == 9


def test_pickle_holds_rows_of_mapped_file(points, map_to_file):
    index = Index(map_to_file(points, "r+"))
    pickles = [pickle.dumps(index)]
    index.add(points[:1] + 7)
    pickles.append(pickle.dumps(index))
    map_to_file(np.zeros_like(points))
    for restored in map(pickle.loads, pickles):
        assert_equal(restored.search(points[:9], 4), Index(points).search(points[:9], 4))


def test_pickle_holds_reader_and_no_module_path(points):
    index = Index(ShortReader(points))
    index.add(points[:1] + 7)
    pickled = pickle.dumps(index)
    assert b"nearkin.search" not in pickled
    assert_equal(pickle.loads(pickled).search(None, 4), index.search(None, 4))


@pytest.mark.parametrize(
    ("cache_megabytes", "min_fraction", "max_fraction"), [("256", 0.125, 0.25), ("0", 0, 0.01)]
)
def test_only_codes_stay_in_memory(
    map_to_file, monkeypatch, cache_megabytes, min_fraction, max_fraction
):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 2048)
    monkeypatch.setenv("NEARKIN_KEPT_MB", cache_megabytes)
    rows = map_to_file(np.random.default_rng(0).normal(size=(20_000, 128)))
    Index(rows).search(rows[:100], 3)  # Compilation is not counted.
    tracemalloc.start()
    index = Index(rows)
    index.search(rows[:100], 3)
    current_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert min_fraction <= current_bytes / rows.nbytes < max_fraction
    assert peak_bytes / rows.nbytes < max_fraction + 0.1


@pytest.mark.parametrize("estimator_name", ["KNeighborsClassifier", "KNeighborsRegressorCV"])
def test_estimator_fits_and_updates_from_source(source, points, estimator_name):
    y = np.arange(len(points)) % 3
    queries = points[::5] + 0.25
    streamed, in_memory = (
        getattr(nearkin, estimator_name)().fit(X, y).partial_fit(points[:2], [1, 4])
        for X in (source, points)
    )
    assert_array_equal(streamed.predict(queries), in_memory.predict(queries))
    assert isinstance(streamed._get_state().index.points, sources.StreamedRows)


def test_saved_model_is_searched_in_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BLOCK_ROWS", 3000)
    X = np.random.default_rng(0).normal(size=(8000, 20))
    model = nearkin.KNeighborsClassifier().fit(X, X[:, 0] > 0)
    nearkin.save(model, tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model", mmap=True)
    assert sources.is_out_of_core(loaded._get_state().index.points)
    assert_array_equal(loaded.predict_proba(X[:50]), model.predict_proba(X[:50]))
    nearkin.save(loaded.partial_fit(X[:1], [True]), tmp_path / "model")
    assert_array_equal(nearkin.load(tmp_path / "model").predict(X[:50]), loaded.predict(X[:50]))


def test_error_gives_global_location_of_nan(points, map_to_file):
    points[300, 4] = np.nan
    for source in (map_to_file(points), ShortReader(points)):
        with pytest.raises(ValueError, match="NaN at row 300, column 4"):
            Index(source)


def test_reader_error_propagates_and_leaves_index_usable(points):
    pending_errors = []

    def read_rows(start, max_rows):
        if pending_errors and start > 200:
            raise pending_errors.pop()
        return points[start : start + max_rows] if start < len(points) else None

    index = Index(read_rows)
    pending_errors.append(OSError("The device was disconnected."))
    with pytest.raises(OSError, match="disconnected"):
        index.search(points[:3], 2)
    assert_equal(index.search(points[:3], 2), Index(points).search(points[:3], 2))


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (lambda start, max_rows: [], "returned no rows"),
        (lambda start, max_rows: np.ones((max_rows + 1, 2)), "at most 1 row"),
        (lambda start, max_rows: np.ones((1, 2 + start)), "from row 1 has 3 columns"),
        (lambda start, max_rows: np.ones(max_rows), "2-D"),
    ],
)
def test_invalid_reader_raises_value_error(reader, message):
    with pytest.raises(ValueError, match=message):
        Index(reader)


def test_truncated_source_raises_value_error(points):
    rows = points.tolist()
    index = Index(lambda start, max_rows: rows[start : start + max_rows])
    del rows[400:]
    with pytest.raises(ValueError, match="now end at 400"):
        index.search(points[:1], 1)
