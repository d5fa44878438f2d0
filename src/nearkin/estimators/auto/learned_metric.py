"""The learned map from raw rows to points that are close when their targets are similar."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_indices
from nearkin.estimators.auto.feature_blocks import BlockValues, FeatureBlock, FittedBlocks
from nearkin.estimators.auto.feature_selection import (
    FeatureReduction,
    fit_feature_reduction,
    sample_axis_differences,
    select_axes,
)
from nearkin.estimators.auto.metric_training import MetricTrainer, sample_weighted_rows
from nearkin.estimators.auto.monotone_splines import (
    MonotoneSplines,
    compute_initial_scales,
    initialize_splines,
)
from nearkin.estimators.auto.target_encoding import TargetEncoding, fit_target_encodings
from nearkin.estimators.auto.training_set import TrainingSet, compute_numeric_bounds
from nearkin.kernels.array_ops import add_matrix_product
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.search.metrics import Metric

SEARCH_METRICS = ("manhattan", "euclidean")
ENCODING_BATCH_SIZE = 4096
MIN_TRAINING_ROWS = 4
MAX_TRAINING_ROWS = 30_000
TARGET_ENCODING_SCALE = 0.5  # The initial scale of such a feature.


@stored_class("LearnedSpace")
@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """The splines give the axes for Manhattan distance, and their projection for Euclidean."""

    target_encodings: Annotated[tuple[TargetEncoding, ...], Stored("level_means")]
    reduction: Annotated[FeatureReduction, Stored("reduction")]
    splines: Annotated[MonotoneSplines, Stored("curves")]
    projection: Annotated[Float64Array, Stored("projection", shape=("axis_count", None))]
    blocks: Annotated[tuple[FeatureBlock, ...] | None, Stored("blocks", optional=True)] = None

    @property
    def axis_count(self) -> int:
        """The number of columns that `embed_rows` returns."""
        return self.splines.axis_count

    def transform_blocks(self, encoder: FrameEncoder, raw_columns: RawColumns) -> list[BlockValues]:
        """Return the values of each of `blocks`."""
        return [block.transform(encoder, raw_columns) for block in self.blocks or ()]

    def embed_rows(
        self,
        encoder: FrameEncoder,
        raw_columns: RawColumns,
        block_values: Sequence[BlockValues],
        target_features: Float64Array | None = None,
    ) -> Float32Array:
        """Return the rows on the splines' axes, shape (n_rows, axis_count).

        `target_features` replaces the output of `target_encodings`.
        """
        if target_features is None:
            blocks = [
                encoding.transform(encoder, raw_columns) for encoding in self.target_encodings
            ]
            target_features = np.hstack([np.empty((raw_columns.n_rows, 0)), *blocks])
        if self.blocks:
            target_features = _append_scores(target_features, self.blocks, block_values)
        point_batches = []
        for start in range(0, raw_columns.n_rows, ENCODING_BATCH_SIZE):
            batch = slice(start, start + ENCODING_BATCH_SIZE)
            encoded = encoder.encode_columns(raw_columns.take_rows(batch), embed=False)
            reduced = self.reduction.transform(np.hstack([encoded, target_features[batch]]))
            point_batches.append(self.splines.transform(reduced))
        return np.vstack(point_batches)

    def project_points(self, points: Float32Array, search_metric: Metric) -> Float32Array:
        """Convert the output of `embed_rows` to the points that `search_metric` compares."""
        if search_metric == "manhattan":
            return points
        projected = np.zeros((len(points), self.projection.shape[1]))
        add_matrix_product(points.astype(np.float64), self.projection, projected)
        return projected.astype(np.float32)

    def count_dimensions(self, search_metric: Metric) -> int:
        """Return the number of columns that `project_points` returns."""
        return self.axis_count if search_metric == "manhattan" else self.projection.shape[1]

    def compute_importances(self, encoder: FrameEncoder, points: Float32Array) -> Float64Array:
        """Return each column's fraction of the distance between two random rows of `points`."""
        spline_features = self.splines.feature_indices
        axis_distances = sample_axis_differences(points).mean(axis=0)
        output_distances = np.zeros(self.reduction.output_count)
        output_distances[spline_features] = axis_distances[: len(spline_features)]
        source_columns = self._list_source_columns(encoder)
        feature_distances = self.reduction.attribute_to_features(
            output_distances, len(source_columns)
        )
        column_distances = np.bincount(source_columns, feature_distances, len(encoder.columns_))
        return column_distances / (column_distances.sum() or 1)

    def check_consistency(self) -> None:
        """Raise ValueError unless the splines read existing outputs of the reduction."""
        check_indices(self.splines.feature_indices, "curves.features", self.reduction.output_count)

    def check_encoder(self, encoder: FrameEncoder) -> None:
        """Raise ValueError unless the metric reads only columns and features of `encoder`."""
        for encoding in self.target_encodings:
            check_indices(np.array([encoding.column_index]), "column", len(encoder.columns_))
            column = encoder.columns_[encoding.column_index]
            if column.kind != "categorical":
                raise ValueError(f"level_means requires a categorical column, got {column.kind}.")
            check_dimensions(encoding.level_means.shape, "means", (column.level_count + 1, None))
        for block in self.blocks or ():
            block.check_encoder(encoder)
        n_features = len(self._list_source_columns(encoder))
        check_indices(self.reduction.selected_features, "reduction.kept", n_features)
        check_indices(self.reduction.pca_features, "reduction.pooled", n_features)

    def _list_source_columns(self, encoder: FrameEncoder) -> Int64Array:
        """Return the column index of each input feature of the reduction."""
        encoding_sources = [
            np.full(encoding.level_means.shape[1], encoding.column_index)
            for encoding in self.target_encodings
        ]
        score_sources = [
            np.full(block.spline_input_count, block.column_index or 0)
            for block in self.blocks or ()
        ]
        return np.concatenate([encoder.sources_, *encoding_sources, *score_sources])


