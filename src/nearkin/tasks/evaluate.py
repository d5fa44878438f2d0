"""Metrics of a model's predictions, and of a constant baseline."""

__lazy_modules__ = ["sklearn.metrics"]  # It is slow to import, and `fit` does not need it.

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from nearkin.core.array_types import BoolArray, Int64Array, LabelArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value, quote_values
from nearkin.tables.table import Table, normalize_name
from nearkin.tasks.inputs import parse_features, parse_targets, to_estimator_targets
from nearkin.tasks.model import Metrics, TableModel
from nearkin.tasks.pipelines import Features
from nearkin.tasks.predict import compute_predictions, to_series
from nearkin.tasks.table_schema import declare_categoricals
from nearkin.tasks.targets import Task

# In order of preference.
DEFAULT_ANOMALY_LABELS = ("anomaly", "outlier", "abnormal", "true", "yes", "-1", "1", "1.0")
METRIC_NAMES = {
    "r2": "R²",
    "auroc": "AUROC",
    "pixel_auroc": "pixel AUROC",
    "held_out_rows": "held-out rows",
    "held_out_files": "held-out files",
}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The metrics of a model on a table, and the rows that they were computed from."""

    metrics: Metrics
    features: Features
    y_true: LabelArray | None  # For a detector, whether each row is an anomaly, if that is known.
    row_numbers: Int64Array
    predictions: pl.DataFrame


def evaluate_model(
    model: TableModel, table: Table, target: str | None = None, anomaly_label: str | None = None
) -> Evaluation:
    """Evaluate `model` on the rows that have a target. For a detector, `target` is optional."""
    targets = None
    if model.task != "anomaly" or target is not None:
        table, targets = parse_targets(model, table, target)
    features = parse_features(model, table)
    predictions = compute_predictions(model, features)
    if targets is None or model.task == "anomaly":
        y_true = None if targets is None else _find_true_anomalies(targets, anomaly_label)
        metrics = compute_detection_metrics(predictions, y_true)
    else:
        y_true = to_estimator_targets(model, targets)
        metrics = compute_metrics(model, y_true, predictions["prediction"].to_numpy())
        if model.task == "class":
            metrics |= _compute_class_metrics(to_series(y_true), predictions["prediction"])
    if isinstance(features, pl.DataFrame):  # A report encodes them again.
        features = declare_categoricals(features)
    metrics = {"rows": len(table), **metrics}
    return Evaluation(metrics, features, y_true, table.row_numbers, predictions)


def compute_metrics(model: TableModel, y_true: LabelArray, y_pred: LabelArray) -> Metrics:
    """Return the task's main metrics, and those of always predicting the baseline."""
    metrics = _compute_task_metrics(model.task, y_true, y_pred)
    if model.baseline_prediction is not None:
        y_baseline = np.full(len(y_true), model.baseline_prediction)
        baseline_metrics = _compute_task_metrics(model.task, y_true, y_baseline)
        metrics["baseline"] = {"always_guessing": model.baseline_prediction, **baseline_metrics}
    return metrics


def format_metric_name(key: str) -> str:
    """Return the display name of a key of `Metrics`."""
    return METRIC_NAMES.get(key, key.replace("_", " "))


def _compute_task_metrics(task: Task, y_true: LabelArray, y_pred: LabelArray) -> Metrics:
    if task == "class":
        return {"accuracy": float(np.mean(y_true == y_pred))}
    # Squares of 1e±200 would overflow or underflow, as they do in scikit-learn's metrics.
    scale = max(np.abs(y_true).max(), np.abs(y_pred).max()) or 1.0
    y_true = y_true / scale
    errors = y_true - y_pred / scale
    mean_squared_error = np.mean(errors**2)
    return {
        "r2": float(1 - mean_squared_error / y_true.var()) if np.ptp(y_true) else None,
        "mean_absolute_error": float(scale * np.abs(errors).mean()),
        "root_mean_squared_error": float(scale * np.sqrt(mean_squared_error)),
    }


def _compute_class_metrics(y_true: pl.Series, y_pred: pl.Series) -> Metrics:
    """Return the balanced accuracy, and each class's precision and recall, or None if undefined."""
    y_pred = y_pred.cast(y_true.dtype)
    labels = pl.concat([y_true.unique(), y_pred.unique()]).unique().sort()
    # scikit-learn sorts its input, which is far faster for indices than for strings.
    precisions, recalls, _, row_counts = precision_recall_fscore_support(
        labels.search_sorted(y_true).to_numpy(),
        labels.search_sorted(y_pred).to_numpy(),
        average=None,
        zero_division=np.nan,
    )
    classes = pl.DataFrame(
        {
            "class": labels,
            "rows": row_counts.astype(np.int64),
            "precision": precisions,
            "recall": recalls,
        },
        nan_to_null=True,
    )
    balanced_accuracy = float(np.mean(np.sort(recalls[row_counts > 0])))
    return {"balanced_accuracy": balanced_accuracy, "classes": classes.to_dicts()}


def compute_detection_metrics(predictions: pl.DataFrame, is_anomaly: BoolArray | None) -> Metrics:
    """Return the fraction of flagged rows and, given `is_anomaly`, the error rates."""
    is_flagged = (predictions["prediction"].cast(pl.String) == "anomaly").to_numpy()
    metrics: Metrics = {"flagged": int(is_flagged.sum()), "share_flagged": float(is_flagged.mean())}
    if is_anomaly is None:
        return metrics
    metrics["anomalies"] = int(is_anomaly.sum())
    metrics["share_caught"] = _compute_true_fraction(is_flagged[is_anomaly])
    metrics["false_alarm_rate"] = _compute_true_fraction(is_flagged[~is_anomaly])
    if 0 < metrics["anomalies"] < len(is_anomaly):
        ranks = predictions["anomaly_score"].rank("dense").to_numpy()  # A score may be infinite.
        metrics["auroc"] = roc_auc_score(is_anomaly, ranks)
        metrics["average_precision"] = average_precision_score(is_anomaly, ranks)
    return metrics


def _compute_true_fraction(mask: BoolArray) -> float | None:
    return float(mask.mean()) if len(mask) else None


def _find_true_anomalies(targets: pl.Series, anomaly_label: str | None) -> BoolArray:
    """Return which `targets` equal `anomaly_label`, or else a default label if they are binary."""
    labels = targets.unique().sort().to_list()
    labels_by_key = {normalize_name(label): label for label in labels}
    default_labels = DEFAULT_ANOMALY_LABELS if len(labels) <= 2 else ()
    for candidate in default_labels if anomaly_label is None else [anomaly_label]:
        label = candidate if candidate in labels else labels_by_key.get(normalize_name(candidate))
        if label is not None:
            return (targets == label).to_numpy()
    raise ParameterError(
        f"The column {quote_value(targets.name)} holds {quote_values(labels)}. Name the label "
        "that marks an anomaly with ",
        Parameter("anomaly_label"),
        ".",
    )
