"""The statistics of a frame's column, for type inference."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from nearkin.core.array_types import Float64Array
from nearkin.core.column_types import (
    BOOLEAN_LITERALS,
    EMBEDDED_TYPES,
    MISSING_VALUE_TOKENS,
    DateOrder,
    DecimalMark,
    ValueType,
)
from nearkin.core.dates import CenturyRule, parse_timestamps
from nearkin.core.errors import warn_at_caller
from nearkin.core.formatting import quote_value
from nearkin.core.numbers import (
    MAX_ZERO_PADDED_FRACTION,
    ZERO_PADDED_PATTERN,
    AmbiguousValueError,
    NumberFormat,
    infer_and_parse_numbers,
)
from nearkin.core.times import TIME_PATTERN, are_durations, parse_time
from nearkin.preprocessing.conversion import (
    MAX_EXACT_INTEGER,
    ColumnValues,
    format_value_location,
    to_numbers,
    to_optional_strings,
)
from nearkin.preprocessing.schema import SAMPLE_SIZE, InferredType, ParseCounts

# Strings of digits are codes if they are few, recur, or have one length as postal codes do.
MAX_DISTINCT_CODES = 20
MIN_ROWS_PER_CODE = 10
MIN_FIXED_CODE_LENGTH = 5
# With fewer number-like values in a sample, a text column is not parsed.
MIN_NUMBER_FRACTION = 0.25

_TYPES_BY_DTYPE_KIND: dict[str, ValueType] = {"b": "boolean", "M": "date"}
_NUMBER_LIKE = re.compile(
    rf"[-+−(]?[^\w\s]?\s?[-−]?[.,]?\d[\d.,\s'’]*(?:[eE][-+]?\d+)?\D{{0,12}}[23]?|{TIME_PATTERN}"
)
_ZERO_PADDED = re.compile(ZERO_PADDED_PATTERN)
_CATEGORICAL_HINT = "give the column a categorical dtype to read it as categories"


class FrameColumnProfile:
    """The `ColumnProfile` of a column of a data frame or an array.

    Text is read as in a file. The exception is a column of only digits, which a frame could have
    declared as numbers: it holds codes if its values recur.
    """

    def __init__(self, name: str, values: ColumnValues, has_categorical_dtype: bool) -> None:
        self.name = name
        # These are set when the text is parsed.
        self.date_order: DateOrder | None = None
        self.max_year: int | None = None
        self.number_format = NumberFormat()
        self.decimal_mark: DecimalMark | None = None
        self._parsed_by_text: dict[str, float] = {}  # NaN for an invalid text.
        self._values = values
        self._has_categorical_dtype = has_categorical_dtype
        self._present_values: ColumnValues | list[Any]
        if values.dtype == object:
            objects = values.tolist()
            self._present_values = [value for value in objects if value is not None and value != ""]
        else:
            is_missing = np.isnan(values)
            self._present_values = values[~is_missing] if is_missing.any() else values

    def get_declared_type(self) -> ValueType | None:
        if self._has_categorical_dtype:
            return "categorical"
        if self._values.dtype != object:
            return _TYPES_BY_DTYPE_KIND.get(self._values.dtype.kind, "number")
        if all(isinstance(value, bool | np.bool_) for value in self._present_values):
            return "boolean"
        if all(isinstance(value, Real | Decimal | dt.timedelta) for value in self._present_values):
            return "number"
        return None  # Date objects are parsed from their text, so they may be mixed with strings.

    def sample_text(self, max_count: int) -> list[str]:
        return [*map(str, self._present_values[:max_count])]

    def resolve_path(self, text: str) -> str:
        return text

    def count_parsed(self, value_type: ValueType) -> ParseCounts | None:
        if value_type == "number" and (not self._may_be_numbers() or self._are_codes()):
            return None
        texts = [*self._text_counts]
        if value_type == "time" and are_durations(texts):
            return None
        try:
            parsed_values = self._parse_texts(texts, value_type)
        except AmbiguousValueError as error:
            location = self._locate_first(texts[error.index].__eq__)
            raise ValueError(
                f"{location} {error.reason}. Convert the column to {value_type}s, or "
                f"{_CATEGORICAL_HINT}."
            ) from None
        self._parsed_by_text = dict(zip(texts, parsed_values.tolist(), strict=True))
        invalid_indices = np.isnan(parsed_values).nonzero()[0].tolist()
        invalid_count = sum(self._text_counts[texts[index]] for index in invalid_indices)
        return ParseCounts(
            row_count=len(self._values),
            parsed_count=self._text_counts.total() - invalid_count,
            invalid_count=invalid_count,
            distinct_parsed_count=len(texts) - len(invalid_indices),
            distinct_invalid_count=len(invalid_indices),
        )

    def count_values(self, value_type: ValueType) -> int:
        if self._parsed_by_text and value_type != "categorical":
            return self._text_counts.total()
        return len(self._present_values)

    def count_distinct(self, value_type: ValueType) -> int:
        values = self._present_values
        if isinstance(values, np.ndarray):
            return len(np.unique(values))
        if self._parsed_by_text and value_type != "categorical":
            numbers = np.array([*self._parsed_by_text.values()])
            # Distinct 64-bit identifiers can round to one float.
            is_exact = (np.abs(numbers) < MAX_EXACT_INTEGER).all()
            return len(np.unique(numbers) if is_exact else numbers)
        return len(set(map(str, values) if value_type == "categorical" else values))

    def get_numbers(self, max_count: int | None = None) -> Float64Array:
        values = self._present_values[:max_count]
        if isinstance(values, np.ndarray):
            return np.empty(0) if values.dtype.kind == "m" else values.astype(np.float64)
        if self._parsed_by_text:
            numbers = np.array([self._parsed_by_text.get(str(value), np.nan) for value in values])
            return numbers[~np.isnan(numbers)]
        if any(isinstance(value, dt.timedelta | np.timedelta64) for value in values):
            return np.empty(0)
        return to_numbers(np.array(values, object), self.name)

    def validate_values(self, inferred: InferredType) -> None:
        """Raise ValueError for an invalid value, or warn if such values make it categorical."""
        value_type = inferred.rejected_type or inferred.value_type
        if value_type in ("categorical", *EMBEDDED_TYPES):
            return
        invalid_texts = {text for text, value in self._parsed_by_text.items() if value != value}
        if not invalid_texts:
            return
        location = self._locate_first(invalid_texts.__contains__)
        if inferred.rejected_type is None:
            raise ValueError(
                f"{location} is not a {value_type}, but the rest of the column holds "
                f"{value_type}s. Correct the value or make it missing, or {_CATEGORICAL_HINT}."
            )
        invalid_count = sum(self._text_counts[text] for text in invalid_texts)
        warn_at_caller(
            f"{location} is not a {value_type}. The column {quote_value(self.name)} has "
            f"{invalid_count:,} such values, so it is read as categorical."
        )

    @cached_property
    def _text_counts(self) -> Counter[str]:
        """The count of each text that is not a missing value, in order of first occurrence."""
        text_counts = Counter(map(str, self._present_values))
        for text in [text for text in text_counts if text.strip().lower() in MISSING_VALUE_TOKENS]:
            del text_counts[text]
        return text_counts

    def _may_be_numbers(self) -> bool:
        stride = len(self._present_values) // SAMPLE_SIZE + 1
        sample_counts = Counter(str(value).strip() for value in self._present_values[::stride])
        number_count = 0
        word_count = 0
        for text, text_count in sample_counts.items():
            if _NUMBER_LIKE.fullmatch(text):
                number_count += text_count
            elif text.lower() not in MISSING_VALUE_TOKENS:
                word_count += text_count
        return number_count > MIN_NUMBER_FRACTION * (number_count + word_count)

    def _are_codes(self) -> bool:
        text_counts = self._text_counts
        has_one_length = len(set(map(len, text_counts))) == 1
        padded_count = sum(text_counts[text] for text in filter(_ZERO_PADDED.match, text_counts))
        if padded_count and not any(re.search(r"\d[.,]\d", text) for text in text_counts):
            return has_one_length or padded_count > MAX_ZERO_PADDED_FRACTION * text_counts.total()
        if text_counts.total() < len(self._present_values):  # A word made the numbers text.
            return False
        return all(map(str.isdigit, text_counts)) and (
            len(text_counts) <= max(MAX_DISTINCT_CODES, text_counts.total() / MIN_ROWS_PER_CODE)
            or (has_one_length and len(next(iter(text_counts))) >= MIN_FIXED_CODE_LENGTH)
        )

    def _parse_texts(self, texts: list[str], value_type: ValueType) -> Float64Array:
        """Parse distinct `texts`, with NaN for an invalid one, and record their format."""
        if value_type == "boolean":
            return np.array([BOOLEAN_LITERALS.get(text.strip().lower()) for text in texts], float)
        if value_type == "time":
            return np.array([*map(parse_time, texts)], float)
        if value_type == "number":
            numbers, self.number_format, self.decimal_mark = infer_and_parse_numbers(texts)
            return numbers
        parsed = parse_timestamps(texts, century_rule=CenturyRule(self.name))
        if parsed.ambiguous_index is not None:
            reason = "could have the day or the month first"
            raise AmbiguousValueError(parsed.ambiguous_index, reason)
        self.date_order = parsed.inferred_order
        self.max_year = parsed.max_year
        return parsed.values

    def _locate_first(self, is_match: Callable[[str], object]) -> str:
        """Return the location and the value of the first text for which `is_match` is true."""
        texts = to_optional_strings(self._values)
        row_index = next(index for index, text in enumerate(texts) if text and is_match(text))
        return format_value_location(self.name, row_index, texts[row_index])
