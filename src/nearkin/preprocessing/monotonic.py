"""Detection of the columns that only grow, such as timestamps, counters and batch labels.

Later rows lie outside the training range of such a column, so a distance that includes it cannot
be calibrated on the training rows.
"""

import calendar
import math
import re
import string
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearkin.core.array_types import BoolArray, Float64Array, Int64Array, ObjectArray
from nearkin.preprocessing.column_encoders import CategoricalEncoder, ColumnEncoder
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.row_counters import CALENDAR_CYCLE_LENGTHS, is_evenly_spaced

_MIN_ROW_COUNT = 12  # Fewer rows may be in order by chance.
_PROBE_SIZE = 33  # Every column is tested on this many rows, and few pass to a full test.
_MAX_REVERSED_STEP_FRACTION = 0.15
_MIN_RANK_CORRELATION = 0.95
_MAX_ORDERING_COLUMNS = 3
_MAX_GROUPING_COLUMNS = 4  # Of each of the types number and categorical.
_SPAN_QUANTILES = (0.01, 0.99)  # The span ignores the few anomalies among the training rows.

# A sorted measurement thins out toward its maximum, where a counter keeps its increments.
_MIN_TAIL_SPACING_RATIO = 3
_MIN_COUNTER_LENGTH = 50
_MIN_COUNTER_DISTINCT_FRACTION = 0.2
_MIN_SHUFFLED_COUNTER_DISTINCT_FRACTION = 0.9
_MIN_EXPECTED_SKIP_COUNT = 10
_SPACING_PROBE_SIZE = 256
_MAX_PROBED_SPACING_VARIATION = 0.87
_MAX_QUARTILE_WIDTH_RATIO = 1.6
_ROWS_PER_BIN = 10
_CUMULATIVE_NAME = re.compile(r"(?i)cumul|cumsum|elapsed|odometer|uptime|(?<![a-z])counter")
# How far a normal value may lie beyond the training range, in multiples of that range.
_COUNTER_HORIZON = 1000
_AMBIGUOUS_HORIZON = 20  # For a column that may also be a sorted measurement without tails.

_EPOCH_SECONDS_RANGE = (1e9, 2.2e9)  # The years 2001 to 2039.
_EPOCH_UNITS = (1, 1e3, 1e6, 1e9)
_YEAR_RANGE = (1900, 2100)
# Within a group, a position in a calendar cycle increases too, but later rows repeat its values.
_MAX_SHORT_CYCLE_LENGTH = 60

_MIN_SERIAL_LEVELS = 3
_MIN_ARBITRARY_LEVELS = 8  # Fewer contiguous levels may be a table that is sorted by an attribute.
_MIN_CONTIGUITY = 0.9
_MAX_RUNS_PER_LEVEL = 1.25
_MAX_LEVEL_FRACTION = 0.8
_MIN_ATTRIBUTE_EXPLAINED_VARIANCE = 0.5
_LABEL_SAMPLE_SIZE = 20
_MONTH_PATTERN = "|".join(f"{month.name[:3]}[a-z]*" for month in calendar.Month)
_YEAR_PATTERN = r"(?:fy ?)?(?:19|20)\d\d"
_SUBPERIOD_PATTERN = rf"(?:[qhwmp]\d\d?|\d\d?|{_MONTH_PATTERN})"
_DATED_LABEL = re.compile(
    rf"{_YEAR_PATTERN}[-_/. ]?{_SUBPERIOD_PATTERN}|{_SUBPERIOD_PATTERN}[-_/. ]{_YEAR_PATTERN}",
    re.IGNORECASE,
)
_MONTH_LABEL = re.compile(_MONTH_PATTERN, re.IGNORECASE)
_NUMBERED_LABEL = re.compile(r"\d$")
_SERIAL_LABEL = re.compile(r"\d|(?:^|[\W_])[A-Za-z]$")


class MonotonicColumn(NamedTuple):
    """A column that only grows, and the raw values outside which it is anomalous even so."""

    column_index: int
    lower_bound: float = -math.inf
    upper_bound: float = math.inf


