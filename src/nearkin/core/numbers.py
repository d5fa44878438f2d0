"""The parser of formatted numbers, for files and data frames: 1.234,5 or (12) or 12 kg or $1.2M."""

__lazy_modules__ = ["polars"]

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.core.array_types import Float64Array
from nearkin.core.column_types import DecimalMark
from nearkin.core.fork import call_with_polars
from nearkin.core.times import (
    DURATION_UNITS,
    HOURS_AND_MINUTES,
    HOURS_MINUTES_AND_SECONDS,
    TIME_PATTERN,
    parse_duration,
)

UNIT_SAMPLE_SIZE = 1000
MAX_ZERO_PADDED_FRACTION = 0.05  # Up to this, leading zeros are typing errors.
# With fewer numbers among the values that have a digit, the column holds codes such as 12B.
MIN_NUMBER_FRACTION_FOR_MAGNITUDES = 0.95
ZERO_PADDED_PATTERN = r"^\s*0\d+\s*$"

_UNAMBIGUOUS_MULTIPLIERS = {
    **dict.fromkeys(["k", "thousand", "Thousand"], 1e3),
    **dict.fromkeys(["mn", "Mn", "MM", "Mio", "million", "Million"], 1e6),
    **dict.fromkeys(["bn", "Bn", "BN", "Mrd", "billion", "Billion"], 1e9),
    **dict.fromkeys(["tn", "Tn", "trillion", "Trillion"], 1e12),
}
# These are also kelvins, molars, meters, bytes, bits and teslas.
_MULTIPLIERS = _UNAMBIGUOUS_MULTIPLIERS | {
    "K": 1e3,
    "M": 1e6,
    "m": 1e6,
    "B": 1e9,
    "b": 1e9,
    "T": 1e12,
}
_MAGNITUDE_PATTERN = rf"^(\D{{0,3}}[\d.,\s']*\d)\s?({'|'.join(_MULTIPLIERS)})(\s?\p{{Sc}}|\))?$"
_NUMBER_PREFIX_PATTERN = r"^[-+−(]?\p{Sc}?\s?[-−]?\.?\d"
_DIGIT = re.compile(r"\d")
_UNIT_PATTERN = r"^(?:\p{Sc}|%|°?\p{L}{1,5}[23]?(?:/\p{L}{1,3})?|°)$"


class NumberFormat(NamedTuple):
    """What the text of a number column has beside digits and separators."""

    unit: str = ""  # Such as "$" or "kg", or one of `DURATION_UNITS`.
    has_magnitudes: bool = False  # Whether the M of 1.2M multiplies the number.


