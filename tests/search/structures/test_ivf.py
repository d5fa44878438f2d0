import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean
from nearkin.search.collectors import create_top_k_collector
from nearkin.search.request import SearchRequest
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.cascade import Cascade
from nearkin.search.structures.coarse_quantizer import ListShape
from nearkin.search.structures.ivf import InvertedFile
from nearkin.search.structures.prefix_selection import CascadeParams
from tests.search.reference_search import assert_same_result, search_problems, search_reference
from tests.search.structures.test_cascade import generate_embeddings
from tests.search.structures.test_exactness import find_nearest


def test_tight_clusters_use_residual_quantization():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((3000, 64))
    points += 1e4 * rng.standard_normal((4, 64))[rng.integers(4, size=len(points))]
    rows = DenseRows(points, NO_NORMS)
    queries = DenseRows(points[:100], NO_NORMS)
    collector = create_top_k_collector(SearchRequest(queries.values, k=5))
    structure = InvertedFile.build(Euclidean(), rows, np.arange(len(points)), None, n_jobs=1)
    _, _, evaluation_count = structure.search(rows, queries, collector)
    assert evaluation_count < 100 * 100  # Each cluster has about 750 rows.
    expected = search_reference(cdist(queries.values, points), 5).indices
    assert_array_equal(collector.top_k.row_ids, expected.ravel())


@given(problem=search_problems())
def test_inner_product_matches_brute_force(problem):
    points, queries, _ = problem
    magnitudes = np.append(np.abs(queries).max(axis=1), np.abs(points).max())
    assume(((magnitudes == 0) | (magnitudes > 1e-150) & (magnitudes < 1e150)).all())
    expected = find_nearest(BruteForce, "inner_product", *problem)
    assert_same_result(find_nearest(InvertedFile, "inner_product", *problem), expected)


@pytest.mark.parametrize("recall", [1, 0.9])
def test_inner_product_of_rows_with_unequal_norms_reaches_recall(recall):
    rng = np.random.default_rng(0)
    X = (generate_embeddings(8500, 16, decay=0.7) + 1) * rng.lognormal(0, 0.3, (8500, 1))
    points, queries = X[500:], X[:500]
    index = Index(points, "inner_product", "ivf", recall=recall)
    actual = index.search(queries, 10)
    kth_distances = np.sort(-queries @ points.T)[:, [9]]
    measured_recall = (actual.distances <= kth_distances + 1e-9).mean()
    assert measured_recall == 1 if recall == 1 else 0.88 < measured_recall < 1


@pytest.mark.parametrize("structure_class", [InvertedFile, Cascade])
def test_parts_together_push_each_neighbor_once(structure_class):
    points = generate_embeddings(3000, 70)
    rows = DenseRows(points, NO_NORMS)
    queries = DenseRows(points[:5], NO_NORMS)
    params = CascadeParams(np.eye(70, 31, dtype=np.float32), ListShape(12))
    structure = structure_class.build(Euclidean(), rows, np.arange(3000), params, n_jobs=1)
    collector = create_top_k_collector(SearchRequest(queries.values, k=50))
    parts = structure.split_rows(3)
    for part in parts:
        part.search(rows, queries, collector)
    assert len(parts) == 3
    expected = search_reference(cdist(queries.values, points), 50).indices
    assert_array_equal(collector.top_k.row_ids, expected.ravel())
