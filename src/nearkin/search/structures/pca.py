"""The principal axes of a sample of rows, and the projection of rows onto them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.locks import ForkSafeLock
from nearkin.core.parallel import limit_blas_threads, map_slices, resolve_thread_count
from nearkin.kernels.distance import DenseRows
from nearkin.search.coordinates import (
    compute_coordinate_scale,
    estimate_center_and_extent,
    sample_coordinates,
    take_coordinates,
)

SAMPLES_PER_AXIS = 12
SUBSPACE_ITERATIONS = 3
MAX_EXPLICIT_FEATURES_PER_AXIS = 8
RELATIVE_SHIFT = 1e-5
MAX_CENTER_SAMPLES = 127
# In scaled coordinates, where most are below 1. Outliers are clipped, so that they bias no axis.
MAX_SAMPLE_COORDINATE = 4.0
MAX_PROJECTED_COORDINATE = 2.0**40
PROJECTION_BATCH_VALUES = 2**16  # A batch of rows stays in the L2 cache.

_BLAS_LOCK = ForkSafeLock()


@contextmanager
def use_one_blas_thread() -> Iterator[None]:
    """Limit BLAS. The limit is global, so overlapping searches could restore each other's."""
    with _BLAS_LOCK, limit_blas_threads(1):
        yield


@dataclass(frozen=True)
class PrincipalAxes:
    """Projects the coordinates x to `(x - center) * coordinate_scale @ axes`."""

    center: Float64Array  # (n_features,)
    coordinate_scale: float  # A power of two.
    axes: Float32Array  # (n_features, axis_count): orthonormal columns, by decreasing variance.
    variance_ratios: Float64Array  # (axis_count,): each axis's fraction of the sample's variance.

    @classmethod
    def fit(cls, rows: DenseRows, row_ids: Int64Array, axis_count: int) -> Self:
        """Fit `axis_count` axes, at most n_features, to a sample by subspace iteration."""
        sample = sample_coordinates(rows, row_ids, SAMPLES_PER_AXIS * axis_count).values
        center, scale, points = scale_sample(sample)
        points -= points.mean(axis=0)
        n_features = len(center)
        total_variance = float(np.vecdot(points, points).sum()) or 1.0
        with use_one_blas_thread():
            # With many features, forming the covariance costs more than it saves.
            is_explicit = n_features <= MAX_EXPLICIT_FEATURES_PER_AXIS * axis_count
            factors = [points.T @ points] if is_explicit else [points.T, points]
            axes = _orthonormalize(
                np.random.default_rng(0).standard_normal((n_features, axis_count))
            )
            for _ in range(SUBSPACE_ITERATIONS):
                # The shift keeps the axes independent, whatever the rank of the sample.
                shifted = _multiply(factors, axes) / total_variance + RELATIVE_SHIFT * axes
                axes = _orthonormalize(shifted.astype(np.float64))
            variances, rotation = np.linalg.eigh(axes.T @ _multiply(factors, axes))
            axes = axes @ rotation[:, ::-1]
        return cls(center, scale, axes, variances[::-1].astype(np.float64) / total_variance)

    def truncate(self, axis_count: int) -> Self:
        """Return the first `axis_count` axes."""
        axes = np.ascontiguousarray(self.axes[:, :axis_count])
        return replace(self, axes=axes, variance_ratios=self.variance_ratios[:axis_count])

    def center_coordinates(self, coordinates: Float64Array) -> Float32Array:
        """Return `(coordinates - center) * coordinate_scale`, clipped to finite values."""
        scale = self.coordinate_scale
        return _center_coordinates(coordinates, self.center, scale, MAX_PROJECTED_COORDINATE)

    def project_coordinates(self, coordinates: Float64Array) -> Float32Array:
        """Return the projections of queries, shape (n_queries, axis_count). They are finite."""
        return self.center_coordinates(coordinates) @ self.axes

    def project_rows(
        self, rows: DenseRows, row_ids: Int64Array, n_jobs: int | None
    ) -> Float32Array:
        """Return the projections of the rows `row_ids`, shape (len(row_ids), axis_count)."""
        projected = np.empty((len(row_ids), self.axes.shape[1]), np.float32)

        def project_batch(batch: slice) -> None:
            coordinates = take_coordinates(rows, row_ids[batch]).values
            projected[batch] = self.project_coordinates(coordinates)

        batch_size = PROJECTION_BATCH_VALUES // len(self.center) + 1
        thread_count = resolve_thread_count(n_jobs)  # Before BLAS is limited, which None follows.
        with use_one_blas_thread():
            map_slices(project_batch, len(row_ids), thread_count, 4 * batch_size, batch_size)
        return projected


def estimate_fit_cycles(n_features: int, axis_count: int) -> float:
    """Estimate the cycles of `PrincipalAxes.fit`."""
    product_count = min(n_features / 2, 2 * (SUBSPACE_ITERATIONS + 1) * axis_count)
    sample_cycles = SAMPLES_PER_AXIS * axis_count * n_features * (8 + product_count / 14)
    return 2e6 + sample_cycles + axis_count**2 * (5 * axis_count + n_features)


def scale_sample(sample: Float64Array) -> tuple[Float64Array, float, Float32Array]:
    """Return a center, a scale, and the centered and scaled `sample` with its outliers clipped."""
    center, extent = estimate_center_and_extent(sample[:: -(-len(sample) // MAX_CENTER_SAMPLES)])
    scale = compute_coordinate_scale(extent)
    return center, scale, _center_coordinates(sample, center, scale, MAX_SAMPLE_COORDINATE)


def _multiply(factors: list[Float32Array], axes: Float32Array) -> Float32Array:
    return reduce(lambda product, factor: factor @ product, reversed(factors), axes)


def _orthonormalize(axes: Float64Array) -> Float32Array:
    """Return Q of the QR decomposition. Through Cholesky's, it takes a third of the time."""
    lower = np.linalg.cholesky(axes.T @ axes)
    return (axes @ np.linalg.inv(lower).T).astype(np.float32)


def _center_coordinates(
    coordinates: Float64Array, center: Float64Array, scale: float, limit: float
) -> Float32Array:
    centered = np.empty(coordinates.shape, np.float32)
    with np.errstate(over="ignore", under="ignore"):
        np.multiply(coordinates - center, scale, out=centered, casting="same_kind")
    return np.clip(centered, -limit, limit, out=centered)