def find_monotonic_columns(
    encoder: FrameEncoder,
    raw_columns: RawColumns,
    *,
    expects_later_rows: bool = True,
    known_indices: Collection[int] = (),
) -> list[MonotonicColumn]:
    """Find the date columns, and the number and categorical columns that only grow or shrink.

    Parameters
    ----------
    encoder : FrameEncoder
        The encoder that was fitted on `raw_columns`.
    raw_columns : RawColumns
        All training rows, in their original order.
    expects_later_rows : bool, default=True
        If False, only these rows will be scored. The bounds are then tight, and a column that may
        be a measurement is not listed.
    known_indices : collection of int, default=()
        Number and categorical columns that are known to grow, in whatever order the rows are.

    Returns
    -------
    list of MonotonicColumn
        In column order. Empty if the table has no dates and no other column varies, because those
        columns are then the measurements.
    """
    columns = encoder.columns_
    numeric_indices = [index for index, column in enumerate(columns) if column.is_numeric]
    text_indices = [index for index, column in enumerate(columns) if not column.is_numeric]
    numeric_columns = [columns[index] for index in numeric_indices]
    text_columns = [columns[index] for index in text_indices]
    finder = _MonotonicFinder(numeric_columns, text_columns, raw_columns, expects_later_rows)
    with np.errstate(all="ignore"):  # The difference of two extreme values may overflow.
        finder.find_number_columns(
            np.flatnonzero([i in known_indices for i in numeric_indices]).tolist()
        )
        label_positions = {*finder.find_label_columns()}
    label_positions.update(np.flatnonzero([i in known_indices for i in text_indices]).tolist())
    bounds = finder.bounds
    if not (bounds or label_positions) or not finder.has_other_information(label_positions):
        return []
    return sorted(
        [MonotonicColumn(numeric_indices[position], *bounds[position]) for position in bounds]
        + [MonotonicColumn(text_indices[position]) for position in label_positions]
    )


