"""An index with keys behaves as a dictionary from key to row does."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import nearkin
from nearkin import Index
from nearkin.search import compaction
from nearkin.search.row_keys import StoredKeys
from nearkin.storage.model_file import load_with_info

POINTS = np.array([[0.0], [1.0], [5.0]])


def assert_index_holds(index, rows_by_key):
    assert len(index) == len(rows_by_key)
    assert sorted(index.keys[index.row_numbers]) == sorted(rows_by_key)
    if rows_by_key:
        distances, indices = index.search(np.array(list(rows_by_key.values())), 1)
        assert index.keys[indices].tolist() == [[key] for key in rows_by_key]
        assert not distances.any()
        assert_array_equal(index.keys.get_row_ids(rows_by_key), indices[:, 0])
        assert_array_equal(np.asarray(index.keys)[indices], index.keys[indices])


@pytest.mark.parametrize("convert_rows", [np.array, csr_array])
@pytest.mark.parametrize("create_key", [int, "ключ\0{}".format, lambda number: 3**number])
def test_updates_and_storage_match_dictionary(create_key, convert_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_FREED_ROWS", 4)
    rng = np.random.default_rng(0)
    index = Index(convert_rows(np.empty((0, 3))))
    rows_by_key = {}
    for _ in range(25):
        keys = [create_key(number) for number in rng.choice(50, 15, replace=False).tolist()]
        rows = rng.normal(size=(15, 3))
        index.add(convert_rows(rows), keys=keys)
        rows_by_key.update(zip(keys, rows, strict=True))
        assert_index_holds(index, rows_by_key)
        fraction = rng.choice([0, 0.3, 1])
        removed = [key for key in rows_by_key if rng.random() < fraction]
        index.remove(keys=removed, erase=rng.random() < 0.8)
        for key in removed:
            del rows_by_key[key]
        nearkin.save(index, tmp_path / "index.nearkin")
        copies = pickle.loads(pickle.dumps(index)), nearkin.load(tmp_path / "index.nearkin")
        index = [index, index, *copies][rng.integers(4)]
        assert_index_holds(index, rows_by_key)
        assert [key in index.keys for key in keys] == [key in rows_by_key for key in keys]


def test_extended_index_has_its_own_keys():
    parent = Index(POINTS, keys=["a", "b", "c"])
    child = parent.extended([[7.0], [8.0]], keys=["a", "d"])
    parent.add([[9.0]], keys="b")
    child.remove(keys="c")
    assert_index_holds(parent, {"a": [0], "b": [9], "c": [5]})
    assert_index_holds(child, {"a": [7], "b": [1], "d": [8]})


def test_memory_is_bounded_during_replacements():
    rows = np.random.default_rng(0).normal(size=(2000, 4))
    keys = np.array([f"key {number}" for number in range(2000)])
    index = Index(rows, keys=keys)
    index.search(rows[:1], 1)
    tracemalloc.start()
    try:
        peaks = []
        for round_count in (8, 80):
            tracemalloc.reset_peak()
            for _ in range(round_count):
                for half in (slice(1000), slice(1000, None)):
                    index.add(rows[half], keys=keys[half])
                assert index.keys[index.search(rows[:1], 1).indices].item() == "key 0"
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    with pytest.raises(IndexError, match="Row 5 has been erased"):
        index.keys[[5]]


def test_erased_key_is_not_saved(tmp_path):
    index = Index(POINTS, keys=["first", "secret", "third"])
    index.remove(keys="secret")
    nearkin.save(index, path := tmp_path / "index.nearkin")
    assert b"secret" not in path.read_bytes() + pickle.dumps(index)
    loaded, info = load_with_info(path)
    assert (info.format, loaded.keys.tolist()) == (3, ["first", "", "third"])


@pytest.mark.parametrize("keys", [[7, 2**63, 3], ["x", "y", "z"], [7, -1, 3]])
@pytest.mark.parametrize("convert", [iter, dict.fromkeys, pd.Series, pd.Index])
def test_keys_keep_their_values(keys, convert):
    index = Index(POINTS, keys=convert(keys))
    assert index.keys.tolist() == keys
    assert np.isin(index.keys, keys[:1]).tolist() == (index.keys == keys[0]).tolist() == [1, 0, 0]


def test_keys_are_copied_and_read_only():
    keys = np.arange(3)
    index = Index(POINTS, keys=keys)
    keys[0] = 9
    assert index.keys[0] == 0
    assert not index.keys[:].flags.writeable
    assert Index(POINTS).keys is None


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "jaccard"])
def test_empty_index_has_no_neighbors_and_takes_dtype_of_first_rows(metric):
    index = pickle.loads(pickle.dumps(Index(np.empty((0, 2)), metric)))
    assert (len(index), index.n_features, index.points.shape) == (0, 2, (0, 2))
    assert index.within([[1, 1]], 9).offsets.tolist() == [0, 0]
    assert index.count_within([[1, 1]], 9, include=[]).tolist() == [0]
    with pytest.raises(ValueError, match="k is 1, but the index has only 0 rows"):
        index.search([[1, 1]], 1)
    with pytest.raises(ValueError, match="3 columns, but the index has 2"):
        index.add([[1, 1, 1]])
    rows = np.eye(2, dtype=np.float32)
    assert index.add(rows).tolist() == [0, 1]
    rows[:] = 0
    assert index.points.dtype == np.float32
    assert index.search([[0, 1]], 1).indices.item() == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: Index(POINTS, keys=[4, 7, 4]), ValueError, "key 4 at positions 0 and 2"),
        (lambda _: Index([], keys=[]), ValueError, r"numpy.empty\(\(0, n_features"),
        (lambda _: Index(POINTS, keys=[1, 2]), ValueError, "2 entries, but there are 3 rows"),
        (lambda _: Index(POINTS, keys=[1, "1", 2]), TypeError, "got '1' at position 1"),
        (lambda _: Index(POINTS, keys=[1.0, 2.0, 3.0]), TypeError, "got 1.0 at position 0"),
        (lambda _: Index(POINTS, keys=[2, True, 3]), TypeError, "got True"),
        (lambda _: Index(POINTS, keys=pl.Series(["a", None, "c"])), TypeError, "got None"),
        (lambda _: Index(POINTS, keys=np.arange(3).astype("M8[ns]")), TypeError, "datetime64"),
        (lambda _: Index(POINTS).add([[1]], keys=[1]), ValueError, "has no keys"),
        (lambda _: Index(POINTS).remove(keys=[1]), ValueError, "has no keys"),
        (lambda index: index.add(POINTS, keys=["a", "z", "z"]), ValueError, "duplicate key 'z'"),
        (lambda index: index.add([[np.nan]], keys=["a"]), ValueError, "NaN"),
        (lambda index: index.add([[1]]), ValueError, "pass keys="),
        (lambda index: index.add([[1]], keys=[1]), TypeError, "are strings, got 1"),
        (
            lambda index: index.remove(keys=list("awxyz")),
            ValueError,
            "key 'w', 'x', 'y' and 1 more",
        ),
        (lambda index: index.remove(keys=["a", "a"]), ValueError, "duplicate key 'a'"),
        (lambda index: index.remove(["a"]), TypeError, "pass keys="),
        (lambda index: index.remove(0, keys="a"), TypeError, "not both"),
    ],
)
def test_invalid_keys_are_rejected_and_change_nothing(call, error, message):
    index = Index(POINTS, keys=["a", "b", "c"])
    with pytest.raises(error, match=message):
        call(index)
    assert_index_holds(index, {"a": [0], "b": [1], "c": [5]})


@pytest.mark.parametrize(("values", "message"), [([1, 2], "2 entries"), ([1, 2, 1], "duplicate")])
def test_invalid_stored_keys_are_rejected(values, message):
    state = Index(POINTS).__getstate__() | {"keys": StoredKeys(np.array(values))}
    with pytest.raises(ValueError, match=message):
        Index.__new__(Index).__setstate__(state)


@pytest.mark.parametrize("keys", [["", "ann@example.org", "bo"], [0, 7_654_321, 1]])
def test_erased_key_of_precomputed_index_is_not_saved(keys, tmp_path):
    index = Index(1 - np.eye(3), "precomputed", keys=keys)
    index.remove(keys=[keys[1]])
    nearkin.save(index, tmp_path / "index")
    loaded = nearkin.load(tmp_path / "index")
    assert keys[1] not in np.asarray(loaded.keys).tolist()
    assert loaded.keys.get_row_ids(keys[::2]).tolist() == [0, 2]
