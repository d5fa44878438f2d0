"""Selection of the training rows and features that stand in for future rows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array
from nearkin.estimators.anomaly.continuation import MIN_CONTINUING_ROWS, CounterCandidates
from nearkin.estimators.splitting import find_duplicate_groups
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic_filter import MonotonicFilter, fit_monotonic_filter

# A row with this many copies is a recurring state, such as an idle machine, and must stay normal.
_MIN_RECURRING_FRACTION = 0.005
_MIN_RECURRING_SIZE_RATIO = 5  # To the median size of a group of copies.
_RECENT_FRACTION = 0.03
_CENTRAL_QUANTILES = (0.1, 0.9)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The mapping from raw columns to the unscaled features that a detector uses."""

    encoder: FrameEncoder
    monotonic_filter: MonotonicFilter | None

    @property
    def roles(self) -> NDArray[np.str_]:
        roles = self.encoder.roles_
        if self.monotonic_filter is None:
            return roles
        return roles[self.monotonic_filter.feature_indices]

    @property
    def monotonic_indices(self) -> list[int]:
        """The indices of the columns that only grow."""
        if self.monotonic_filter is None:
            return []
        return self.monotonic_filter.column_indices.tolist()

    def get_timestamps(self, raw_columns: RawColumns) -> Float64Array | None:
        """Return the raw values of the first date or epoch time, or else of the first counter."""
        if self.monotonic_filter is None or not len(self.monotonic_filter.bounded_indices):
            return None
        bounded_features = self.monotonic_filter.feature_indices[
            self.monotonic_filter.bounded_indices
        ]
        # Only a time has a lower bound and no upper bound. Raw values are the first features.
        is_time = np.isinf(self.monotonic_filter.upper_bounds)
        is_time &= np.isfinite(self.monotonic_filter.lower_bounds)
        return raw_columns.numeric_values[:, bounded_features[is_time.argmax()]]

    def compute_features(self, raw_columns: RawColumns) -> Float64Array:
        """Return the features, shape (n_rows, len(roles))."""
        features = self.encoder.encode_columns(raw_columns)
        if self.monotonic_filter is None:
            return features
        return self.monotonic_filter.filter_features(features)

    def sum_by_column(self, feature_values: Float64Array) -> Float64Array:
        """Sum by source column, from (n_rows, len(roles)) to (n_rows, n_columns)."""
        if self.monotonic_filter is None:
            return self.encoder.sum_by_column(feature_values)
        unfiltered = np.zeros((len(feature_values), self.monotonic_filter.n_features))
        unfiltered[:, self.monotonic_filter.feature_indices] = feature_values
        return self.encoder.sum_by_column(unfiltered)


class TrainingFeatures(NamedTuple):
    """The rows that new rows are compared with, and their features."""

    feature_map: FeatureMap
    features: Float64Array
    row_ids: Int64Array  # The training row of each row of `features`.
    is_distinct: BoolArray  # True for one row of each group of copies. Only these calibrate.


def select_training_set(
    encoder: FrameEncoder, raw_columns: RawColumns, known_indices: Collection[int] = ()
) -> TrainingFeatures:
    """Select the features for new rows, and remove the copies among the training rows.

    A row that is scored against its own copies seems more normal than any new row can.
    `known_indices` are the columns that are known to grow.
    """
    monotonic_filter = fit_monotonic_filter(encoder, raw_columns, known_indices=known_indices)
    feature_map = FeatureMap(encoder, monotonic_filter)
    group_ids = _find_copies(feature_map, raw_columns)
    if group_ids is None or not group_ids.any():
        features = feature_map.compute_features(raw_columns)
        row_count = len(features)
        return TrainingFeatures(
            feature_map, features, np.arange(row_count), np.ones(row_count, bool)
        )
    # Copies may differ in their dates, and the first copies may not cover the calendar cycles.
    shuffled_rows = np.random.default_rng(0).permutation(len(group_ids))
    is_distinct = np.zeros(len(group_ids), bool)
    is_distinct[shuffled_rows[np.unique(group_ids[shuffled_rows], return_index=True)[1]]] = True
    is_recurring = _is_recurring(group_ids)
    row_ids = np.flatnonzero(is_distinct | is_recurring)
    original_positions = np.where(is_recurring[row_ids], row_ids, group_ids[row_ids])
    row_ids = row_ids[np.argsort(original_positions)]
    selected_rows = raw_columns.take_rows(row_ids)
    encoder = encoder.refit(selected_rows)
    # A table that was appended to itself shows its counters only now.
    known_indices = list_counter_columns(feature_map)
    monotonic_filter = fit_monotonic_filter(encoder, selected_rows, known_indices=known_indices)
    feature_map = FeatureMap(encoder, monotonic_filter)
    features = feature_map.compute_features(selected_rows)
    return TrainingFeatures(feature_map, features, row_ids, is_distinct[row_ids])


