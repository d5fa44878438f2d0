"""k-NNN and `AnomalyDetector`, against the `knnn` package and PyOD's k-NN detector."""

__lazy_modules__ = ["knnn", "pyod.models.knn"]

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import knnn
import numpy as np
from numpy.typing import NDArray
from pyod.models.knn import KNN
from sklearn.metrics import roc_auc_score

from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.datasets import load_adbench, standardize_features
from nearkin import KNNN, AnomalyDetector, KNNNClassifier

MAX_QUERIES = 2000
KNNN_SHAPES = [
    (150, 10),
    (10_000, 3),
    (10_000, 8),
    (10_000, 40),
    (5000, 128),
    (2000, 512),
    (2000, 1000),
]
DETECTOR_SHAPES = [(150, 10), (10_000, 3), (10_000, 40), (2000, 512)]
LARGE_DETECTOR_SHAPES = [(50_000, 40)]

type SplitLoader = Callable[[], list[NDArray]]  # Returns the training rows and the queries.


def generate_split(n_samples: int, n_features: int) -> list[NDArray]:
    n_queries = min(n_samples, MAX_QUERIES)
    X = np.random.default_rng(0).normal(size=(n_samples + n_queries, n_features))
    return np.split(X, [n_samples])


def load_adbench_split(data_directory: Path, name: str, group: str) -> list[NDArray]:
    X, _ = load_adbench(data_directory, name, group)
    X = np.unique(X, axis=0)  # Duplicates cause ties, which the libraries break differently.
    X = np.random.default_rng(0).permutation(X)[:20_000]
    return np.array_split(standardize_features(X), 2)


def has_same_scores(scores: NDArray, peer_results: dict[str, NDArray]) -> bool:
    return np.allclose(scores, peer_results["knnn"], rtol=1e-6, atol=0)


def has_comparable_auroc(y_true: NDArray, scores: NDArray, peer_scores: NDArray) -> bool:
    return roc_auc_score(y_true, scores) > roc_auc_score(y_true, peer_scores) - 0.01


def build_knnn_workload(load_split: SplitLoader, n_jobs: int, **params) -> Workload:
    X, queries = load_split()

    def fit_and_score(cls: type, **thread_params) -> NDArray:
        return cls(**params, **thread_params).fit(X).predict(queries)

    return Workload(
        partial(fit_and_score, KNNN, n_jobs=n_jobs),
        lambda: {"knnn": partial(fit_and_score, knnn.KNNN)},
        has_same_scores,
    )


def build_single_row_workload(load_split: SplitLoader, n_jobs: int) -> Workload:
    X, queries = load_split()
    return Workload(
        partial(KNNN(n_jobs=n_jobs).fit(X).predict, queries[:1]),
        lambda: {"knnn": partial(knnn.KNNN().fit(X).predict, queries[:1])},
        has_same_scores,
    )


def build_classifier_workload(load_split: SplitLoader, n_jobs: int) -> Workload:
    X, queries = load_split()
    y = X[:, :4].argmax(axis=1)

    def fit_and_predict(cls: type, **params) -> NDArray:
        return cls(**params).fit(X, y).predict(queries)

    return Workload(
        partial(fit_and_predict, KNNNClassifier, n_jobs=n_jobs),
        lambda: {"knnn": partial(fit_and_predict, knnn.KNNNClassifier)},
        lambda predictions, peers: np.array_equal(predictions, peers["knnn"]),
    )


def build_novelty_workload(n_samples: int, n_features: int, n_jobs: int) -> Workload:
    X, queries = generate_split(n_samples, n_features)
    is_anomaly = np.arange(len(queries)) < len(queries) // 10
    queries[is_anomaly] *= 2

    def build_peers() -> Peers:
        return {
            "knnn": lambda: knnn.KNNN().fit(X).predict(queries),
            "PyOD": lambda: KNN(n_jobs=n_jobs).fit(X).decision_function(queries),
        }

    return Workload(
        lambda: -AnomalyDetector(n_jobs=n_jobs).fit(X).score_samples(queries),
        build_peers,
        lambda scores, peers: has_comparable_auroc(is_anomaly, scores, peers["knnn"]),
    )


def build_outlier_workload(n_samples: int, n_features: int, n_jobs: int) -> Workload:
    X, _ = generate_split(n_samples, n_features)
    is_anomaly = np.arange(n_samples) < n_samples // 20
    X[is_anomaly] *= 2
    return Workload(
        lambda: AnomalyDetector(novelty=False, n_jobs=n_jobs).fit(X).anomaly_scores_,
        lambda: {"PyOD": lambda: KNN(n_jobs=n_jobs).fit(X).decision_scores_},
        lambda scores, peers: has_comparable_auroc(is_anomaly, scores, peers["PyOD"]),
    )


def generate_cases(config: Config) -> Iterator[Case]:
    n_jobs = config.thread_count
    loaders = {"{:,} x {}".format(*shape): partial(generate_split, *shape) for shape in KNNN_SHAPES}
    if config.data_directory:
        for name, group in [("landsat", "Classical"), ("hazelnut", "CV_by_ViT")]:
            loaders[name] = partial(load_adbench_split, config.data_directory, name, group)

    for name, loader in loaders.items():
        yield Case(f"KNNN fit and score, {name}", partial(build_knnn_workload, loader, n_jobs))
        yield Case(f"KNNN single row, {name}", partial(build_single_row_workload, loader, n_jobs))
    for label, params in [("p=1", {"p": 1}), ("euclidean", {"distance_function": "euclidean"})]:
        builder = partial(build_knnn_workload, loaders["10,000 x 40"], n_jobs, **params)
        yield Case(f"KNNN {label}, 10,000 x 40", builder)
    for name in ("150 x 10", "10,000 x 40"):
        builder = partial(build_classifier_workload, loaders[name], n_jobs)
        yield Case(f"KNNNClassifier, {name}", builder)
    for shape in DETECTOR_SHAPES + (LARGE_DETECTOR_SHAPES if config.include_large else []):
        name = "{:,} x {}".format(*shape)
        yield Case(f"novelty detection, {name}", partial(build_novelty_workload, *shape, n_jobs))
        yield Case(f"outlier detection, {name}", partial(build_outlier_workload, *shape, n_jobs))
