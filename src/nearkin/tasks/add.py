"""Incremental fitting of a `TableModel`."""

# They import scikit-learn, which loading a model or clustering a table may not need.
__lazy_modules__ = [
    "nearkin.estimators.base",
    "nearkin.tasks.pipeline_refit",
    "nearkin.tasks.refit",
    "nearkin.tasks.training_rows",
]

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from nearkin.estimators.base import get_update_lock
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.table import Table
from nearkin.tasks.inputs import (
    parse_features,
    parse_targets,
    to_estimator_targets,
)
from nearkin.tasks.pipeline_refit import extend_user_pipeline
from nearkin.tasks.pipelines import get_final_estimator, get_first_estimator
from nearkin.tasks.refit import extend_pipeline
from nearkin.tasks.table_schema import MAX_STORED_LEVELS
from nearkin.tasks.training_rows import count_class_rows

if TYPE_CHECKING:
    from nearkin.tasks.model import TableModel


def add_rows(model: TableModel, table: Table, target: str | None = None) -> int:
    """Add the rows of `table`, and return their number. A failed call changes nothing."""
    estimator = get_final_estimator(model.estimator)
    if not hasattr(estimator, "partial_fit"):
        raise ValueError(
            f"{type(estimator).__name__} cannot add rows incrementally. Fit it again on all rows."
        )
    with get_update_lock(model):
        # A new level is learned, so it is no reason for a warning.
        table.metadata.warned_topics.update((name, "unseen level") for name in table.column_names)
        targets = None
        if model.task != "anomaly":
            table, targets = parse_targets(model, table, target)
        vars(model).update(vars(_extend_model(model, table, targets)))
    return len(table)


def _extend_model(model: TableModel, table: Table, targets: pl.Series | None) -> TableModel:
    """Return the updated model. An estimator with no scaler of ours is updated in place, last."""
    features = parse_features(model, table)
    y = None if targets is None else to_estimator_targets(model, targets)
    model = replace(model)
    if isinstance(features, pl.DataFrame):
        model.columns = tuple(map(_merge_levels, model.columns, features, strict=True))
    if model.target_column is not None and targets is not None:
        model.target_column = _merge_levels(model.target_column, targets)
    row_numbers = model.training_row_numbers  # Only `fit_table` sets them.
    estimator = get_final_estimator(model.estimator)
    if estimator is get_first_estimator(model.estimator):
        estimator.partial_fit(features, y)
    elif row_numbers is None:
        extend_user_pipeline(model.estimator, features, y)
    else:
        model = extend_pipeline(model, features, y, table.metadata)
    if row_numbers is None:
        return model
    # The new rows are numbered as if they were appended to the training file.
    model.training_row_numbers = np.append(row_numbers, row_numbers[-1] + 1 + np.arange(len(table)))
    if model.task == "class":
        classifier = get_final_estimator(model.estimator)
        most_frequent = classifier.classes_[np.argmax(count_class_rows(classifier))]
        model.baseline_prediction = str(most_frequent)
    elif y is not None and isinstance(model.baseline_prediction, float):
        deviations = (y - model.baseline_prediction) / len(model.training_row_numbers)
        model.baseline_prediction += float(deviations.sum())
    return model


def _merge_levels(spec: ColumnSpec, values: pl.Series) -> ColumnSpec:
    """Return `spec` with the levels among `values` added, if it stores levels."""
    if not spec.levels:
        return spec
    levels = {*spec.levels, *values.drop_nulls().unique()}
    if len(levels) == len(spec.levels):
        return spec
    return spec._replace(levels=tuple(sorted(levels)) if len(levels) <= MAX_STORED_LEVELS else ())
