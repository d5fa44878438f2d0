"""The reference rows of a detector, from training rows that may include a few anomalies."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from nearkin.core.array_types import Float64Array, IntegerArray
from nearkin.core.buffers import append_rows
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.anomaly.inlier_selection import select_inliers
from nearkin.estimators.anomaly.scaling import AsinhScaling, apply_leave_one_out
from nearkin.estimators.anomaly.scorers import (
    KTH_DISTANCE_SAMPLE_SIZE,
    NO_SELF_INDEX,
    KthDistanceScorer,
    LocalMahalanobisScorer,
    sample_rows,
)
from nearkin.estimators.anomaly.serial_correlation import find_exclusion_window
from nearkin.estimators.anomaly.training_set import (
    FeatureMap,
    find_advancing_columns,
    select_training_set,
)
from nearkin.estimators.base import is_rebuild_due
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic_filter import MonotonicFilter, fit_monotonic_filter
from nearkin.search.index import Index

_MAX_ANOMALOUS_CLUSTER_FRACTION = 0.1  # With novelty=False.
_MIN_CALIBRATION_LIMIT = 20_000
# This many calibration scores above the threshold fix the false alarm rate to about 10%.
_CALIBRATION_ALARM_COUNT = 100
# Added rows are trimmed together with old rows, so that they cannot form an inlier cluster.
_OLD_ROWS_PER_ADDED_ROW = 200


@dataclass(frozen=True, kw_only=True)
class NoveltyParams:
    """The detector's parameters that a reference set for new rows depends on."""

    false_alarm_rate: float
    recall: float
    n_jobs: int | None

    @property
    def max_calibration_size(self) -> int:
        return int(max(_MIN_CALIBRATION_LIMIT, _CALIBRATION_ALARM_COUNT / self.false_alarm_rate))


@stored_class("Baseline")
@dataclass(frozen=True, eq=False)
class ReferenceSet:
    """The training rows, a scorer over their inliers, and the scores that set the threshold."""

    raw_columns: Annotated[RawColumns, Stored("cells")]  # Every training row, not encoded.
    scaling: Annotated[AsinhScaling, Stored("scaling")]
    scorer: Annotated[LocalMahalanobisScorer | KthDistanceScorer, Stored("measure")]
    # The training row of each row of the scorer's index.
    row_ids: Annotated[IntegerArray, Stored("rows", shape=("index_size",), index_into="n_samples")]
    # For novelty detection, sorted leave-one-out scores. Otherwise the score of each training row.
    scores: Annotated[Float64Array, Stored("scores", shape=(None,))]
    # Applied before `scaling`. None if no column only grows.
    monotonic_filter: Annotated[
        MonotonicFilter | None, Stored("monotonic_filter", optional=True)
    ] = None

    @property
    def n_samples(self) -> int:
        return self.raw_columns.n_rows

    @property
    def index_size(self) -> int:
        return len(self.scorer.index)

    @property
    def is_novelty(self) -> bool:
        """Whether it was built to score new rows, and not its own."""
        return isinstance(self.scorer, LocalMahalanobisScorer)

    def check_consistency(self) -> None:
        if self.scorer.index.n_features != self.scaling.n_features:
            raise ValueError(
                f"scaling has {self.scaling.n_features} features, but the index has "
                f"{self.scorer.index.n_features}."
            )
        if len(self.scores) < 2:
            raise ValueError(f"scores must have at least 2 values, got {len(self.scores)}.")
        if self.is_novelty and (np.diff(self.scores) < 0).any():
            raise ValueError("scores must be sorted in ascending order.")


