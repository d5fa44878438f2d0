"""Accuracy or R² of the auto estimators, against a random forest and gradient boosting."""

__lazy_modules__ = ["sklearn.ensemble"]

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.datasets import load_wine, make_friedman2, make_friedman3
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.datasets import TABLES, Dataset, Task, load_adbench, load_table
from nearkin import AutoClassifier, AutoRegressor

MAX_SAMPLES = 5000
# The default hyperparameters were tuned on the "development" group only.
DATASET_GROUPS = {
    "development": list(TABLES)[:10],
    "held-out": [
        *("mnist_5k", "sensor_lifting", "wine"),
        *("campaign", "Cardiotocography", "InternetAds", "PageBlocks", "vertebral"),
        *("friedman2", "friedman3"),
    ],
}
# The generator and its noise, which is a third of the signal's standard deviation.
FRIEDMAN_PROBLEMS = {"friedman2": (make_friedman2, 125), "friedman3": (make_friedman3, 0.1)}
PEER_NAMES = ("forest", "boosting")


def load_dataset(data_directory: Path, name: str, seed: int) -> Dataset:
    if name in TABLES:
        return load_table(data_directory, name, MAX_SAMPLES, seed)
    if name == "wine":
        return Dataset(*load_wine(return_X_y=True, as_frame=True), "classification")
    if name in FRIEDMAN_PROBLEMS:
        generate_data, noise = FRIEDMAN_PROBLEMS[name]
        X, y = generate_data(2000, noise=noise, random_state=seed)
        return Dataset(pd.DataFrame(X), y, "regression")
    X, y = load_adbench(data_directory, name)
    indices = np.random.default_rng(seed).permutation(len(X))[:MAX_SAMPLES]
    return Dataset(pd.DataFrame(X[indices]), y[indices], "classification")


def create_estimator(name: str, task: Task, n_jobs: int | None = None) -> BaseEstimator:
    """Return the unfitted estimator "nearkin", "forest" or "boosting"."""
    is_classification = task == "classification"
    if name == "forest":
        cls = RandomForestClassifier if is_classification else RandomForestRegressor
        return cls(n_estimators=200, random_state=0, n_jobs=n_jobs)
    if name == "boosting":
        cls = HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
        return cls(random_state=0)
    cls = AutoClassifier if is_classification else AutoRegressor
    return cls(n_jobs=n_jobs)


def encode_for_trees(X: pd.DataFrame) -> NDArray:
    """One-hot encode strings. Both peers accept NaN, but boosting fails on an all-NaN column."""
    return pd.get_dummies(X.dropna(axis=1, how="all")).to_numpy(float)


def compute_metrics(
    dataset: Dataset, seed: int, estimator_names: list[str]
) -> Iterator[tuple[str, float]]:
    """Yield the name and value of each metric on one random train-test split."""
    y = np.asarray(dataset.y)
    train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
    for name in estimator_names:
        X = dataset.X.iloc if name == "nearkin" else encode_for_trees(dataset.X)
        model = create_estimator(name, dataset.task).fit(X[train], y[train])
        yield name, model.score(X[test], y[test])
        if len(getattr(model, "classes_", ())) == 2:
            yield f"{name} AUROC", roc_auc_score(y[test], model.predict_proba(X[test])[:, 1])
        if name == "nearkin":
            yield "held_out_score_", model.held_out_score_
        if isinstance(model, AutoRegressor):
            lower, upper = model.predict_interval(X[test], coverage=0.9).T
            yield "90% coverage", np.mean((lower <= y[test]) & (y[test] <= upper))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.auto_accuracy", description=__doc__)
    parser.add_argument(
        "datasets", nargs="*", default=["development"], help="development, held-out, or names"
    )
    parser.add_argument(
        "--data", type=Path, required=True, help="directory with adbench/ and tables/"
    )
    parser.add_argument("--splits", type=int, default=5, help="number of train-test splits")
    parser.add_argument("--first-split", type=int, default=0, help="seed of the first split")
    parser.add_argument("--peers", nargs="*", choices=PEER_NAMES, default=PEER_NAMES)
    options = parser.parse_args()

    names = [name for group in options.datasets for name in DATASET_GROUPS.get(group, [group])]
    records = []
    for name in names:
        for seed in range(options.first_split, options.first_split + options.splits):
            dataset = load_dataset(options.data, name, seed)
            metrics = compute_metrics(dataset, seed, ["nearkin", *options.peers])
            records += [(name, metric, value) for metric, value in metrics]
    results = pd.DataFrame(records, columns=["dataset", "metric", "value"])
    means = 100 * results.pivot_table("value", "dataset", "metric", sort=False)
    means.loc["mean"] = means.mean()
    print(means.to_string(float_format="%.1f", na_rep="", index_names=False))


if __name__ == "__main__":
    main()
