"""One encoder for each column type: its fitted statistics, and the features that it produces.

A new column type needs a name in `core/column_types.py`, a rule in `schema.py`, and a class here
that is listed in `ENCODER_CLASSES`. Text and image columns are in `embedded_columns.py`.
"""

import datetime as dt
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from nearkin.core.array_types import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int64Array,
    ObjectArray,
)
from nearkin.core.column_types import ColumnType, DateOrder, DecimalMark
from nearkin.core.dates import DEFAULT_MAX_YEAR, compute_max_year
from nearkin.core.numbers import NumberFormat
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.times import SECONDS_PER_DAY, to_time
from nearkin.preprocessing.conversion import (
    ColumnValues,
    to_booleans,
    to_formatted_numbers,
    to_int_if_exact,
    to_levels,
    to_numbers,
    to_times,
    to_timestamps,
)
from nearkin.preprocessing.frame_profile import FrameColumnProfile

MAX_ONE_HOT_LEVELS = 64  # Rarer levels have one feature in common.
CALENDAR_PERIODS = (SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 365.2425 * SECONDS_PER_DAY)
_EPOCH = dt.datetime(1970, 1, 1)

# A value as the user passed it, or None if it is missing.
type DecodedValue = str | float | dt.date | dt.time | None


@dataclass(frozen=True)
class ColumnEncoder:
    """Base of the encoders. By default a column is stored as text, and gives no features.

    A "raw value" is an element of `RawColumns`: a float if `is_numeric`, and otherwise a string.
    """

    name: Annotated[str, Stored("name")]

    kind: ClassVar[ColumnType]
    is_numeric: ClassVar[bool] = False
    is_used: ClassVar[bool] = True
    # The role of the feature that is the raw value itself, if `is_numeric`.
    value_role: ClassVar[str] = "value"
    is_embedded: ClassVar[bool] = False  # Whether its first derived features are an embedding.
    stores_embeddings: ClassVar[bool] = False  # Whether `RawColumns` holds those.

    @classmethod
    def from_profile(cls, profile: FrameColumnProfile) -> Self:
        """Return an encoder that can convert the column's values, but has no statistics yet."""
        return cls(profile.name)

    @cached_property
    def is_castable(self) -> bool:
        """Whether casting the input to float64, where that succeeds, equals `convert_values`."""
        return False

    @property
    def level_count(self) -> int:
        return 0

    @property
    def embedding_size(self) -> int:
        return 0

    @property
    def encoder_name(self) -> str | None:
        """The pretrained model's name or directory, or "ngrams", if `is_embedded`."""
        return None

    @property
    def derived_roles(self) -> tuple[str, ...]:
        """The roles of the column's features, other than the raw value itself."""
        return ()

    def convert_values(self, values: ColumnValues) -> Float64Array | list[str]:
        """Convert a column of the input to raw values."""
        return to_levels(values)

    def fit_statistics(self, raw_values: ColumnValues) -> ColumnEncoder:
        """Return an encoder that has the statistics of `raw_values`."""
        return self

    def find_unrepresented_values(self, raw_values: ColumnValues) -> BoolArray:
        """Return a mask of the `raw_values` that the features cannot distinguish from others."""
        return np.zeros(len(raw_values), bool)

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        """Fill `out`, which holds zeros, shape (n_rows, len(derived_roles))."""

    def compute_embeddings(self, raw_values: ColumnValues) -> Float32Array:
        """Return unit vectors, or zeros for missing values, shape (n_rows, embedding_size)."""
        raise NotImplementedError

    def decode_value(self, raw_value: Any) -> DecodedValue:
        return raw_value or None

    def compute_typical_value(self, raw_values: ColumnValues, weights: FloatArray) -> DecodedValue:
        """Return the weighted mode of a few `raw_values`, decoded."""
        total_weights: Counter[str] = Counter()
        for text, weight in zip(raw_values.tolist(), weights.tolist(), strict=True):
            total_weights[text] += weight
        return self.decode_value(total_weights.most_common(1)[0][0])


@stored_class("IdentifierEncoder", since=2)
@dataclass(frozen=True)
class IdentifierEncoder(ColumnEncoder):
    """A column that only identifies rows. Explanations show it."""

    kind = "identifier"
    is_used = False


@stored_class("EmptyEncoder", since=2)
@dataclass(frozen=True)
class EmptyEncoder(ColumnEncoder):
    """A column that had no values in training."""

    kind = "empty"
    is_used = False


