"""Training of the splines and the projection, on the squared error of a softmax neighbor vote."""

__lazy_modules__ = ["scipy.spatial.distance"]

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin.core.array_types import Float32Array, Float64Array, FloatArray, Int64Array
from nearkin.estimators.adam import Adam, AdamConfig
from nearkin.estimators.auto.monotone_splines import MonotoneSplines
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.metric_learning.kernels import ClassPartition
from nearkin.estimators.metric_learning.softmax_loss import (
    compute_manhattan_distances,
    compute_manhattan_gradient,
    compute_projection_gradient,
    make_class_partition,
)

ANCHORS_PER_STEP = 64
STEPS_PER_SAMPLE = 8
SPLINE_LEARNING_RATE = 0.25
PROJECTION_LEARNING_RATE = 0.1
ADAM_CONFIG = AdamConfig(
    first_moment_rate=0.2, second_moment_rate=0.05, epsilon=1e-12, pool_second_moments=True
)
# The strengths of the L2 penalties on the change from the initial parameters.
SPLINE_SCALE_PENALTY = 8.0
SPLINE_SHAPE_PENALTY = 15.0
PROJECTION_PENALTY = 6.0
MAX_PROJECTED_DIMENSIONS = 32
SCALE_NEIGHBOR_RANK = 48


@dataclass(frozen=True, eq=False)
class AnchorBatch:
    """The input of one step, in which each anchor is predicted from the rest of a sample."""

    inputs: FloatArray  # Shape (n_inputs, sample_size), with the columns sorted by class.
    anchors: Int64Array  # Indices of columns.
    partition: ClassPartition


