import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nearkin import Index
from nearkin.estimators.anomaly.scorers import KthDistanceScorer, LocalMahalanobisScorer


@st.composite
def draw_problems(draw):
    n_samples = draw(st.integers(2, 70))
    n_features = draw(st.integers(1, 60))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    points = rng.normal(size=(n_samples, n_features)).astype(np.float32)
    query = rng.normal(size=n_features).astype(np.float32)
    return points, query


def compute_reference_terms(points, query, k, variance_floor):
    points = points.astype(float)
    neighbors = points[np.argsort(np.linalg.norm(points - query, axis=1))[:k]]
    weights = 1 / np.arange(1, k + 1)
    residual = query - np.average(neighbors, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(neighbors.T, aweights=weights, ddof=0))
    variance = np.trace(covariance) / len(query) + variance_floor
    precision = np.linalg.inv(np.eye(len(query)) + covariance / variance)
    return residual * (precision @ residual), variance


def compute_reference_kth_distance(points, query, k):
    return np.sort(np.linalg.norm(points.astype(float) - query, axis=1))[k - 1]


@given(draw_problems())
def test_local_mahalanobis_score_matches_reference(problem):
    points, query = problem
    scorer = LocalMahalanobisScorer.from_index(Index(points))
    terms, variance = compute_reference_terms(points, query, scorer.k, scorer.variance_floor)
    decomposition = scorer.decompose_scores(query[None])
    assert_allclose(decomposition.terms[0], terms, atol=1e-9)
    assert_allclose(decomposition.scores, np.sqrt(terms.sum()) / variance**0.125)


@given(draw_problems())
def test_indexed_row_is_scored_without_itself(problem):
    points, _ = problem
    scorer = LocalMahalanobisScorer.from_index(Index(points))
    terms, variance = compute_reference_terms(
        points[1:], points[0], scorer.k, scorer.variance_floor
    )
    actual = scorer.compute_scores(points[:1], self_indices=np.array([0]))
    assert_allclose(actual, np.sqrt(terms.sum()) / variance**0.125)


@given(draw_problems())
def test_kth_distance_score_matches_reference_and_excludes_self(problem):
    points, query = problem
    scorer = KthDistanceScorer.from_index(Index(points), neighbor_fraction=0.1)
    k = min(max(5, len(points) // 10), len(points) - 1)
    expected = [
        compute_reference_kth_distance(points, query, k),
        compute_reference_kth_distance(points[1:], points[0], k),
    ]
    assert_allclose(scorer.compute_scores(np.array([query, points[0]])), expected)
