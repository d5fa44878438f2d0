"""The softmax neighbor loss and its gradients, which train NCA and the auto estimators.

An anchor row is predicted from all other rows, weighted by softmax(-distance), so the loss is
differentiable. Anchors are processed in batches, which keeps memory linear in n_samples.

Rows are columns here: an `embedding` has shape (n_axes, n_samples), and `inputs` has shape
(n_features, n_samples). Both are in the order of the `ClassPartition`.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy.sparse import csc_array

from nearkin.core.array_types import FloatArray, Int64Array, IntegerArray
from nearkin.estimators.metric_learning import kernels
from nearkin.estimators.metric_learning.kernels import ClassPartition

# "misclassification" is NCA's loss: the probability that is assigned to wrong classes.
type SoftmaxLoss = Literal["squared_error", "misclassification"]

ANCHOR_BATCH_SIZE = 128  # The anchors whose distances to all rows are in memory together.
_MIN_SQUARED_DISTANCE = 1e-3  # Keeps the derivative of the square root finite for duplicate rows.


def make_class_partition(sorted_labels: IntegerArray, targets: FloatArray) -> ClassPartition:
    """Return the partition of rows that are already sorted by class."""
    boundaries = np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1
    return ClassPartition(np.concatenate([[0], boundaries, [len(sorted_labels)]]), targets)


def compute_manhattan_distances(queries: FloatArray, embedding: FloatArray) -> FloatArray:
    """Return shape (n_queries, n_samples), for `queries` of shape (n_queries, n_axes)."""
    distances = np.zeros((len(queries), embedding.shape[1]), embedding.dtype)
    kernels.add_manhattan_distances(np.ascontiguousarray(queries), embedding, distances)
    return distances


def compute_manhattan_gradient(
    embedding: FloatArray, anchor_indices: Int64Array, partition: ClassPartition, loss: SoftmaxLoss
) -> tuple[float, FloatArray]:
    """Return the loss under Manhattan distance, and its gradient with respect to `embedding`.

    The gradient is valid only for updates that keep equal coordinates equal.
    """
    distances = compute_manhattan_distances(embedding.T[anchor_indices], embedding)
    loss_value, distance_gradients = _differentiate_loss(distances, anchor_indices, partition, loss)
    gradient = np.zeros(embedding.shape, embedding.dtype)
    kernels.add_manhattan_gradient(embedding, anchor_indices, distance_gradients, gradient)
    return loss_value, gradient


def compute_projection_gradient(
    projection: FloatArray,
    inputs: FloatArray | csc_array,
    anchor_indices: Int64Array,
    partition: ClassPartition,
    loss: SoftmaxLoss,
    *,
    squared: bool,
) -> tuple[float, FloatArray]:
    """Return the loss of `projection @ inputs`, and its gradient with respect to `projection`.

    The distance is Euclidean, or its square. `inputs` should be centered, to avoid cancellation.
    """
    embedding = projection @ inputs
    n_axes, n_features = projection.shape
    n_samples = inputs.shape[1]
    # One product with the inputs replaces two with the embedding, but adds three with the
    # projection.
    uses_input_product = n_features * (n_samples + 3 * n_axes) < 2 * n_axes * n_samples
    # The gradient is embedding @ L @ inputs.T, for the Laplacian L of the symmetrized distance
    # gradients. `degrees` is its diagonal, and one of the two cross terms has the rest.
    degrees = np.zeros(n_samples, embedding.dtype)
    projection_cross_term = np.zeros(projection.shape, embedding.dtype)
    embedding_cross_term = np.zeros(embedding.shape, embedding.dtype)
    total_loss = 0.0
    for batch, distances in _iter_squared_distances(embedding, anchor_indices):
        if not squared:
            np.maximum(distances, _MIN_SQUARED_DISTANCE, out=distances)
            euclidean_distances = np.sqrt(distances, out=distances).copy()
        batch_loss, gradients = _differentiate_loss(distances, batch, partition, loss)
        total_loss += batch_loss
        if not squared:
            gradients /= euclidean_distances
            degrees[batch] += gradients.sum(axis=1)  # For squared distances, these sums are zero.
        degrees += gradients.sum(axis=0)
        if uses_input_product:
            weighted_inputs = gradients @ inputs.T
            projection_cross_term += (
                embedding[:, batch] @ weighted_inputs
                + (projection @ weighted_inputs.T) @ inputs[:, batch].T
            )
        else:
            embedding_cross_term += embedding[:, batch] @ gradients
            embedding_cross_term[:, batch] += embedding @ gradients.T
    gradient = (embedding * degrees - embedding_cross_term) @ inputs.T - projection_cross_term
    return total_loss, gradient * (2 if squared else 1)


def compute_all_pairs_gradient(
    projection: FloatArray,
    inputs: FloatArray | csc_array,
    partition: ClassPartition,
    loss: SoftmaxLoss,
) -> tuple[float, FloatArray]:
    """Like `compute_projection_gradient` with `squared=True` and every row as an anchor.

    Symmetry saves half of the products, but memory is quadratic in n_samples.
    """
    embedding = projection @ inputs
    distances = embedding.T @ embedding
    distances -= distances.diagonal() / 2
    distances *= -2  # This omits the anchor's squared norm, to which the softmax is invariant.
    total_loss, gradients = _differentiate_loss(
        distances, np.arange(len(distances)), partition, loss
    )
    negative_laplacian = gradients + gradients.T
    np.fill_diagonal(negative_laplacian, -negative_laplacian.sum(axis=1))
    return total_loss, -2 * ((embedding @ negative_laplacian) @ inputs.T)


def _iter_squared_distances(
    embedding: FloatArray, anchor_indices: Int64Array
) -> Iterator[tuple[Int64Array, FloatArray]]:
    """Yield batches of anchors with their squared distances, shape (batch_size, n_samples)."""
    # Two extra axes let the matrix product add the squared norms.
    squared_norms = (embedding * embedding).sum(axis=0)
    ones = np.ones(len(squared_norms), embedding.dtype)
    augmented = np.concatenate([embedding, [ones, squared_norms]])
    for start in range(0, len(anchor_indices), ANCHOR_BATCH_SIZE):
        batch = anchor_indices[start : start + ANCHOR_BATCH_SIZE]
        anchors = augmented[:, batch]
        yield batch, np.concatenate([-2 * anchors[:-2], anchors[:-3:-1]]).T @ augmented


def _differentiate_loss(
    distances: FloatArray, anchor_indices: Int64Array, partition: ClassPartition, loss: SoftmaxLoss
) -> tuple[float, FloatArray]:
    """Return the loss, and its gradient with respect to `distances`, which it overwrites."""
    distances[np.arange(len(anchor_indices)), anchor_indices] = np.inf
    class_buffer = np.empty(len(partition.offsets) - 1)
    is_squared_error = loss == "squared_error"
    loss_value = kernels.compute_distance_gradients(
        distances, distances.min(axis=1), anchor_indices, partition, is_squared_error, class_buffer
    )
    return loss_value, distances
