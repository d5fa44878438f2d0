"""Index construction and 2,000 queries with 32 to 784 features, k = 10."""

from collections.abc import Callable, Iterator
from functools import partial

from numpy.typing import NDArray

from benchmarks.case import Case, Config, Workload
from benchmarks.datasets import load_vectors
from benchmarks.exact_search import build_search_workload
from benchmarks.synthetic import generate_gaussian

N_QUERIES = 2000
GAUSSIAN_SHAPES = [(100_000, 32), (100_000, 128), (50_000, 768)]
DATASET_NAMES = ["campaign", "landsat", "SpamBase", "musk", "satimage-2", "mnist_5k"]


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(load_data: Callable[[], NDArray]) -> Workload:
        return build_search_workload(load_data(), N_QUERIES, config.thread_count)

    for n_samples, n_features in GAUSSIAN_SHAPES:
        load_data = partial(generate_gaussian, n_samples + N_QUERIES, n_features)
        yield Case(f"gaussian {n_samples:,} x {n_features}", partial(build_workload, load_data))
    if config.data_directory:
        for name in DATASET_NAMES:
            load_data = partial(load_vectors, config.data_directory, name)
            yield Case(name, partial(build_workload, load_data))
