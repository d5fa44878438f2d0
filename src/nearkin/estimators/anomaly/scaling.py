"""Scaling of features that is invariant to their units, and robust to heavy tails."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.anomaly.kernels import (
    STATISTIC_COUNT,
    fill_asinh_points,
    fill_column_statistics,
)
from nearkin.preprocessing.scaling import compute_embedding_scale, find_embedding_slices

# Distances between embeddings vary little, so at a weight of 1 no text would stand out.
_EMBEDDING_WEIGHT = 2.0
# Where this fraction of the rows holds a singleton value, an unseen value is not anomalous.
_COMMON_SINGLETON_FRACTION = 0.01
_MAX_FLOAT = np.finfo(float).max


@stored_class("Scaling")
@dataclass(frozen=True, eq=False)
class AsinhScaling:
    """Maps a feature to weight × 2 asinh(z / 2), where z = (min(value, upper bound) − mean) / std.

    A feature whose std is 0 maps to its weight wherever it differs from its mean.
    """

    means: Annotated[Float64Array, Stored("centres", shape=("n_features",))]
    stds: Annotated[Float64Array, Stored("spreads", shape=("n_features",))]
    weights: Annotated[Float64Array, Stored("weights", shape=("n_features",))]
    # Only a model from a format 1 file has bounds, at the last date of each date column.
    upper_bounds: Annotated[Float64Array, Stored("ceilings", shape=("n_features",))]

    @classmethod
    def from_inliers(
        cls,
        features: Float64Array,
        inlier_mask: BoolArray,
        roles: NDArray[np.str_],
        *,
        downweight_heavy_tails: bool,
    ) -> Self:
        """Fit on the rows of `inlier_mask`, so that an extreme value cannot inflate its own std.

        Without `downweight_heavy_tails`, the few extreme rows of a heavy-tailed feature dominate
        the distances.
        """
        statistics = _compute_statistics(features, inlier_mask)
        constant_among_inliers = np.flatnonzero(statistics[1] == 0)
        if len(constant_among_inliers):
            statistics[:, constant_among_inliers] = _compute_statistics(
                features.take(constant_among_inliers, axis=1), np.ones_like(inlier_mask)
            )
        means, stds, mean_absolute_scores = statistics
        # A change of category changes two one-hot features.
        weights = np.where(roles == "level", 0.5, 1)
        if downweight_heavy_tails:
            weights *= mean_absolute_scores
        for block in find_embedding_slices(roles):  # Its coordinates have a meaning only together.
            stds[block] = compute_embedding_scale(features[inlier_mask, block])
            weights[block] = _EMBEDDING_WEIGHT
        if not stds.all():
            singleton_rows, _ = _find_singletons(features, roles)
            weights[stds == 0] = _compute_unseen_value_distance(singleton_rows, len(features))
        return cls(means.copy(), stds.copy(), weights, np.full(len(weights), _MAX_FLOAT))

    @property
    def n_features(self) -> int:
        return len(self.means)

    def scale_features(self, features: Float64Array) -> Float32Array:
        """Return the scaled `features`. float32 drops the rounding error of a change of unit."""
        points = np.empty(features.shape, np.float32)
        parameters = np.array([self.upper_bounds, self.means, self.stds, self.weights])
        scratch = np.empty((2, self.n_features))
        fill_asinh_points(np.ascontiguousarray(features), parameters, scratch, points)
        return points


def apply_leave_one_out(
    points: Float32Array, features: Float64Array, roles: NDArray[np.str_], scaling: AsinhScaling
) -> None:
    """Change `points` in place for leave-one-out scoring, in which a singleton value is unseen."""
    if (is_rarity := roles == "rarity").any():
        # The feature is -log(1 + count), and the count of a new row's level excludes that row.
        held_out_features = features.copy()
        held_out_features[:, is_rarity] = -np.log(np.expm1(-features[:, is_rarity]))
        points[:] = scaling.scale_features(held_out_features)
    rows, columns = _find_singletons(features, roles)
    if len(rows):
        points[rows, columns] = _compute_unseen_value_distance(rows, len(features))


def _find_singletons(features: Float64Array, roles: NDArray[np.str_]) -> tuple[Int64Array, ...]:
    """Return the rows and columns of the values without which a feature would be constant."""
    is_different = features != np.median(features[:3], axis=0)
    return np.nonzero(is_different & ((is_different.sum(axis=0) == 1) & (roles != "embedding")))


def _compute_unseen_value_distance(singleton_rows: Int64Array, n_samples: int) -> float:
    """Return the scaled value of a change in a constant feature.

    By the Good-Turing estimate, unseen values are as frequent as singletons.
    """
    singleton_fraction = len(np.unique(singleton_rows)) / n_samples
    max_distance = np.log(n_samples + 1)
    return float(np.interp(singleton_fraction, [0, _COMMON_SINGLETON_FRACTION], [max_distance, 1]))


def _compute_statistics(features: Float64Array, row_mask: BoolArray) -> Float64Array:
    """Return the mean, std and mean |z| of each feature, shape (3, n_features)."""
    statistics = np.zeros((STATISTIC_COUNT, features.shape[1]))
    fill_column_statistics(np.ascontiguousarray(features), np.flatnonzero(row_mask), statistics)
    return statistics[:3]
