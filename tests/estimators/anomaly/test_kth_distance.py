import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin import Index
from nearkin.estimators.anomaly.kth_distance import compute_kth_distances

TRANSFORMS = {
    "continuous": lambda values: values,
    "tied": np.round,
    "mostly duplicates": lambda values: values * (values[:, :1] > 1),
    "nearly tied": lambda values: np.round(values) + 1e-7 * values,
    "underflowing": lambda values: values * 1e-22,
    "heavy-tailed": lambda values: values**9,
}


@given(
    st.integers(2, 200),
    st.sampled_from([1, 3, 8, 21, 150]),
    st.sampled_from(list(TRANSFORMS)),
    st.integers(0, 1000),
)
def test_kth_distances_have_the_bits_of_a_search(n_samples, n_features, transform_name, seed):
    rng = np.random.default_rng(seed)
    values = TRANSFORMS[transform_name](rng.normal(size=(n_samples + 35, n_features)))
    queries = values.astype(np.float32)
    points = queries[:n_samples]
    k = int(rng.integers(1, n_samples))
    distances = Index(points, algorithm="brute").search(queries, k + 1).distances
    expected = np.where(distances[:, 0] == 0, distances[:, -1], distances[:, -2])
    assert_array_equal(compute_kth_distances(points, queries, k, n_jobs=1), expected)
