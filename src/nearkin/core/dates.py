"""The date parser, for files and data frames. Times with a UTC offset are converted to UTC.

It accepts ISO 8601 and the formats below. `parse_dates` takes a Polars series. `parse_timestamps`
takes a list, and needs Polars, whose import and calls are slow, only for text that is not ISO 8601.
"""

__lazy_modules__ = ["polars"]

import datetime as dt
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array
from nearkin.core.column_names import split_words
from nearkin.core.column_types import DateOrder
from nearkin.core.fork import call_with_polars

_YEAR = r"(?:1[5-9]|2[01])\d\d"
_MONTH = r"(?:0[1-9]|1[0-2])"
_MONTH_ABBREVIATION = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH_NAME = rf"{_MONTH_ABBREVIATION}[A-Za-z]{{0,6}}"
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? "
_CTIME = rf"^{_WEEKDAY}({_MONTH_NAME}) +(\d\d?) (\d\d:\d\d:\d\d)(?: UTC)? ({_YEAR})$"
_ORDINAL = r"(\d\d?)(?:st|nd|rd|th)"
_QUARTER_STARTS = {1: "Jan", 2: "Apr", 3: "Jul", 4: "Oct"}
_YEAR_QUARTER = rf"^({_YEAR})[-/ ]?[Qq]%s$"
_QUARTER_YEAR = rf"^[Qq]%s(?:[-/ ]({_YEAR})|(?:-| ?')(\d\d))$"
_MONTH_INITIALS = rf"({_MONTH_ABBREVIATION})[A-Za-z]{{0,6}}"  # "Sept" is in no format.
# Forms that are rewritten, in this order, to one of the formats below.
_REPLACEMENTS_BY_PATTERN = {
    # A month or a quarter stands for its first day.
    rf"^({_YEAR})[-/M]({_MONTH})$": "${1}-${2}-01",
    rf"^([1-9]|{_MONTH})[-/]({_YEAR})$": "${2}-${1}-01",
    rf"^{_MONTH_INITIALS}(?:[- ]({_YEAR})|(?:-| ?')(\d\d))$": "1 ${1} ${2}${3}",
    rf"^({_YEAR})[- ]{_MONTH_INITIALS}$": "1 ${2} ${1}",
    **{
        pattern % quarter: f"1 {month} ${{1}}${{2}}"
        for quarter, month in _QUARTER_STARTS.items()
        for pattern in (_YEAR_QUARTER, _QUARTER_YEAR)
    },
    # C's ctime, RFC 2822, web server logs and SAS.
    _CTIME: "${2} ${1} ${4} ${3}",
    rf"^{_WEEKDAY}(\d\d?[-/. ]\w+[-/. ]\d\d|{_YEAR}-\d\d-|{_MONTH_NAME} \d\w*,? {_YEAR})": "${1}",
    rf"^(\d\d)/({_MONTH_NAME})/({_YEAR})(?:$|[: ])": "${1} ${2} ${3} ",
    rf"^(\d\d)({_MONTH_ABBREVIATION})({_YEAR})(?:$|[: ])": "${1} ${2} ${3} ",
    rf"^{_ORDINAL} ({_MONTH_NAME},? {_YEAR})": "${1} ${2}",
    rf"^({_MONTH_NAME}) {_ORDINAL}(,? {_YEAR})": "${1} ${2}${3}",
}
_REWRITTEN_PATTERN = "|".join(_REPLACEMENTS_BY_PATTERN)
_FORMATTED_PATTERN = (
    r"^(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})(?:$|[T ,])"
)
DATE_PREFIX_PATTERN = f"{_FORMATTED_PATTERN}|{_REWRITTEN_PATTERN}"  # Valid in both `re` and Polars.
YEAR_FIRST_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
UNAMBIGUOUS_DATE_FORMATS = (
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%d %B %y",
    "%B %d, %Y",
    "%B %d %Y",
)
DATE_FORMATS_BY_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "day-first": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y"),
    "month-first": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
}
TIME_FORMATS = (
    "",
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
)
SAMPLE_SIZE_PER_LENGTH = 20
MIN_YEAR = 1000  # Otherwise %Y would parse the 24 of 1/2/24 as the year 24.
DEFAULT_MAX_YEAR = 2069  # Of a two-digit year, as in POSIX.
# A column of two-digit years that ends further ahead than this may be from the previous century.
MAX_YEARS_AHEAD = 15

