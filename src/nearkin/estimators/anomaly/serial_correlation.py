"""The window of consecutive rows that resemble each other, as the readings of a slow sensor do.

A later row has no such neighbors among the training rows, so calibration must not use them.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import BoolArray, Float32Array, Float64Array, Int64Array

_MIN_ROW_COUNT = 100
_PROBE_COUNT = 512
_MAX_PROBED_FEATURES = 64
_MAX_WINDOW_FRACTION = 0.05
_MAX_WINDOW_RADIUS = 1024  # Bounds the neighbors that are searched for each calibration row.
# A table that is stacked by class also has similar rows in sequence, but no trend up to this lag.
_SHORT_LAG = 8
_LAG_MULTIPLIER = 7919  # A prime, so that consecutive probes have unrelated lags.
_MAX_INTERLEAVED_SERIES = 16
_MIN_Z_SCORE = 4
_MIN_CLOSER_FRACTION = 0.58
_DECORRELATED_DISTANCE_RATIO = 0.95
_MIN_SORTED_STEP_FRACTION = 0.99  # Below 1, because a second sort key restarts in each group.
_MIN_SORTED_STEP_COUNT = 10


class ExclusionWindow(NamedTuple):
    """Rows whose positions differ by at most `radius` are not independent."""

    positions: Int64Array  # Of each row, in time.
    radius: int


def find_exclusion_window(
    points: Float32Array, is_measured: BoolArray, timestamps: Float64Array | None
) -> ExclusionWindow | None:
    """Return the window in time or in row order, or None if consecutive rows are independent.

    `is_measured` masks the features of `points` that are not derived from a timestamp.
    """
    features = np.flatnonzero(is_measured)
    if len(points) < _MIN_ROW_COUNT or not len(features):
        return None
    features = features[:: math.ceil(len(features) / _MAX_PROBED_FEATURES)]
    values = points if len(features) == points.shape[1] else points.take(features, axis=1)
    max_radius = min(_MAX_WINDOW_RADIUS, int(_MAX_WINDOW_FRACTION * len(points)))
    if timestamps is not None:
        order = np.argsort(timestamps, stable=True)
        series = values[order]
        radius = max(
            _estimate_radius(series, max(max_radius, 2 * series_count), max_radius, series_count)
            for series_count in (1, _MAX_INTERLEAVED_SERIES)
        )
        if radius and not _has_sorted_feature(series, min_fraction=1):
            return ExclusionWindow(np.argsort(order), radius)
    radius = _estimate_radius(values, _SHORT_LAG, max_radius, series_count=1)
    if radius and not _has_sorted_feature(values, _MIN_SORTED_STEP_FRACTION):
        return ExclusionWindow(np.arange(len(points)), radius)
    return None


def _estimate_radius(series: Float32Array, test_lag: int, max_lag: int, series_count: int) -> int:
    """Return the lag at which distances stop growing, or 0 if they are no greater at `test_lag`.

    A row is compared with the nearest of `series_count` consecutive rows, which finds its own
    series among interleaved ones.
    """
    row_count = len(series) - 2 * max(test_lag, max_lag) - series_count
    probe_count = min(_PROBE_COUNT, row_count)
    rows = np.arange(probe_count) * row_count // probe_count
    probes = series[rows, None]

    def compute_distances(lags: int | Int64Array) -> Float32Array:
        differences = series[(rows + lags)[:, None] + np.arange(series_count)] - probes
        return np.sqrt(np.einsum("ijk,ijk->ij", differences, differences).min(axis=1))

    def sample_lags(lag: int) -> Int64Array:
        """Return lags up to twice `lag`, because one lag may be the period of the series."""
        return lag + np.arange(probe_count) * _LAG_MULTIPLIER % lag

    signs = np.sign(compute_distances(sample_lags(test_lag)) - compute_distances(1))
    sign_sum = signs.sum()
    untied_count = np.count_nonzero(signs)
    is_significant = sign_sum > max(
        _MIN_Z_SCORE * math.sqrt(untied_count), (2 * _MIN_CLOSER_FRACTION - 1) * probe_count
    )
    if not is_significant:
        return 0
    min_distance = _DECORRELATED_DISTANCE_RATIO * compute_distances(sample_lags(max_lag)).mean()
    lag = series_count
    while lag < max_lag and compute_distances(lag).mean() < min_distance:
        lag *= 2
    return min(lag, max_lag)


def _has_sorted_feature(series: Float32Array, min_fraction: float) -> bool:
    """Return whether the rows are sorted by a measurement, so that their order is not time."""
    increase_counts = (series[1:] > series[:-1]).sum(axis=0)
    decrease_counts = (series[1:] < series[:-1]).sum(axis=0)
    min_counts = min_fraction * (increase_counts + decrease_counts)
    step_counts = np.maximum(increase_counts, decrease_counts)
    return bool((step_counts >= np.maximum(min_counts, _MIN_SORTED_STEP_COUNT)).any())