class AmbiguousValueError(ValueError):
    """The text at `index` has two interpretations. The caller adds its location."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason


def detect_number_format(texts: pl.Series) -> NumberFormat:
    """Detect the format of a String series. Raise AmbiguousValueError for an unclear suffix."""
    sample = texts.drop_nulls().head(UNIT_SAMPLE_SIZE).str.normalize("NFKC").str.strip_chars()
    if not sample.str.contains(_NUMBER_PREFIX_PATTERN).any():
        return NumberFormat()
    if 2 * sample.str.contains(TIME_PATTERN).sum() > sample.str.contains(r"\d").sum():
        has_seconds = texts.str.contains(r":\d\d[:.,]").any()
        if has_seconds or sample.str.contains(r":\d\d$").any():
            return NumberFormat(HOURS_MINUTES_AND_SECONDS if has_seconds else HOURS_AND_MINUTES)
    if texts.str.contains(rf"\d\s?(?:{'|'.join(_MULTIPLIERS)})\b").any():
        currency = _detect_unit(_split_magnitudes(sample)[0])
        if currency and pl.Series([currency]).str.contains(r"^\p{Sc}$").item():
            return NumberFormat(currency, has_magnitudes=True)
        if not currency and _are_suffixes_magnitudes(texts.str.strip_chars()):
            return NumberFormat(has_magnitudes=True)
    return NumberFormat(_detect_unit(sample))


def parse_numbers(texts: pl.Series, number_format: NumberFormat) -> dict[DecimalMark, pl.Series]:
    """Parse a String series to Float64 with each decimal mark, with null for other text."""
    unit = number_format.unit
    if unit in DURATION_UNITS:
        seconds = map_distinct_texts(texts, lambda text: parse_duration(text, unit))
        seconds = seconds.fill_null(texts.cast(pl.Float64, strict=False))
        return {".": seconds, ",": seconds}
    texts = texts.str.strip_chars()
    multipliers = None
    if number_format.has_magnitudes:
        texts, suffixes = _split_magnitudes(texts)
        multipliers = suffixes.replace_strict(_MULTIPLIERS, default=None, return_dtype=pl.Float64)
    texts = _normalize_number_text(texts, unit)
    return {
        mark: _apply_multipliers(_parse_with_decimal_mark(texts, mark), multipliers)
        for mark in (".", ",")
    }


def infer_and_parse_numbers(
    texts: list[str],
) -> tuple[Float64Array, NumberFormat, DecimalMark | None]:
    """Parse `texts`, with NaN for an invalid one, and return their format and decimal mark.

    The mark is None if no text has a unit or a separator. Polars is then not needed.
    """
    numbers = np.array([*map(_parse_float, texts)])
    if not any(_DIGIT.search(texts[index]) for index in np.isnan(numbers).nonzero()[0].tolist()):
        return numbers, NumberFormat(), None
    return call_with_polars(_infer_and_parse_formatted_numbers, texts)


def parse_number_list(
    texts: list[str | None], number_format: NumberFormat, decimal_mark: DecimalMark
) -> Float64Array:
    """Parse `texts` of a known format, with NaN for None and for an invalid text."""
    return parse_numbers(pl.Series(texts, dtype=pl.String), number_format)[decimal_mark].to_numpy()


def _parse_float(text: str) -> float:
    """Parse a number such as -1.5e3, or return NaN."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def map_distinct_texts(texts: pl.Series, parse: Callable[[str], float | None]) -> pl.Series:
    """Return `parse` of each text as Float64, with one call for each distinct text."""
    distinct_texts = texts.drop_nulls().unique()
    values = pl.Series([*map(parse, distinct_texts.to_list())], dtype=pl.Float64)
    return texts.replace_strict(distinct_texts, values, default=None, return_dtype=pl.Float64)


def _infer_and_parse_formatted_numbers(
    texts: list[str],
) -> tuple[Float64Array, NumberFormat, DecimalMark]:
    series = pl.Series(texts, dtype=pl.String)
    number_format = detect_number_format(series)
    with_point, with_comma = parse_numbers(series, number_format).values()
    if with_comma.count() > with_point.count():
        return with_comma.to_numpy(), number_format, ","
    if with_comma.count() == with_point.count():
        is_ambiguous = (with_point != with_comma) & series.str.contains(",", literal=True)
        for index in is_ambiguous.arg_true().head(1):
            reason = f"could be {with_point[index]:g} or {with_comma[index]:g}"
            raise AmbiguousValueError(index, reason)
    return with_point.to_numpy(), number_format, "."


def _detect_unit(sample: pl.Series) -> str:
    """Return the currency symbol or unit that most of `sample` has, or else ""."""
    prefixes = sample.str.extract(r"^[-+−(]?(\p{Sc})\s?[-−]?\.?\d")
    suffixes = sample.str.extract(r"^[-+−]?[\d.,\s']*\d\s?(\D.*)$")
    units = prefixes.fill_null(suffixes).drop_nulls()
    units = units.filter(units.str.contains(_UNIT_PATTERN))
    if units.is_empty():
        return ""
    unit = units.mode().sort()[0]
    return unit if 2 * (units == unit).sum() > len(sample) else ""


