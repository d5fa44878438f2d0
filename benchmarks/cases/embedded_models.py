"""Model compression and export for microcontrollers: condensing, ProtoNN and C generation."""

__lazy_modules__ = ["emlearn", "sklearn.neural_network"]

import warnings
from collections.abc import Iterator
from contextlib import chdir
from functools import cache, partial
from tempfile import TemporaryDirectory

import emlearn
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.neural_network import MLPClassifier

from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.timing import TimedFunction
from nearkin import CondensedClassifier, KNeighborsClassifier, ProtoNNClassifier, export_c

MAX_BYTES = 2048
N_TEST_SAMPLES = 1000
SHAPES = [(100, 2), (1000, 300), (10_000, 8)]
LARGE_SHAPES = [(100_000, 8)]


def generate_dataset(n_samples: int, n_features: int) -> tuple[NDArray, NDArray]:
    return make_classification(
        n_samples,
        n_features,
        n_informative=min(n_features, 6),
        n_redundant=0,
        n_classes=4,
        n_clusters_per_class=1,
        class_sep=2,
        random_state=0,
    )


def condense_reference(X: NDArray, y: NDArray) -> neighbors.KNeighborsClassifier:
    """Apply Hart's rule in NumPy, with one vectorized pass over `X` per prototype."""
    nearest_distances = np.full(len(X), np.inf)
    predictions = np.full(len(X), -1)
    prototype_indices = []
    index = 0
    while len(misclassified := np.flatnonzero(predictions != y)):
        index = misclassified[np.searchsorted(misclassified, index) % len(misclassified)]
        prototype_indices.append(index)
        distances = cdist(X[index, None], X, "sqeuclidean")[0]
        is_nearer = distances < nearest_distances
        nearest_distances[is_nearer] = distances[is_nearer]
        predictions[is_nearer] = y[index]
    return neighbors.KNeighborsClassifier(1).fit(X[prototype_indices], y[prototype_indices])


def build_condensing_workload(
    method: str, n_samples: int, n_features: int, n_jobs: int
) -> Workload:
    X, y = generate_dataset(n_samples, n_features)
    return Workload(
        lambda: CondensedClassifier(method, n_jobs=n_jobs).fit(X, y),
        lambda: {"NumPy Hart": partial(condense_reference, X, y)},
        lambda model, _: model.score(X, y) == 1,
    )


def build_protonn_workload(n_samples: int, n_features: int, n_queries: int | None) -> Workload:
    """Compare with an MLP that has one weight per byte. Time `fit` if `n_queries` is None."""
    X, y = generate_dataset(n_samples + N_TEST_SAMPLES, n_features)
    X_train, X_test = np.split(X, [n_samples])
    y_train, y_test = np.split(y, [n_samples])
    model = ProtoNNClassifier(MAX_BYTES)

    @cache
    def get_mlp() -> MLPClassifier:
        warnings.filterwarnings("ignore", "Stochastic Optimizer")
        return MLPClassifier(max(2, MAX_BYTES // (n_features + 5)), random_state=0)

    def prepare_run(estimator: BaseEstimator) -> TimedFunction:
        if n_queries is None:
            return partial(estimator.fit, X_train, y_train)
        return partial(estimator.fit(X_train, y_train).predict, X_test[-n_queries:])

    return Workload(
        prepare_run(model),
        lambda: {"MLP": prepare_run(get_mlp())},
        lambda *_: model.score(X_test, y_test) > get_mlp().score(X_test, y_test) - 0.02,
    )


def build_export_workload(n_samples: int, n_features: int, n_jobs: int) -> Workload:
    """Export to C. Only nearkin also measures the agreement of the export with the model."""
    X, y = generate_dataset(n_samples, n_features)
    X = (X * 10).clip(-127, 127).astype(np.int16)
    model = KNeighborsClassifier(n_jobs=n_jobs).fit(X, y)
    output_directory = TemporaryDirectory()

    def build_peers() -> Peers:
        peer_model = neighbors.KNeighborsClassifier().fit(X, y)

        def export_peer() -> None:
            with chdir(output_directory.name):  # emlearn compiles in the working directory.
                emlearn.convert(peer_model).save("peer", "peer.h")

        return {"emlearn": export_peer}

    return Workload(
        lambda: export_c(model, output_directory.name, verbose=False),
        build_peers,
        lambda export, _: export.agreement > 0.995,
    )


def generate_cases(config: Config) -> Iterator[Case]:
    for shape in SHAPES + (LARGE_SHAPES if config.include_large else []):
        name = "{:,} x {}".format(*shape)
        for method in ("fast", "hart"):
            builder = partial(build_condensing_workload, method, *shape, config.thread_count)
            yield Case(f"condense {method}, {name}", builder)
        for label, n_queries in [("fit", None), ("single row", 1), ("batch", N_TEST_SAMPLES)]:
            builder = partial(build_protonn_workload, *shape, n_queries)
            yield Case(f"ProtoNN {label}, {name}", builder)
        yield Case(f"export_c, {name}", partial(build_export_workload, *shape, config.thread_count))