def find_advancing_columns(
    feature_map: FeatureMap, raw_columns: RawColumns, added_count: int
) -> list[int]:
    """Return the counters and labels that recent rows advance. The last `added_count` are new.

    Adding rows can hide a column's order, as when the first rows were sorted newest first. It can
    also reveal a counter that was shuffled.
    """
    columns = list(feature_map.encoder.iter_columns(raw_columns))
    recent_count = 1 + int(_RECENT_FRACTION * raw_columns.n_rows)
    advancing_indices = []
    for column_index in list_counter_columns(feature_map):
        column, values = columns[column_index]
        if column.is_numeric:
            values = values[~np.isnan(values)]
            low, high = np.quantile(values, _CENTRAL_QUANTILES)
            is_advancing = not low < np.median(values[-recent_count:]) < high
        else:
            is_advancing = set(values[-recent_count:]).isdisjoint(values[: len(values) // 2])
        if is_advancing:
            advancing_indices.append(column_index)
    later_count = max(added_count, recent_count, MIN_CONTINUING_ROWS)
    if later_count < raw_columns.n_rows:
        earlier_rows = raw_columns.take_rows(slice(-later_count))
        candidates = CounterCandidates(feature_map.encoder, earlier_rows, advancing_indices)
        later_rows = raw_columns.take_rows(slice(-later_count, None))
        advancing_indices += candidates.find_continued_columns(later_rows)
    return advancing_indices


def _is_recurring(group_ids: Int64Array) -> BoolArray:
    """Return whether each row is in a group that is far larger than the other groups."""
    group_sizes = np.bincount(group_ids)
    min_size = max(
        _MIN_RECURRING_FRACTION * len(group_ids),
        _MIN_RECURRING_SIZE_RATIO * float(np.median(group_sizes[group_sizes > 0])),
    )
    return group_sizes[group_ids] >= min_size


def list_counter_columns(feature_map: FeatureMap) -> list[int]:
    """Return the indices of the monotonic columns that are numbers or labels."""
    columns = feature_map.encoder.columns_
    return [
        index
        for index in feature_map.monotonic_indices
        if columns[index].kind in ("number", "categorical")
    ]


def _find_copies(feature_map: FeatureMap, raw_columns: RawColumns) -> Int64Array | None:
    """Group the copies. They may differ in their identifiers, timestamps and counters."""
    columns = feature_map.encoder.columns_
    is_numeric = np.array([column.is_numeric for column in columns])
    is_compared = np.array([column.is_used for column in columns])
    is_compared[feature_map.monotonic_indices] = False
    if not is_compared.any():  # The table has only dates and counters.
        is_compared = is_numeric
    numeric_values = raw_columns.numeric_values
    text_values = raw_columns.text_values
    if not is_compared[is_numeric].all():
        numeric_values = numeric_values[:, is_compared[is_numeric]]
    numeric_values = feature_map.encoder.append_checksums(numeric_values, raw_columns)
    return find_duplicate_groups(numeric_values, text_values[:, is_compared[~is_numeric]])
