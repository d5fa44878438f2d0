import numpy as np
import pytest

from nearkin.search.backends.dense import DenseBackend
from nearkin.search.backends.gpu.selection import _is_faster
from nearkin.search.metrics import resolve_metric
from nearkin.search.request import SearchRequest


def create_problem(n_samples, n_features, n_queries):
    points = np.broadcast_to(np.float32(0), (n_samples, n_features))
    host = DenseBackend(points, resolve_metric("euclidean", n_features), "auto", recall=1)
    return host, SearchRequest(points[:n_queries], 10)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((10**6, 128, 1000), True), ((1000, 32, 100), False), ((10**8, 2, 10**5), False)],
)
def test_only_large_scans_run_on_gpu(shape, expected):
    assert _is_faster(*create_problem(*shape), is_resident=False) == expected


def test_single_queries_move_to_gpu_once_they_have_paid_for_upload():
    problem = create_problem(10**6, 128, 1)
    decisions = [_is_faster(*problem, is_resident=False) for _ in range(20)]
    assert not decisions[0]
    assert any(decisions)
    assert _is_faster(*problem, is_resident=True)
