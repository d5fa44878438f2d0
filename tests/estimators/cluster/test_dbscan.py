import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from nearkin import DBSCAN, radius_neighbors_graph
from nearkin.estimators.cluster import dbscan_labels


def make_blobs_with_noise(rng, n_samples=700):
    """Return noise, and blobs so dense that short adjacency lists leave many components."""
    centers = rng.uniform(0, 10, (rng.integers(1, 40), 2))
    stds = rng.choice([0, 0.02, 0.3], len(centers))[:, None]
    blob_indices = rng.integers(0, len(centers), n_samples)
    rows = centers[blob_indices] + stds[blob_indices] * rng.normal(size=(n_samples, 2))
    return rng.permutation(np.vstack([rows, rng.uniform(0, 10, (60, 2))]))


def assert_matches_sklearn(model, rows, weights=None):
    reference = sklearn.cluster.DBSCAN(model.eps, min_samples=model.min_samples)
    reference.fit(rows, sample_weight=weights)
    assert_array_equal(model.labels_, reference.labels_)
    assert_array_equal(model.core_sample_indices_, reference.core_sample_indices_)


@given(
    st.integers(0, 10_000),
    st.floats(0.1, 2.5),
    st.sampled_from([1, 4, 15, 80]),
    st.sampled_from([None, (0, 0.25, 1), (-1, 1, 3)]),
    st.sampled_from([2000, 1 << 22]),
)
def test_labels_match_sklearn(seed, eps, min_samples, weight_choices, max_pairs):
    rng = np.random.default_rng(seed)
    rows = make_blobs_with_noise(rng)
    weights = weight_choices and rng.choice(weight_choices, len(rows))
    with patch.multiple(dbscan_labels, MAX_BATCH_PAIRS=max_pairs, _MAX_EXHAUSTIVE_ROWS=40):
        model = DBSCAN(eps, min_samples=min_samples).fit(rows, sample_weight=weights)
    assert_matches_sklearn(model, rows, weights)
    assert_array_equal(model.components_, rows[model.core_sample_indices_])


@pytest.mark.parametrize("min_samples", [5, 70])
@pytest.mark.parametrize(
    ("metric", "convert_rows"),
    [
        ("euclidean", sparse.csr_array),
        ("precomputed", lambda rows: cdist(rows, rows)),
        ("precomputed", lambda rows: radius_neighbors_graph(rows, 2, mode="distance")),
    ],
)
def test_sparse_and_precomputed_input_match_sklearn(metric, convert_rows, min_samples):
    rows = make_blobs_with_noise(np.random.default_rng(1))
    model = DBSCAN(1, min_samples=min_samples, metric=metric).fit(convert_rows(rows))
    assert_matches_sklearn(model, rows)


def test_memory_is_linear_when_all_rows_are_neighbors():
    rows = np.random.default_rng(0).random((20_000, 2))
    DBSCAN(2).fit(rows[:2000])  # Compiles the kernels.
    tracemalloc.start()
    labels = DBSCAN(2).fit_predict(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak_bytes < 2000 * len(rows)
