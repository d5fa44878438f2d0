"""Detection of counters from later rows.

Shuffled, a cumulative sum is a uniform random sample, so the training rows cannot tell it from a
bounded measurement. Later rows can: they continue it, beyond its range and at its spacing. They
continue a batch label with runs of new levels, each about as long as a training level.
"""

from collections.abc import Collection

import numpy as np

from nearkin.core.array_types import Float64Array, ObjectArray
from nearkin.estimators.anomaly.scorers import sample_rows
from nearkin.preprocessing.column_encoders import CategoricalEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic import has_thin_upper_tail

MIN_CONTINUING_ROWS = 10
_MIN_CONTINUING_FRACTION = 0.1
_MIN_RUN_COUNT = 3
_MIN_ROWS_IN_RUNS = 30
_RANGE_SAMPLE_SIZE = 256
_MAX_EDGE_MARGIN = 0.1  # Beyond the 99th percentile by this fraction of the span is an outlier.
_EDGE_SPACING_COUNT = 50
_MIN_MONOTONIC_STEP_FRACTION = 0.85
_MAX_ORDERED_SPACING_RATIO = 10
# Later rows in no order are weaker evidence. Nearly all must continue the column, with no gap.
_MIN_UNORDERED_FRACTION = 0.9
_MAX_UNORDERED_SPACING_RATIO = 4
_MAX_GAP_IN_SPACINGS = 20
_LABEL_PROBE_SIZE = 32
_MIN_UNSEEN_FRACTION = 0.5
_MAX_RUNS_PER_LEVEL = 1.25
_MAX_SMOOTH_STEP = 0.1  # The median step over the span. It is 0.29 in a shuffled uniform sample.


class CounterCandidates:
    """The columns of a training table that later rows may reveal as counters."""

    def __init__(
        self, encoder: FrameEncoder, raw_columns: RawColumns, monotonic_indices: Collection[int]
    ) -> None:
        columns = encoder.columns_
        self._column_indices = [index for index, column in enumerate(columns) if column.is_numeric]
        self._training_values = raw_columns.numeric_values
        # A date orders the rows, so a counter beside it is already known.
        has_dates = any(column.kind == "date" for column in columns)
        self._is_candidate = np.array(
            [
                columns[index].kind == "number" and index not in monotonic_indices and not has_dates
                for index in self._column_indices
            ],
            bool,
        )
        self._encoder = encoder
        self._label_indices = [
            index
            for index, column in enumerate(columns)
            if column.level_count > 1 and index not in monotonic_indices and not has_dates
        ]
        sample = self._training_values[sample_rows(raw_columns.n_rows, _RANGE_SAMPLE_SIZE)]
        sample.sort(axis=0)
        last_rows = np.maximum((~np.isnan(sample)).sum(axis=0) - 1, 0)
        # One rank from each end, and more in a large sample, so that outliers do not set the range.
        margins = -(-last_rows // 100)
        self._lows, self._highs = np.take_along_axis(
            sample, np.array([margins, last_rows - margins]), axis=0
        )

    def find_continued_columns(self, later_rows: RawColumns) -> list[int]:
        """Return the indices of the columns that `later_rows` continue, upward or downward."""
        later_values = later_rows.numeric_values
        min_count = max(MIN_CONTINUING_ROWS, _MIN_CONTINUING_FRACTION * later_rows.n_rows)
        column_indices = set()
        beyond_counts = ((later_values > self._highs) | (later_values < self._lows)).sum(axis=0)
        for position in np.nonzero(self._is_candidate & (beyond_counts >= min_count))[0]:
            values = later_values[:, position]
            sign = 1 if 2 * np.sum(values > self._highs[position]) > beyond_counts[position] else -1
            with np.errstate(all="ignore"):  # The difference of extreme values may overflow.
                if _is_continued(sign * self._training_values[:, position], sign * values):
                    column_indices.add(self._column_indices[position])
        if self._label_indices:
            pairs = list(self._encoder.iter_columns(later_rows))
            for index in self._label_indices:
                column, texts = pairs[index]
                if isinstance(column, CategoricalEncoder) and _is_label_continued(column, texts):
                    column_indices.add(index)
        return sorted(column_indices)


def _is_label_continued(column: CategoricalEncoder, later_texts: ObjectArray) -> bool:
    """Return whether most of `later_texts` are runs of new levels, as batch labels are."""
    # Most calls end here, at a cost that does not grow with the rows.
    probe = later_texts[:: 1 + len(later_texts) // _LABEL_PROBE_SIZE]
    if column.find_unrepresented_values(probe).mean() < _MIN_UNSEEN_FRACTION:
        return False
    unseen = later_texts[column.find_unrepresented_values(later_texts)]
    run_starts = np.flatnonzero(np.r_[True, unseen[1:] != unseen[:-1]])
    run_length = np.quantile(np.diff(run_starts, append=len(unseen)), 0.5, method="higher")
    length_ratio = run_length / np.median(column.level_counts)
    return bool(
        1 < len(run_starts) <= _MAX_RUNS_PER_LEVEL * len(set(unseen))
        and run_length > 1
        and 1 / _MAX_UNORDERED_SPACING_RATIO <= length_ratio <= _MAX_UNORDERED_SPACING_RATIO
    )


def _is_continued(training_values: Float64Array, later_values: Float64Array) -> bool:
    """Return whether `later_values` continue `training_values` upward, as a counter would."""
    training_values = training_values[~np.isnan(training_values)]
    later_values = later_values[~np.isnan(later_values)]
    low, high = np.quantile(training_values, [0.01, 0.99], method="nearest")
    training_values = training_values[training_values <= high + _MAX_EDGE_MARGIN * (high - low)]
    levels, level_counts = np.unique(training_values, return_counts=True)
    continuation = later_values[later_values > levels[-1]]
    new_levels = np.unique(continuation)
    # A few values may be in order by chance, unless they are long runs.
    has_runs = len(new_levels) >= _MIN_RUN_COUNT and len(continuation) >= _MIN_ROWS_IN_RUNS
    if len(new_levels) < MIN_CONTINUING_ROWS and not has_runs:
        return False
    is_smooth = np.median(np.abs(np.diff(training_values))) < _MAX_SMOOTH_STEP * (high - low)
    is_measurement = (
        len(levels) < 2
        or has_thin_upper_tail(training_values)
        or 3 * level_counts[-2] < np.median(level_counts)  # The tail of a few integers.
        or (is_smooth and not _is_monotonic(training_values))  # A series that rises and falls.
    )
    if is_measurement:
        return False
    spacings = np.diff(levels[-_EDGE_SPACING_COUNT:])
    spacing_ratio = np.median(np.diff(new_levels[:_EDGE_SPACING_COUNT])) / np.median(spacings)
    if _is_monotonic(continuation):
        return bool(spacing_ratio <= _MAX_ORDERED_SPACING_RATIO)
    return bool(
        len(continuation) >= _MIN_UNORDERED_FRACTION * len(later_values)
        and 1 / _MAX_UNORDERED_SPACING_RATIO <= spacing_ratio <= _MAX_UNORDERED_SPACING_RATIO
        and new_levels[0] - levels[-1] <= _MAX_GAP_IN_SPACINGS * spacings.mean()
    )


def _is_monotonic(values: Float64Array) -> bool:
    """Return whether nearly all steps have one direction. The newest row may be first."""
    signs = np.sign(np.diff(values))
    step_count = max(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0))
    return bool(step_count >= _MIN_MONOTONIC_STEP_FRACTION * np.count_nonzero(signs))
