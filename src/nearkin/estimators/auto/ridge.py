"""Cross-fitted ridge regression with many outputs, on dense or sparse inputs."""

__lazy_modules__ = ["sklearn.metrics.pairwise"]

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.metrics.pairwise import euclidean_distances

from nearkin.core.array_types import Float32Array, Int64Array
from nearkin.core.parallel import map_in_threads

FOLD_COUNT = 5
ITERATION_COUNT = 10  # The penalty keeps the system well conditioned.
PENALTY_STRENGTHS = (1.0, 0.1, 0.01)
MIN_SELECTION_ROWS = 30
MAX_SELECTION_ROWS = 2000
SELECTION_NEIGHBOR_COUNT = 5
MIN_RELATIVE_GAIN = 0.1

type FoldFit = tuple[RidgeModel, Float32Array]  # With its predictions for the fold.
type RidgeInputs = Float32Array | csr_array


class RidgeModel(NamedTuple):
    """Predicts `inputs @ coefficients + intercept`."""

    coefficients: Float32Array
    intercept: Float32Array


def cross_fit_ridge(
    inputs: RidgeInputs, outputs: Float32Array, fold_indices: Int64Array, thread_count: int
) -> tuple[RidgeModel, Float32Array]:
    """Return the mean of the folds' models, and each row's prediction by the model without it."""
    folds = [np.flatnonzero(fold_indices == index) for index in np.unique(fold_indices)]
    if len(folds) == 1:
        return _fit_ridge(inputs, outputs, 1), np.zeros_like(outputs)

    def fit_fold(fold: Int64Array, strength: float) -> FoldFit:
        rows = np.delete(np.arange(len(outputs)), fold)
        model = _fit_ridge(inputs[rows], outputs[rows], strength)
        return model, inputs[fold] @ model.coefficients + model.intercept

    strength, first_fit = _select_strength(partial(fit_fold, folds[0]), outputs[folds[0]])
    other_fits = map_in_threads(partial(fit_fold, strength=strength), folds[1:], thread_count)
    models, fold_predictions = zip(first_fit, *other_fits, strict=True)
    predictions = np.empty_like(outputs)
    predictions[np.concatenate(folds)] = np.vstack(fold_predictions)
    coefficients, intercept = (np.mean(arrays, axis=0) for arrays in zip(*models, strict=True))
    return RidgeModel(coefficients, intercept), predictions


def _select_strength(
    fit_fold: Callable[[float], FoldFit], outputs: Float32Array
) -> tuple[float, FoldFit]:
    """Weaken the penalty while that significantly improves the neighbors among one fold's rows.

    The squared error of the predictions themselves would favor too weak a penalty.
    """
    best_strength = PENALTY_STRENGTHS[0]
    best_fit = fit_fold(best_strength)
    if len(outputs) < MIN_SELECTION_ROWS:
        return best_strength, best_fit
    min_errors = _compute_neighbor_errors(best_fit[1], outputs)
    for strength in PENALTY_STRENGTHS[1:]:
        fit = fit_fold(strength)
        errors = _compute_neighbor_errors(fit[1], outputs)
        error_reductions = min_errors - errors
        standard_error = error_reductions.std() / np.sqrt(len(error_reductions))
        if error_reductions.mean() <= max(
            2 * standard_error, MIN_RELATIVE_GAIN * min_errors.mean()
        ):
            break
        best_strength = strength
        best_fit = fit
        min_errors = errors
    return best_strength, best_fit


def _compute_neighbor_errors(predictions: Float32Array, outputs: Float32Array) -> Float32Array:
    """Return each row's squared error under a vote of the rows with the nearest predictions."""
    outputs = outputs[:MAX_SELECTION_ROWS]
    distances = euclidean_distances(predictions[:MAX_SELECTION_ROWS], squared=True)
    np.fill_diagonal(distances, np.inf)
    neighbors = np.argpartition(distances, SELECTION_NEIGHBOR_COUNT)[:, :SELECTION_NEIGHBOR_COUNT]
    return np.square(outputs - outputs[neighbors].mean(axis=1)).sum(axis=1)


def _fit_ridge(inputs: RidgeInputs, outputs: Float32Array, strength: float) -> RidgeModel:
    """Solve the normal equations by conjugate gradients, for all outputs at once."""
    n_rows, n_inputs = inputs.shape
    means = np.asarray(inputs.mean(axis=0), np.float32)
    variance = max(float((inputs * inputs).sum() / n_rows - means @ means), 1e-4)
    # A multiple of about the mean nonzero eigenvalue of the Gram matrix.
    penalty = strength * variance * max(1, 2 * n_rows / max(1, n_inputs))
    gram = None
    if not issparse(inputs) and n_inputs < min(n_rows, 4 * ITERATION_COUNT * outputs.shape[1]):
        centered = inputs - means
        gram = centered.T @ centered

    def apply_system(vectors: Float32Array) -> Float32Array:
        if gram is not None:
            return gram @ vectors + penalty * vectors
        products = inputs @ vectors
        return inputs.T @ (products - products.mean(axis=0)) + penalty * vectors

    output_means = outputs.mean(axis=0)
    residuals = inputs.T @ (outputs - output_means)
    directions = residuals.copy()
    coefficients = np.zeros_like(residuals)
    squared_norms = _dot_columns(residuals, residuals)
    converged_norms = 1e-10 * squared_norms
    for _ in range(ITERATION_COUNT):
        is_active = squared_norms > converged_norms
        products = apply_system(directions)
        steps = (
            is_active * squared_norms / np.where(is_active, _dot_columns(directions, products), 1)
        )
        coefficients += steps * directions
        residuals -= steps * products
        previous_norms = np.where(is_active, squared_norms, 1)
        squared_norms = _dot_columns(residuals, residuals)
        directions = residuals + is_active * squared_norms / previous_norms * directions
    return RidgeModel(coefficients, output_means - means @ coefficients)


def _dot_columns(left: Float32Array, right: Float32Array) -> Float32Array:
    return np.einsum("ij,ij->j", left, right)
