"""Adding and removing rows."""

import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import nearkin
from nearkin import Index
from nearkin.core.buffers import append_rows
from tests.search.reference_search import assert_same_result

UPDATES = st.lists(
    st.tuples(st.sampled_from(["add", "remove"]), st.sampled_from([1, 5, 300])), max_size=8
)


@pytest.mark.parametrize(
    ("metric", "algorithm"), [("euclidean", "brute"), ("euclidean", "cells"), ("cosine", "kd_tree")]
)
@given(updates=UPDATES)
@settings(max_examples=15)
def test_updated_index_matches_new_index(metric, algorithm, updates):
    rng = np.random.default_rng(len(updates))
    X = rng.integers(-3, 4, (900, 6)).astype(float)
    index = Index(X, metric, algorithm)
    active_ids = np.arange(len(X))
    for action, row_count in updates:
        if action == "add":
            new_rows = rng.integers(-3, 4, (row_count, 6)).astype(float)
            new_ids = index.add(new_rows)
            assert_array_equal(new_ids, len(X) + np.arange(row_count))
            X = np.vstack([X, new_rows])
            active_ids = np.concatenate([active_ids, new_ids])
        else:
            removed_ids = rng.choice(active_ids, min(row_count, len(active_ids) - 8), replace=False)
            index.remove(removed_ids)
            active_ids = np.setdiff1d(active_ids, removed_ids)
        expected = Index(X[active_ids], metric, algorithm).search(None, 7)
        assert_same_result(
            index.search(None, 7), (expected.distances, active_ids[expected.indices])
        )
    assert_array_equal(index.row_numbers, active_ids)
    assert_same_result(pickle.loads(pickle.dumps(index)).search(X, 7), index.search(X, 7))


def test_added_rows_are_not_cast_to_original_dtype():
    index = Index(np.array([[0], [200]], np.uint8))
    index.add([[-0.5]])
    assert_same_result(index.search([[-1]], 1), ([[0.5]], [[2]]))


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda index: index.add([[1, 2, 3]]), "3 columns"),
        (lambda index: index.add([[1, 2], [np.nan, 0]]), "NaN at row 1"),
        (lambda index: index.remove([0, 4]), "no row 4"),
        (lambda index: index.remove([-1]), "no row -1"),
        (lambda index: index.remove([0, 3]), "Row 3 has already been removed"),
    ],
)
def test_failed_update_changes_nothing(update, message):
    index = Index(np.arange(8).reshape(4, 2))
    index.remove(3)
    with pytest.raises(ValueError, match=message):
        update(index)
    assert_array_equal(index.within([[0, 0]], np.inf).indices, [0, 1, 2])


def test_emptied_index_finds_nothing_and_accepts_new_rows():
    index = Index([[0.0], [1.0]])
    index.remove([0, 1])
    assert_array_equal(index.count_within([[0]], np.inf), [0])
    with pytest.raises(ValueError, match="only 0 rows"):
        index.search([[0]], 1)
    index.add([[5.0]])
    assert_same_result(index.search([[0]], 1), ([[5]], [[2]]))


def test_update_is_atomic_for_concurrent_search():
    batch = np.random.default_rng(0).standard_normal((50, 3))
    index = Index(batch)
    index.count_within(batch, np.inf)
    finished = threading.Event()

    def run_updates():
        for _ in range(300):
            row_ids = index.add(batch)
            index.add(batch)
            index.remove(row_ids)
        finished.set()

    threading.Thread(target=run_updates).start()
    while True:
        neighbor_counts = index.count_within(batch, np.inf)
        assert neighbor_counts[0] % 50 == 0
        assert (neighbor_counts == neighbor_counts[0]).all()
        if finished.is_set():
            break
    assert len(index) == 301 * 50


@pytest.mark.parametrize("convert", [np.array, csr_array])
def test_extended_indexes_are_independent(convert):
    def make_rows(*values):
        return convert(np.array(values, float)[:, None])

    def get_values_by_id(index):
        result = index.within(make_rows(0), np.inf)
        return dict(zip(result.indices, result.distances, strict=True))

    parent = Index(make_rows(*range(20)))
    parent.remove(range(4, 20))
    parent.add(make_rows(20))
    get_values_by_id(parent)
    left = parent.extended(make_rows(21))
    right = parent.extended(make_rows(22))
    parent.remove(0)
    left.remove(1)
    right.remove(2)
    parent.add(make_rows(23))
    assert get_values_by_id(parent) == {1: 1, 2: 2, 3: 3, 20: 20, 21: 23}
    assert get_values_by_id(left) == {0: 0, 2: 2, 3: 3, 20: 20, 21: 21}
    assert get_values_by_id(right) == {0: 0, 1: 1, 3: 3, 20: 20, 21: 22}


def test_index_with_other_n_jobs_is_independent():
    original = Index(np.arange(4.0)[:, None])
    original.remove(3)
    assert original.with_n_jobs(None) is original
    rebound = original.with_n_jobs(2)
    original.remove(0)
    rebound.remove(1)
    assert (original.n_jobs, original.row_numbers.tolist()) == (None, [1, 2])
    assert (rebound.n_jobs, rebound.row_numbers.tolist()) == (2, [0, 2])


def test_append_rows_rarely_reallocates():
    arrays = [np.zeros(1)]
    for value in range(1000):
        arrays.append(append_rows(arrays[-1], np.array([value])))
    assert_array_equal(arrays[-1], [0, *range(1000)])
    assert len({array.ctypes.data for array in arrays}) < 20


@pytest.mark.parametrize("convert", [np.array, csr_array])
@pytest.mark.parametrize("removed_ids", [[0], [1], [0, 1, 2]])
def test_removed_row_is_erased_from_pickle(convert, removed_ids):
    X = np.array([[0.123456], [0.654321], [0.246802]])
    index = Index(convert(X))
    index.remove(removed_ids)
    pickled = pickle.dumps(index)
    assert [row_id for row_id in range(3) if X[row_id].tobytes() not in pickled] == removed_ids
    assert_same_result(pickle.loads(pickled).within(X, 1), index.within(X, 1))


def test_zero_weight_row_is_still_a_query_after_pickle():
    model = nearkin.KNeighborsRegressor(1).fit(
        [[0.0], [1.0], [5.0]], [0, 1, 2], sample_weight=[1, 1, 0]
    )
    expected = [[1], [1], [4]], [[1], [0], [1]]
    assert_same_result(pickle.loads(pickle.dumps(model)).kneighbors(), expected)
