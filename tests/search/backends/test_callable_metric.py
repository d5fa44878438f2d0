import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin import Index, Pairwise
from nearkin.search.backends import callable_metric

RNG = np.random.default_rng(0)
POINTS = RNG.integers(0, 200, (50, 2), dtype=np.uint8) // 20
QUERIES = RNG.integers(0, 200, (7, 2), dtype=np.uint8) // 20


def compute_manhattan_block(queries, rows):
    return cdist(queries, rows, "cityblock")


def compute_manhattan_pair(query, row):
    return abs(query - row).sum()


@pytest.mark.parametrize(
    ("metric", "convert"),
    [
        (Pairwise(compute_manhattan_block), np.asarray),
        (compute_manhattan_pair, np.asarray),
        (compute_manhattan_pair, csr_array),
    ],
)
def test_callable_metric_matches_builtin(metric, convert, monkeypatch):
    monkeypatch.setattr(callable_metric, "MAX_BLOCK_VALUES", 16 * callable_metric.QUERY_BATCH_SIZE)
    custom = Index(convert(POINTS), metric)
    builtin = Index(POINTS, "manhattan")
    for index in (custom, builtin):
        index.remove([3, 40])
    assert_array_equal(custom.search(convert(QUERIES), 9), builtin.search(QUERIES, 9))
    assert_array_equal(custom.search(None, 4), builtin.search(None, 4))
    assert_array_equal(
        custom.within(convert(QUERIES), 3).indices, builtin.within(QUERIES, 3).indices
    )


def test_rows_can_be_added():
    index = Index([[0, 0]], compute_manhattan_pair)
    index.add([[0.5, 2]])
    assert_allclose(index.search([[0, 2]], 2).distances, [[0.5, 2]])


@pytest.mark.parametrize("metric", [compute_manhattan_pair, Pairwise(compute_manhattan_block)])
def test_pickle_holds_function(metric):
    index = pickle.loads(pickle.dumps(Index(POINTS, metric)))
    assert index.metric == metric
    assert_array_equal(index.search(QUERIES, 3), Index(POINTS, "manhattan").search(QUERIES, 3))


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda query, row: np.nan if row[0] else 0, "NaN as the distance to row 1"),
        (Pairwise(lambda queries, rows: np.ones(2)), "one number for each pair"),
    ],
)
def test_invalid_distances_raise_value_error(metric, message):
    with pytest.raises(ValueError, match=message):
        Index([[0], [1]], metric).search(None, 1)
