"""Index construction and queries with 2 to 10 features, k = 10."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.case import Case, Config, Workload
from benchmarks.datasets import load_vectors
from benchmarks.exact_search import build_search_workload
from benchmarks.synthetic import generate_gaussian

# (n_samples, n_features, n_queries). None is a self-search.
GAUSSIAN_SHAPES = [
    (1_000_000, 2, 100_000),
    (1_000_000, 3, 2000),
    (100_000, 3, None),
    (200_000, 6, 10_000),
    (100_000, 10, 2000),
]
DATASET_QUERY_COUNTS = {
    "skin": 10_000,
    "donors": 10_000,
    "mammography": 2000,
    "PageBlocks": 2000,
    "california": 2000,
}


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(load_data: Callable[[], NDArray], n_queries: int | None) -> Workload:
        return build_search_workload(load_data(), n_queries, config.thread_count)

    for n_samples, n_features, n_queries in GAUSSIAN_SHAPES:
        name = f"gaussian {n_samples:,} x {n_features}, {n_queries or 'all'} queries"
        load_data = partial(generate_gaussian, n_samples + (n_queries or 0), n_features, np.float64)
        yield Case(name, partial(build_workload, load_data, n_queries))
    if config.data_directory:
        for name, n_queries in DATASET_QUERY_COUNTS.items():
            load_data = partial(load_vectors, config.data_directory, name)
            yield Case(name, partial(build_workload, load_data, n_queries))