def _split_magnitudes(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the texts without their magnitude suffix, and the suffixes, or null."""
    mantissas = texts.str.replace(_MAGNITUDE_PATTERN, "${1}${3}")
    return mantissas, texts.str.extract(_MAGNITUDE_PATTERN, 2)


def _are_suffixes_magnitudes(texts: pl.Series) -> bool:
    """Tell 1.2M as a magnitude from 5m as a unit, in a column that has no currency symbol."""
    mantissa_texts, suffixes = _split_magnitudes(texts)
    mantissas = max(parse_numbers(mantissa_texts, NumberFormat()).values(), key=pl.Series.count)
    distinct_suffixes = set(suffixes.drop_nulls().unique())
    min_number_count = MIN_NUMBER_FRACTION_FOR_MAGNITUDES * int(texts.str.contains(r"\d").sum())
    if not distinct_suffixes or mantissas.count() < min_number_count:
        return False
    multipliers = {_MULTIPLIERS[suffix] for suffix in distinct_suffixes}
    ambiguous_suffixes = distinct_suffixes - _UNAMBIGUOUS_MULTIPLIERS.keys()
    if not ambiguous_suffixes:
        return True
    suffix = "m" if "m" in ambiguous_suffixes else min(ambiguous_suffixes)
    has_suffix = (suffixes == suffix).fill_null(False)
    index = has_suffix.arg_true()[0]
    error = AmbiguousValueError(
        index,
        f'is ambiguous: "{suffix}" could be a unit, or a factor of {_MULTIPLIERS[suffix]:,.0f}',
    )
    if len(distinct_suffixes) > 1:
        if suffix == "m" and multipliers == {1e3, 1e6}:  # Races are 800m and 5k.
            raise error
        return True
    is_typical_magnitude = suffix in "KMB" and not texts[index][-2].isspace()
    bare_numbers = mantissas.filter(~has_suffix & (mantissas != 0)).drop_nans().abs()
    if not bare_numbers.count():
        return is_typical_magnitude
    # On a logarithmic scale, the other numbers are nearer to the product or to the mantissa.
    midpoint = mantissas.filter(has_suffix).abs().bottom_k(1) * math.sqrt(_MULTIPLIERS[suffix])
    is_product_nearer = (bare_numbers.top_k(1) > midpoint).item()
    if is_product_nearer == is_typical_magnitude or (is_product_nearer and suffix != "m"):
        return bool(is_product_nearer)
    raise error


def _apply_multipliers(mantissas: pl.Series, multipliers: pl.Series | None) -> pl.Series:
    if multipliers is None:
        return mantissas
    # Without rounding, 1.1k would differ from 1100.
    return (mantissas * multipliers).round_sig_figs(15).fill_null(mantissas)


def _normalize_number_text(texts: pl.Series, unit: str) -> pl.Series:
    """Remove `unit`, and move any minus sign to the front."""
    if not unit and not texts.str.contains(r"[^0-9.,-]|.-").any():
        return texts
    texts = texts.str.normalize("NFKC").str.replace("−", "-", literal=True)
    if unit:
        texts = texts.str.replace(rf"\s?{pl.escape_regex(unit)}\s?", "")
    return texts.str.replace(r"^\((\d.*)\)$|^(\d.*)-$", "-${1}${2}")


def _parse_with_decimal_mark(texts: pl.Series, mark: DecimalMark) -> pl.Series:
    separator = rf"[{',' if mark == '.' else '.'} '’]"
    # Groups of three digits, or in India groups of two and then one of three.
    groups = rf"(?:{separator}\d{{3}})+|(?:,\d\d)+,\d{{3}}"
    is_grouped = texts.str.contains(rf"^[-+]?[1-9]\d{{0,2}}(?:{groups})(?:[{mark}]\d*)?$")
    if is_grouped.any():
        texts = texts.str.replace_all(separator, "").zip_with(is_grouped.fill_null(False), texts)
    if mark == ",":
        texts = texts.str.replace_many([".", ","], [",", "."])
    return texts.cast(pl.Float64, strict=False)
