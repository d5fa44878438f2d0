"""Cross-validation of the methods that do not hold out rows themselves."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.base import clone, is_classifier

from nearkin.core.array_types import FloatArray, Int64Array, IntegerArray, LabelArray
from nearkin.estimators.labels import encode_labels
from nearkin.estimators.splitting import assign_folds, find_duplicate_groups
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.tables.table import SourceMetadata
from nearkin.tasks.pipelines import EstimatorOrPipeline, Features

FOLD_COUNT = 5
MIN_HELD_OUT_ROWS = 1000  # Cross-validation stops when it has this many.
MAX_FOLD_SIZE = 20_000  # This estimates an accuracy to within a third of a percentage point.
MIN_SCORES_ABOVE_THRESHOLD = 20  # For a stable threshold.


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """Predictions for training rows, each from an estimator fitted on no copy of that row."""

    row_indices: IntegerArray
    predictions: LabelArray


def predict_held_out(
    estimator: EstimatorOrPipeline, features: Features, targets: LabelArray, raw_columns: RawColumns
) -> HeldOutPredictions:
    """Predict held-out rows. `raw_columns` are the values of `features`, to find copies in."""
    class_indices = encode_labels(targets).codes[:, 0] if is_classifier(estimator) else None
    group_ids = find_duplicate_groups(
        raw_columns.numeric_values,
        raw_columns.text_values,
        targets if class_indices is None else class_indices,
        is_classification=class_indices is not None,
    )
    fold_indices = _split_rows(len(targets), MIN_HELD_OUT_ROWS, group_ids, class_indices)
    return _cross_validate(
        estimator, features, targets, "predict", MIN_HELD_OUT_ROWS, fold_indices, group_ids
    )


def compute_calibration_scores(
    detector: EstimatorOrPipeline,
    features: Features,
    raw_columns: RawColumns,
    false_alarm_rate: float,
    metadata: SourceMetadata,
) -> FloatArray:
    """Return the sorted anomaly scores of held-out rows, from which p-values are computed."""
    min_row_count = MIN_SCORES_ABOVE_THRESHOLD / false_alarm_rate
    group_ids = find_duplicate_groups(raw_columns.numeric_values, raw_columns.text_values)
    fold_indices = _split_rows(len(features), min_row_count, group_ids, None)
    held_out = _cross_validate(
        detector, features, None, "score_samples", min_row_count, fold_indices, group_ids
    )
    scores = np.sort(-held_out.predictions)
    if not len(scores):
        raise ValueError(
            f"{metadata.name} has too few rows to calibrate a detector. Add more distinct rows."
        )
    if false_alarm_rate * (len(scores) + 1) < 1:
        metadata.warn_once(
            f"{len(scores):,} rows are too few for a false-alarm rate of {false_alarm_rate:g}: "
            "only rows that score higher than all of them are flagged."
        )
    return scores


def _split_rows(
    n_samples: int,
    min_row_count: float,
    group_ids: Int64Array | None,
    class_indices: IntegerArray | None,
) -> Int64Array:
    """Return the fold of each row. A large table has more than `FOLD_COUNT` folds."""
    fold_size = math.ceil(min(n_samples / FOLD_COUNT, max(MAX_FOLD_SIZE, min_row_count)))
    if group_ids is None and class_indices is None:
        return np.random.default_rng(0).permutation(n_samples) // fold_size
    return assign_folds(
        n_samples,
        math.ceil(n_samples / fold_size),
        np.random.RandomState(0),
        group_ids=group_ids,
        class_indices=class_indices,
    )


def _cross_validate(
    estimator: EstimatorOrPipeline,
    features: Features,
    targets: LabelArray | None,
    method_name: Literal["predict", "score_samples"],
    min_row_count: float,
    fold_indices: Int64Array,
    group_ids: Int64Array | None,
) -> HeldOutPredictions:
    """Predict one fold at a time, until `min_row_count` rows have a prediction."""
    # A row counts once, however many copies it has.
    is_first_copy = True if group_ids is None else group_ids == np.arange(len(group_ids))
    row_indices = [np.empty(0, np.intp)]
    predictions = []
    for fold_index in np.flatnonzero(np.bincount(fold_indices))[:FOLD_COUNT]:
        train_indices = np.flatnonzero(fold_indices != fold_index)
        test_indices = np.flatnonzero((fold_indices == fold_index) & is_first_copy)
        train_targets = None if targets is None else targets[train_indices]
        try:
            fold_estimator = clone(estimator).fit(features[train_indices], train_targets)
            predictions.append(getattr(fold_estimator, method_name)(features[test_indices]))
        except ValueError:  # Parameters that suit the full table may need more rows than a fold.
            continue
        row_indices.append(test_indices)
        if sum(map(len, row_indices)) >= min_row_count:
            break
    return HeldOutPredictions(
        np.concatenate(row_indices), np.concatenate(predictions or [np.empty(0)])
    )