def fit_metric(
    training_set: TrainingSet,
    fitted_blocks: FittedBlocks,
    rows: Int64Array,
    seed: int,
    *,
    covers_all_rows: bool = False,
) -> tuple[LearnedMetric, Float32Array]:
    """Fit a metric on the targets of `rows` only. Also return all training rows, embedded.

    With `covers_all_rows`, the splines extend to the values of the other rows too.
    """
    encoder = training_set.encoder
    raw_columns = training_set.raw_columns
    rng = np.random.default_rng(seed)
    target_encodings, target_features = fit_target_encodings(training_set, rows)

    sample_weight = training_set.targets.compute_sample_weight()
    rows = rows[sample_weighted_rows(sample_weight[rows], MAX_TRAINING_ROWS, rng)]
    targets = training_set.targets.take_rows(rows)
    supervised_features = _append_scores(target_features, *fitted_blocks)[rows]
    features = np.hstack(
        [encoder.encode_columns(raw_columns.take_rows(rows), embed=False), supervised_features]
    )
    padding = (0, supervised_features.shape[1])
    scales = np.pad(compute_initial_scales(encoder), padding, constant_values=TARGET_ENCODING_SCALE)
    is_numeric = np.pad(encoder.roles_ == "value", padding)
    reduction, scales = fit_feature_reduction(features, scales, is_numeric, targets)
    features = reduction.transform(features)

    splines = initialize_splines(features, scales)
    if len(rows) >= MIN_TRAINING_ROWS and len(splines.feature_indices) and np.ptp(targets.values):
        trainer = MetricTrainer(targets, sample_weight[rows], rng)
        splines = trainer.fit_splines(splines, features)
        points = splines.transform(features)
        selected_axes = select_axes(points, targets)
        splines = splines.take_axes(selected_axes)
        projection = trainer.fit_projection(points[:, selected_axes])
    else:
        projection = np.eye(splines.axis_count)
    if covers_all_rows:
        # The first features are the numeric columns. Other outputs keep their knots.
        bounds = np.full((2, reduction.output_count), np.nan)
        column_bounds = compute_numeric_bounds(raw_columns)
        outputs = np.flatnonzero(reduction.selected_features < column_bounds.shape[1])
        bounds[:, outputs] = column_bounds[:, reduction.selected_features[outputs]]
        splines = splines.extend_knots(bounds)
    metric = LearnedMetric(
        target_encodings, reduction, splines, projection, fitted_blocks.blocks or None
    )
    return metric, metric.embed_rows(encoder, raw_columns, fitted_blocks.values, target_features)


def _append_scores(
    features: Float64Array, blocks: Sequence[FeatureBlock], block_values: Sequence[BlockValues]
) -> Float64Array:
    """Return `features`, followed by the scores that stand in for each text or image column."""
    pairs = zip(blocks, block_values, strict=True)
    return np.hstack(
        [features, *(values.scores[:, : block.spline_input_count] for block, values in pairs)]
    )
