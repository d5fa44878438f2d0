"""The cascade against brute force, and the planner's choice of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean
from nearkin.kernels.int8_dot import detect_instruction_sets
from nearkin.kernels.quantization import ERROR
from nearkin.search.executor import SearchPlan
from nearkin.search.metrics import resolve_metric
from nearkin.search.request import SearchRequest
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.cascade import Cascade
from nearkin.search.structures.coarse_quantizer import ListShape
from nearkin.search.structures.instruction_sets import select_instruction_set
from nearkin.search.structures.pca import PrincipalAxes
from nearkin.search.structures.prefix_encoder import PrefixEncoder
from nearkin.search.structures.prefix_selection import CascadeParams
from nearkin.search.structures.quantizer import ScalarQuantizer
from tests.search.reference_search import assert_same_result, list_built_structures
from tests.search.structures.test_exactness import find_nearest, plan_structure
from tests.search.test_planner import list_selected_structures

AXIS_COUNT = 31


def generate_embeddings(n_samples, n_features, seed=0, decay=0.9):
    """Return clustered rows whose spectrum decays by `decay` from each axis to the next."""
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((n_samples, n_features))
    points += rng.standard_normal((20, n_features))[rng.integers(20, size=n_samples)]
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features))).Q
    return points * decay ** np.arange(n_features) @ rotation


@st.composite
def cascade_problems(draw):
    """Draw points, queries and k, with the scales and ties that a margin must cover."""
    seed = draw(st.integers(0, 2**32 - 1))
    rng = np.random.default_rng(seed)
    n_samples = draw(st.sampled_from([12, 33, 400]))
    n_features = draw(st.sampled_from([AXIS_COUNT, 70, 130]))
    X = generate_embeddings(n_samples + 40, n_features, seed, draw(st.sampled_from([0.5, 0.9, 1])))
    if draw(st.booleans()):
        X = np.round(2 * X)  # Ties.
    if draw(st.booleans()):
        X = X[rng.integers(len(X) // 8, size=len(X))]
        X *= 1 + draw(st.sampled_from([0, 1e-15, 1e-7, 1e-3])) * rng.standard_normal(X.shape)
    X[rng.integers(len(X), size=6)] *= draw(st.sampled_from([1, 0, 1e-30, 1e6, 1e14, 1e16, 1e60]))
    X = (X + draw(st.sampled_from([0, 1e9]))) * draw(st.sampled_from([1, 1e200, 1e-200]))
    return X[40:], X[:40], draw(st.integers(1, 12))


def plan_cascade(metric, points, row_ids=None, effort=1.0):
    transformed = resolve_metric(metric, points.shape[1])
    rows = transformed.transform_rows(points.copy())
    row_ids = np.arange(len(points)) if row_ids is None else row_ids
    params = CascadeParams(PrincipalAxes.fit(rows, row_ids, AXIS_COUNT).axes, ListShape(12))
    structure = Cascade.build(transformed.kernel_metric, rows, row_ids, params, n_jobs=1)
    structure = structure.set_effort(effort)

    def collect_chunk(queries, collector):
        structure.search(rows, transformed.transform_queries(queries), collector)

    return SearchPlan(collect_chunk, cycles_per_query=1e3, max_chunk_size=10**6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@given(problem=cascade_problems())
@settings(max_examples=100)
def test_top_k_matches_brute_force(metric, problem):
    points, queries, k = problem
    actual = plan_cascade(metric, points).find_nearest(SearchRequest(queries, k))
    assert_same_result(actual, find_nearest(BruteForce, metric, *problem))


@given(problem=cascade_problems())
def test_radius_equal_to_reported_distance_includes_its_row(problem):
    points, queries, k = problem
    radii = find_nearest(BruteForce, "euclidean", *problem).distances[:, k - 1].copy()
    request = SearchRequest(queries, None, radii)
    expected = plan_structure(BruteForce, "euclidean", points).find_within(request)
    assert_same_result(plan_cascade("euclidean", points).find_within(request), expected)


def test_generic_instructions_and_row_ids_with_gaps_match_brute_force(monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNEL", list(detect_instruction_sets())[-1])
    X = generate_embeddings(1000, 130)
    row_ids = np.arange(100, 1000, 3)
    actual = plan_cascade("euclidean", X, row_ids).find_nearest(SearchRequest(X[:100], 5))
    assert_array_equal(actual.indices, row_ids[cdist(X[:100], X[row_ids]).argsort()[:, :5]])


@pytest.mark.parametrize("decay", [0.3, 0.9])
def test_prefixes_are_no_farther_apart_than_the_codes_of_their_rows(decay):
    rows = DenseRows(generate_embeddings(300, 130, decay=decay), NO_NORMS)
    row_ids = np.arange(300)
    metric = Euclidean()
    quantizer = ScalarQuantizer.from_rows(metric, select_instruction_set(metric), rows, row_ids)
    codes = quantizer.quantize_as_queries(rows, row_ids, 1)
    # Axes that are far from orthonormal must still lengthen nothing.
    axes = PrincipalAxes.fit(rows, row_ids, AXIS_COUNT).axes * np.linspace(1, 3, AXIS_COUNT)
    encoder = PrefixEncoder(quantizer, axes, codes)
    prefix_codes = encoder.encode_rows(codes, 1)
    prefixes = encoder.quantizer.decode_codes(prefix_codes)
    errors = prefix_codes.terms[:, ERROR]
    vectors = quantizer.decode_codes(codes)
    assert (cdist(prefixes, prefixes) - errors - errors[:, None] <= cdist(vectors, vectors)).all()


def test_recall_grows_with_effort_and_distances_are_exact():
    X = generate_embeddings(3200, 130, decay=0.96)
    points, queries = X[200:], X[:200]
    expected = find_nearest(BruteForce, "euclidean", points, queries, len(points))
    true_distances = np.take_along_axis(expected.distances, expected.indices.argsort(), 1)
    recalls = []
    for effort in (0.01, 0.3, 0.95):
        plan = plan_cascade("euclidean", points, effort=effort)
        actual = plan.find_nearest(SearchRequest(queries, 10))
        assert_array_equal(actual.distances, np.take_along_axis(true_distances, actual.indices, 1))
        recalls.append((actual.distances <= expected.distances[:, [9]]).mean())
    assert recalls[0] < recalls[1] <= recalls[2]
    assert recalls[0] < 0.95
    assert recalls[2] > 0.999


def test_approximate_search_fills_k_slots_among_duplicates_and_huge_rows():
    X = generate_embeddings(30, 70)
    points = np.concatenate([np.repeat(X, 100, axis=0), 1e60 * X])
    queries = np.concatenate([X, 1e60 * X[:2]])
    plan = plan_cascade("euclidean", points, effort=0.1)
    distances, indices = plan.find_nearest(SearchRequest(queries, 20))
    assert not distances[:30].any()
    assert indices.max() < len(points)
    assert (np.diff(np.sort(indices)) > 0).all()


def test_planner_selects_cascade_only_for_a_steep_spectrum():
    assert list_selected_structures(generate_embeddings(12_000, 256), None) == [Cascade]
    assert Cascade not in list_selected_structures(generate_embeddings(8000, 256, decay=1), None)


@pytest.mark.parametrize("algorithm", ["ivf", "cells"])
def test_ivf_reaches_recall_with_removed_and_filtered_rows(algorithm):
    X = generate_embeddings(12_500, 256)
    points, queries = X[500:], X[:500]
    index = Index(points, algorithm=algorithm, recall=0.9)
    index.remove(np.arange(0, 12_000, 10))
    is_included = np.arange(12_000) % 2 == 0
    actual = index.search(queries, 10, include=is_included)
    eligible_ids = np.flatnonzero(is_included & (np.arange(12_000) % 10 > 0))
    assert np.isin(actual.indices, eligible_ids).all()
    kth_distances = np.sort(cdist(queries, points[eligible_ids]))[:, [9]]
    assert 0.88 < (actual.distances <= kth_distances * (1 + 1e-9)).mean() < 1
    assert Cascade in list_built_structures(index)
