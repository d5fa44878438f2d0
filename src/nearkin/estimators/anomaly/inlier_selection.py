"""Exclusion of the training rows that may be anomalies, which would mask similar anomalies."""

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from nearkin.estimators.anomaly.scaling import AsinhScaling
from nearkin.estimators.anomaly.scorers import (
    KTH_DISTANCE_SAMPLE_SIZE,
    KthDistanceScorer,
    sample_rows,
)
from nearkin.search.index import Index

_TRIMMED_FRACTION = 0.05
_MIN_INLIER_CLUSTER_FRACTION = 0.025
_CONNECTIVITY_NEIGHBORS = 10  # An inlier connects the rows within its distance to this neighbor.
_MIN_TAIL_LENGTH = 3  # In multiples of the mean distance between adjacent rows of the tails.


def select_inliers(
    features: Float64Array, roles: NDArray[np.str_], n_jobs: int | None
) -> BoolArray:
    """Return the mask of the rows that are retained as normal, shape (n_samples,)."""
    n_samples = len(features)
    # Tail weights would hide an extreme value here, because it lowers its own feature's weight.
    scaling = AsinhScaling.from_inliers(
        features, np.ones(n_samples, bool), roles, downweight_heavy_tails=False
    )
    points = scaling.scale_features(features)
    sampled_rows = sample_rows(n_samples, KTH_DISTANCE_SAMPLE_SIZE)
    index = Index(points[sampled_rows], n_jobs=n_jobs)
    scorer = KthDistanceScorer.from_index(index, _MIN_INLIER_CLUSTER_FRACTION)
    scores = scorer.compute_scores(points)
    inlier_mask = scores <= np.quantile(scores, 1 - _TRIMMED_FRACTION, method="higher")
    if not inlier_mask.all():
        inlier_mask[_find_connected_tails(points, inlier_mask, sampled_rows, index)] = True
    return inlier_mask


def _find_connected_tails(
    points: Float32Array, core_mask: BoolArray, sampled_rows: Int64Array, index: Index
) -> Int64Array:
    """Return the trimmed rows that are connected to the core, if they extend far from it.

    Where data lies along a line, its trimmed ends would score far above the other rows, and raise
    the threshold above every anomaly near the line. `index` holds `points[sampled_rows]`.
    """
    trimmed_rows = np.flatnonzero(~core_mask)
    distances, indices = index.search(points[trimmed_rows], 2 * _CONNECTIVITY_NEIGHBORS)
    reached = np.unique(indices)
    radii = np.empty(len(index))
    neighbors = index.search(index.points[reached], _CONNECTIVITY_NEIGHBORS, exclude=reached)
    radii[reached] = neighbors.distances[:, -1]
    is_within_radius = distances <= radii[indices]
    neighbor_rows = sampled_rows[indices]
    inlier_mask = core_mask.copy()
    while True:
        is_connected = (is_within_radius & inlier_mask[neighbor_rows]).any(axis=1)
        if not (is_connected & ~inlier_mask[trimmed_rows]).any():
            break
        inlier_mask[trimmed_rows] = is_connected
    tail_rows = trimmed_rows[is_connected]
    if len(tail_rows) == 0:
        return tail_rows
    core_index = Index(points[sampled_rows[core_mask[sampled_rows]]], n_jobs=index.n_jobs)
    tail_length = core_index.search(points[tail_rows], 1).distances.mean()
    mean_spacing = distances[is_connected, 1].mean()
    return tail_rows if tail_length > _MIN_TAIL_LENGTH * mean_spacing else tail_rows[:0]
