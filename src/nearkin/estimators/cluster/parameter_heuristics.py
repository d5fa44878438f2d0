"""Heuristics for DBSCAN's `min_samples` and `eps`, and the k-distance curve that they use."""

import numpy as np

from nearkin.core.array_types import Float64Array, NumericArray
from nearkin.search.index import Index
from nearkin.search.metrics import Metric

MAX_CURVE_POINTS = 5000
KNEE_MARGIN = 1.15  # At the knee itself, the sparser regions of a cluster are still disconnected.
CURVE_QUANTILE = 0.99  # Otherwise a few distant rows would determine the knee.


def compute_k_distance_curve(points: NumericArray, k: int, metric: Metric) -> Float64Array:
    """Return sampled rows' sorted distances to their k-th nearest row, counting the row itself."""
    sample_indices = np.random.default_rng(0).permutation(len(points))[:MAX_CURVE_POINTS]
    return np.sort(Index(points, metric).search(points[sample_indices], k).distances[:, -1])


def suggest_min_samples(points: NumericArray) -> int:
    """Return the conventional 2 * n_features, clipped for small and high-dimensional data."""
    n_samples, n_features = points.shape
    return max(2, min(max(2 * n_features, 10), 20, n_samples // 10))


def suggest_radius(points: NumericArray, min_samples: int, metric: Metric) -> float:
    """Return a radius slightly above the knee of the k-distance curve, for k = `min_samples`.

    The knee is the point of the curve that is farthest below its chord.
    """
    curve = compute_k_distance_curve(points, min(max(min_samples, 2), len(points)), metric)
    curve = curve[curve > 0]
    if not len(curve):  # All rows are in groups of duplicates, and each group is a cluster.
        return float(np.finfo(np.float64).tiny)
    curve = curve[: int(np.ceil(CURVE_QUANTILE * len(curve)))]
    depth_below_chord = np.linspace(curve[0], curve[-1], len(curve)) - curve
    knee_index = depth_below_chord.argmax() if depth_below_chord.max() > 0 else -1
    return KNEE_MARGIN * float(curve[knee_index])
