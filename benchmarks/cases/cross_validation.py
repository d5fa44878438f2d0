"""Selection of k from 1 to 30 and of `weights`, against a five-fold grid search."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from benchmarks.case import Case, Config, Workload
from benchmarks.datasets import Task, load_table, standardize_features
from nearkin import KNeighborsClassifierCV, KNeighborsRegressorCV

MAX_SAMPLES = 6000
PARAM_GRID = {"n_neighbors": range(1, 31), "weights": ["uniform", "distance"]}
# The nearkin class and the scikit-learn class of each task.
ESTIMATOR_CLASSES = {
    "classification": (KNeighborsClassifierCV, KNeighborsClassifier),
    "regression": (KNeighborsRegressorCV, KNeighborsRegressor),
}


def build_workload(X: NDArray, y: NDArray, task: Task, n_jobs: int) -> Workload:
    nearkin_class, sklearn_class = ESTIMATOR_CLASSES[task]

    def run_grid_search() -> GridSearchCV:
        return GridSearchCV(sklearn_class(), PARAM_GRID, n_jobs=n_jobs).fit(X, y)

    def check_result(model, _) -> bool:
        # scikit-learn breaks distance ties differently, so the scores are not identical.
        reference = sklearn_class(model.n_neighbors_, weights=model.weights_).fit(X, y)
        return abs(reference.score(None, y) - model.best_score_) < 0.002

    return Workload(
        lambda: nearkin_class(n_jobs=n_jobs).fit(X, y),
        lambda: {"GridSearchCV": run_grid_search},
        check_result,
    )


def build_gaussian_workload(task: Task, n_samples: int, n_jobs: int) -> Workload:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 20))
    y = X[:, :3].sum(axis=1) + rng.normal(size=n_samples)
    if task == "classification":
        y = np.digitize(y, [-1, 1])
    return build_workload(X, y, task, n_jobs)


def build_table_workload(name: str, config: Config) -> Workload:
    frame, y, task = load_table(config.data_directory, name, MAX_SAMPLES)
    X = standardize_features(frame.select_dtypes("number").dropna(axis=1).to_numpy(float))
    if task == "classification":  # String labels would slow the peer's scorer.
        _, y = np.unique(y, return_inverse=True)
    return build_workload(X, y, task, config.thread_count)


def generate_cases(config: Config) -> Iterator[Case]:
    for task in ESTIMATOR_CLASSES:
        for n_samples in (150, MAX_SAMPLES):
            name = f"{task} {n_samples:,} x 20"
            yield Case(name, partial(build_gaussian_workload, task, n_samples, config.thread_count))
    if config.data_directory:
        for name in ("letter", "california"):
            yield Case(f"{name} {MAX_SAMPLES:,}", partial(build_table_workload, name, config))
