import sys
from functools import partial

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.neighbors import KDTree

from benchmarks.operations import prepare_tree_query
from benchmarks.subprocess_peer import SubprocessPeer


def test_subprocess_peer_returns_same_result_as_local_call(monkeypatch):
    monkeypatch.setenv("BENCHMARK_PEER_PYTHON", sys.executable)
    X = np.random.default_rng(0).normal(size=(50, 3))
    operation = partial(prepare_tree_query, X=X, queries=X[:5], k=3)
    peer = SubprocessPeer("sklearn.neighbors:KDTree", operation)
    measurement = peer.measure_operation(thread_count=1, warm_up=True)
    assert_array_equal(measurement.result, operation(KDTree)())
    assert measurement.seconds > 0