class MetricTrainer:
    """Stochastic gradient descent, whose step count and sample size grow as sqrt(n_samples)."""

    def __init__(
        self, targets: TrainingTargets, sample_weight: Float64Array, rng: np.random.Generator
    ) -> None:
        n_samples = len(sample_weight)
        self._step_count = int(np.clip(1.7 * np.sqrt(n_samples), 30, 400))
        self._sample_size = min(n_samples, int(22 * np.sqrt(n_samples)))
        self._sample_weight = sample_weight
        self._rng = rng
        self._target_variance: float
        if targets.n_classes:
            self._class_indices = targets.values
            self._vote_values = np.ones(n_samples, np.float32)
            class_fractions = np.bincount(targets.values, sample_weight) / sample_weight.sum()
            self._target_variance = 1 - (class_fractions**2).sum()
        else:  # Regression is one class, whose rows vote with their values.
            self._class_indices = np.zeros(n_samples, np.intp)
            self._vote_values = targets.standardize_values().astype(np.float32)
            self._target_variance = 1.0

    def fit_splines(self, splines: MonotoneSplines, features: Float64Array) -> MonotoneSplines:
        """Return `splines` with their increments trained for Manhattan distance.

        The parameters are log factors on the increments: one for each spline (its scale), followed
        by one for each segment (its shape).
        """
        segment_axes, knot_indices = splines.find_segments()
        spline_count = len(splines.feature_indices)
        segment_count = len(segment_axes)
        # Shape (n_splines, n_segments). It maps the basis to the axes, and `data` is by segment.
        increment_matrix = csr_array(
            (
                splines.increments[segment_axes, knot_indices].astype(np.float32),
                (segment_axes, np.arange(segment_count)),
            )
        )
        basis = splines.compute_basis(features)
        length_scale = self._estimate_length_scale(basis, increment_matrix, is_euclidean=False)
        initial_increments = increment_matrix.data * (2 / length_scale)
        has_shape = np.bincount(segment_axes)[segment_axes] > 1

        def compute_increments(log_factors: Float32Array) -> Float32Array:
            log_scales = log_factors[segment_axes]
            return initial_increments * np.exp(log_scales + log_factors[spline_count:])

        def compute_loss(log_factors: Float32Array, batch: AnchorBatch) -> tuple[float, FloatArray]:
            increment_matrix.data = compute_increments(log_factors)
            loss, axis_gradients = compute_manhattan_gradient(
                increment_matrix @ batch.inputs, batch.anchors, batch.partition, "squared_error"
            )
            increment_gradients = np.einsum("sr,sr->s", axis_gradients[segment_axes], batch.inputs)
            log_gradients = increment_gradients * increment_matrix.data
            scale_gradients = np.bincount(segment_axes, log_gradients)
            return loss, np.concatenate([scale_gradients, log_gradients * has_shape])

        def compute_penalty_gradient(log_factors: Float32Array) -> FloatArray:
            log_scales = log_factors[:spline_count]
            scale_gradients = SPLINE_SCALE_PENALTY * (log_scales - log_scales.sum() / spline_count)
            shape_gradients = SPLINE_SHAPE_PENALTY * log_factors[spline_count:]
            return np.concatenate([scale_gradients, shape_gradients])

        log_factors = self._minimize_loss(
            np.zeros(spline_count + segment_count, np.float32),
            basis,
            compute_loss,
            compute_penalty_gradient,
            SPLINE_LEARNING_RATE,
            self._step_count,
        )
        increments = np.zeros_like(splines.increments)
        increments[segment_axes, knot_indices] = compute_increments(log_factors)
        return replace(splines, increments=increments)

    def fit_projection(self, points: Float32Array) -> Float64Array:
        """Return a projection trained for Euclidean distance, shape (n_axes, n_dimensions)."""
        stds = points.std(axis=0)
        axis_scales = stds**-0.25  # Squaring exaggerates the axes' weights, so flatten them first.
        centered = (points - points.mean(axis=0)) * axis_scales
        largest_axes = np.argsort(-stds)[:MAX_PROJECTED_DIMENSIONS]
        initial_matrix = np.eye(len(stds), dtype=np.float32)[largest_axes]
        input_scale = 3 / self._estimate_length_scale(centered, initial_matrix, is_euclidean=True)

        def compute_loss(matrix: Float32Array, batch: AnchorBatch) -> tuple[float, FloatArray]:
            return compute_projection_gradient(
                matrix, batch.inputs, batch.anchors, batch.partition, "squared_error", squared=False
            )

        def compute_penalty_gradient(matrix: Float32Array) -> FloatArray:
            return PROJECTION_PENALTY * (matrix - initial_matrix)

        matrix = self._minimize_loss(
            initial_matrix,
            centered * input_scale,
            compute_loss,
            compute_penalty_gradient,
            PROJECTION_LEARNING_RATE,
            self._step_count * 3 // 4,
        )
        return np.ascontiguousarray((matrix * axis_scales * input_scale).T, np.float64)

    def _minimize_loss(
        self,
        parameters: Float32Array,
        inputs: FloatArray,
        compute_loss: Callable[[Float32Array, AnchorBatch], tuple[float, FloatArray]],
        compute_penalty_gradient: Callable[[Float32Array], FloatArray],
        learning_rate: float,
        step_count: int,
    ) -> Float32Array:
        """Run Adam with a linear schedule. `compute_loss` returns the loss and its gradient."""
        optimizer = Adam(ADAM_CONFIG, learning_rate, parameters.shape, np.float64)
        average_loss = 0.0
        for step, batch in enumerate(islice(self._iter_batches(inputs), step_count), 1):
            loss, loss_gradient = compute_loss(parameters, batch)
            average_loss = 0.8 * average_loss + 0.2 * loss
            # Dividing by the residual error makes the penalty strongest on noisy tables.
            min_residual = 0.01 * self._target_variance * len(batch.anchors)
            residual = 2 * average_loss / (1 - 0.8**step) + min_residual
            gradient = loss_gradient / residual + compute_penalty_gradient(parameters) / len(inputs)
            update = optimizer.compute_step(gradient, schedule_factor=1 - step / (step_count + 1))
            parameters = parameters - update.astype(np.float32)
        return parameters

    def _iter_batches(self, inputs: FloatArray) -> Iterator[AnchorBatch]:
        """Yield batches without end. Up to `STEPS_PER_SAMPLE` in a row share their sample."""
        while True:
            rows = sample_weighted_rows(self._sample_weight, self._sample_size, self._rng)
            rows = rows[self._class_indices[rows].argsort(kind="stable")]
            sample = np.ascontiguousarray(inputs[rows].T)
            partition = make_class_partition(self._class_indices[rows], self._vote_values[rows])
            anchors = sample_weighted_rows(
                self._sample_weight[rows], STEPS_PER_SAMPLE * ANCHORS_PER_STEP, self._rng
            )
            self._rng.shuffle(anchors)
            batch_count = -(-len(anchors) // ANCHORS_PER_STEP)
            anchor_batches = np.array_split(anchors, batch_count) if batch_count > 1 else [anchors]
            for batch_anchors in anchor_batches:
                yield AnchorBatch(sample, batch_anchors, partition)

    def _estimate_length_scale(
        self, inputs: Float32Array, matrix: Float32Array | csr_array, *, is_euclidean: bool
    ) -> float:
        """Estimate how much farther a row's 48th neighbor is than its first, on `matrix @ row`."""
        batch = next(self._iter_batches(inputs))
        coordinates = matrix @ batch.inputs
        anchor_points = coordinates.T[batch.anchors]
        if is_euclidean:
            distances = cdist(anchor_points, coordinates.T)
        else:
            distances = compute_manhattan_distances(anchor_points, coordinates)
        distances.sort(axis=1)  # Column 0 is the anchor itself.
        far_distances = distances[:, : SCALE_NEIGHBOR_RANK + 1][:, -1]
        length_scale = (far_distances - distances[:, 1]).mean()
        # The lower limits apply where most of the rows are duplicates.
        return float(max(length_scale, 0.05 * distances.mean())) or 1.0


def sample_weighted_rows(
    sample_weight: Float64Array, max_count: int, rng: np.random.Generator
) -> Int64Array:
    """Sample row indices without replacement. A larger weight makes a row likelier and earlier."""
    return (rng.exponential(size=len(sample_weight)) / sample_weight).argsort()[:max_count]
