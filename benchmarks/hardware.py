"""Time exact search with each int8 kernel and thread count, beside scikit-learn and FAISS.

It needs only the search engine, so it also runs on the Python 3.12 of GPU images.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial

import faiss
import llvmlite.binding
import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.timing import measure_function
from nearkin import Index

N_NEIGHBORS = 10
CHECKED_QUERY_COUNT = 200
SHAPES = [(100_000, 32), (100_000, 128), (50_000, 768)]


def search_with_nearkin(X: np.ndarray, queries: np.ndarray, kernel: str, n_jobs: int) -> tuple:
    os.environ["NEARKIN_KERNEL"] = kernel
    return Index(X, n_jobs=n_jobs).search(queries, N_NEIGHBORS)


def search_with_sklearn(X: np.ndarray, queries: np.ndarray) -> tuple:
    return NearestNeighbors(algorithm="brute").fit(X).kneighbors(queries, N_NEIGHBORS)


def search_with_faiss(X: np.ndarray, queries: np.ndarray) -> tuple:
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index.search(queries, N_NEIGHBORS)


def run_case(
    X: np.ndarray, queries: np.ndarray, kernels: list[str], thread_count: int
) -> Iterator[str]:
    """Yield the peers' times, then each kernel's time and its ratio to the faster peer."""
    faiss.omp_set_num_threads(thread_count)
    peer_seconds = {
        name: measure_function(partial(search, X, queries), thread_count, warm_up=True).seconds
        for name, search in {
            "scikit-learn": search_with_sklearn,
            "FAISS": search_with_faiss,
        }.items()
    }
    yield from (f"{name} {1000 * seconds:.0f} ms" for name, seconds in peer_seconds.items())
    expected = search_with_nearkin(X, queries[:CHECKED_QUERY_COUNT], "generic", thread_count)
    for kernel in kernels:
        search = partial(search_with_nearkin, X, queries, kernel, thread_count)
        measurement = measure_function(search, thread_count, warm_up=True)
        for actual_array, expected_array in zip(measurement.result, expected, strict=True):
            np.testing.assert_array_equal(actual_array[:CHECKED_QUERY_COUNT], expected_array)
        ratio = min(peer_seconds.values()) / measurement.seconds
        yield f"{kernel} {1000 * measurement.seconds:.1f} ms ({ratio:.1f}x)"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("kernels", nargs="+", help="values of NEARKIN_KERNEL, such as amx vnni")
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--queries", type=int, default=2000)
    options = parser.parse_args()
    print(f"processor {llvmlite.binding.get_host_cpu_name()}, {options.queries:,} queries")
    for n_samples, n_features in SHAPES:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n_samples, n_features), np.float32)
        queries = rng.standard_normal((options.queries, n_features), np.float32)
        for thread_count in options.threads:
            results = ", ".join(run_case(X, queries, options.kernels, thread_count))
            print(f"{n_samples:,} x {n_features}, {thread_count} thread(s): {results}", flush=True)


if __name__ == "__main__":
    main()
