"""Restoring of times, durations and day counts, which fastexcel loads as dates near the epoch."""

import re
from collections.abc import Callable

import polars as pl

# The date of a time of day, in the 1900 and in the 1904 date system.
_EPOCH_DATES = ("1899-12-31", "1904-01-01")
# A later value is a date, even if its format shows only the time or the weekday.
_MAX_DURATION_YEAR = "1932"
_MAX_UNFORMATTED_DURATION_YEAR = "1905"
_MILLISECONDS_PER_DAY = 86_400_000
# Quoted text, escapes, colors and locales, but not the elapsed units [h], [m] and [s].
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|am/pm|a/p')


def format_temporal_cells(
    texts: pl.Series,
    find_format: Callable[[int], str | None],
    load_durations: Callable[[], pl.Series],
) -> pl.Series:
    """Convert one column's "YYYY-MM-DD HH:MM:SS" `texts` to what a CSV file would hold.

    `find_format` returns the number format at an index of `texts`, and `load_durations` returns
    their stored values. Both are slow, and are called only if there are early dates.
    """
    dates = texts.str.strip_suffix(" 00:00:00")
    is_early = texts < _MAX_DURATION_YEAR
    if not is_early.any():
        return dates
    number_format = find_format(is_early.arg_true()[0])
    units = set(_FORMAT_LITERAL.sub("", (number_format or "").lower())) & set("ymdhs")
    if units != {"d"} and texts.str.head(10).is_in(_EPOCH_DATES).all():
        is_date = "y" in units and (dates != texts).all()
        return dates if is_date else texts.str.slice(11)
    if number_format is None:
        is_duration = bool((texts < _MAX_UNFORMATTED_DURATION_YEAR).all())
    else:
        is_duration = not _is_calendar_format(number_format)
    if not is_duration:
        return dates
    milliseconds = load_durations().dt.total_milliseconds()
    if units == {"d"}:
        durations = (milliseconds / _MILLISECONDS_PER_DAY).cast(pl.String).str.strip_suffix(".0")
    else:
        durations = _format_durations(milliseconds)
    return durations.zip_with(is_early & durations.is_not_null(), dates)


def _is_calendar_format(number_format: str) -> bool:
    """Return whether a year, month or weekday is shown. Beside hours or seconds, m is minutes."""
    code = _FORMAT_LITERAL.sub("", number_format.lower())
    return re.search(r"[ym]|ddd", re.sub(r"h\W*m+|m+\W*s|\[m+\]", "", code)) is not None


def _format_durations(milliseconds: pl.Series) -> pl.Series:
    """Format as [-]HH:MM:SS[.fff], with any number of hours."""
    magnitudes = milliseconds.abs()
    sign = pl.when(milliseconds < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    hours = (magnitudes // 3_600_000).cast(pl.String).str.zfill(2)
    remainders = (magnitudes % 3_600_000 * 1_000_000).cast(pl.Time).dt.to_string(":%M:%S%.f")
    return pl.select(sign + hours + remainders).to_series()