_TWO_DIGIT_YEAR_PATTERN = r"^\d\d?[-/. ](?:\d\d?|[A-Za-z]+)[-/. ]\d\d(?:$| )"
_BIRTH_WORD = re.compile(r"\w*birth\w*|born|dob|bday|bdate|geb(?:urt\w*|oren)|naissance|nacimiento")
_FUTURE_WORD = re.compile(r"due|until|end|deadline|(?:exp|matur|renew|retire|forecast|valid)\w*")
_ISO_MONTH = re.compile(rf"{_YEAR}-{_MONTH}")
_SEASON = re.compile(r"(\d{4})[-/](\d\d)")
_MONTH_AND_NUMBER = re.compile(rf"({_MONTH_NAME})-(\d\d)")
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)


class CenturyRule(NamedTuple):
    """How two-digit years are completed. A column named as birth dates has none in the future."""

    column_name: str
    max_year: int | None = None  # The last of the 100 possible years. None infers it.


@dataclass(frozen=True)
class ParsedDates[T]:
    """The dates of a column, and what its text shows about the order of day and month."""

    values: T
    # The order that parses more values than the other. None if an order was passed.
    inferred_order: DateOrder | None = None
    # The first value that depends on the order, if none was passed or inferred.
    ambiguous_index: int | None = None
    max_year: int | None = None  # The `CenturyRule.max_year` that two-digit years were read with.


def parse_dates(
    texts: pl.Series,
    order: DateOrder | None = None,
    fallback_order: DateOrder | None = None,
    century_rule: CenturyRule | None = None,
) -> ParsedDates[pl.Series]:
    """Parse a String series to Datetime, with null for text that is not a date.

    Without `order`, the order is inferred. If that fails, ambiguous values use `fallback_order`.
    Without `century_rule`, two-digit years end at `DEFAULT_MAX_YEAR`.
    """
    texts = texts.str.strip_chars()
    is_other = ~texts.str.contains(_FORMATTED_PATTERN).fill_null(True)
    if is_other.any() and texts.filter(is_other).str.contains(_REWRITTEN_PATTERN).any():
        for pattern, replacement in _REPLACEMENTS_BY_PATTERN.items():
            texts = texts.str.replace(pattern, replacement)
        texts = texts.str.strip_suffix(" ").str.strip_suffix(" GMT")
        is_other = ~texts.str.contains(_FORMATTED_PATTERN).fill_null(True)
    texts = texts.set(is_other, None)
    texts = texts.str.replace(r"(\d)(?:T|, )(\d\d?:)", "${1} ${2}").str.strip_suffix(" UTC")
    dates = _parse_with_formats(texts, YEAR_FIRST_DATE_FORMATS)
    if dates.count() == texts.count():
        return ParsedDates(dates)
    parsed = _fill_with_other_formats(dates, texts, order, fallback_order)
    return parsed if century_rule is None else _apply_century_rule(parsed, texts, century_rule)


def compute_max_year(first_year: int, last_year: int) -> int:
    """Return the `CenturyRule.max_year` that centers the 100 years on those of training."""
    return (first_year + last_year) // 2 + 50


def is_birth_date_name(column_name: str) -> bool:
    """Return whether the name is one such as "born", "dob" or "DateOfBirth"."""
    return any(map(_BIRTH_WORD.fullmatch, split_words(column_name)))


def are_seasons(texts: Iterable[str]) -> bool:
    """Return whether the texts that look like months are all pairs of years, such as 2010-11."""
    matches = [*filter(None, map(_SEASON.fullmatch, texts))]
    return len(matches) > 1 and all((int(match[1]) + 1) % 100 == int(match[2]) for match in matches)


