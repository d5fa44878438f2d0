"""Joint training of the projection, the prototypes and their weights by gradient descent."""

__lazy_modules__ = ["sklearn.cluster"]  # Slow to import, and prediction does not need it.

from dataclasses import dataclass
from functools import partial
from math import cos, pi

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from nearkin.core.array_types import BoolArray, Float32Array, FloatArray, Int64Array
from nearkin.core.parallel import limit_blas_threads
from nearkin.estimators.adam import Adam, AdamConfig
from nearkin.search.index import Index

BATCH_SIZE = 256
EPOCH_COUNT = 40
MIN_STEPS = 600
MAX_STEPS = 4000
LEARNING_RATE = 0.04
ADAM_CONFIG = AdamConfig(first_moment_rate=0.1, second_moment_rate=0.01, epsilon=1e-6, fused=True)
# The norm of the noise that each step adds to a row, in median nearest-neighbor distances.
NOISE_SCALE = 1.0
NOISE_OFFSET_COUNT = 1 << 16
# exp() of a lower value is lost in a float32 sum, and its denormal products are slow.
MIN_EXPONENT = -30.0


@dataclass(frozen=True, eq=False)
class ProtoNNParameters:
    """A class scores the sum of exp(log_weight - |row @ projection - point|²) over its points."""

    projection: FloatArray  # Shape (n_inputs, n_dimensions).
    points: FloatArray  # Shape (n_prototypes, n_dimensions), sorted by class.
    log_weights: FloatArray  # Shape (n_prototypes,).

    def to_vector(self) -> FloatArray:
        """Return a flat copy of all the parameters."""
        return np.concatenate([self.projection, self.points, self.log_weights], axis=None)

    def view_vector(self, vector: FloatArray) -> ProtoNNParameters:
        """Return views of `vector` with the shapes of these parameters. It inverts `to_vector`."""
        ends = np.cumsum([self.projection.size, self.points.size])
        projection, points, log_weights = np.split(vector, ends)
        return ProtoNNParameters(
            projection.reshape(self.projection.shape),
            points.reshape(self.points.shape),
            log_weights,
        )


def train_parameters(
    X: Float32Array,
    labels: Int64Array,
    dimension_count: int,
    prototype_counts: Int64Array,
    random_state: np.random.RandomState,
) -> ProtoNNParameters:
    """Minimize the log loss on centered `X` with Adam, starting from k-means in each class."""
    # The products are small, and one thread gives the same model on any number of cores.
    with limit_blas_threads(1):
        initial = _initialize_parameters(X, labels, dimension_count, prototype_counts, random_state)
        return _minimize_log_loss(initial, X, labels, prototype_counts, random_state)


def compute_gradients(
    parameters: ProtoNNParameters, X: FloatArray, is_same_class: BoolArray
) -> ProtoNNParameters:
    """Return the gradient of the mean log loss. `is_same_class` is (n_prototypes, n_rows)."""
    points = parameters.points
    projected = X @ parameters.projection
    # Shape (n_prototypes, n_rows), so that the reductions vectorize along the long axis.
    logits = (2 * points) @ projected.T
    logits += (parameters.log_weights - np.square(points).sum(axis=1))[:, None]
    logits -= logits.max(axis=0)
    weights = np.exp(np.maximum(logits, MIN_EXPONENT, out=logits), out=logits)
    same_class_weights = weights * is_same_class
    weights /= len(X) * weights.sum(axis=0)
    same_class_weights /= len(X) * same_class_weights.sum(axis=0)
    logit_gradients = np.subtract(weights, same_class_weights, out=weights)
    log_weight_gradients = logit_gradients.sum(axis=1)
    return ProtoNNParameters(
        projection=2 * (X.T @ (logit_gradients.T @ points)),
        points=2 * (logit_gradients @ projected - log_weight_gradients[:, None] * points),
        log_weights=log_weight_gradients,
    )


