import numpy as np
import pytest

from nearkin import Index
from nearkin.search.structures.brute_force import BruteForce
from nearkin.search.structures.ivf import InvertedFile
from nearkin.search.structures.scan import QuantizedScan
from nearkin.search.structures.tree import KDTreeStructure
from tests.search.reference_search import list_built_structures


def list_selected_structures(points, queries, k=10):
    index = Index(points, n_jobs=1)
    index.search(queries, k)
    return list_built_structures(index)


def generate_low_rank(rank, n_features, n_samples=20_000):
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((n_samples, rank))
    basis, _ = np.linalg.qr(rng.standard_normal((n_features, rank)))
    return latent @ basis.T


@pytest.mark.parametrize(("rank", "expected"), [(2, KDTreeStructure), (16, QuantizedScan)])
def test_selection_follows_intrinsic_dimension(rank, expected):
    points = generate_low_rank(rank, 16)
    assert list_selected_structures(points, points[:3000]) == [expected]


def test_nothing_is_built_for_one_query():
    points = generate_low_rank(16, 16)
    assert list_selected_structures(points, points[:1]) == [BruteForce]


def test_inverted_file_is_selected_only_where_it_prunes():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((12_000, 100))
    clusters = noise + 3 * rng.standard_normal((20, 100))[rng.integers(20, size=len(noise))]
    assert list_selected_structures(noise, None) == [QuantizedScan]
    assert list_selected_structures(clusters, None) == [InvertedFile]
