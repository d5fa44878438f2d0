"""The coordinates of stored rows, and robust estimates of their location and scale."""

import math

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.kernels.distance import NO_NORMS, Cosine, DenseRows, KernelMetric, SquaredEuclidean


def take_coordinates(rows: DenseRows, row_ids: slice | Int64Array) -> DenseRows:
    """Return the rows `row_ids` in the form of queries: float64, and normalized for cosine."""
    values = np.ascontiguousarray(rows.values[row_ids], np.float64)
    if len(rows.inverse_norms) == 0:
        return DenseRows(values, NO_NORMS)
    return DenseRows(values * rows.inverse_norms[row_ids, None], rows.inverse_norms[row_ids])


def sample_coordinates(rows: DenseRows, row_ids: Int64Array, max_size: int) -> DenseRows:
    """Return the coordinates of at most `max_size` evenly spaced rows of `row_ids`."""
    return take_coordinates(rows, row_ids[:: -(-len(row_ids) // max_size)])


def convert_to_radii(metric: KernelMetric, distances: Float64Array) -> Float64Array:
    """Return about the Euclidean distances between coordinates that `distances` stand for."""
    if isinstance(metric, Cosine):
        return np.sqrt(2 * distances)
    return np.sqrt(distances) if isinstance(metric, SquaredEuclidean) else distances


def estimate_center_and_extent(sample: Float64Array) -> tuple[Float64Array, float]:
    """Return the column medians, and the 90th percentile of the rows' L∞ distances from them."""
    center = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(sample - center).max(axis=1))
    deviations = deviations[deviations > 0]
    extent = float(deviations[len(deviations) * 9 // 10]) if len(deviations) else 1.0
    return center, min(max(extent, 2.0**-1000), 2.0**1000)


def compute_coordinate_scale(extent: float) -> float:
    """Return a factor that brings `extent` near 1. It is a power of two, so scaling is exact."""
    return math.ldexp(1, -math.frexp(extent)[1])
