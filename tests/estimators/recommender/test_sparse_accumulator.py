import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array

from nearkin.estimators.recommender.sparse_accumulator import (
    CsrComponents,
    accumulate_rows,
    allocate_accumulator,
    select_top_k,
    unpack_keys,
)


@pytest.mark.parametrize("k", [1, 10, 200, 5000])
@pytest.mark.parametrize("max_score", [2, 10**6], ids=["ties", "distinct"])
@pytest.mark.parametrize("arrange", [np.asarray, np.sort], ids=["shuffled", "ascending"])
def test_select_top_k_matches_stable_sort(k, max_score, arrange):
    rng = np.random.default_rng(k)
    indices = rng.permutation(3001)
    scores = arrange(rng.integers(0, max_score + 1, 3001))
    accumulator = allocate_accumulator(3001)
    accumulator.indices[:3001] = indices
    accumulator.scores[:3001] = scores
    expected = np.lexsort((indices, -scores))[: min(k, np.count_nonzero(scores))]
    keys = accumulator.keys[: select_top_k(accumulator, 3001, k)]
    assert_array_equal(unpack_keys(-np.sort(-keys)), [indices[expected], scores[expected]])


@pytest.mark.parametrize("row_count", [0, 3, 40])
def test_accumulate_rows_matches_dense_product(row_count):
    matrix = random_array((40, 500), density=0.1, format="csr", rng=0)
    matrix.data[::5] = 0
    components = CsrComponents(matrix.indptr, matrix.indices, matrix.data)
    rows = np.arange(row_count, dtype=np.int32)
    weights = np.arange(row_count) / 7
    accumulator = allocate_accumulator(500)
    positive_count = accumulate_rows(components, rows, weights, 500, accumulator)
    expected = weights @ matrix.toarray()[:row_count]
    assert_allclose(accumulator.sums[:500], expected)
    assert_array_equal(np.sort(accumulator.indices[:positive_count]), np.flatnonzero(expected))
