"""The 10 nearest neighbors of every row, on real and clustered data with 25 to 1,555 features."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_blobs

from benchmarks.case import Case, Config, Workload
from benchmarks.datasets import load_vectors
from benchmarks.exact_search import build_search_workload
from benchmarks.synthetic import generate_gaussian

DATASET_NAMES = ["ALOI", "campaign", "landsat", "SpamBase", "musk", "mnist_5k", "InternetAds"]
# (n_samples, n_features, n_clusters)
BLOB_SHAPES = [(20_000, 64, 100), (20_000, 256, 20), (5000, 1000, 10)]
LARGE_BLOB_SHAPES = [(100_000, 100, 50)]


def generate_diffuse_blobs(n_samples: int, n_features: int, n_clusters: int) -> NDArray:
    X, _ = make_blobs(n_samples, n_features, centers=n_clusters, cluster_std=3, random_state=0)
    return X.astype(np.float32)


def generate_cases(config: Config) -> Iterator[Case]:
    def build_workload(load_data: Callable[[], NDArray]) -> Workload:
        return build_search_workload(load_data(), None, config.thread_count)

    if config.data_directory:
        for name in DATASET_NAMES:
            load_data = partial(load_vectors, config.data_directory, name)
            yield Case(name, partial(build_workload, load_data))
    for shape in BLOB_SHAPES + (LARGE_BLOB_SHAPES if config.include_large else []):
        load_data = partial(generate_diffuse_blobs, *shape)
        yield Case("{:,} x {} in {} clusters".format(*shape), partial(build_workload, load_data))
    load_data = partial(generate_gaussian, 20_000, 50)
    yield Case("gaussian 20,000 x 50", partial(build_workload, load_data))
