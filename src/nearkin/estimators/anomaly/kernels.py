"""Kernels of the anomaly detector: the scaling of features, and the local Mahalanobis distance."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.numerics import ROUNDING_TOLERANCE
from nearkin.kernels.jit import fastmath_kernel, inline, kernel
from nearkin.kernels.linalg import (
    DenseSystem,
    compute_dot_product,
    factorize_cholesky,
    substitute_backward,
)
from nearkin.kernels.simd import maximum, minimum

_MAX_FLOAT = np.finfo(float).max
_MAX_SQUARED_OPERAND = 1e100  # Above this, x² + 1 rounds to x², which may overflow.
STATISTIC_COUNT = 7  # Three results, and four rows of scratch.
_GRAM_PADDING = 4  # For the last tile of the Gram matrix, and the right-hand side.


class WeightedNeighborhoods(NamedTuple):
    """The k nearest reference rows of each query."""

    points: Float32Array
    indices: Int64Array  # Shape (n_queries, k), into `points`.
    weights: Float64Array  # Shape (k,), by rank. They sum to 1.
    variance_floor: float  # Added to each neighborhood's variance.


class _MahalanobisWorkspace(NamedTuple):
    deviations: Float64Array  # Z, shape (k, n_features), such that ZᵀZ is the covariance.
    transposed_deviations: Float64Array  # Zᵀ if n_features <= k, and otherwise empty.
    gram: Float64Array
    residual: Float64Array  # Shape (n_features,).
    coefficients: Float64Array  # Shape (k,).


@kernel
def fill_column_statistics(features: Float64Array, rows: Int64Array, out: Float64Array) -> None:
    """Write the mean, std and mean |z| of each column of `features[rows]` to the zeroed `out`."""
    means, stds, mean_scores = out[0], out[1], out[2]
    lows, highs, scales, is_varying = out[3], out[4], out[5], out[6]
    first_values = features[rows[0]]
    for column in range(len(means)):
        lows[column] = highs[column] = first_values[column]
    for row in rows:
        values = features[row]
        for column in range(len(means)):
            lows[column] = minimum(lows[column], values[column])
            highs[column] = maximum(highs[column], values[column])
    for column in range(len(means)):
        # Division by a power of two is exact, and keeps the squares in range.
        scales[column] = math.ldexp(0.5, math.frexp(max(-lows[column], highs[column]))[1])
    for row in rows:
        values = features[row]
        for column in range(len(means)):
            means[column] += values[column] / scales[column]
    for column in range(len(means)):
        means[column] /= len(rows)
        scale = scales[column]
        value_range = highs[column] / scale - lows[column] / scale
        is_varying[column] = _is_beyond_rounding(value_range, first_values[column] / scale)
        if not is_varying[column]:
            means[column] = first_values[column] / scale
    for row in rows:
        values = features[row]
        for column in range(len(means)):
            deviation = values[column] / scales[column] - means[column]
            stds[column] += deviation * deviation
            mean_scores[column] += abs(deviation)
    for column in range(len(means)):
        std = np.sqrt(stds[column] / len(rows)) * is_varying[column]
        mean_scores[column] = mean_scores[column] / len(rows) / (std if std else 1.0)
        means[column] *= scales[column]
        stds[column] = std * scales[column]


@kernel
def fill_asinh_points(
    features: Float64Array, parameters: Float64Array, scratch: Float64Array, out: Float32Array
) -> None:
    """Apply `AsinhScaling`, whose upper bounds, means, stds and weights are `parameters`.

    `scratch` has shape (2, n_features). The logarithms have a loop of their own, so that the other
    steps are vectorized. This takes a quarter of the time of `asinh`.
    """
    upper_bounds, means, stds, weights = parameters[0], parameters[1], parameters[2], parameters[3]
    deviations, magnitudes = scratch[0], scratch[1]
    for row in range(len(features)):
        values = features[row]
        for column in range(len(values)):
            deviations[column] = minimum(upper_bounds[column], values[column]) - means[column]
            half = minimum(abs(deviations[column] / stds[column]), _MAX_FLOAT) / 2
            root = np.sqrt(half * half + 1)
            magnitudes[column] = half + (root if half < _MAX_SQUARED_OPERAND else half)
        for column in range(len(values)):
            if stds[column] == 0:
                scaled = 1.0 if _is_beyond_rounding(deviations[column], means[column]) else 0.0
            else:
                scaled = np.copysign(2 * np.log(magnitudes[column]), deviations[column])
            out[row, column] = scaled * weights[column]


@inline
def _is_beyond_rounding(difference: float, value: float) -> bool:
    return bool(abs(difference) > ROUNDING_TOLERANCE * abs(value))


@fastmath_kernel
def _compute_gram_matrix(vectors: Float64Array, out: Float64Array) -> None:
    """Write at least the lower triangle of `vectors @ vectors.T` to `out`.

    Tiles of 2 by 4 entries reuse each value that they load. The 4 vectors stay in the L1 cache.
    """
    last_index = len(vectors) - 1
    for column in range(0, len(vectors), 4):
        y0 = vectors[column]
        y1 = vectors[min(column + 1, last_index)]
        y2 = vectors[min(column + 2, last_index)]
        y3 = vectors[min(column + 3, last_index)]
        for row in range(column, len(vectors), 2):
            x0 = vectors[row]
            x1 = vectors[min(row + 1, last_index)]
            sum00 = sum01 = sum02 = sum03 = sum10 = sum11 = sum12 = sum13 = 0.0
            for index in range(len(x0)):
                sum00 += x0[index] * y0[index]
                sum01 += x0[index] * y1[index]
                sum02 += x0[index] * y2[index]
                sum03 += x0[index] * y3[index]
                sum10 += x1[index] * y0[index]
                sum11 += x1[index] * y1[index]
                sum12 += x1[index] * y2[index]
                sum13 += x1[index] * y3[index]
            out[row, column] = sum00
            out[row, column + 1] = sum01
            out[row, column + 2] = sum02
            out[row, column + 3] = sum03
            out[row + 1, column] = sum10
            out[row + 1, column + 1] = sum11
            out[row + 1, column + 2] = sum12
            out[row + 1, column + 3] = sum13


@inline
def _solve_gram_system(
    vectors: Float64Array, shift: float, gram: Float64Array, values: Float64Array
) -> None:
    """Replace `values` by (`vectors @ vectors.T` + shift I)⁻¹ values. `gram` is scratch."""
    size = len(values)
    _compute_gram_matrix(vectors, gram)
    right_hand_side = gram[size]
    for index in range(size):
        right_hand_side[index] = values[index]
    system = DenseSystem(gram, size, shift)
    factorize_cholesky(system)
    for index in range(size):
        values[index] = right_hand_side[index]
    substitute_backward(system, values)


@inline
def _center_neighborhood(
    points: Float32Array,
    row_ids: Int64Array,
    weights: Float64Array,
    workspace: _MahalanobisWorkspace,
) -> float:
    """Compute Z, and return the total variance.

    `workspace.residual` receives the weighted mean, less the nearest row.
    """
    origin = points[row_ids[0]]
    mean = workspace.residual
    mean[:] = 0
    for rank in range(len(row_ids)):
        row = points[row_ids[rank]]
        weight = weights[rank]
        for feature in range(len(mean)):
            # Relative to one of the rows, so that its duplicates deviate by exactly 0.
            mean[feature] += weight * (np.float64(row[feature]) - origin[feature])
    total_variance = 0.0
    for rank in range(len(row_ids)):
        row = points[row_ids[rank]]
        deviations = workspace.deviations[rank]
        scale = np.sqrt(weights[rank])
        for feature in range(len(mean)):
            deviation = np.float64(row[feature]) - origin[feature]
            deviations[feature] = (deviation - mean[feature]) * scale
        total_variance += compute_dot_product(deviations, deviations, len(mean))
    return total_variance


@inline
def _apply_inverse_covariance(
    workspace: _MahalanobisWorkspace, variance: float, out: Float64Array
) -> None:
    """Write (I + ZᵀZ / variance)⁻¹ residual to `out`, through the smaller of ZᵀZ and ZZᵀ."""
    deviations, transposed_deviations, gram, residual, coefficients = workspace
    if len(transposed_deviations):
        for feature in range(len(transposed_deviations)):
            out[feature] = variance * residual[feature]
            for rank in range(len(deviations)):
                transposed_deviations[feature, rank] = deviations[rank, feature]
        _solve_gram_system(transposed_deviations, variance, gram, out)
        return
    # The Woodbury identity: residual - Zᵀ (ZZᵀ + variance I)⁻¹ Z residual.
    for rank in range(len(deviations)):
        coefficients[rank] = compute_dot_product(deviations[rank], residual, len(residual))
    _solve_gram_system(deviations, variance, gram, coefficients)
    for feature in range(len(out)):
        out[feature] = residual[feature]
    for rank in range(len(deviations)):
        row = deviations[rank]
        coefficient = coefficients[rank]
        for feature in range(len(out)):
            out[feature] -= coefficient * row[feature]


@kernel
def _fill_mahalanobis_terms(
    neighborhoods: WeightedNeighborhoods,
    queries: Float64Array,
    workspace: _MahalanobisWorkspace,
    variances: Float64Array,
) -> None:
    """Fill `variances`, and replace each row of `queries` by its terms."""
    points, indices, weights, variance_floor = neighborhoods
    residual = workspace.residual
    n_features = points.shape[1]
    for query in range(len(indices)):
        total_variance = _center_neighborhood(points, indices[query], weights, workspace)
        variances[query] = total_variance / n_features + variance_floor
        if query < len(queries):
            terms = queries[query]
            origin = points[indices[query, 0]]
            for feature in range(n_features):
                residual[feature] = terms[feature] - (origin[feature] + residual[feature])
            _apply_inverse_covariance(workspace, variances[query], terms)
            for feature in range(n_features):
                terms[feature] *= residual[feature]


def compute_mahalanobis_terms(
    neighborhoods: WeightedNeighborhoods, queries: Float32Array
) -> tuple[Float64Array, Float64Array]:
    """Return each neighborhood's mean variance v, and the terms of rᵀ (I + C / v)⁻¹ r by feature.

    r is a query less the mean of its neighborhood, and C is the covariance of the neighborhood.
    The terms have the shape of `queries`, which is empty if only the variances are needed.
    """
    neighborhood_count, k = neighborhoods.indices.shape
    n_features = neighborhoods.points.shape[1]
    gram_size = min(k, n_features) + _GRAM_PADDING
    workspace = _MahalanobisWorkspace(
        deviations=np.empty((k, n_features)),
        transposed_deviations=np.empty((n_features if n_features <= k else 0, k)),
        gram=np.empty((gram_size, gram_size)),
        residual=np.empty(n_features),
        coefficients=np.empty(k),
    )
    variances = np.empty(neighborhood_count)
    terms = np.array(queries, float, order="C")
    _fill_mahalanobis_terms(neighborhoods, terms, workspace, variances)
    return variances, terms
