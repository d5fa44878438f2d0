"""Kernels of the softmax neighbor loss. They train a metric, and compute no reported distance."""

from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import Float64Array, FloatArray, Int64Array
from nearkin.kernels.exponential import MAX_EXPONENT, compute_negative_exp
from nearkin.kernels.jit import fastmath_kernel, inline, kernel


class ClassPartition(NamedTuple):
    """Rows sorted by class. Each row contributes its target to the prediction for its class.

    In classification every target is 1. Regression has a single class.
    """

    offsets: Int64Array  # The first row of each class, then n_samples.
    targets: FloatArray


@inline
def _sum_by_class(
    weights: FloatArray, partition: ClassPartition, class_sums: Float64Array
) -> float:
    """Write each class's sum of weight times target, and return the sum of all weights."""
    total_weight = 0.0
    for class_index in range(len(class_sums)):
        start = partition.offsets[class_index]
        stop = partition.offsets[class_index + 1]
        class_weight, class_sums[class_index] = _sum_weighted_targets(
            weights[start:stop], partition.targets[start:stop]
        )
        total_weight += class_weight
    return total_weight


@fastmath_kernel
def _sum_weighted_targets(
    weights: FloatArray, targets: FloatArray
) -> tuple[np.floating, np.floating]:
    weight_sum = weights.dtype.type(0)
    weighted_sum = weights.dtype.type(0)
    for row in range(len(weights)):
        weight_sum += weights[row]
        weighted_sum += weights[row] * targets[row]
    return weight_sum, weighted_sum


@fastmath_kernel
def compute_distance_gradients(
    distances: FloatArray,
    min_distances: FloatArray,
    anchor_indices: Int64Array,
    partition: ClassPartition,
    is_squared_error: bool,
    class_buffer: Float64Array,
) -> float:
    """Overwrite `distances`, shape (n_anchors, n_samples), with the gradient. Return the loss.

    The weights are softmax(-distances). The loss is half the squared error of the predictions, or
    else the probability of misclassification. `class_buffer` is scratch of shape (n_classes,).
    """
    loss = 0.0
    scalar_type = distances.dtype.type
    offsets = partition.offsets
    for position, anchor in enumerate(anchor_indices):
        weights = distances[position]
        min_distance = min_distances[position]
        for row in range(len(weights)):
            exponent = weights[row] - min_distance
            weights[row] = compute_negative_exp(exponent) if exponent < MAX_EXPONENT else 0.0
        total_weight = _sum_by_class(weights, partition, class_buffer)
        mean_gradient = 0.0
        for class_index in range(len(class_buffer)):
            prediction = class_buffer[class_index] / total_weight
            is_anchor_class = offsets[class_index] <= anchor < offsets[class_index + 1]
            y_true = partition.targets[anchor] if is_anchor_class else 0.0
            error = prediction - y_true
            loss += error**2 / 2 if is_squared_error else y_true * (1 - prediction)
            class_buffer[class_index] = (error if is_squared_error else -y_true) / total_weight
            mean_gradient += class_buffer[class_index] * prediction
        for class_index in range(len(class_buffer)):
            class_rows = slice(offsets[class_index], offsets[class_index + 1])
            class_gradient = scalar_type(class_buffer[class_index])
            class_weights = weights[class_rows]
            targets = partition.targets[class_rows]
            for row in range(len(class_weights)):
                class_weights[row] *= scalar_type(mean_gradient) - class_gradient * targets[row]
    return loss


@kernel
def add_manhattan_distances(queries: FloatArray, embedding: FloatArray, out: FloatArray) -> None:
    """Add distances to `out`, shape (n_queries, n_samples). `embedding` is (n_axes, n_samples)."""
    unrolled_axis_count = len(embedding) - len(embedding) % 4
    for query_index in range(len(queries)):
        sums = out[query_index]
        for axis in range(0, unrolled_axis_count, 4):  # Unrolled, to write `sums` less often.
            x0 = embedding[axis]
            x1 = embedding[axis + 1]
            x2 = embedding[axis + 2]
            x3 = embedding[axis + 3]
            q0 = queries[query_index, axis]
            q1 = queries[query_index, axis + 1]
            q2 = queries[query_index, axis + 2]
            q3 = queries[query_index, axis + 3]
            for row in range(len(sums)):
                sums[row] += (
                    abs(x0[row] - q0) + abs(x1[row] - q1) + abs(x2[row] - q2) + abs(x3[row] - q3)
                )
        for axis in range(unrolled_axis_count, len(embedding)):
            x0 = embedding[axis]
            q0 = queries[query_index, axis]
            for row in range(len(sums)):
                sums[row] += abs(x0[row] - q0)


@fastmath_kernel
def add_manhattan_gradient(
    embedding: FloatArray,
    anchor_indices: Int64Array,
    distance_gradients: FloatArray,
    out: FloatArray,
) -> None:
    """Backpropagate `distance_gradients` to `out`, which has the shape of `embedding`."""
    for axis in range(len(embedding)):
        coordinates = embedding[axis]
        axis_gradient = out[axis]
        for position in range(len(anchor_indices)):
            anchor_coordinate = coordinates[anchor_indices[position]]
            gradients = distance_gradients[position]
            term_sum = coordinates.dtype.type(0)
            for row in range(len(coordinates)):
                term = gradients[row] if coordinates[row] > anchor_coordinate else -gradients[row]
                axis_gradient[row] += term
                term_sum += term
            axis_gradient[anchor_indices[position]] -= term_sum
