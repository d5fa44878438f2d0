"""The exact search workload: build and query together, against every peer that suits the data."""

__lazy_modules__ = ["faiss", "pykdtree.kdtree", "sklearn.neighbors"]

from functools import partial

import faiss
import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree as PyKDTree
from scipy.spatial import KDTree as SciPyKDTree
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from benchmarks.case import Peers, Workload
from benchmarks.operations import prepare_kneighbors
from benchmarks.subprocess_peer import SubprocessPeer
from nearkin import Index

CHECKED_QUERY_COUNT = 50
# Euclidean search is compared with trees up to the first feature count, and with brute force from
# the second. Other metrics are compared with brute force only.
MAX_TREE_FEATURES = 16
MIN_BRUTE_FORCE_FEATURES = 11


def _search_faiss(points: NDArray, queries: NDArray, k: int, metric: str) -> tuple:
    if metric == "cosine":
        points = points.astype(np.float32)
        queries = queries.astype(np.float32)
        faiss.normalize_L2(points)
        faiss.normalize_L2(queries)
    faiss_metrics = {
        "euclidean": faiss.METRIC_L2,
        "manhattan": faiss.METRIC_L1,
        "cosine": faiss.METRIC_INNER_PRODUCT,
    }
    index = faiss.IndexFlat(points.shape[1], faiss_metrics[metric])
    index.add(points)
    return index.search(queries, k)


def _build_brute_force_peers(
    points: NDArray, queries: NDArray, k: int, metric: str, thread_count: int
) -> Peers:
    faiss.omp_set_num_threads(thread_count)
    params = {"algorithm": "brute", "metric": metric, "n_jobs": thread_count}
    operation = partial(prepare_kneighbors, X=points, queries=queries, k=k, **params)
    return {
        "scikit-learn": operation(NearestNeighbors),
        "intelex": SubprocessPeer("sklearnex.neighbors:NearestNeighbors", operation),
        "FAISS": partial(_search_faiss, points, queries, k, metric),
    }


def _build_tree_peers(points: NDArray, queries: NDArray, k: int, thread_count: int) -> Peers:
    def search_pykdtree() -> tuple:
        return PyKDTree(points).query(queries, k)

    def search_scipy() -> tuple:
        return SciPyKDTree(points, balanced_tree=False).query(queries, k, workers=thread_count)

    return {"pykdtree": search_pykdtree, "SciPy": search_scipy}


def build_search_workload(
    X: NDArray, n_queries: int | None, thread_count: int, k: int = 10, metric: str = "euclidean"
) -> Workload:
    """Query the first `n_queries` rows of `X` against the rest. None is a self-search."""
    is_self_search = n_queries is None
    points = X[n_queries:]
    queries = X[:n_queries]
    # In a self-search the peers return the query itself as its first neighbor.
    peer_k = k + 1 if is_self_search else k

    def run() -> tuple:
        index = Index(points, metric, n_jobs=thread_count)
        return index.search(None if is_self_search else queries, k)

    def build_peers() -> Peers:
        peers = {}
        if metric == "euclidean" and X.shape[1] <= MAX_TREE_FEATURES:
            peers |= _build_tree_peers(points, queries, peer_k, thread_count)
        if metric != "euclidean" or X.shape[1] >= MIN_BRUTE_FORCE_FEATURES:
            peers |= _build_brute_force_peers(points, queries, peer_k, metric, thread_count)
        return peers

    def check_result(neighbors, _) -> bool:
        scipy_metric = "cityblock" if metric == "manhattan" else metric
        distances = cdist(queries[:CHECKED_QUERY_COUNT], points, scipy_metric)
        expected = np.sort(distances)[:, peer_k - k : peer_k]
        actual = neighbors.distances[:CHECKED_QUERY_COUNT]
        return np.allclose(actual, expected, rtol=1e-9, atol=1e-14)

    return Workload(run, build_peers, check_result)
