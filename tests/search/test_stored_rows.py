"""Erased rows take no space in files, pickles or memory, and the other rows keep their ids."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array, issparse

import nearkin
from nearkin import Index
from nearkin.search import compaction
from nearkin.search.stored_rows import RetainedRows
from nearkin.storage.model_file import load_with_info
from tests.search.reference_search import assert_same_result


def read_rows(path, start, count):
    return np.load(path)[start : start + count]


@pytest.fixture(params=["dense", "sparse", "memmap", "reader"])
def create_index(request, tmp_path):
    def create_from_rows(X):
        np.save(path := tmp_path / "rows.npy", X)
        inputs = {
            "dense": X,
            "sparse": csr_array(X),
            "memmap": np.load(path, mmap_mode="r"),
            "reader": partial(read_rows, path),
        }
        return Index(inputs[request.param])

    return create_from_rows


def save_and_load(index, path, mmap=False):
    nearkin.save(index, path)
    return nearkin.load(path, mmap=mmap)


def assert_index_holds(index, X, active_ids):
    assert_array_equal(index.row_numbers, active_ids)
    assert index.points.shape == X.shape
    if len(active_ids) < 3:
        return
    rows = index.points[active_ids]
    assert_array_equal(rows.toarray() if issparse(rows) else rows, X[active_ids])
    reference = Index(X[active_ids])
    for queries in (X[:5], None):
        distances, positions = reference.search(queries, 2)
        assert_same_result(index.search(queries, 2), (distances, active_ids[positions]))
    assert_array_equal(index.within(X[:5], 2).indices, active_ids[reference.within(X[:5], 2)[2]])
    assert_array_equal(index.count_within(X[:5], 2), reference.count_within(X[:5], 2))


@pytest.mark.parametrize("seed", range(4))
def test_ids_and_erasure_survive_updates_and_storage(create_index, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(compaction, "MIN_FREED_ROWS", 4)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 3))
    index = create_index(X)
    active_ids = np.arange(20)
    erased_ids = []
    for _ in range(12):
        removed_ids = active_ids[rng.random(len(active_ids)) < rng.choice([0.2, 0.8, 1])]
        erase = rng.random() < 0.8
        index.remove(removed_ids, erase=erase)
        erased_ids.extend(removed_ids if erase else [])
        active_ids = np.setdiff1d(active_ids, removed_ids)
        pickled = pickle.dumps(index)
        loaded = save_and_load(index, tmp_path / "index.nearkin")
        content = (tmp_path / "index.nearkin").read_bytes()
        for row_id, row in enumerate(X):
            assert (row.tobytes() in content) == (row_id not in erased_ids)
        assert not any(X[row_id].tobytes() in pickled for row_id in erased_ids)
        index = [index, index, pickle.loads(pickled), loaded][rng.integers(4)]
        assert_index_holds(index, X, active_ids)
        for row_id in removed_ids[:1]:
            with pytest.raises(ValueError, match=f"Row {row_id} has already been removed"):
                index.remove(row_id)
        X = np.vstack([X, rng.normal(size=(15, 3))])
        active_ids = np.append(active_ids, index.add(X[-15:]))
        assert_index_holds(index, X, active_ids)


def test_row_is_erased_after_load_with_mmap(tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 50))
    path = tmp_path / "index.nearkin"
    index = Index(X)
    for row_id in (17, 2999):
        index = save_and_load(index, path, mmap=True)
        index.remove(row_id)
    index = save_and_load(index, path, mmap=True)
    assert X[17].tobytes() not in path.read_bytes()
    assert X[2999].tobytes() not in path.read_bytes()
    assert_index_holds(index, X, np.delete(np.arange(3000), [17, 2999]))


def test_storage_is_bounded_by_active_rows(tmp_path):
    batch = np.random.default_rng(0).normal(size=(1000, 4))
    index = Index(batch)
    for _ in range(50):
        index.remove(index.row_numbers)
        row_ids = index.add(batch)
    nearkin.save(index, tmp_path / "index.nearkin")
    assert (tmp_path / "index.nearkin").stat().st_size < 1.4 * batch.nbytes
    assert len(index._snapshot.backend.points) <= 3 * len(batch)
    for _ in range(20):  # The later searches are replayed.
        assert index.search(batch[:1], 1).indices.item() == row_ids[0] == 50_000


def test_compaction_leaves_extended_index_unchanged():
    X = np.arange(3000.0)[:, None]
    parent = Index(X[:-1])
    child = parent.extended(X[-1:])
    parent.remove(np.arange(2000))
    assert_index_holds(parent, X[:-1], np.arange(2000, 2999))
    assert_index_holds(child, X, np.arange(3000))


def test_index_without_erased_rows_is_format_1(tmp_path):
    index = Index([[0.0], [1.0], [5.0]])
    index.remove(1, erase=False)
    nearkin.save(index, tmp_path / "index.nearkin")
    loaded, info = load_with_info(tmp_path / "index.nearkin")
    assert (info.format, loaded.points.ravel().tolist()) == (1, [0, 1, 5])


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_precomputed_distances_of_removed_row_are_erased(convert):
    distances = np.random.default_rng(0).random((4, 4))
    index = Index(convert(distances), "precomputed")
    index.remove(1)
    pickled = pickle.dumps(index)
    assert not any(value.tobytes() in pickled for value in [*distances[1], *distances[:, 1]])
    assert_same_result(pickle.loads(pickled).search(None, 2), index.search(None, 2))


@pytest.mark.parametrize(("row_ids", "message"), [([1, 1], "increasing"), ([0], "shape")])
def test_inconsistent_row_ids_are_rejected(row_ids, message):
    with pytest.raises(ValueError, match=message):
        RetainedRows(np.zeros((2, 1)), np.array(row_ids), 5).check_consistency()
