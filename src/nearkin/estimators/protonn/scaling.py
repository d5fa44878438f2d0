"""Scaling of ProtoNN's input: per feature, or with one scale for homogeneous features."""

from dataclasses import dataclass

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.estimators.protonn.kernels import INPUT_LIMIT
from nearkin.estimators.protonn.quantization import CODES_PER_STD
from nearkin.search.index import Index

_MAX_VALIDATION_ROWS = 2000
# Features can share a scale only if their centers differ by at most this many standard deviations.
_MAX_CENTER_RANGE = 4


@dataclass(frozen=True, eq=False)
class InputScaling:
    """The center and the standard deviation of each feature."""

    centers: Float64Array
    stds: Float64Array
    is_shared: bool  # Whether all features have the same center and standard deviation.

    def transform(self, X: Float64Array) -> Float32Array:
        """Standardize `X`, and clip it to the range of the device's quantized inputs."""
        limit = INPUT_LIMIT / CODES_PER_STD
        with np.errstate(over="ignore"):
            return ((X - self.centers) / self.stds).clip(-limit, limit).astype(np.float32)


def select_scaling(X: Float64Array, labels: Int64Array) -> InputScaling:
    """Return a shared scale if it has the higher 1-NN accuracy on `X`, whose rows are shuffled.

    A shared scale suits pixels, and takes no bytes on the device.
    """
    per_feature = _fit_per_feature_scaling(X)
    max_std = per_feature.stds.max()
    # Folding in a preceding scaler would restore per-feature scales, and exceed the budget.
    is_standardized = np.allclose(_compute_stds(X), 1)
    if is_standardized or len(X) < 2 or np.ptp(per_feature.centers) > _MAX_CENTER_RANGE * max_std:
        return per_feature
    shared = InputScaling(
        centers=np.full(X.shape[1], np.median(per_feature.centers)),
        stds=np.full(X.shape[1], max_std),
        is_shared=True,
    )
    X = X[:_MAX_VALIDATION_ROWS]
    labels = labels[:_MAX_VALIDATION_ROWS]

    def count_correct(scaling: InputScaling) -> int:
        nearest = Index(scaling.transform(X), n_jobs=1).search(None, 1).indices[:, 0]
        return int((labels[nearest] == labels).sum())

    return shared if count_correct(shared) > count_correct(per_feature) else per_feature


def _fit_per_feature_scaling(X: Float64Array) -> InputScaling:
    """Winsorize 1% at each end first, so that one outlier does not compress a feature."""
    low, high = np.quantile(X, [0.01, 0.99], axis=0, method="nearest")
    winsorized = np.where(low < high, X.clip(low, high), X)
    stds = _compute_stds(winsorized)
    return InputScaling(winsorized.mean(axis=0), np.where(stds > 0, stds, 1.0), is_shared=False)


def _compute_stds(X: Float64Array) -> Float64Array:
    """Return each feature's standard deviation, without overflow or underflow in the squares."""
    magnitudes = np.maximum(np.abs(X).max(axis=0), np.finfo(np.float64).tiny)
    return (X / magnitudes).std(axis=0) * magnitudes
