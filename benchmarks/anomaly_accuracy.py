"""How well `AnomalyDetector` and its peers rank the anomalies of ADBench, in three scenarios.

clean: train on half of the normal rows, and test on the rest and the anomalies.
contaminated: the same, with 2% anomalies in the training set.
unlabeled: score the training rows themselves.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import knnn
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyod.models.base import BaseDetector
from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lof import LOF
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import ADBENCH_GROUPS, list_adbench_names, load_adbench
from nearkin import AnomalyDetector

MAX_TRAINING_SAMPLES = 3000
MAX_TEST_INLIERS = 2500
MAX_TEST_ANOMALIES = 500
CONTAMINATION = 0.02
FALSE_ALARM_RATE = 0.05

type Metrics = dict[str, float]


@dataclass(frozen=True)
class Split:
    X_train: NDArray
    X_test: NDArray | None  # If None, the training rows are scored.
    y_true: NDArray


def generate_splits(X: NDArray, y: NDArray, seed: int) -> Iterator[tuple[str, Split]]:
    """Yield the name and the split of each scenario."""
    rng = np.random.default_rng(seed)
    inliers = rng.permutation(np.flatnonzero(y == 0))
    anomalies = rng.permutation(np.flatnonzero(y == 1))
    n_train = min(len(inliers) // 2, MAX_TRAINING_SAMPLES)
    train_inliers, test_inliers = np.split(inliers, [n_train])
    n_contaminants = min(max(1, round(CONTAMINATION * n_train)), len(anomalies) // 2)
    for scenario, n_train_anomalies in [("clean", 0), ("contaminated", n_contaminants)]:
        train_anomalies, test_anomalies = np.split(anomalies, [n_train_anomalies])
        train = np.r_[train_inliers, train_anomalies]
        test = np.r_[test_inliers[:MAX_TEST_INLIERS], test_anomalies[:MAX_TEST_ANOMALIES]]
        yield scenario, Split(X[train], X[test], y[test])
    sample = rng.permutation(len(X))[:MAX_TRAINING_SAMPLES]
    yield "unlabeled", Split(X[sample], None, y[sample])


def compute_ranking_metrics(y_true: NDArray, scores: NDArray) -> Metrics:
    _, ranks = np.unique(scores, return_inverse=True)  # knnn's largest scores overflow a sum.
    return {
        "AUROC": roc_auc_score(y_true, ranks),
        "average precision": average_precision_score(y_true, ranks),
    }


def evaluate_nearkin(split: Split) -> Metrics:
    detector = AnomalyDetector(FALSE_ALARM_RATE, novelty=split.X_test is not None)
    detector.fit(split.X_train)
    if split.X_test is None:
        return compute_ranking_metrics(split.y_true, detector.anomaly_scores_)
    scores, _, is_flagged = detector.assess(split.X_test)
    metrics = compute_ranking_metrics(split.y_true, scores)
    return metrics | {"false alarm rate at 5%": is_flagged[split.y_true == 0].mean()}


def evaluate_knnn(split: Split) -> Metrics:
    queries = split.X_train if split.X_test is None else split.X_test
    return compute_ranking_metrics(split.y_true, knnn.KNNN().fit(split.X_train).predict(queries))


def evaluate_pyod(create_detector: Callable[[], BaseDetector], split: Split) -> Metrics:
    detector = create_detector().fit(split.X_train)
    if split.X_test is None:
        return compute_ranking_metrics(split.y_true, detector.decision_scores_)
    return compute_ranking_metrics(split.y_true, detector.decision_function(split.X_test))


def evaluate_standardized(evaluate_method: Callable[[Split], Metrics], split: Split) -> Metrics:
    scaler = StandardScaler().fit(split.X_train)
    X_test = None if split.X_test is None else scaler.transform(split.X_test)
    return evaluate_method(Split(scaler.transform(split.X_train), X_test, split.y_true))


SCALE_DEPENDENT_METHODS = {
    "knnn": evaluate_knnn,
    "KNN": partial(evaluate_pyod, KNN),
    "LOF": partial(evaluate_pyod, LOF),
}
METHODS = {
    "nearkin": evaluate_nearkin,
    **{f"{name} raw": method for name, method in SCALE_DEPENDENT_METHODS.items()},
    **{
        f"{name} scaled": partial(evaluate_standardized, method)
        for name, method in SCALE_DEPENDENT_METHODS.items()
    },
    "IForest": partial(evaluate_pyod, partial(IForest, random_state=0)),
    "ECOD": partial(evaluate_pyod, ECOD),
}


def evaluate_methods(data_directory: Path, methods: list[str], seeds: list[int]) -> Iterator[dict]:
    """Yield one record per data set, seed, method and scenario."""
    for group in ADBENCH_GROUPS:
        for name in list_adbench_names(data_directory, group):
            X, y = load_adbench(data_directory, name, group)
            for seed, method in product(seeds, methods):
                for scenario, split in generate_splits(X, y, seed):
                    yield {
                        "method": method,
                        "scenario": scenario,
                        "group": group,
                        "dataset": name,
                        "seed": seed,
                        **METHODS[method](split),
                    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.anomaly_accuracy",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--data", type=Path, required=True, help="directory with adbench/")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--csv", type=Path, help="also write the unaggregated results to this file")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="pyod|sklearn|scipy|knnn")

    results = pd.DataFrame(evaluate_methods(options.data, options.methods, options.seeds))
    if options.csv:
        results.to_csv(options.csv, index=False)
    for metric in results.loc[:, "AUROC":]:
        for scenario, records in results.dropna(subset=metric).groupby("scenario"):
            means = records.pivot_table(metric, "method", "group", margins=True, sort=False)
            means = means.drop(index="All")  # A mean over the methods has no use.
            print(f"\nMean {metric} (%), {scenario}\n{(100 * means).round(1)}")


if __name__ == "__main__":
    main()
