"""Single-query latency, scaling with rows and with threads, and incremental insertion."""

__lazy_modules__ = ["faiss", "pykdtree.kdtree"]

from collections.abc import Iterator
from functools import partial

import faiss
import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree as PyKDTree
from scipy.spatial import KDTree as SciPyKDTree

from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.synthetic import generate_clusters, generate_gaussian
from nearkin import Index

K = 10
# The planner builds an index structure only after enough queries to amortize it.
WARM_UP_QUERY_COUNT = 2000


def has_same_indices(neighbors: tuple, peer_results: dict[str, tuple]) -> bool:
    _, indices = neighbors
    return all(np.array_equal(indices, expected) for _, expected in peer_results.values())


def build_single_query_workload(n_samples: int, n_features: int, thread_count: int) -> Workload:
    query, points = np.split(generate_gaussian(n_samples + 1, n_features), [1])
    index = Index(points, n_jobs=thread_count)
    for _ in range(WARM_UP_QUERY_COUNT):
        index.search(query, K)

    def build_peers() -> Peers:
        if n_features <= 10:
            return {"pykdtree": partial(PyKDTree(points).query, query, K)}
        flat_index = faiss.IndexFlatL2(n_features)
        flat_index.add(points)
        return {"FAISS": partial(flat_index.search, query, K)}

    return Workload(partial(index.search, query, K), build_peers, has_same_indices)


def build_single_radius_workload(n_samples: int, n_features: int, radius: float) -> Workload:
    query, points = np.split(generate_gaussian(n_samples + 1, n_features, np.float64), [1])
    index = Index(points)
    for _ in range(WARM_UP_QUERY_COUNT):
        index.within(query, radius)
    return Workload(
        partial(index.within, query, radius),
        lambda: {"SciPy": partial(SciPyKDTree(points).query_ball_point, query[0], radius)},
        lambda neighbors, peers: sorted(neighbors.indices) == sorted(peers["SciPy"]),
    )


def build_row_scaling_workload(n_samples: int, n_features: int, n_queries: int | None) -> Workload:
    """Compare one search with ten on a tenth of the rows each. The ratio is 1 if time is linear."""
    X = generate_clusters(n_samples, n_features)
    queries = None if n_queries is None else X[:n_queries] + np.float32(0.1)

    def search_points(points: NDArray) -> NDArray:
        return Index(points, n_jobs=1).search(queries, K).distances

    def search_partitions() -> NDArray:
        return np.concatenate([search_points(partition) for partition in np.split(X, 10)])

    return Workload(
        partial(search_points, X),
        lambda: {"10 partitions": search_partitions},
        lambda distances, peers: distances.min() <= peers["10 partitions"].min(),
    )


def build_thread_scaling_workload(n_samples: int, n_features: int, n_queries: int) -> Workload:
    queries, points = np.split(generate_gaussian(n_samples + n_queries, n_features), [n_queries])

    def search_points(n_jobs: int) -> tuple:
        return Index(points, n_jobs=n_jobs).search(queries, K)

    return Workload(
        partial(search_points, 2),
        lambda: {"1 thread": partial(search_points, 1)},
        has_same_indices,
    )


def build_single_query_thread_workload(n_samples: int, n_features: int) -> Workload:
    query, points = np.split(generate_gaussian(n_samples + 1, n_features), [1])
    searches = [partial(Index(points, n_jobs=n_jobs).search, query, K) for n_jobs in (2, 1)]
    for search in searches * 100:
        search()
    return Workload(searches[0], lambda: {"1 thread": searches[1]}, has_same_indices)


def build_replacement_workload() -> Workload:
    """Compare one index with one a tenth as large. The ratio is 1 for constant time per update."""
    X = generate_gaussian(100_000, 32)

    def replace_rows(index: Index) -> Index:
        for row_index in range(20_000):
            index.add(X[row_index : row_index + 1], keys=[row_index % len(index)])
        return index

    large, small = (Index(rows, keys=range(len(rows))) for rows in (X, X[:10_000]))
    return Workload(
        partial(replace_rows, large),
        lambda: {"10,000 rows": partial(replace_rows, small)},
        lambda index, _: index.keys[index.search(X[7:8], 1).indices].item() == 7,
    )


def build_incrementally(X: NDArray, search_interval: int) -> Index:
    """Add the rows of `X` one at a time, and search after every `search_interval` rows."""
    index = Index(X[:1], n_jobs=1)
    for row_index in range(1, len(X)):
        index.add(X[row_index : row_index + 1])
        if row_index % search_interval == 0:
            index.search(X[:50], K)
    return index


def build_insertion_workload() -> Workload:
    """Compare one index with ten smaller ones. The ratio is 1 if `add` takes constant time."""
    X = generate_gaussian(100_000, 32)
    build_index = partial(build_incrementally, search_interval=len(X))
    return Workload(
        partial(build_index, X),
        lambda: {"10 partitions": lambda: list(map(build_index, np.split(X, 10)))},
        lambda index, _: np.array_equal(index.points, X),
    )


def build_search_after_insertion_workload(n_features: int) -> Workload:
    queries, points = np.split(generate_gaussian(102_000, n_features), [2000])
    index = build_incrementally(points, search_interval=500)
    return Workload(
        partial(index.search, queries, K),
        lambda: {"bulk build": partial(Index(points, n_jobs=1).search, queries, K)},
        has_same_indices,
    )


def generate_cases(config: Config) -> Iterator[Case]:
    for shape in [(1000, 32), (100_000, 3), (100_000, 128)]:
        name = "single query, {:,} x {}".format(*shape)
        yield Case(name, partial(build_single_query_workload, *shape, config.thread_count))
    name = "single radius query, 100,000 x 3"
    yield Case(name, partial(build_single_radius_workload, 100_000, 3, radius=0.2))
    for n_samples, n_features, n_queries in [
        (10_000_000, 3, 2000),
        (1_000_000, 3, None),
        (1_000_000, 64, 2000),
    ]:
        name = f"row scaling, {n_samples:,} x {n_features}, {n_queries or 'all'} queries"
        yield Case(name, partial(build_row_scaling_workload, n_samples, n_features, n_queries))
    for shape in [(100_000, 128, 2000), (1_000_000, 3, 500_000)]:
        name = "2 threads, {:,} x {}, {:,} queries".format(*shape)
        yield Case(name, partial(build_thread_scaling_workload, *shape))
    for shape in [(1_000_000, 32), (1_000_000, 128)]:
        name = "2 threads, {:,} x {}, single query".format(*shape)
        yield Case(name, partial(build_single_query_thread_workload, *shape))
    yield Case("replace 20,000 of 100,000 rows by key", build_replacement_workload)
    yield Case("insert 100,000 rows one at a time", build_insertion_workload)
    for n_features in (3, 32):
        name = f"search after insertion, {n_features} features"
        yield Case(name, partial(build_search_after_insertion_workload, n_features))
