"""Column type inference. Files and data frames both use it, so they give the same model."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.column_types import (
    BOOLEAN_LITERALS,
    EMBEDDED_TYPES,
    MISSING_VALUE_TOKENS,
    ColumnType,
    DeclaredType,
    ValueType,
)
from nearkin.core.dates import DATE_PREFIX_PATTERN, are_days_of_months, are_seasons
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value
from nearkin.core.times import TIME_PATTERN
from nearkin.preprocessing.free_text import are_image_paths, is_free_text
from nearkin.preprocessing.row_counters import (
    MIN_COUNTER_LENGTH,
    is_counter_name,
    is_identifier_name,
    is_leaking_counter,
    is_row_counter,
    may_be_row_counter,
    may_leak_target,
)

SAMPLE_SIZE = 1000
# A column may be dates or times if they exceed half of the sample, or this count.
DATE_COUNT_THRESHOLD = 100
# Within either limit, unparsable values are errors in the data, and not levels.
MAX_INVALID_COUNT = 2
MAX_INVALID_FRACTION = 0.05
# A few distinct words among many distinct values are placeholders, such as "unknown".
MAX_PLACEHOLDER_COUNT = 3
MIN_VALUES_BESIDE_PLACEHOLDERS = 20
MIN_IDENTIFIER_COUNT = 20  # Fewer values may all be distinct by chance.
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.95
MAX_REPORTED_COLUMNS = 10

_TIME = re.compile(TIME_PATTERN)
_DATE_PREFIX = re.compile(DATE_PREFIX_PATTERN)


@dataclass(frozen=True)
class ParseCounts:
    """The outcome of parsing a text column as one type. Missing values are in neither group."""

    row_count: int
    parsed_count: int
    invalid_count: int = 0
    # These two are needed only if there are invalid values.
    distinct_parsed_count: int = 0
    distinct_invalid_count: int = 0


class ColumnProfile(Protocol):
    """The statistics that inference needs of a column, which are computed on demand."""

    @property
    def name(self) -> str: ...

    def get_declared_type(self) -> ValueType | None:
        """Return the type that the dtype or the user fixes, or None for text."""

    def sample_text(self, max_count: int) -> list[str]:
        """Return the first `max_count` non-null values of a text column."""

    def resolve_path(self, text: str) -> str:
        """Return the path of the file that a value names."""

    def count_parsed(self, value_type: ValueType) -> ParseCounts | None:
        """Parse a text column as `value_type`. Return None if that type is ruled out."""

    def count_values(self, value_type: ValueType) -> int:
        """Count the values that are not missing."""

    def count_distinct(self, value_type: ValueType) -> int:
        """Count the distinct values that are not missing."""

    def get_numbers(self, max_count: int | None = None) -> Float64Array:
        """Return the first values of a number column, in order, without the missing ones."""


class InferredType(NamedTuple):
    """The type of a column, and the type of its values."""

    column_type: ColumnType
    value_type: ValueType  # It differs from `column_type` for identifier and empty columns.
    # Set if many values of a categorical column parse as this type, so that the caller can warn.
    rejected_type: ValueType | None = None
    is_row_counter: bool = False
    absent_image: str | None = None  # The first of a column of image paths, none of which exists.


def infer_column_types(
    profiles: Sequence[ColumnProfile],
    read_targets: Callable[[], LabelArray] | None = None,
    declared_types: Mapping[str, DeclaredType] | None = None,
) -> list[InferredType]:
    """Infer the types of a table's feature columns, except for `declared_types`, by column name.

    A row counter is an identifier, unless no other column varies: it is then the data itself.
    `read_targets` reveals the counters that only a sorted target tells from data.
    """
    inferred_types = [
        InferredType(declared_type, declared_type)
        if declared_types and (declared_type := declared_types.get(profile.name))
        else _infer_feature_type(profile)
        for profile in profiles
    ]
    counter_indices = {
        index
        for index, (profile, inferred) in enumerate(zip(profiles, inferred_types, strict=True))
        if inferred.column_type == "number" and _is_row_counter(profile, read_targets)
    }
    if counter_indices and any(
        index not in counter_indices
        and inferred.column_type == inferred.value_type
        and (
            inferred.value_type in EMBEDDED_TYPES or profile.count_distinct(inferred.value_type) > 1
        )
        for index, (profile, inferred) in enumerate(zip(profiles, inferred_types, strict=True))
    ):
        for index in counter_indices:
            inferred_types[index] = InferredType("identifier", "number", is_row_counter=True)
    return inferred_types


def infer_column_type(profile: ColumnProfile) -> InferredType:
    """Infer the type of one column. Unless it is categorical, a few values may be invalid."""
    value_type = profile.get_declared_type()
    rejected_type = None
    if value_type is None:
        value_type, rejected_type = _infer_text_type(profile)
    value_count = profile.count_values(value_type)
    if value_count == 0:
        return InferredType("empty", value_type)
    if _is_identifier(profile, value_type, value_count):
        return InferredType("identifier", value_type, rejected_type)
    return InferredType(value_type, value_type, rejected_type)


def sample_present_text(profile: ColumnProfile) -> list[str]:
    """Return the first values of a column, stripped, without the blank ones."""
    return [*filter(None, map(str.strip, profile.sample_text(SAMPLE_SIZE)))]


def describe_unused_column(name: str, inferred: InferredType) -> str:
    """Return the warning for an identifier or empty column."""
    reason = "it is empty" if inferred.column_type == "empty" else "it is an identifier"
    message = f"The column {quote_value(name)} is not used: {reason}."
    if inferred.is_row_counter and not is_counter_name(name):
        message += (
            " Its values count the rows. If they are data, give it the name of a quantity, such "
            'as "step" or "value".'
        )
    if inferred.absent_image is not None:
        message += f" Its values name images, but there is no file {inferred.absent_image!r:.300}."
    return message


def make_no_features_error(column_types: Iterable[tuple[str, ColumnType]]) -> ValueError:
    """Return the error for a table that has only identifier and empty columns."""
    column_types = list(column_types)
    descriptions = (f'"{name}" ({column_type})' for name, column_type in column_types)
    summary = ", ".join(islice(descriptions, MAX_REPORTED_COLUMNS))
    return ParameterError(
        f"No column can be used as a feature: {summary}. Add a column that describes the rows, "
        "or declare one as text with ",
        Parameter("column_types", {name: "text" for name, _ in column_types[:1]}),
        ".",
    )


def _infer_feature_type(profile: ColumnProfile) -> InferredType:
    """As `infer_column_type`, and recognize free text and image paths, which no target can be."""
    inferred = infer_column_type(profile)
    if inferred.value_type != "categorical" or inferred.rejected_type is not None:
        return inferred
    if profile.get_declared_type() is not None or not (sample := sample_present_text(profile)):
        return inferred
    if are_image_paths(sample):
        if any(map(os.path.isfile, map(profile.resolve_path, sample))):
            return InferredType("image", "image")
        return inferred._replace(absent_image=profile.resolve_path(sample[0]))

    def count_values() -> tuple[int, int]:
        return profile.count_values("categorical"), profile.count_distinct("categorical")

    is_text = is_free_text(profile.name, sample, count_values)
    return InferredType("text", "text") if is_text else inferred


def _infer_text_type(profile: ColumnProfile) -> tuple[ValueType, ValueType | None]:
    """Return the value type of a text column, and the `rejected_type`."""
    candidate = _select_candidate_type(profile.sample_text(SAMPLE_SIZE))
    counts = profile.count_parsed(candidate)
    if counts is None and candidate == "time":  # Durations are numbers.
        candidate = "number"
        counts = profile.count_parsed(candidate)
    if counts is None or counts.parsed_count == 0:
        return "categorical", None
    if counts.invalid_count == 0:
        return candidate, None
    if candidate == "boolean":  # A third value is an ordinary level.
        return "categorical", None
    if is_identifier_name(profile.name):  # Identifiers such as 536365 and C536379 are alike.
        return "categorical", None
    max_invalid_count = max(MAX_INVALID_COUNT, MAX_INVALID_FRACTION * counts.row_count)
    has_placeholders = (
        counts.distinct_invalid_count <= MAX_PLACEHOLDER_COUNT
        and counts.distinct_parsed_count >= MIN_VALUES_BESIDE_PLACEHOLDERS
    )
    are_data_errors = has_placeholders or counts.invalid_count <= max_invalid_count
    if are_data_errors and counts.invalid_count < counts.parsed_count:
        return candidate, None
    is_mixed = has_placeholders or counts.invalid_count <= counts.parsed_count
    return "categorical", candidate if is_mixed else None


def _select_candidate_type(sample: list[str]) -> ValueType:
    """Select the one type, other than categorical, that a column with this `sample` may have."""
    text_counts = Counter(map(str.strip, sample))
    tokens = set(map(str.lower, text_counts)) - MISSING_VALUE_TOKENS
    if tokens and tokens <= BOOLEAN_LITERALS.keys():
        return "boolean"
    value_count = sum(text_counts[text] for text in text_counts if text.lower() in tokens)
    min_count = min(value_count / 2, DATE_COUNT_THRESHOLD)
    if sum(text_counts[text] for text in filter(_DATE_PREFIX.match, text_counts)) > min_count:
        return "number" if are_seasons(text_counts) or are_days_of_months(text_counts) else "date"
    time_count = sum(text_counts[text] for text in filter(_TIME.match, text_counts))
    return "time" if time_count > min_count else "number"


def _is_identifier(profile: ColumnProfile, value_type: ValueType, value_count: int) -> bool:
    if value_count < MIN_IDENTIFIER_COUNT:
        return False
    if value_type == "number" and is_identifier_name(profile.name):
        # Only the name distinguishes an identifier from a measurement whose values are distinct.
        numbers = profile.get_numbers()
        if not len(numbers) or (numbers.round() != numbers).any():
            return False
    elif value_type != "categorical":
        return False
    return profile.count_distinct(value_type) > MIN_IDENTIFIER_DISTINCT_FRACTION * value_count


def _is_row_counter(profile: ColumnProfile, read_targets: Callable[[], LabelArray] | None) -> bool:
    first_values = profile.get_numbers(MIN_COUNTER_LENGTH).tolist()
    if may_be_row_counter(profile.name, first_values) and is_row_counter(
        profile.name, profile.get_numbers()
    ):
        return True
    return (
        read_targets is not None
        and may_leak_target(profile.name, first_values)
        and is_leaking_counter(profile.get_numbers(), read_targets)
    )
