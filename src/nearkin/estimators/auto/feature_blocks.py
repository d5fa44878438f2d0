"""Blocks of features that have a meaning only together, and their linear scores of the target.

A block is a text column, an image column, or the numeric columns of a table of embeddings.
"""

__lazy_modules__ = ["nearkin.preprocessing.embedded_columns"]

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.sparse import issparse

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_array, check_dimensions, check_indices
from nearkin.estimators.auto.ridge import FOLD_COUNT, RidgeInputs, RidgeModel, cross_fit_ridge
from nearkin.estimators.auto.targets import MAX_INDICATOR_COLUMNS, TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.kernels.array_ops import add_matrix_product
from nearkin.preprocessing.embedded_columns import NgramColumn
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.scaling import compute_scaling

MIN_EMBEDDING_COLUMNS = 128
DISTINCT_SAMPLE_SIZE = 64
MAX_Z_SCORE = 8.0
MIN_CROSS_FITTED_ROWS = 10  # Of a class.
MAX_SCORES = 256  # More classes are projected at random.


class BlockValues(NamedTuple):
    """The values of one block for some rows."""

    scores: Float32Array  # Shape (n_rows, n_scores).
    features: Float32Array  # Shape (n_rows, n_features). A row's length is about 1.


@stored_class("FeatureBlock", since=3)
@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """The source of a block, and a ridge regression of the target on all its features."""

    column_index: Annotated[int | None, Stored("column")]  # None for the numeric columns.
    # The center and the scale of each of those.
    scaling: Annotated[Float64Array | None, Stored("scaling", shape=(2, None))]
    coefficients: Annotated[Float32Array, Stored("coefficients", shape=(None, "score_count"))]
    intercept: Annotated[Float32Array, Stored("intercept", shape=("score_count",))]

    @property
    def score_count(self) -> int:
        return self.coefficients.shape[1]

    @property
    def spline_input_count(self) -> int:
        """The number of scores that the splines take. They read numeric columns directly."""
        return 0 if self.column_index is None else min(self.score_count, MAX_INDICATOR_COLUMNS)

    def count_features(self, encoder: FrameEncoder) -> int:
        """Return the number of columns of `BlockValues.features`."""
        if self.column_index is None:
            return len(self.coefficients)
        return encoder.columns_[self.column_index].embedding_size + 1

    def transform(self, encoder: FrameEncoder, raw_columns: RawColumns) -> BlockValues:
        """Return the scores and the features of new rows."""
        inputs, features = _read_block(encoder, raw_columns, self.column_index, self.scaling)
        if issparse(inputs):
            return BlockValues(inputs @ self.coefficients + self.intercept, features)
        scores = np.tile(self.intercept.astype(np.float64), (len(features), 1))
        add_matrix_product(inputs.astype(np.float64), self.coefficients.astype(np.float64), scores)
        return BlockValues(scores.astype(np.float32), features)

    def compute_column_fractions(self, encoder: FrameEncoder) -> Float64Array:
        """Return each column's fraction of the block, shape (n_columns,)."""
        if self.column_index is not None:
            return np.bincount([self.column_index], [1.0], encoder.n_features_in_)
        norms = np.linalg.norm(self.coefficients, axis=1)
        sources = encoder.sources_[encoder.roles_ == "value"]
        return np.bincount(sources, norms / (norms.sum() or 1), encoder.n_features_in_)

    def check_encoder(self, encoder: FrameEncoder) -> None:
        """Raise ValueError unless the block's inputs are features of `encoder`."""
        if self.column_index is None:
            input_count = int((encoder.roles_ == "value").sum())
            check_array(self.scaling, "scaling", (2, input_count))
        else:
            check_indices(np.array([self.column_index]), "column", len(encoder.columns_))
            column = encoder.columns_[self.column_index]
            if not column.is_embedded:
                raise ValueError(f"column must be of kind text or image, got {column.kind}.")
            input_count = column.embedding_size
            if isinstance(column, NgramColumn):
                input_count = len(column.vocabulary)
        check_dimensions(self.coefficients.shape, "coefficients", (input_count, None))


class FittedBlocks(NamedTuple):
    """The blocks of a table, and the values of its rows."""

    blocks: tuple[FeatureBlock, ...] = ()
    values: tuple[BlockValues, ...] = ()


def fit_blocks(
    training_set: TrainingSet, training_subsets: list[Int64Array], thread_count: int
) -> list[FittedBlocks]:
    """Fit the blocks, which most tables lack, on the targets of each subset of shuffled rows."""
    encoder = training_set.encoder
    raw_columns = training_set.raw_columns
    sources: list[tuple[int | None, Float64Array | None]] = [
        (index, None) for index, column in enumerate(encoder.columns_) if column.is_embedded
    ]
    if _are_embeddings(raw_columns.numeric_values, training_subsets[-1]):
        values = _read_numeric_features(encoder, raw_columns)
        sources.append((None, np.array(compute_scaling(values, np.full(values.shape[1], "value")))))
    fits = [FittedBlocks()] * len(training_subsets)
    for column_index, scaling in sources:
        inputs, features = _read_block(encoder, raw_columns, column_index, scaling)
        for index, rows in enumerate(training_subsets):
            model, scores = _fit_scores(inputs, training_set.targets, rows, thread_count)
            fits[index] = FittedBlocks(
                (*fits[index].blocks, FeatureBlock(column_index, scaling, *model)),
                (*fits[index].values, BlockValues(scores, features)),
            )
    return fits