class _MonotonicFinder:
    """The search over one table. A position is a column of one array of `RawColumns`."""

    def __init__(
        self,
        numeric_columns: Sequence[ColumnEncoder],
        text_columns: Sequence[ColumnEncoder],
        raw_columns: RawColumns,
        expects_later_rows: bool,
    ) -> None:
        self._numbers = raw_columns.numeric_values
        self._texts = raw_columns.text_values
        self._column_types = np.array([column.kind for column in numeric_columns], dtype=str)
        self._is_number = self._column_types == "number"
        self._names = [column.name for column in numeric_columns]
        self._time_position: int | None = None
        self._categorical_columns = {
            position: column
            for position, column in enumerate(text_columns)
            if isinstance(column, CategoricalEncoder)
        }
        self._expects_later_rows = expects_later_rows
        self._row_orders = [np.arange(raw_columns.n_rows)]
        self.bounds: dict[int, tuple[float, float]] = {}  # By numeric position.

    def find_number_columns(self, known_positions: Sequence[int]) -> None:
        """Fill `bounds`."""
        for position in np.flatnonzero(self._column_types == "date").tolist():
            self._add_timestamps(position)
        if len(self._numbers) < _MIN_ROW_COUNT:
            return
        self._find_by_values()
        is_candidate = self._is_number | (self._column_types == "time")
        for rows in self._row_orders:
            for position in self._probe_order(rows, is_candidate):
                self._add_if_monotonic(position, [rows])
            for group_labels in self._iter_group_labels():
                self._find_within_groups(rows, group_labels)
        for position in set(known_positions) - self.bounds.keys():
            self._add_bounds(position, _COUNTER_HORIZON, _COUNTER_HORIZON)

    def find_label_columns(self) -> list[int]:
        """Return the positions of the categorical columns whose levels only advance."""
        return [
            position
            for position, column in self._categorical_columns.items()
            if self._is_advancing_label(column, self._texts[:, position])
        ]

    def has_other_information(self, label_positions: Collection[int]) -> bool:
        """Return whether the table has dates, or a column that varies and is not monotonic."""
        if (self._column_types == "date").any():
            return True
        has_levels = any(
            column.level_count > 1 and position not in label_positions
            for position, column in self._categorical_columns.items()
        )
        return has_levels or any(
            np.fmin.reduce(values) < np.fmax.reduce(values) for values in self._iter_measurements()
        )

    def _iter_measurements(self) -> Iterator[Float64Array]:
        for position, values in enumerate(self._numbers.T):
            if position not in self.bounds:
                yield values

    def _add_bounds(self, position: int, lower_horizon: float, upper_horizon: float) -> None:
        """Record the column's bounds, each a multiple of its span beyond its range."""
        if self._column_types[position] == "time":  # A time of day restarts at midnight.
            self.bounds[position] = (-math.inf, math.inf)
            return
        values = self._numbers[:, position]
        low, high = np.nanquantile(values, _SPAN_QUANTILES, method="nearest").tolist()
        span = high - low
        if not self._expects_later_rows:
            lower_horizon = upper_horizon = 1
        upper_bound = high + upper_horizon * span if upper_horizon < math.inf else math.inf
        self.bounds[position] = (low - lower_horizon * span, upper_bound)

    def _add_counter(self, position: int, horizon: float, rows: Int64Array) -> None:
        """Record a column that may advance by `horizon` spans, and is monotonic within `rows`."""
        # Without a time, rising values may be a countdown with the newest rows first.
        lower_horizon = min(horizon, _AMBIGUOUS_HORIZON)
        values = self._numbers[rows, position]
        if self._time_position is not None:
            chronological = values[
                np.argsort(self._numbers[rows, self._time_position], stable=True)
            ]
            if _compute_order_correlation(_drop_missing(chronological)) >= _MIN_RANK_CORRELATION:
                self._add_bounds(position, 1, horizon)
                return
        if _compute_order_correlation(_drop_missing(values)) <= -_MIN_RANK_CORRELATION:
            lower_horizon = horizon
        self._add_bounds(position, lower_horizon, horizon)

    def _add_row_order(self, values: Float64Array) -> None:
        """Test the other columns in the order of `values` too, which undoes a shuffle."""
        if len(self._row_orders) <= _MAX_ORDERING_COLUMNS and not (values[1:] >= values[:-1]).all():
            self._row_orders.append(np.argsort(values, stable=True))

    def _add_timestamps(self, position: int) -> None:
        values = self._numbers[:, position]
        # Dates of birth, for example, are a measurement, but newer rows may still have later ones.
        if self._expects_later_rows or not has_thin_upper_tail(_drop_missing(values)):
            if self._time_position is None:
                self._time_position = position
            self._add_bounds(position, 1, math.inf)
            self._add_row_order(values)

    def _find_by_values(self) -> None:
        """Find the encoded dates and the serial numbers, which are recognizable in any order."""
        probe = self._numbers[_select_probe_rows(self._row_orders[0])]
        is_integer = (probe == np.floor(probe)).sum(axis=0) > 0.9 * len(probe)
        probe = np.sort(probe, axis=0)
        medians = probe[len(probe) // 2]
        is_distinct = (probe[1:] > probe[:-1]).mean(axis=0) > 0.8
        is_candidate = is_integer & (is_distinct | (medians >= 100 * _YEAR_RANGE[0]))
        is_candidate |= medians >= _EPOCH_SECONDS_RANGE[0]
        for position in np.flatnonzero(is_candidate & self._is_number).tolist():
            values = _drop_missing(self._numbers[:, position])
            if _is_epoch_time(values) or _is_date_code(values):
                self._add_timestamps(position)
            elif is_integer[position] and (
                is_evenly_spaced(values, _MIN_SHUFFLED_COUNTER_DISTINCT_FRACTION)
                or _is_consecutive(values)
            ):
                self._add_counter(position, _COUNTER_HORIZON, self._row_orders[0])
                self._add_row_order(self._numbers[:, position])
        if self._expects_later_rows:
            self._find_fractional_counters(np.flatnonzero(is_distinct & self._is_number))

    def _find_fractional_counters(self, positions: Int64Array) -> None:
        """Find the shuffled counters that their even spacing or their name gives away."""
        sorted_values = self._numbers.T[positions]
        sorted_values.sort()
        spacings = np.diff(sorted_values[:, len(self._numbers) // 8 :][:, :_SPACING_PROBE_SIZE])
        is_uneven = spacings.std(axis=1) > _MAX_PROBED_SPACING_VARIATION * spacings.mean(axis=1)
        for position, is_ruled_out in zip(positions.tolist(), is_uneven.tolist(), strict=True):
            is_named = _CUMULATIVE_NAME.search(self._names[position]) is not None
            if position in self.bounds or (is_ruled_out and not is_named):
                continue
            values = _drop_missing(self._numbers[:, position])
            if (is_named and not has_thin_upper_tail(values)) or (
                is_evenly_spaced(values, _MIN_SHUFFLED_COUNTER_DISTINCT_FRACTION)
                and _has_even_quartiles(values)
                and not self._is_independent_variable(position)
            ):
                self._add_counter(position, _COUNTER_HORIZON, self._row_orders[0])
                self._add_row_order(self._numbers[:, position])

    def _is_independent_variable(self, position: int) -> bool:
        """Return whether another measurement is a function of the column, as along a curve."""
        rows = np.argsort(self._numbers[:, position], stable=True)
        return self._explains_measurement(np.arange(len(rows)) // _ROWS_PER_BIN, position, rows)

    def _probe_order(self, rows: Int64Array, is_candidate: BoolArray) -> list[int]:
        """Return the new positions whose values have one direction over a few of `rows`."""
        probe = self._numbers[_select_probe_rows(rows)]
        increase_counts = (probe[1:] > probe[:-1]).sum(axis=0)
        decrease_counts = (probe[1:] < probe[:-1]).sum(axis=0)
        max_reversed_counts = _MAX_REVERSED_STEP_FRACTION * (increase_counts + decrease_counts)
        is_ordered = np.minimum(increase_counts, decrease_counts) < max_reversed_counts
        positions = np.flatnonzero(is_ordered & is_candidate).tolist()
        return [position for position in positions if position not in self.bounds]

    def _add_if_monotonic(self, position: int, groups: Sequence[Int64Array]) -> None:
        """Record the column if it is monotonic in each of `groups`, and is not a measurement."""
        sequences = [_drop_missing(self._numbers[rows, position]) for rows in groups]
        correlations = np.array([_compute_order_correlation(values) for values in sequences])
        if abs(np.median(correlations)) < _MIN_RANK_CORRELATION:
            return
        if 2 * sum(map(has_thin_upper_tail, sequences)) > len(sequences):
            return
        values = max(sequences, key=len)
        if not _is_year(values) and self._is_sorted_attribute(position):
            return
        if is_evenly_spaced(values, _MIN_COUNTER_DISTINCT_FRACTION):
            horizon = float(_COUNTER_HORIZON)
        elif self._expects_later_rows:
            horizon = _AMBIGUOUS_HORIZON * _compute_acceleration(values) ** 2
        else:
            return
        self._add_counter(position, horizon, max(groups, key=len))

    def _is_sorted_attribute(self, position: int) -> bool:
        """Return whether a sorted number column is a flag, or a few codes that explain others."""
        levels, codes = np.unique(self._numbers[:, position], return_inverse=True)
        return len(levels) < _MIN_SERIAL_LEVELS or (
            len(levels) < _MIN_ARBITRARY_LEVELS and self._explains_measurement(codes, position)
        )

    def _iter_group_labels(self) -> Iterator[Float64Array | ObjectArray]:
        """Yield the values of the columns that may divide the rows into groups."""
        max_group_count = len(self._numbers) // _MIN_ROW_COUNT
        text_labels = (
            self._texts[:, position]
            for position, column in self._categorical_columns.items()
            if 1 < column.level_count <= max_group_count
        )
        yield from islice(text_labels, _MAX_GROUPING_COLUMNS)
        probe = self._numbers[_select_probe_rows(self._row_orders[0])]
        is_code = (probe == np.floor(probe)).all(axis=0) & (probe != probe[0]).any(axis=0)
        for position in np.flatnonzero(is_code & self._is_number)[:_MAX_GROUPING_COLUMNS]:
            yield self._numbers[:, position]

    def _find_within_groups(self, rows: Int64Array, labels: Float64Array | ObjectArray) -> None:
        """Find the columns that grow within each group of equal `labels`, from three groups."""

        def select_group(row_index: int) -> Int64Array:
            return rows[(labels == labels[row_index])[rows]]

        middle_group = select_group(len(rows) // 2)
        if len(middle_group) < _MIN_ROW_COUNT:
            return
        for position in self._probe_order(middle_group, self._is_number):
            values = self._numbers[:, position]
            distinct_count = len(np.unique(values))
            is_cycle_length = (
                distinct_count <= _MAX_SHORT_CYCLE_LENGTH
                or distinct_count in CALENDAR_CYCLE_LENGTHS
            )
            group_extent = np.ptp(np.flatnonzero(np.isin(rows, middle_group)))
            if is_cycle_length and group_extent < len(rows) / 2:  # The group may be one day.
                continue
            other_rows = np.flatnonzero(labels != labels[middle_group[0]])
            other_groups = map(select_group, other_rows[[0, -1]] if len(other_rows) else ())
            self._add_if_monotonic(position, [middle_group, *other_groups])

    def _is_advancing_label(self, column: CategoricalEncoder, texts: ObjectArray) -> bool:
        labels = [level for level in column.levels[:_LABEL_SAMPLE_SIZE] if level]
        if labels and all(map(_DATED_LABEL.fullmatch, labels)):
            return True
        if _has_consecutive_suffixes(column):
            return True
        if not (
            1 < column.level_count <= len(texts) / 2
            and len(texts) >= _MIN_ROW_COUNT
            and column.level_counts[0] <= _MAX_LEVEL_FRACTION * len(texts)
        ):
            return False
        is_month = all(map(_MONTH_LABEL.fullmatch, labels))
        has_few_levels = column.level_count < _MIN_ARBITRARY_LEVELS and not is_month
        pattern = _SERIAL_LABEL if column.level_count >= _MIN_SERIAL_LEVELS else _NUMBERED_LABEL
        if has_few_levels and not all(map(pattern.search, labels)):
            return False
        codes = column.encode_levels(texts)
        if not any(_are_levels_contiguous(codes[rows]) for rows in self._row_orders):
            return False
        return not (has_few_levels and self._explains_measurement(codes))

    def _explains_measurement(
        self,
        codes: Int64Array,
        excluded_position: int | None = None,
        rows: Int64Array | slice = slice(None),
    ) -> bool:
        """Return whether the groups of `rows` with equal `codes` differ in some measurement."""
        for position, values in enumerate(self._numbers.T):
            if position in self.bounds or position == excluded_position:
                continue
            is_present = ~np.isnan(values[rows])
            ranks = _compute_ranks(values[rows][is_present])
            explained_variance = _compute_explained_variance(ranks, codes[is_present])
            is_counter = abs(_compute_order_correlation(ranks)) >= _MIN_RANK_CORRELATION
            if explained_variance > _MIN_ATTRIBUTE_EXPLAINED_VARIANCE and not is_counter:
                return True
        return False


def _select_probe_rows(rows: Int64Array) -> Int64Array:
    probe_size = min(_PROBE_SIZE, len(rows))
    return rows[np.arange(probe_size) * (len(rows) - 1) // (probe_size - 1)]


def _drop_missing(values: Float64Array) -> Float64Array:
    return values[~np.isnan(values)]


def _compute_ranks(values: Float64Array) -> Float64Array:
    """Return the rank of each value. Equal values have their mean rank."""
    _, codes, value_counts = np.unique(values, return_inverse=True, return_counts=True)
    return (value_counts.cumsum() - value_counts / 2)[codes]


def _compute_order_correlation(values: Float64Array) -> float:
    """Return the rank correlation with the row index: 1 if sorted, with or without ties."""
    if len(values) < _MIN_ROW_COUNT:
        return 0.0
    ranks = _compute_ranks(values) - len(values) / 2
    row_indices = np.arange(len(values))
    max_covariance = (np.sort(ranks) * row_indices).sum()
    return float((ranks * row_indices).sum() / max_covariance) if max_covariance > 0 else 0.0


def _compute_explained_variance(values: Float64Array, codes: Int64Array) -> float:
    """Return the adjusted R² of predicting `values` by the means of the groups of equal `codes`."""
    group_sizes = np.bincount(codes)
    residual_count = len(values) - np.count_nonzero(group_sizes)
    if residual_count < 1 or (variance := values.var()) == 0:
        return 0.0
    means = np.bincount(codes, values) / np.maximum(group_sizes, 1)
    return float(1 - ((values - means[codes]) ** 2).sum() / residual_count / variance)


def _are_levels_contiguous(codes: Int64Array) -> bool:
    """Return whether each level occupies one stretch of the rows, apart from a few of them."""
    level_count = int(codes.max()) + 1
    if np.count_nonzero(codes[1:] != codes[:-1]) < _MAX_RUNS_PER_LEVEL * level_count:
        return True
    contiguity = _compute_explained_variance(np.arange(len(codes), dtype=float), codes)
    return contiguity > _MIN_CONTIGUITY * (1 - level_count**-2)


def has_thin_upper_tail(values: Float64Array) -> bool:
    """Return whether the largest values are far sparser than those below them."""
    distinct_values, value_counts = np.unique(values, return_counts=True)
    spacings = (np.diff(distinct_values) / (value_counts[1:] + value_counts[:-1]))[::-1]
    tail_size = max(3, math.isqrt(len(spacings)) // 2)
    if len(spacings) < 2 * tail_size:
        return False
    body = spacings[min(3 * tail_size, len(spacings) // 2) : 10 * tail_size]
    return bool(np.median(spacings[:tail_size]) > _MIN_TAIL_SPACING_RATIO * np.median(body))


def _compute_acceleration(values: Float64Array) -> float:
    """Return the range of the upper half of `values` over that of the lower half, at least 1."""
    low, median, high = np.quantile(values, [_SPAN_QUANTILES[0], 0.5, _SPAN_QUANTILES[1]])
    return max(1.0, float((high - median) / (median - low))) if median > low else 1.0


def _has_even_quartiles(values: Float64Array) -> bool:
    """Return whether the density is flat, unlike that of a wave that is sampled at even steps."""
    widths = np.diff(np.quantile(values, [_SPAN_QUANTILES[0], 0.25, 0.5, 0.75, _SPAN_QUANTILES[1]]))
    return bool(widths.max() < _MAX_QUARTILE_WIDTH_RATIO * widths.min())


def _is_consecutive(values: Float64Array) -> bool:
    """Return whether integers with ties skip far fewer values than a random sample would."""
    distinct_values = np.unique(values)
    skip_count = np.count_nonzero(np.diff(distinct_values) != 1)
    expected_skip_count = len(distinct_values) * math.exp(-len(values) / len(distinct_values))
    return bool(expected_skip_count >= _MIN_EXPECTED_SKIP_COUNT * (1 + skip_count))


def _has_consecutive_suffixes(column: CategoricalEncoder) -> bool:
    """Return whether the levels are one prefix and serial numbers, such as "INV-00123"."""
    if column.level_count < _MIN_COUNTER_LENGTH:
        return False
    prefix = column.levels[0].rstrip(string.digits)
    suffixes = [level.removeprefix(prefix) for level in column.levels if level]
    if not all(map(str.isdecimal, suffixes)):
        return False
    value_counts = [
        count for level, count in zip(column.levels, column.level_counts, strict=True) if level
    ]
    return _is_consecutive(np.repeat([*map(float, suffixes)], value_counts))


def _is_epoch_time(values: Float64Array) -> bool:
    low, high = np.quantile(values, _SPAN_QUANTILES)
    minimum, maximum = _EPOCH_SECONDS_RANGE
    is_in_range = any(minimum * unit <= low < high <= maximum * unit for unit in _EPOCH_UNITS)
    return is_in_range and not has_thin_upper_tail(values)


def _is_year(values: Float64Array) -> bool:
    minimum, maximum = _YEAR_RANGE
    return bool(((minimum <= values) & (values <= maximum) & (values % 1 == 0)).all())


def _is_date_code(values: Float64Array) -> bool:
    """Return whether every value has the form YYYYMMDD, or every value the form YYYYMM."""
    if values[0] >= 10_000 * _YEAR_RANGE[0]:
        values, days = np.divmod(values, 100)
        if not ((days >= 1) & (days <= 31)).all():
            return False
    years, months = np.divmod(values, 100)
    return _is_year(years) and bool(((months >= 1) & (months <= 12)).all())
