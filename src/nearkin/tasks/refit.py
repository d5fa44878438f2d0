"""Addition of rows to a pipeline from `fit_table`, with a new fit if its scaler no longer suits."""

__lazy_modules__ = ["sklearn.pipeline", "sklearn.preprocessing"]

import copy
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.buffers import append_rows
from nearkin.estimators.base import is_rebuild_due
from nearkin.preprocessing.column_encoders import (
    MAX_ONE_HOT_LEVELS,
    CategoricalEncoder,
    NumericEncoder,
)
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.tables.table import SourceMetadata
from nearkin.tasks.held_out import compute_calibration_scores
from nearkin.tasks.pipelines import Features
from nearkin.tasks.scaled_encoder import ScaledEncoder
from nearkin.tasks.training_rows import (
    decode_points,
    get_training_rows,
    select_scored_columns,
    wrap_numbers,
)

if TYPE_CHECKING:
    from nearkin.tasks.model import TableModel

# The scaler is replaced if a feature's scale would change by more than this factor.
MAX_SCALE_RATIO = 1.25
# That is tested once per 3% of growth, and whenever one call adds this much to a scaled variance.
MAX_ADDED_VARIANCE = 0.1

type Scaler = StandardScaler | ScaledEncoder


def extend_pipeline(
    model: TableModel, features: Features, targets: LabelArray | None, metadata: SourceMetadata
) -> TableModel:
    """Return a copy of `model` whose pipeline also has the rows of `features`."""
    assert model.training_row_numbers is not None
    scaler, estimator = (step for _, step in model.estimator.steps)
    old_row_count = len(model.training_row_numbers)
    row_count = old_row_count + len(features)
    points = scaler.transform(features)
    with np.errstate(over="ignore"):
        added_variance = np.square(points).sum(axis=0).max() / row_count
    is_check_due = added_variance > MAX_ADDED_VARIANCE or is_rebuild_due(old_row_count, row_count)
    if isinstance(scaler, ScaledEncoder):
        added_columns = scaler.encoder_.read_columns(features)
        is_check_due = is_check_due or _has_new_features(scaler.encoder_, added_columns)
        model = _append_raw_rows(model, added_columns, targets)
    if not is_check_due:
        estimator = copy.copy(estimator).partial_fit(points, targets)
        return replace(model, estimator=make_pipeline(scaler, estimator))

    raw_columns, all_targets = _collect_raw_rows(model, points, targets)
    new_scaler, all_points = _fit_scaler(scaler, raw_columns, model.task == "anomaly")
    if _is_outdated(scaler, new_scaler):
        scaler = new_scaler
        estimator = clone(estimator).fit(all_points, all_targets)
    else:
        estimator = copy.copy(estimator).partial_fit(points, targets)
    model = replace(model, estimator=make_pipeline(scaler, estimator))
    if model.false_alarm_rate is not None:
        model.calibration_scores = compute_calibration_scores(
            estimator,
            get_training_rows(estimator)[0],
            select_scored_columns(scaler, raw_columns),
            model.false_alarm_rate,
            metadata,
        )
    return model


def _has_new_features(encoder: FrameEncoder, added_columns: RawColumns) -> bool:
    """Return whether the rows need an indicator, of a level or a missing value, that is absent."""
    for column, raw_values in encoder.iter_columns(added_columns):
        if isinstance(column, NumericEncoder):
            if not column.has_missing and np.isnan(raw_values).any():
                return True
        elif isinstance(column, CategoricalEncoder):
            is_full = column.level_count >= MAX_ONE_HOT_LEVELS
            min_count = column.level_counts[MAX_ONE_HOT_LEVELS - 1] if is_full else 0
            is_other = column.encode_levels(raw_values) >= min(
                column.level_count, MAX_ONE_HOT_LEVELS
            )
            if max(Counter(raw_values[is_other]).values(), default=0) > min_count:
                return True
    return False


def _append_raw_rows(
    model: TableModel, added_columns: RawColumns, added_targets: LabelArray | None
) -> TableModel:
    raw_columns = model.training_columns
    targets = model.training_targets
    if raw_columns is None:
        points, targets = get_training_rows(model.estimator[-1])
        raw_columns = decode_points(model.estimator[0], points)
    if targets is not None and added_targets is not None:
        targets = append_rows(targets, added_targets)
    return replace(
        model, training_columns=raw_columns.append_rows(added_columns), training_targets=targets
    )


def _collect_raw_rows(
    model: TableModel, added_points: Float64Array, added_targets: LabelArray | None
) -> tuple[RawColumns, LabelArray | None]:
    """Return the unscaled values and the targets of the old rows and the added ones."""
    if model.training_columns is not None:
        return model.training_columns, model.training_targets
    points, targets = get_training_rows(model.estimator[-1])
    if targets is not None and added_targets is not None:
        targets = np.concatenate([targets, added_targets])
    # The added rows are scaled and unscaled too, so that a copy of an old row still equals it.
    values = model.estimator[0].inverse_transform(np.vstack([points, added_points]))
    return wrap_numbers(values), targets


def _fit_scaler(
    scaler: Scaler, raw_columns: RawColumns, is_detector: bool
) -> tuple[Scaler, Float64Array]:
    """Return a scaler like `scaler` that is fitted on `raw_columns`, and their points."""
    if isinstance(scaler, ScaledEncoder):
        return scaler.refit(raw_columns, is_detector)
    values = raw_columns.numeric_values
    with np.errstate(over="ignore", invalid="ignore"):
        new_scaler = StandardScaler().fit(values)
    if not np.isfinite(new_scaler.var_).all():
        new_scaler = scaler
    return new_scaler, new_scaler.transform(values)


def _is_outdated(scaler: Scaler, new_scaler: Scaler) -> bool:
    if not isinstance(scaler, ScaledEncoder):
        ratios = new_scaler.scale_ / scaler.scale_
    elif scaler.has_same_features(new_scaler):
        ratios = new_scaler.scales_ / scaler.scales_
    else:
        return True
    return has_scale_changed(ratios)


def has_scale_changed(ratios: Float64Array) -> bool:
    """Return whether any ratio of a feature's new scale to its old one warrants a new fit."""
    return bool(((ratios > MAX_SCALE_RATIO) | (ratios < 1 / MAX_SCALE_RATIO)).any())