def build_novelty_reference_set(
    encoder: FrameEncoder,
    raw_columns: RawColumns,
    params: NoveltyParams,
    known_indices: Collection[int] = (),
) -> tuple[FrameEncoder, ReferenceSet]:
    """Build the reference set that scores new rows, and return it with its encoder.

    `known_indices` are the columns that are known to grow.
    """
    feature_map, features, row_ids, is_distinct = select_training_set(
        encoder, raw_columns, known_indices
    )
    roles = feature_map.roles
    inlier_mask = select_inliers(features, roles, params.n_jobs)
    scaling = AsinhScaling.from_inliers(features, inlier_mask, roles, downweight_heavy_tails=True)
    points = scaling.scale_features(features)
    index = Index(points[inlier_mask], recall=params.recall, n_jobs=params.n_jobs)
    scorer = LocalMahalanobisScorer.from_index(index, int((roles == "embedding").sum()))
    apply_leave_one_out(points, features, roles, scaling)
    del features  # Lowers the peak memory of scoring.
    # Trimmed rows calibrate too, because new normal rows are as extreme equally often.
    distinct_rows = np.flatnonzero(is_distinct)
    calibration_rows = distinct_rows[sample_rows(len(distinct_rows), params.max_calibration_size)]
    timestamps = feature_map.get_timestamps(raw_columns)
    window = find_exclusion_window(
        points, roles != "cycle", None if timestamps is None else timestamps[row_ids]
    )
    if window is None:
        self_indices = np.where(inlier_mask, inlier_mask.cumsum() - 1, NO_SELF_INDEX)
        scores = scorer.compute_scores(points[calibration_rows], self_indices[calibration_rows])
    else:
        scores = scorer.compute_scores_outside_window(
            points[calibration_rows],
            window.positions[calibration_rows],
            window._replace(positions=window.positions[inlier_mask]),
        )
    row_ids = row_ids[inlier_mask]
    return feature_map.encoder, ReferenceSet(
        raw_columns, scaling, scorer, row_ids, np.sort(scores), feature_map.monotonic_filter
    )


def build_outlier_reference_set(
    encoder: FrameEncoder, raw_columns: RawColumns, n_jobs: int | None
) -> ReferenceSet:
    """Build the reference set that scores the rows of `raw_columns` themselves."""
    # The first and last rows of a log are not outliers.
    monotonic_filter = fit_monotonic_filter(encoder, raw_columns, expects_later_rows=False)
    feature_map = FeatureMap(encoder, monotonic_filter)
    features = feature_map.compute_features(raw_columns)
    roles = feature_map.roles
    inlier_mask = select_inliers(features, roles, n_jobs)
    scaling = AsinhScaling.from_inliers(features, inlier_mask, roles, downweight_heavy_tails=False)
    points = scaling.scale_features(features)
    inlier_rows = np.flatnonzero(inlier_mask)
    row_ids = inlier_rows[sample_rows(len(inlier_rows), KTH_DISTANCE_SAMPLE_SIZE)]
    index = Index(points[row_ids], n_jobs=n_jobs)
    scorer = KthDistanceScorer.from_index(index, _MAX_ANOMALOUS_CLUSTER_FRACTION)
    scores = scorer.compute_scores(points)
    return ReferenceSet(raw_columns, scaling, scorer, row_ids, scores, monotonic_filter)


def extend_reference_set(
    reference_set: ReferenceSet, encoder: FrameEncoder, added: RawColumns, params: NoveltyParams
) -> tuple[FrameEncoder, ReferenceSet]:
    """Return a novelty reference set with the rows of `added`, and its encoder.

    Everything is fitted again when a rebuild is due. Until then the rows are only appended.
    """
    old_row_count = reference_set.n_samples
    feature_map = FeatureMap(encoder, reference_set.monotonic_filter)
    raw_columns = reference_set.raw_columns.append_rows(added)
    if is_rebuild_due(old_row_count, raw_columns.n_rows):
        known_indices = find_advancing_columns(feature_map, raw_columns, added.n_rows)
        encoder = encoder.refit(raw_columns)
        return build_novelty_reference_set(encoder, raw_columns, params, known_indices)
    sample_size = max(KTH_DISTANCE_SAMPLE_SIZE, _OLD_ROWS_PER_ADDED_ROW * added.n_rows)
    old_sample = reference_set.raw_columns.take_rows(sample_rows(old_row_count, sample_size))
    features = np.vstack([feature_map.compute_features(rows) for rows in (added, old_sample)])
    inlier_mask = select_inliers(features, feature_map.roles, params.n_jobs)
    added_inliers = np.flatnonzero(inlier_mask[: added.n_rows])
    points = reference_set.scaling.scale_features(features[: added.n_rows])
    scorer = reference_set.scorer
    scores = reference_set.scores
    # With fewer scores than rows, the table is large or has copies, which only a rebuild finds.
    if len(scores) == old_row_count and raw_columns.n_rows <= params.max_calibration_size:
        scores = np.sort(np.append(scores, scorer.compute_scores(points)), stable=True)
    if len(added_inliers):
        scorer = replace(scorer, index=scorer.index.extended(points[added_inliers]))
    row_ids = append_rows(reference_set.row_ids, old_row_count + added_inliers)
    return encoder, replace(
        reference_set, raw_columns=raw_columns, scorer=scorer, row_ids=row_ids, scores=scores
    )
