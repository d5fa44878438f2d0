"""Kriging over all the rows with an untrained metric, for small and noisy tables.

A few dozen neighbors cannot average such noise out, and a learned metric would overfit it.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import strtri

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_indices
from nearkin.estimators.auto.monotone_splines import (
    MonotoneSplines,
    compute_initial_scales,
    initialize_splines,
)
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.estimators.metric_learning.softmax_loss import compute_manhattan_distances
from nearkin.kernels.array_ops import add_matrix_product

MAX_KRIGING_ROWS = 1200  # The cost is cubic in the number of rows.
NOISE_VARIANCE = 2.0  # As a multiple of the signal's variance.
LENGTH_SCALE = 0.5  # The covariance is 1/e at this fraction of the mean distance.


@stored_class("WideView")
@dataclass(frozen=True, eq=False)
class GlobalKrigingPredictor:
    """Gaussian process regression, with an exponential kernel of the Manhattan distance."""

    splines: Annotated[MonotoneSplines, Stored("curves")]
    # All the indexed rows, or an evenly spaced sample once `partial_fit` has added too many.
    row_indices: Annotated[Int64Array, Stored("rows", shape=("n_rows",))]
    coordinates: Annotated[Float32Array, Stored("axes", shape=("axis_count", "n_rows"))]
    mean: Annotated[Float64Array, Stored("mean", shape=("n_outputs",))]
    # What each row adds to the mean, per unit of covariance with the query.
    coefficients: Annotated[Float64Array, Stored("coefficients", shape=("n_rows", "n_outputs"))]

    @property
    def axis_count(self) -> int:
        """The number of coordinates of each row."""
        return self.splines.axis_count

    def compute_estimates(self, features: Float64Array) -> Float64Array:
        """Return the estimates of encoded queries, shape (n_queries, n_outputs)."""
        covariances = _compute_covariances(self.splines.transform(features), self.coordinates)
        estimates = np.tile(self.mean, (len(features), 1))
        add_matrix_product(covariances, self.coefficients, estimates)
        return estimates

    def compute_weights(self, features: Float64Array) -> Float64Array:
        """Return the weights of `row_indices` that give the same estimates: (n_queries, n_rows)."""
        covariances = _compute_covariances(self.splines.transform(features), self.coordinates)
        weights = cho_solve((_factorize_covariance(self.coordinates), False), covariances.T).T
        return weights + (1 - weights.sum(axis=1, keepdims=True)) / len(self.row_indices)

    def refit_rows(self, training_set: TrainingSet, rows: Int64Array) -> GlobalKrigingPredictor:
        """Return a predictor with the same splines, solved for `rows` of `training_set`."""
        positions = np.linspace(0, len(rows) - 1, min(len(rows), MAX_KRIGING_ROWS))
        rows = rows[positions.round().astype(np.intp)]
        features = training_set.encoder.encode_columns(
            training_set.raw_columns.take_rows(rows), embed=False
        )
        targets = training_set.targets.take_rows(rows)
        predictor, _ = _solve_kriging_system(self.splines, rows, features, targets)
        return predictor

    def check_consistency(self) -> None:
        """Raise ValueError unless the system has a size that can be solved."""
        if not 0 < len(self.row_indices) <= MAX_KRIGING_ROWS:
            raise ValueError(
                f"rows must have 1 to {MAX_KRIGING_ROWS} items, got {len(self.row_indices)}."
            )

    def check_training_set(self, training_set: TrainingSet) -> None:
        """Raise ValueError unless the features, rows and outputs are those of `training_set`."""
        n_features = len(training_set.encoder.sources_)
        check_indices(self.splines.feature_indices, "curves.features", n_features)
        check_indices(self.row_indices, "rows", training_set.raw_columns.n_rows)
        check_dimensions(self.mean.shape, "mean", (max(1, training_set.targets.n_classes),))


def fit_global_kriging(training_set: TrainingSet) -> tuple[GlobalKrigingPredictor, Float64Array]:
    """Return the predictor, and its leave-one-out estimates, shape (n_samples, n_outputs)."""
    features = training_set.encoder.encode_columns(training_set.raw_columns, embed=False)
    splines = initialize_splines(features, compute_initial_scales(training_set.encoder))
    points = splines.transform(features)
    reference_points = points[:: 1 + len(points) // 8]
    mean_distance = np.abs(np.subtract(points[:, None], reference_points)).sum(axis=2).mean()
    splines = replace(splines, increments=splines.increments / (LENGTH_SCALE * mean_distance or 1))
    targets = training_set.targets
    predictor, factor = _solve_kriging_system(splines, np.arange(len(features)), features, targets)
    inverse_factor = strtri(factor)[0]
    precision_diagonal = np.einsum("ij,ij->i", inverse_factor, inverse_factor)[:, None]
    return predictor, targets.to_estimates() - predictor.coefficients / precision_diagonal


def _solve_kriging_system(
    splines: MonotoneSplines, rows: Int64Array, features: Float64Array, targets: TrainingTargets
) -> tuple[GlobalKrigingPredictor, Float64Array]:
    """Return the predictor and its Cholesky factor. `features` and `targets` are of `rows`."""
    coordinates = np.ascontiguousarray(splines.transform(features).T)
    factor = _factorize_covariance(coordinates)
    y_true = targets.to_estimates()
    mean = y_true.mean(axis=0)
    solution = cho_solve((factor, False), y_true - mean, check_finite=False)
    coefficients = np.ascontiguousarray(solution)
    return GlobalKrigingPredictor(splines, rows, coordinates, mean, coefficients), factor


def _compute_covariances(points: Float32Array, coordinates: Float32Array) -> Float64Array:
    """Return exp(-distance) from each point to each column, shape (n_points, n_rows)."""
    distances = compute_manhattan_distances(points, coordinates)
    return np.exp(np.negative(distances, out=distances), out=distances).astype(np.float64)


def _factorize_covariance(coordinates: Float32Array) -> Float64Array:
    """Return the upper Cholesky factor of the rows' covariance plus noise."""
    covariance = _compute_covariances(coordinates.T, coordinates)
    covariance[np.diag_indices_from(covariance)] += NOISE_VARIANCE
    return cholesky(covariance.T, overwrite_a=True, check_finite=False)
