"""A slow, independent reference for every search, and inputs that are hard to search."""

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nearkin.search.results import Neighbors


def compute_reference_distances(points, queries, p=2):
    """Return Minkowski distances in extended precision, scaled so that no power overflows."""
    differences = np.abs(np.asarray(queries, np.longdouble)[:, None] - np.asarray(points, float))
    max_differences = differences.max(axis=2)
    if p == np.inf:
        return max_differences.astype(float)
    scales = np.ldexp(np.longdouble(1), np.frexp(max_differences)[1])
    term_sums = ((differences / scales[..., None]) ** p).sum(axis=2)
    return (term_sums ** (1 / np.longdouble(p)) * scales).astype(float)


def search_reference(distances, k):
    """Return the top k of a distance matrix, shape (n_queries, n_samples), by a stable sort."""
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbors(np.take_along_axis(distances, order, axis=1), order)


def assert_same_result(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(actual_array, expected_array)


def list_built_structures(index):
    """Return the classes of the structures that a dense index with one segment holds."""
    ((_, planner),) = index._snapshot.backend._segments._segments
    return list(planner.segment.structures)


def _generate_heavy_tails(rng, shape):
    return rng.standard_cauchy(shape) * 10.0 ** rng.integers(-6, 6, shape[1])


def _generate_duplicates(rng, shape):
    return rng.standard_normal((4, shape[1]))[rng.integers(4, size=shape[0])]


def _generate_signs(rng, shape):
    return rng.choice([-1.0, 1.0], (shape[0], 1)) + rng.normal(0, 1e-3, shape)


def _generate_mixed_magnitudes(rng, shape):
    return rng.standard_normal(shape) * 10.0 ** rng.choice(
        [0, 0, -16, -22, -30, -42], (shape[0], 1)
    )


def _generate_outliers(rng, shape):
    X = rng.standard_normal(shape)
    X[rng.random(shape[0]) < 0.03] *= 1e60
    return X


def _generate_tight_clusters(rng, shape):
    centers = rng.standard_normal((5, shape[1]))
    return centers[rng.integers(5, size=shape[0])] + 1e-9 * rng.standard_normal(shape)


def _generate_timestamps(rng, shape):
    X = rng.standard_normal(shape)
    X[:, 0] += 1.7e9
    return X


GENERATORS = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "heavy tails": _generate_heavy_tails,
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "duplicates": _generate_duplicates,
    "mostly zeros": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.05),
    "signs": _generate_signs,
    "huge": lambda rng, shape: rng.standard_normal(shape) * 1e200,
    "tiny": lambda rng, shape: rng.standard_normal(shape) * 1e-200,
    "mixed magnitudes": _generate_mixed_magnitudes,
    "outliers": _generate_outliers,
    "tight clusters": _generate_tight_clusters,
    "timestamps": _generate_timestamps,
}


@st.composite
def search_problems(draw):
    """A Hypothesis strategy for (points, queries, k)."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_samples = draw(st.sampled_from([1, 2, 31, 33, 200, 700]))
    n_features = draw(st.sampled_from([1, 2, 3, 7, 8, 13, 64, 67, 130]))
    X = GENERATORS[draw(st.sampled_from(list(GENERATORS)))](rng, (n_samples + 40, n_features))
    k = min(n_samples, draw(st.sampled_from([1, 2, 7, 10, 40, 150, n_samples])))
    n_queries = draw(st.sampled_from([1, 41]))
    return X[:n_samples], X[-n_queries:], k
