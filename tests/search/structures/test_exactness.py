"""Every exact structure gives the result of brute force, to the last bit of each distance."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import Minkowski
from nearkin.kernels.int8_dot import detect_instruction_sets
from nearkin.search.executor import SearchPlan
from nearkin.search.metrics import resolve_metric
from nearkin.search.request import SearchRequest
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.ivf import InvertedFile
from nearkin.search.structures.scan import QuantizedScan
from nearkin.search.structures.tree import BallTreeStructure, KDTreeStructure
from tests.search.reference_search import (
    assert_same_result,
    compute_reference_distances,
    search_problems,
    search_reference,
)


def plan_structure(structure_class, metric, points):
    """Return a plan that uses this structure, whether or not the planner would select it."""
    transformed = resolve_metric(metric, points.shape[1])
    rows = transformed.transform_rows(points.copy())
    params = structure_class.default_params
    structure = structure_class.build(
        transformed.kernel_metric, rows, np.arange(len(points)), params, n_jobs=1
    )

    def collect_chunk(queries, collector):
        structure.search(rows, transformed.transform_queries(queries), collector)

    return SearchPlan(collect_chunk, cycles_per_query=1e3, max_chunk_size=10**6)


def find_nearest(structure_class, metric, points, queries, k):
    return plan_structure(structure_class, metric, points).find_nearest(SearchRequest(queries, k))


@pytest.mark.parametrize("p", [1, 2, 3, 1.5, 100, np.inf])
@given(problem=search_problems())
@settings(max_examples=15)
def test_brute_force_matches_reference(p, problem):
    points, queries, k = problem
    actual = find_nearest(BruteForce, Minkowski(p), points, queries, k)
    distances = compute_reference_distances(points, queries, p)
    assert_allclose(actual.distances, search_reference(distances, k).distances, rtol=1e-12)
    assert_allclose(actual.distances, np.take_along_axis(distances, actual.indices, 1), rtol=1e-12)
    order = np.lexsort((actual.indices, actual.distances), axis=1)
    assert (order == np.arange(k)).all()


STRUCTURE_CLASSES = [QuantizedScan, InvertedFile, KDTreeStructure, BallTreeStructure]


@pytest.mark.parametrize(
    ("structure_class", "metric"),
    [
        *((cls, "euclidean") for cls in STRUCTURE_CLASSES),
        *((cls, "cosine") for cls in (QuantizedScan, InvertedFile, KDTreeStructure)),
        (QuantizedScan, "manhattan"),
        (BallTreeStructure, "manhattan"),
        (KDTreeStructure, "chebyshev"),
        (KDTreeStructure, Minkowski(100)),
    ],
)
@given(problem=search_problems())
@settings(max_examples=120)
def test_structure_matches_brute_force(structure_class, metric, problem):
    expected = find_nearest(BruteForce, metric, *problem)
    assert_same_result(find_nearest(structure_class, metric, *problem), expected)


@pytest.mark.parametrize("structure_class", [QuantizedScan, InvertedFile, KDTreeStructure])
@given(problem=search_problems())
def test_radius_equal_to_reported_distance_includes_its_row(structure_class, problem):
    points, queries, k = problem
    distances, indices = find_nearest(BruteForce, "euclidean", points, queries, len(points))
    radii = distances[:, k - 1].copy()
    is_inside = distances <= radii[:, None]
    offsets = np.concatenate([[0], is_inside.sum(axis=1).cumsum()])
    plan = plan_structure(structure_class, "euclidean", points)
    actual = plan.find_within(SearchRequest(queries, None, radii))
    assert_same_result(actual, (offsets, distances[is_inside], indices[is_inside]))


@pytest.mark.parametrize(
    ("structure_class", "metric"),
    [(KDTreeStructure, "euclidean"), (BallTreeStructure, "euclidean"), (KDTreeStructure, "cosine")],
)
@given(problem=search_problems())
def test_counting_whole_nodes_matches_brute_force(structure_class, metric, problem):
    points, queries, k = problem
    distances = find_nearest(BruteForce, metric, points, queries, len(points)).distances
    plan = plan_structure(structure_class, metric, points)
    for radii in (distances[:, -k].copy(), np.nextafter(distances[:, -k], 0)):
        actual = plan.count_within(SearchRequest(queries, None, radii))
        assert_array_equal(actual, (distances <= radii[:, None]).sum(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("instruction_set_name", list(detect_instruction_sets())[1:])
@given(problem=search_problems())
def test_every_instruction_set_matches_brute_force(instruction_set_name, metric, problem):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("NEARKIN_KERNEL", instruction_set_name)
        actual = find_nearest(QuantizedScan, metric, *problem)
    assert_same_result(actual, find_nearest(BruteForce, metric, *problem))


def test_int8_sums_do_not_overflow_on_very_long_rows():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (40, 1))
    points = signs + rng.normal(0, 1e-3, (40, 140_000)) * (rng.random((40, 1)) + 0.5)
    actual = find_nearest(QuantizedScan, "euclidean", points, points[:3], 4)
    assert_same_result(actual, find_nearest(BruteForce, "euclidean", points, points[:3], 4))


@pytest.mark.parametrize("structure_class", STRUCTURE_CLASSES)
def test_overflowing_differences_still_give_valid_row_ids(structure_class):
    points = np.random.default_rng(0).choice([-1.7e308, -1e308, 0, 1e308, 1.7e308], (300, 3))
    actual = find_nearest(structure_class, "euclidean", points, points[:40], 299)
    assert_same_result(actual, find_nearest(BruteForce, "euclidean", points, points[:40], 299))
    assert np.isinf(actual.distances[:, -1]).any()
    assert actual.indices.max() < len(points)
