"""Target encoding of high-cardinality columns, which puts levels with similar targets close."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.preprocessing.column_encoders import CategoricalEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder

MIN_LEVELS = 17
# A level's mean is shrunk as if it had this many more rows with the mean target.
PRIOR_ROW_COUNT = 3
FOLD_COUNT = 8


@stored_class("LevelMeans")
@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """The mean centered target of each level of one categorical column."""

    column_index: Annotated[int, Stored("column")]
    # Shape (n_levels + 1, n_outputs). The last row is for unseen levels.
    level_means: Annotated[Float64Array, Stored("means", shape=(None, None))]

    def transform(self, encoder: FrameEncoder, raw_columns: RawColumns) -> Float64Array:
        """Return the means of each row's level, shape (n_rows, n_outputs)."""
        return self.level_means[_encode_levels(encoder, raw_columns, self.column_index)]


def fit_target_encodings(
    training_set: TrainingSet, rows: Int64Array
) -> tuple[tuple[TargetEncoding, ...], Float64Array]:
    """Fit on `rows`, which are in random order. Also return the features of all training rows.

    The features of `rows` are cross-fitted, so that none leaks its own row's target.
    """
    encoder = training_set.encoder
    raw_columns = training_set.raw_columns
    encodings = []
    feature_blocks = [np.empty((raw_columns.n_rows, 0))]
    for column_index, column in enumerate(encoder.columns_):
        if column.level_count < MIN_LEVELS:
            continue
        target_columns = training_set.targets.take_rows(rows).compute_centered_columns()
        codes = _encode_levels(encoder, raw_columns, column_index)
        code_count = column.level_count + 1
        level_means = _compute_level_means(codes[rows], target_columns, code_count)
        features = level_means[codes]
        fold_indices = np.arange(len(rows)) % FOLD_COUNT
        for fold_index in range(FOLD_COUNT):
            is_other_fold = fold_indices != fold_index
            out_of_fold_means = _compute_level_means(
                codes[rows[is_other_fold]], target_columns[is_other_fold], code_count
            )
            fold_rows = rows[~is_other_fold]
            features[fold_rows] = out_of_fold_means[codes[fold_rows]]
        encodings.append(TargetEncoding(column_index, level_means))
        feature_blocks.append(features)
    return tuple(encodings), np.hstack(feature_blocks)


def _encode_levels(encoder: FrameEncoder, raw_columns: RawColumns, column_index: int) -> Int64Array:
    column = encoder.columns_[column_index]
    assert isinstance(column, CategoricalEncoder)
    return column.encode_levels(encoder.get_raw_values(raw_columns, column_index))


def _compute_level_means(
    codes: Int64Array, target_columns: Float64Array, code_count: int
) -> Float64Array:
    """Return the shrunk mean of each target column by code, shape (code_count, n_outputs)."""
    sums = np.column_stack([np.bincount(codes, column, code_count) for column in target_columns.T])
    return sums / (np.bincount(codes, minlength=code_count)[:, None] + PRIOR_ROW_COUNT)
