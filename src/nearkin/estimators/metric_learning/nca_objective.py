"""The objective function that neighborhood components analysis minimizes."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from nearkin.core.array_types import Float64Array, FloatArray, Int64Array
from nearkin.core.parallel import limit_blas_threads, map_slices, resolve_thread_count
from nearkin.estimators.metric_learning.softmax_loss import (
    ANCHOR_BATCH_SIZE,
    compute_all_pairs_gradient,
    compute_projection_gradient,
    make_class_partition,
)

# Maps a flattened projection to the loss and its flattened gradient.
type NCAObjective = Callable[[Float64Array], tuple[float, FloatArray]]

_MIN_PAIRS_PER_THREAD = 1 << 18
# Up to this ratio, the matrix of all pairs is within a constant factor of the embedding's size.
_MAX_SAMPLES_PER_COMPONENT = 8


def make_nca_objective(
    rows: Float64Array | csr_array, labels: Int64Array, n_jobs: int | None
) -> NCAObjective:
    """Return the objective: the expected number of correctly classified rows, negated."""
    n_samples, n_features = rows.shape
    order = np.argsort(labels, kind="stable")
    inputs = _center_columns(rows, order).T
    partition = make_class_partition(labels[order], np.ones(n_samples))
    anchor_indices = np.arange(n_samples)
    thread_count = resolve_thread_count(n_jobs)  # Before BLAS is limited, which None would follow.

    @np.errstate(all="ignore")
    def evaluate_chunk(projection: Float64Array, chunk: slice) -> tuple[float, FloatArray]:
        return compute_projection_gradient(
            projection, inputs, anchor_indices[chunk], partition, "misclassification", squared=True
        )

    def evaluate_objective(flat_projection: Float64Array) -> tuple[float, FloatArray]:
        projection = flat_projection.reshape(-1, n_features)
        if n_samples <= max(ANCHOR_BATCH_SIZE, _MAX_SAMPLES_PER_COMPONENT * len(projection)):
            with limit_blas_threads(thread_count), np.errstate(all="ignore"):
                expected_errors, gradient = compute_all_pairs_gradient(
                    projection, inputs, partition, "misclassification"
                )
        else:
            min_chunk_size = 1 + _MIN_PAIRS_PER_THREAD // n_samples
            with limit_blas_threads(1):
                results = map_slices(
                    partial(evaluate_chunk, projection), n_samples, thread_count, min_chunk_size
                )
            chunk_errors, chunk_gradients = zip(*results, strict=True)
            expected_errors = np.sum(chunk_errors)
            gradient = np.sum(chunk_gradients, axis=0)
        if not np.isfinite(gradient).all():
            raise ValueError(
                "The squared distances of X overflow float64. Scale it first, for example with "
                "StandardScaler."
            )
        return expected_errors - n_samples, np.ravel(gradient)

    return evaluate_objective


def _center_columns(rows: Float64Array | csr_array, order: Int64Array) -> Float64Array | csr_array:
    """Return `rows[order]`, translated so that no large offset cancels the differences.

    Sparse input stays sparse: only columns that are more than half full are centered, which at most
    doubles the stored values. The mean of any other column is at most its standard deviation.
    """
    means = rows.mean(axis=0)
    if isinstance(rows, np.ndarray):
        return rows[order] - means
    n_samples, n_features = rows.shape
    is_mostly_full = 2 * np.bincount(rows.indices, minlength=n_features) > n_samples
    offsets = csr_array(np.where(is_mostly_full, means, 0)[None])
    return rows[order] - offsets[np.zeros(n_samples, np.intp)]