def _minimize_log_loss(
    initial: ProtoNNParameters,
    X: Float32Array,
    labels: Int64Array,
    prototype_counts: Int64Array,
    random_state: np.random.RandomState,
) -> ProtoNNParameters:
    """Run Adam with a cosine schedule, on random batches with added Gaussian noise."""
    n_samples, input_count = X.shape
    vector = initial.to_vector()
    parameters = initial.view_vector(vector)
    prototype_labels = np.repeat(np.arange(len(prototype_counts)), prototype_counts)[:, None]
    optimizer = Adam(ADAM_CONFIG, _compute_learning_rates(initial), vector.shape, vector.dtype)
    # New noise would cost more than the step, so each step reads this pool at a random offset.
    noise_std = NOISE_SCALE * _estimate_neighbor_distance(X, random_state) / np.sqrt(input_count)
    noise_length = BATCH_SIZE * input_count + NOISE_OFFSET_COUNT
    noise = (noise_std * random_state.randn(noise_length)).astype(np.float32)
    step_count = int(np.clip(EPOCH_COUNT * n_samples // BATCH_SIZE, MIN_STEPS, MAX_STEPS))
    batch_indices = random_state.randint(n_samples, size=(step_count, BATCH_SIZE))
    noise_offsets = random_state.randint(NOISE_OFFSET_COUNT, size=step_count)
    for step, (indices, offset) in enumerate(zip(batch_indices, noise_offsets, strict=True), 1):
        batch = X.take(indices, axis=0)
        batch += noise[offset : offset + batch.size].reshape(batch.shape)
        gradients = compute_gradients(parameters, batch, labels[indices] == prototype_labels)
        schedule_factor = (1 + cos(pi * step / step_count)) / 2
        vector -= optimizer.compute_step(gradients.to_vector(), schedule_factor)
    return parameters


def _compute_learning_rates(initial: ProtoNNParameters) -> Float32Array:
    """Return a rate for each entry of `to_vector`, proportional to its array's typical value."""
    column_norm = np.linalg.norm(initial.projection, axis=0).mean()
    entry_magnitude = column_norm / np.sqrt(len(initial.projection))
    magnitudes = np.array([entry_magnitude, column_norm, 1], np.float32)
    sizes = [initial.projection.size, initial.points.size, initial.log_weights.size]
    return np.repeat(LEARNING_RATE * magnitudes, sizes)


def _initialize_parameters(
    X: Float32Array,
    labels: Int64Array,
    dimension_count: int,
    prototype_counts: Int64Array,
    random_state: np.random.RandomState,
) -> ProtoNNParameters:
    """Project on the principal axes, and put the prototypes at each class's k-means centroids."""
    class_rows = [np.flatnonzero(labels == label) for label in range(len(prototype_counts))]
    class_means = np.array([X[rows].mean(axis=0) for rows in class_rows])
    # Adding the class means turns the principal axes toward those that separate the classes.
    separated = X + 2 * class_means[labels]
    axes = randomized_svd(separated, dimension_count, random_state=random_state)[2].T
    # With few rows, there are fewer axes than dimensions.
    projection = np.pad(axes, [(0, 0), (0, dimension_count - axes.shape[1])])
    projected = X @ projection
    points = _compute_class_centroids(
        [projected[rows] for rows in class_rows], prototype_counts, random_state
    )
    gamma = 2.5 / (np.median(cdist(_sample_rows(projected, random_state), points)) or 1.0)
    return ProtoNNParameters(
        projection=np.ascontiguousarray(projection * gamma, dtype=np.float32),
        points=(points * gamma).astype(np.float32),
        log_weights=np.zeros(len(points), np.float32),
    )


def _compute_class_centroids(
    rows_by_class: list[FloatArray],
    centroid_counts: Int64Array,
    random_state: np.random.RandomState,
) -> FloatArray:
    """Return the k-means centroids of each class, stacked."""
    # This triggers the lazy import, which must load OpenMP before its threads are limited.
    make_kmeans = partial(KMeans, max_iter=10, random_state=random_state)

    def compute_centroids(rows: FloatArray, centroid_count: int) -> FloatArray:
        distinct = np.unique(_sample_rows(rows, random_state, 50 * centroid_count), axis=0)
        if len(distinct) <= centroid_count:
            return np.resize(distinct, (centroid_count, rows.shape[1]))
        return make_kmeans(centroid_count).fit(distinct).cluster_centers_

    with threadpool_limits(1, "openmp"):
        return np.vstack(list(map(compute_centroids, rows_by_class, centroid_counts, strict=True)))


def _estimate_neighbor_distance(X: FloatArray, random_state: np.random.RandomState) -> float:
    """Estimate the median distance from a row to its nearest other row."""
    neighbors = Index(X, n_jobs=1).search(_sample_rows(X, random_state), min(2, len(X)))
    return float(np.median(neighbors.distances[:, -1]))


def _sample_rows(
    X: FloatArray, random_state: np.random.RandomState, max_count: int = 500
) -> FloatArray:
    return X[random_state.permutation(len(X))[:max_count]]
