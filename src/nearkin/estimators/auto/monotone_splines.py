"""Monotone linear splines that map each feature to an axis, steeply where the target changes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.preprocessing.frame_encoder import FrameEncoder

MIN_SEGMENTS = 4
MAX_SEGMENTS = 16
MAX_RELATIVE_EXTENSION = 10  # An outlier must not use up the precision of float32.
SEGMENT_BUDGET = 384  # Divided among the features that have more than two values.


@stored_class("Curves")
@dataclass(frozen=True, eq=False)
class MonotoneSplines:
    """Splines that are linear between their knots, and constant beyond them.

    A spline with fewer knots than the others repeats its last knot.
    """

    feature_indices: Annotated[Int64Array, Stored("features", shape=("n_splines",))]
    knots: Annotated[Float64Array, Stored("knots", shape=("n_splines", None))]
    # The increase from each knot to the next.
    increments: Annotated[Float64Array, Stored("rises", shape=("n_splines", "max_segment_count"))]

    @property
    def axis_count(self) -> int:
        """The number of output columns. Without any spline there is one, of zeros."""
        return max(1, len(self.feature_indices))

    @property
    def max_segment_count(self) -> int:
        """The number of segments for which each spline has storage."""
        return max(0, self.knots.shape[1] - 1)

    def transform(self, features: Float64Array) -> Float32Array:
        """Evaluate the splines, shape (n_rows, axis_count)."""
        points = np.zeros((len(features), self.axis_count), np.float32)
        knot_values = np.zeros(self.knots.shape)
        self.increments.cumsum(axis=1, out=knot_values[:, 1:])
        for axis, feature in enumerate(self.feature_indices):
            points[:, axis] = np.interp(features[:, feature], self.knots[axis], knot_values[axis])
        return points

    def take_axes(self, axes: Int64Array) -> MonotoneSplines:
        """Return the splines of `axes`."""
        return MonotoneSplines(self.feature_indices[axes], self.knots[axes], self.increments[axes])

    def extend_knots(self, bounds: Float64Array) -> MonotoneSplines:
        """Extend each spline at its mean slope to `bounds`, shape (2, n_features), unless NaN."""
        first_knots = self.knots[:, :1]
        last_knots = self.knots[:, -1:]
        low = np.fmin(bounds[0, self.feature_indices, None], first_knots)
        high = np.fmax(bounds[1, self.feature_indices, None], last_knots)
        overhangs = np.hstack([first_knots - low, high - last_knots]) / (last_knots - first_knots)
        if not overhangs.any():
            return self
        totals = self.increments.sum(axis=1, keepdims=True)
        outer_increments = totals * np.minimum(overhangs, MAX_RELATIVE_EXTENSION)
        return MonotoneSplines(
            self.feature_indices,
            np.hstack([low, self.knots, high]),
            np.hstack([outer_increments[:, :1], self.increments, outer_increments[:, 1:]]),
        )

    def find_segments(self) -> tuple[Int64Array, ...]:
        """Return the axis and the first knot of each segment that has a nonzero length."""
        return np.nonzero(np.diff(self.knots, axis=1))

    def compute_basis(self, features: Float64Array) -> Float32Array:
        """Return the fraction of each segment below each row's value: (n_rows, n_segments)."""
        axes, knot_indices = self.find_segments()
        low = self.knots[axes, knot_indices]
        high = self.knots[axes, knot_indices + 1]
        offsets = np.clip(features[:, self.feature_indices[axes]], low, high) - low
        return np.divide(offsets, high - low, out=np.empty(offsets.shape, np.float32))


def compute_initial_scales(encoder: FrameEncoder) -> Float64Array:
    """Return the weight of each encoded feature before training, shape (n_encoded_features,)."""
    roles = encoder.roles_
    # A change of level changes two one-hot features, so each has half the weight.
    scales = np.where(np.isin(roles, ["value", "time"]), 1.0, 0.5)
    is_binary_column = np.array([column.level_count == 2 for column in encoder.columns_])
    binary_levels = np.flatnonzero((roles == "level") & is_binary_column[encoder.sources_])
    scales[binary_levels[::2]] = 1
    scales[binary_levels[1::2]] = 0  # The second of two levels is redundant.
    return scales


def initialize_splines(features: Float64Array, scales: Float64Array) -> MonotoneSplines:
    """Map each varying feature to the mean of its z-score and standardized rank, × its scale."""
    feature_indices = np.flatnonzero((np.ptp(features, axis=0) > 0) & (scales > 0))
    sorted_values = np.sort(features.T[feature_indices], axis=1)
    is_step = np.diff(sorted_values, axis=1) > 0
    multivalued_count = max(1, int((is_step.sum(axis=1) > 1).sum()))
    segment_count = int(np.clip(SEGMENT_BUDGET // multivalued_count, MIN_SEGMENTS, MAX_SEGMENTS))
    knots = np.repeat(sorted_values[:, -1:], segment_count + 1, axis=1)
    increments = np.zeros((len(feature_indices), segment_count))
    for axis, feature in enumerate(feature_indices):
        step_indices = np.flatnonzero(is_step[axis]) + 1
        axis_knots, knot_values = _select_knots(sorted_values[axis], step_indices, segment_count)
        knots[axis, : len(axis_knots)] = axis_knots
        increments[axis, : len(axis_knots) - 1] = np.diff(knot_values) * scales[feature]
    return MonotoneSplines(feature_indices, knots, increments)


def _select_knots(
    sorted_values: Float64Array, step_indices: Int64Array, segment_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return one feature's knots and initial values. A new value starts at each `step_indices`."""
    if len(step_indices) == 1:
        return sorted_values[[0, -1]], np.array([0.0, 2.0])
    run_bounds = np.concatenate([[0], step_indices, [len(sorted_values)]])
    run_lengths = np.diff(run_bounds)
    distinct = sorted_values[run_bounds[:-1]]
    midranks = run_bounds[:-1] + run_lengths / 2
    normalized = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    standardized_ranks = midranks / np.repeat(midranks, run_lengths).std()
    standardized_values = normalized / np.repeat(normalized, run_lengths).std()
    knot_values = (standardized_ranks + standardized_values) / 2
    if len(distinct) <= segment_count + 1:
        return distinct, knot_values
    # Knots follow the quantiles of both the rows and the distinct values, because most of the
    # rows may have one value.
    quantile_sums = midranks / len(sorted_values) + np.arange(len(distinct)) / len(distinct)
    grid = np.linspace(quantile_sums[0], quantile_sums[-1], segment_count + 1)
    selected = np.unique(np.searchsorted(quantile_sums, grid))
    return distinct[selected], knot_values[selected]