def are_days_of_months(texts: Iterable[str]) -> bool:
    """Return whether the numbers of texts such as Jan-24 are days, and not years.

    >>> are_days_of_months(["Jan-05", "Jan-31", "Feb-12"]), are_days_of_months(["Dec-23", "Jan-24"])
    (True, False)
    """
    matches = [*filter(None, map(_MONTH_AND_NUMBER.fullmatch, texts))]
    numbers = {int(match[2]) for match in matches}
    if not numbers or not 1 <= min(numbers) <= max(numbers) <= 31:
        return False
    # Years that span decades are in the past, and monthly data has every month.
    has_future_year = max(numbers) > dt.date.today().year % 100 and min(numbers) <= 15
    return has_future_year or 1 < len({match[1] for match in matches}) < min(4, len(numbers))


def _fill_with_other_formats(
    dates: pl.Series, texts: pl.Series, order: DateOrder | None, fallback_order: DateOrder | None
) -> ParsedDates[pl.Series]:
    unparsed = texts.set(dates.is_not_null(), None)
    dates = dates.fill_null(_parse_with_formats(unparsed, UNAMBIGUOUS_DATE_FORMATS))
    if dates.count() < texts.count():
        dates = _fill_with_iso_dates(dates, texts)
    unparsed = texts.set(dates.is_not_null(), None)
    if not unparsed.count():
        return ParsedDates(dates)
    if order is not None:
        ordered_dates = _parse_with_formats(unparsed, DATE_FORMATS_BY_ORDER[order])
        return ParsedDates(dates.fill_null(ordered_dates))
    candidates = {
        candidate_order: _parse_with_formats(unparsed, date_formats)
        for candidate_order, date_formats in DATE_FORMATS_BY_ORDER.items()
    }
    day_first, month_first = candidates.values()
    if day_first.count() != month_first.count():
        order = "day-first" if day_first.count() > month_first.count() else "month-first"
        return ParsedDates(dates.fill_null(candidates[order]), inferred_order=order)
    ambiguous_indices = (day_first != month_first).fill_null(False).arg_true()
    if ambiguous_indices.is_empty():
        return ParsedDates(dates.fill_null(day_first))
    dates = dates.fill_null(candidates[fallback_order or "day-first"])
    return ParsedDates(dates, ambiguous_index=ambiguous_indices[0])


def parse_timestamps(
    texts: Sequence[str | None],
    order: DateOrder | None = None,
    century_rule: CenturyRule | None = None,
) -> ParsedDates[Float64Array]:
    """Parse `texts` to seconds since 1970, with NaN for None and for text that is not a date."""
    timestamps = []
    unparsed_indices = []
    for index, text in enumerate(texts):
        date = None if text is None else _parse_iso_date(text)
        timestamps.append(math.nan if date is None else date.timestamp())
        if date is None and text is not None:
            unparsed_indices.append(index)
    seconds = np.array(timestamps, np.float64)
    if not unparsed_indices:
        return ParsedDates(seconds)
    unparsed_texts = [texts[index] for index in unparsed_indices]
    parsed = call_with_polars(_parse_formatted_timestamps, unparsed_texts, order, century_rule)
    seconds[unparsed_indices] = parsed.values
    if parsed.ambiguous_index is None:
        return replace(parsed, values=seconds)
    return replace(parsed, values=seconds, ambiguous_index=unparsed_indices[parsed.ambiguous_index])


def to_naive_utc(dates: pl.Series) -> pl.Series:
    """Convert a Date or Datetime series to microseconds in UTC, with no time zone."""
    if isinstance(dates.dtype, pl.Datetime) and dates.dtype.time_zone:
        dates = dates.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return dates.cast(pl.Datetime("us"))


def _parse_formatted_timestamps(
    texts: list[str | None], order: DateOrder | None, century_rule: CenturyRule | None
) -> ParsedDates[Float64Array]:
    parsed = parse_dates(pl.Series(texts), order, century_rule=century_rule)
    seconds = parsed.values.cast(pl.Int64).to_numpy() / 1e6
    return ParsedDates(seconds, parsed.inferred_order, parsed.ambiguous_index, parsed.max_year)


