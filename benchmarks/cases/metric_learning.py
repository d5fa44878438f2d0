"""NCA against scikit-learn's, and the auto estimators against tree ensembles."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification, make_friedman1

import nearkin
from benchmarks.auto_accuracy import PEER_NAMES, create_estimator, encode_for_trees
from benchmarks.case import Case, Config, Workload
from benchmarks.datasets import Dataset, Task, load_table
from benchmarks.timing import TimedFunction

N_TEST_SAMPLES = 2000
# Above this, a random forest takes many minutes, and gradient boosting is the faster peer anyway.
MAX_FOREST_SAMPLES = 15_000
# (n_samples, n_features, n_components)
NCA_SHAPES = [(100, 4, None), (100, 1000, 2), (500, 300, None), (1000, 30, 2), (5000, 10, None)]
# (task, n_samples, n_features)
SYNTHETIC_PROBLEMS = [
    ("classification", 100, 20),
    ("regression", 100, 5),
    ("regression", 1000, 10),
    ("classification", 1000, 500),
    ("classification", 10_000, 20),
    ("regression", 10_000, 10),
]
LARGE_PROBLEMS = [
    ("classification", 100_000, 20),
    ("regression", 100_000, 10),
    ("regression", 1_000_000, 10),
]
TABLE_SAMPLE_COUNTS = {"credit_german": 750, "hypothyroid": 3000, "adult": 10_000, "letter": 15_000}


def build_nca_workload(
    n_samples: int, n_features: int, n_components: int | None, n_jobs: int
) -> Workload:
    X, y = make_classification(
        n_samples, n_features, n_informative=3, n_redundant=0, random_state=0
    )

    def fit_components(cls: type, **params) -> np.ndarray:
        model = cls(n_components=n_components, max_iter=5, random_state=0, **params)
        return model.fit(X, y).components_

    return Workload(
        partial(fit_components, nearkin.NeighborhoodComponentsAnalysis, n_jobs=n_jobs),
        lambda: {"scikit-learn": partial(fit_components, neighbors.NeighborhoodComponentsAnalysis)},
        lambda components, peers: np.allclose(components, peers["scikit-learn"], atol=1e-5),
    )


def generate_dataset(task: Task, n_samples: int, n_features: int) -> Dataset:
    if task == "classification":
        X, y = make_classification(
            n_samples, n_features, n_informative=8, n_classes=3, random_state=0
        )
    else:
        X, y = make_friedman1(n_samples, n_features, noise=1, random_state=0)
    return Dataset(pd.DataFrame(X), y, task)


class SupervisedProblem:
    """A data set whose first `n_train` rows are the training set, shared by three cases."""

    def __init__(self, load_dataset: Callable[[], Dataset], n_train: int, n_jobs: int) -> None:
        self.n_train = n_train
        self.n_jobs = n_jobs
        self.peer_names = PEER_NAMES if n_train <= MAX_FOREST_SAMPLES else ("boosting",)
        self.get_dataset = cache(load_dataset)
        self.get_features = cache(self._encode_features)
        self.get_fitted_model = cache(lambda name: self.prepare_fit(name)())

    def _encode_features(self, name: str) -> pd.DataFrame | np.ndarray:
        """Return the input of the estimator `name`. The peers' one-hot encoding is not timed."""
        X = self.get_dataset().X
        return X if name == "nearkin" else encode_for_trees(X)

    def prepare_fit(self, name: str) -> TimedFunction:
        X = self.get_features(name)
        _, y, task = self.get_dataset()
        n_train = self.n_train
        return lambda: create_estimator(name, task, self.n_jobs).fit(X[:n_train], y[:n_train])

    def prepare_predict(self, name: str, n_queries: int) -> TimedFunction:
        queries = self.get_features(name)[self.n_train :][:n_queries]
        return partial(self.get_fitted_model(name).predict, queries)

    def is_accurate(self, model: BaseEstimator, peer_models: dict[str, BaseEstimator]) -> bool:
        """Return whether the test score is within 0.03 of the worst peer's, or higher."""
        y_test = self.get_dataset().y[self.n_train :]
        scores = {
            name: estimator.score(self.get_features(name)[self.n_train :], y_test)
            for name, estimator in {"nearkin": model, **peer_models}.items()
        }
        return scores.pop("nearkin") > min(scores.values()) - 0.03

    def build_fit_workload(self) -> Workload:
        return Workload(
            self.prepare_fit("nearkin"),
            lambda: {name: self.prepare_fit(name) for name in self.peer_names},
            self.is_accurate,
        )

    def build_predict_workload(self, n_queries: int) -> Workload:
        def check_models(*_) -> bool:
            peer_models = {name: self.get_fitted_model(name) for name in self.peer_names}
            return self.is_accurate(self.get_fitted_model("nearkin"), peer_models)

        return Workload(
            self.prepare_predict("nearkin", n_queries),
            lambda: {name: self.prepare_predict(name, n_queries) for name in self.peer_names},
            check_models,
        )

    def generate_cases(self, title: str) -> Iterator[Case]:
        yield Case(f"auto fit, {title}", self.build_fit_workload)
        for label, n_queries in [("single row", 1), ("batch", N_TEST_SAMPLES)]:
            yield Case(f"auto {label}, {title}", partial(self.build_predict_workload, n_queries))


def generate_cases(config: Config) -> Iterator[Case]:
    n_jobs = config.thread_count
    for n_samples, n_features, n_components in NCA_SHAPES:
        name = f"NCA {n_samples:,} x {n_features:,} to {n_components or n_features}"
        yield Case(name, partial(build_nca_workload, n_samples, n_features, n_components, n_jobs))
    problems = SYNTHETIC_PROBLEMS + (LARGE_PROBLEMS if config.include_large else [])
    for task, n_train, n_features in problems:
        load_dataset = partial(generate_dataset, task, n_train + N_TEST_SAMPLES, n_features)
        problem = SupervisedProblem(load_dataset, n_train, n_jobs)
        yield from problem.generate_cases(f"{task} {n_train:,} x {n_features}")
    if config.data_directory:
        for name, n_train in TABLE_SAMPLE_COUNTS.items():
            n_samples = n_train + N_TEST_SAMPLES
            load_dataset = partial(load_table, config.data_directory, name, n_samples)
            problem = SupervisedProblem(load_dataset, n_train, n_jobs)
            yield from problem.generate_cases(f"{name} {n_train:,}")
