"""The importance of each column to a classifier or regressor."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array, IntegerArray, LabelArray
from nearkin.report.data import sample_indices
from nearkin.tasks import TableModel
from nearkin.tasks.pipelines import Features

MAX_PERMUTED_ROWS = 300
MAX_PERMUTED_COLUMNS = 100


@dataclass(frozen=True)
class ColumnImportances:
    """Each column's fraction of the total importance, and a caption that names the method."""

    caption: str
    fractions: dict[str, float]


def compute_importances(model: TableModel, features: Features) -> ColumnImportances:
    """Return the estimator's own importances, or else permutation importances on `features`.

    The result is empty if more than `MAX_PERMUTED_COLUMNS` columns would have to be permuted.
    """
    column_names = model.feature_names_in_.tolist()
    if hasattr(model.estimator, "feature_importances_"):
        caption = "Each column's share of the learned distance."
        fractions = model.estimator.feature_importances_
    elif len(column_names) <= MAX_PERMUTED_COLUMNS:
        caption = "Each column's share of how much the predictions change when it is shuffled."
        fractions = _compute_permutation_importances(model, features)
    else:
        return ColumnImportances("", {})
    return ColumnImportances(caption, dict(zip(column_names, fractions.tolist(), strict=True)))


def compute_errors(model: TableModel, y_true: LabelArray, y_pred: LabelArray) -> Float64Array:
    """Return each row's zero-one loss for a classifier, or its absolute error for a regressor."""
    return (y_true != y_pred).astype(float) if model.task == "class" else abs(y_true - y_pred)


def _compute_permutation_importances(model: TableModel, features: Features) -> Float64Array:
    """Return how much permuting each column changes the predictions, normalized to sum to 1."""
    sample = features[sample_indices(len(features), MAX_PERMUTED_ROWS)]
    permutation = np.random.default_rng(0).permutation(len(sample))
    changes = np.empty(len(model.columns))
    # A permuted row may have no neighbor within a radius. The estimator warns and predicts NaN.
    with warnings.catch_warnings(action="ignore"):
        original = model.estimator.predict(sample)
        for column_index in range(len(changes)):
            permuted = model.estimator.predict(_permute_column(sample, column_index, permutation))
            changes[column_index] = np.nansum(compute_errors(model, original, permuted))
    return changes / (changes.sum() or 1)


def _permute_column(features: Features, column_index: int, permutation: IntegerArray) -> Features:
    if isinstance(features, pl.DataFrame):
        return features.with_columns(features.to_series(column_index)[permutation])
    permuted = features.copy()
    permuted[:, column_index] = features[permutation, column_index]
    return permuted