def _apply_century_rule(
    parsed: ParsedDates[pl.Series], texts: pl.Series, rule: CenturyRule
) -> ParsedDates[pl.Series]:
    dates = parsed.values
    has_two_digits = texts.str.contains(_TWO_DIGIT_YEAR_PATTERN)
    if not has_two_digits.any():
        return parsed
    years = dates.dt.year().set(~has_two_digits.fill_null(False), None)
    if not years.count():
        return parsed
    now = dt.datetime.now()
    is_birth_date = is_birth_date_name(rule.column_name)
    if rule.max_year is not None:
        max_year = rule.max_year
    elif is_birth_date:
        max_year = now.year
    elif any(map(_FUTURE_WORD.fullmatch, split_words(rule.column_name))):
        max_year = DEFAULT_MAX_YEAR
    else:
        max_year = _infer_max_year(years.drop_nulls().unique().to_list(), now.year)
    year_offsets = (max_year - (max_year - years) % 100 - years).fill_null(0)
    if year_offsets.ne(0).any():
        dates = dates.dt.offset_by(year_offsets.cast(pl.String) + "y")
    if is_birth_date and (is_future := (has_two_digits & (dates > now)).fill_null(False)).any():
        dates = dates.dt.offset_by("-100y").zip_with(is_future, dates)
    return replace(parsed, values=dates, max_year=max_year)


def _infer_max_year(years: list[int], current_year: int) -> int:
    """Choose between `DEFAULT_MAX_YEAR` and no future year, whichever gives the shorter span."""
    default_years = [DEFAULT_MAX_YEAR - (DEFAULT_MAX_YEAR - year) % 100 for year in years]
    past_years = [current_year - (current_year - year) % 100 for year in years]
    default_span = max(default_years) - min(default_years)
    past_span = max(past_years) - min(past_years)
    if default_span == past_span:
        is_past = max(default_years) > current_year + MAX_YEARS_AHEAD
    else:
        is_past = past_span < default_span
    return current_year if is_past else DEFAULT_MAX_YEAR


def _parse_iso_date(text: str) -> dt.datetime | None:
    if len(text) == len("2024-01") and _ISO_MONTH.fullmatch(text):
        text += "-01"
    try:
        date = dt.datetime.fromisoformat(text)
    except ValueError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=dt.UTC)


def _fill_with_iso_dates(dates: pl.Series, texts: pl.Series) -> pl.Series:
    """Fill in the ISO 8601 values that no format matches, such as 2024-01-31T12."""
    indices = (dates.is_null() & texts.str.contains(r"^\d{4}-")).arg_true()
    if indices.is_empty():
        return dates
    microseconds = [
        None if date is None else (date - _EPOCH) // _MICROSECOND
        for date in map(_parse_iso_date, texts[indices])
    ]
    return dates.scatter(indices, pl.Series(microseconds, dtype=pl.Int64).cast(dates.dtype))


def _parse_with_formats(texts: pl.Series, date_formats: Sequence[str]) -> pl.Series:
    """Parse each value with the first date and time format that matches it."""
    dates = pl.Series(texts.name, dtype=pl.Datetime("us")).extend_constant(None, len(texts))
    sample = _sample_by_length(texts)
    for datetime_format in (date + time for date in date_formats for time in TIME_FORMATS):
        if sample.is_empty():
            break
        if _parse_with_format(sample, datetime_format).count():
            dates = dates.fill_null(_parse_with_format(texts, datetime_format))
            sample = _sample_by_length(texts.filter(dates.is_null()))
    return dates


def _sample_by_length(texts: pl.Series) -> pl.Series:
    """Return the first values of each length, on which a format is cheap to try."""
    rank_in_length = pl.int_range(pl.len()).over(pl.col(texts.name).str.len_bytes())
    return texts.drop_nulls().to_frame().filter(rank_in_length < SAMPLE_SIZE_PER_LENGTH).to_series()


def _parse_with_format(texts: pl.Series, datetime_format: str) -> pl.Series:
    dates = to_naive_utc(texts.str.to_datetime(datetime_format, strict=False, time_unit="us"))
    is_valid = (dates.dt.year() >= MIN_YEAR).fill_null(False)
    return dates.zip_with(is_valid, dates.clear(len(dates)))