def has_other_columns(encoder: FrameEncoder, blocks: tuple[FeatureBlock, ...]) -> bool:
    """Return whether a used column belongs to none of `blocks`."""
    has_numeric_block = any(block.column_index is None for block in blocks)
    return any(
        column.is_used
        and not column.is_embedded
        and not (has_numeric_block and column.is_numeric and column.value_role == "value")
        for column in encoder.columns_
    )


def _are_embeddings(numeric_values: Float64Array, row_order: Int64Array) -> bool:
    """Return whether many columns are continuous, unlike pixels, counts and indicators."""
    if numeric_values.shape[1] < MIN_EMBEDDING_COLUMNS:
        return False
    sample = np.sort(numeric_values[row_order[:DISTINCT_SAMPLE_SIZE]], axis=0)
    is_continuous = (sample[1:] > sample[:-1]).mean(axis=0) > 0.5
    return bool(is_continuous.sum() >= max(MIN_EMBEDDING_COLUMNS, 0.75 * len(is_continuous)))


def _fit_scores(
    inputs: RidgeInputs, all_targets: TrainingTargets, rows: Int64Array, thread_count: int
) -> tuple[RidgeModel, Float32Array]:
    """Return the model of `rows`, and the scores of all rows. Those of `rows` are cross-fitted."""
    outputs = _compute_outputs(all_targets)[rows]
    targets = all_targets.take_rows(rows)
    # Dealing the rows in order of their targets stratifies the folds.
    fold_indices = np.argsort(np.argsort(targets.values, kind="stable")) % FOLD_COUNT
    model, out_of_fold_scores = cross_fit_ridge(inputs[rows], outputs, fold_indices, thread_count)
    scores = inputs @ model.coefficients + model.intercept
    is_cross_fitted = np.ones(len(rows), bool)
    if targets.n_classes:  # Without its own row, a class of a few rows would have no score.
        is_cross_fitted = np.bincount(targets.values)[targets.values] >= MIN_CROSS_FITTED_ROWS
    scores[rows[is_cross_fitted]] = out_of_fold_scores[is_cross_fitted]
    return model, scores


def _compute_outputs(targets: TrainingTargets) -> Float32Array:
    """Return the standardized values, or indicators of the classes, the most frequent first."""
    if targets.n_classes <= 2:
        columns = targets.compute_centered_columns()[:, :1]
        return (columns / (np.abs(columns).max() or 1)).astype(np.float32)
    class_counts = np.bincount(targets.values)
    by_frequency = np.argsort(-class_counts, kind="stable")[: np.count_nonzero(class_counts)]
    codes = np.zeros((len(class_counts), min(len(by_frequency), MAX_SCORES)), np.float32)
    if len(by_frequency) <= MAX_SCORES:
        codes[by_frequency] = np.eye(len(by_frequency))
    else:
        codes[:] = np.random.default_rng(0).normal(size=codes.shape)
    # Otherwise a rare class would have a small score, and no effect on distances.
    outputs = (codes / np.sqrt(class_counts.clip(1), dtype=np.float32)[:, None])[targets.values]
    return np.asarray(outputs - outputs.mean(axis=0), np.float32)


def _read_numeric_features(encoder: FrameEncoder, raw_columns: RawColumns) -> Float64Array:
    return encoder.encode_columns(raw_columns, embed=False)[:, encoder.roles_ == "value"]


def _read_block(
    encoder: FrameEncoder,
    raw_columns: RawColumns,
    column_index: int | None,
    scaling: Float64Array | None,
) -> tuple[RidgeInputs, Float32Array]:
    """Return the inputs of the ridge regression, and the features."""
    if column_index is None:
        assert scaling is not None
        with np.errstate(all="ignore"):
            z_scores = (_read_numeric_features(encoder, raw_columns) - scaling[0]) / scaling[1]
        z_scores = np.nan_to_num(z_scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        features = np.ascontiguousarray(z_scores / np.sqrt(z_scores.shape[1]), np.float32)
        return features, features
    column = encoder.columns_[column_index]
    raw_values = encoder.get_raw_values(raw_columns, column_index)
    if isinstance(column, NgramColumn):
        inputs, embeddings = column.compute_tfidf(raw_values)
    else:
        inputs = embeddings = np.ascontiguousarray(encoder.embed_column(raw_columns, column_index))
    return inputs, np.column_stack([embeddings, raw_values == ""])