@stored_class("CategoricalEncoder", since=2)
@dataclass(frozen=True)
class CategoricalEncoder(ColumnEncoder):
    """One-hot encodes the most frequent levels. A missing value is the level ""."""

    levels: Annotated[tuple[str, ...], Stored("levels")] = ()  # The most frequent first.
    level_counts: Annotated[tuple[int, ...], Stored("level_counts")] = ()

    kind = "categorical"

    @property
    def level_count(self) -> int:
        return len(self.levels)

    @property
    def derived_roles(self) -> tuple[str, ...]:
        if len(self.levels) > MAX_ONE_HOT_LEVELS:
            return ("level",) * MAX_ONE_HOT_LEVELS + ("other", "rarity")
        return ("level",) * len(self.levels) + ("other",)

    def fit_statistics(self, raw_values: ColumnValues) -> CategoricalEncoder:
        ranked = sorted(Counter(raw_values.tolist()).items(), key=lambda item: (-item[1], item[0]))
        levels, level_counts = zip(*ranked, strict=True)
        return CategoricalEncoder(self.name, levels, level_counts)

    def find_unrepresented_values(self, raw_values: ColumnValues) -> BoolArray:
        return self.encode_levels(raw_values) == len(self.levels)

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        codes = self.encode_levels(raw_values)
        out[np.arange(len(codes)), np.minimum(codes, MAX_ONE_HOT_LEVELS)] = 1
        if len(self.levels) > MAX_ONE_HOT_LEVELS:
            out[:, -1] = -np.log1p(np.append(self.level_counts, 0)[codes])

    def encode_levels(self, texts: ObjectArray) -> Int64Array:
        """Return the index of each text in `levels`, or `level_count` for an unseen one."""
        codes = map(self._codes_by_level.get, texts.tolist(), repeat(len(self.levels)))
        return np.fromiter(codes, np.int64, len(texts))

    def check_consistency(self) -> None:
        if len(self.level_counts) != len(self.levels):
            raise ValueError(
                f"level_counts must have {len(self.levels)} items, got {len(self.level_counts)}."
            )

    @cached_property
    def _codes_by_level(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


@dataclass(frozen=True)
class NumericEncoder(ColumnEncoder):
    """Base of the encoders whose raw value is a feature. Missing values become the median."""

    fill_value: Annotated[float, Stored("fill_value")] = 0.0
    has_missing: Annotated[bool, Stored("has_missing")] = False  # In training.

    is_numeric = True

    @property
    def derived_roles(self) -> tuple[str, ...]:
        return ("empty",) if self.has_missing else ()

    def fit_statistics(self, raw_values: ColumnValues) -> Self:
        present_values = raw_values[~np.isnan(raw_values)]
        if not len(present_values):
            return replace(self, has_missing=True)
        has_missing = len(present_values) < len(raw_values)
        median = _compute_upper_median(present_values)
        return replace(self, fill_value=median, has_missing=has_missing)

    def find_unrepresented_values(self, raw_values: ColumnValues) -> BoolArray:
        return np.isnan(raw_values) & (not self.has_missing)

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        if self.has_missing:
            out[:, -1] = np.isnan(raw_values)

    def decode_value(self, raw_value: float) -> DecodedValue:
        return None if math.isnan(raw_value) else self._decode_number(float(raw_value))

    def compute_typical_value(self, raw_values: ColumnValues, weights: FloatArray) -> DecodedValue:
        """Return the weighted mean, decoded, or None if half of the weight is on missing values."""
        pairs = [*zip(raw_values.tolist(), weights.tolist(), strict=True)]
        present_pairs = [(value, weight) for value, weight in pairs if not math.isnan(value)]
        present_weight = sum(weight for _, weight in present_pairs)
        if 2 * present_weight <= sum(weight for _, weight in pairs):
            return None
        pivot = present_pairs[0][0]  # Relative to one of them, equal values have an exact mean.
        offset = sum((value - pivot) * weight for value, weight in present_pairs) / present_weight
        return self.decode_value(self._round_mean(pivot + offset))

    def _decode_number(self, number: float) -> DecodedValue:
        raise NotImplementedError

    def _round_mean(self, mean: float) -> float:
        return round(mean, 0)


@stored_class("NumberEncoder", since=2)
@dataclass(frozen=True)
class NumberEncoder(NumericEncoder):
    """Integers, floats, decimals, and durations in seconds."""

    # Of the training text, if it had a unit or separators.
    decimal_mark: Annotated[DecimalMark | None, Stored("decimal_mark", optional=True)] = None
    unit: Annotated[str | None, Stored("unit", optional=True)] = None
    has_magnitudes: Annotated[bool | None, Stored("has_magnitudes", optional=True)] = None

    kind = "number"

    @classmethod
    def from_profile(cls, profile: FrameColumnProfile) -> Self:
        return cls(
            profile.name,
            decimal_mark=profile.decimal_mark,
            unit=profile.number_format.unit or None,
            has_magnitudes=profile.number_format.has_magnitudes or None,
        )

    @cached_property
    def is_castable(self) -> bool:
        return self.decimal_mark is None

    def convert_values(self, values: ColumnValues) -> Float64Array:
        if self.decimal_mark is None:
            return to_numbers(values, self.name)
        number_format = NumberFormat(self.unit or "", bool(self.has_magnitudes))
        return to_formatted_numbers(values, self.name, number_format, self.decimal_mark)

    def _decode_number(self, number: float) -> float:
        return to_int_if_exact(number)

    def _round_mean(self, mean: float) -> float:
        return mean


@stored_class("BooleanEncoder", since=2)
@dataclass(frozen=True)
class BooleanEncoder(NumericEncoder):
    """False and true, as 0 and 1."""

    kind = "boolean"

    @cached_property
    def is_castable(self) -> bool:
        return True

    def convert_values(self, values: ColumnValues) -> Float64Array:
        return to_booleans(values, self.name)

    def _decode_number(self, number: float) -> bool:
        return bool(number)


@stored_class("DateEncoder", since=2)
@dataclass(frozen=True)
class DateEncoder(NumericEncoder):
    """Seconds since 1970, and the cosine and sine of the phase in each of `periods`."""

    # Those of `CALENDAR_PERIODS` that the training dates span, and vary within.
    periods: Annotated[tuple[float, ...], Stored("periods")] = ()
    date_order: Annotated[DateOrder | None, Stored("date_order")] = None  # Of the training text.
    # The last year that two digits can stand for. None in format 1, which has no such text.
    max_year: Annotated[int | None, Stored("max_year", optional=True)] = None

    kind = "date"
    value_role = "time"

    @classmethod
    def from_profile(cls, profile: FrameColumnProfile) -> Self:
        max_year = profile.max_year or DEFAULT_MAX_YEAR
        return cls(profile.name, date_order=profile.date_order, max_year=max_year)

    @property
    def derived_roles(self) -> tuple[str, ...]:
        return ("cycle",) * (2 * len(self.periods)) + super().derived_roles

    def convert_values(self, values: ColumnValues) -> Float64Array:
        return to_timestamps(values, self.name, self.date_order, self.max_year)

    def fit_statistics(self, raw_values: ColumnValues) -> Self:
        encoder = super().fit_statistics(raw_values)
        timestamps = raw_values[~np.isnan(raw_values)]
        if not len(timestamps):
            return encoder
        span = np.ptp(timestamps)
        periods = tuple(
            period
            for period in CALENDAR_PERIODS
            if span > period and np.ptp(timestamps % period) > 0
        )
        extremes = np.array([timestamps.min(), timestamps.max()], np.int64).astype("datetime64[s]")
        first_year, last_year = (extremes.astype("datetime64[Y]").view(np.int64) + 1970).tolist()
        return replace(encoder, periods=periods, max_year=compute_max_year(first_year, last_year))

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        for index, period in enumerate(self.periods):
            _write_phase(raw_values, period, out[:, 2 * index : 2 * index + 2])
        super().write_derived_features(raw_values, out)

    def _decode_number(self, number: float) -> dt.date:
        try:
            date = _EPOCH + dt.timedelta(seconds=number)
        except OverflowError:
            raise ValueError(f'Column "{self.name}" has a date outside years 1 to 9999.') from None
        has_time = number % SECONDS_PER_DAY or SECONDS_PER_DAY in self.periods
        return date if has_time else date.date()


@stored_class("TimeEncoder", since=2)
@dataclass(frozen=True)
class TimeEncoder(NumericEncoder):
    """Seconds since midnight, and the cosine and sine of the phase in the day."""

    kind = "time"

    @property
    def derived_roles(self) -> tuple[str, ...]:
        return ("cycle", "cycle", *super().derived_roles)

    def convert_values(self, values: ColumnValues) -> Float64Array:
        return to_times(values, self.name)

    def write_derived_features(self, raw_values: ColumnValues, out: Float64Array) -> None:
        _write_phase(raw_values, SECONDS_PER_DAY, out[:, :2])
        super().write_derived_features(raw_values, out)

    def compute_typical_value(self, raw_values: ColumnValues, weights: FloatArray) -> DecodedValue:
        """Average around the nearest row's time, so that 23:50 and 00:10 give midnight."""
        pivot = np.nan_to_num(raw_values[np.isnan(raw_values).argmin()])
        start = pivot - SECONDS_PER_DAY / 2
        return super().compute_typical_value(
            start + (raw_values - start) % SECONDS_PER_DAY, weights
        )

    def _decode_number(self, number: float) -> dt.time:
        return to_time(number)


ENCODER_CLASSES: dict[ColumnType, type[ColumnEncoder]] = {
    encoder_class.kind: encoder_class
    for encoder_class in (
        NumberEncoder,
        BooleanEncoder,
        DateEncoder,
        TimeEncoder,
        CategoricalEncoder,
        IdentifierEncoder,
        EmptyEncoder,
    )
}


def _write_phase(seconds: Float64Array, period: float, out: Float64Array) -> None:
    """Write the cosine and sine of the phase in `period`, or zeros for a missing value."""
    phasors = np.exp(2j * np.pi * (seconds % period) / period)
    out[:] = np.nan_to_num(np.c_[phasors.real, phasors.imag])


def _compute_upper_median(values: Float64Array) -> float:
    middle_index = len(values) // 2
    return float(np.partition(values, middle_index)[middle_index])
