"""The parser of times of day and durations, such as 9:30, 17:05:00, 5:05 PM or 36:00:00."""

import datetime as dt
import re
from collections.abc import Iterable

SECONDS_PER_DAY = 86_400.0
# The units of a number column of durations. They decide whether 45:30 is in hours or in minutes.
HOURS_AND_MINUTES = "h:mm"
HOURS_MINUTES_AND_SECONDS = "h:mm:ss"
DURATION_UNITS = (HOURS_AND_MINUTES, HOURS_MINUTES_AND_SECONDS)

_MERIDIEM = r"\s?[AaPp]\.?[Mm]\.?"
# Valid in both `re` and Polars.
TIME_PATTERN = (
    r"^(?:(?:-?\d{1,6} days?,? \+?|-)?\d{1,6}:\d\d(?::\d\d)?(?:[.,]\d+)?"
    rf"|\d\d?(?:[:.]\d\d){{0,2}}(?:\.\d+)?{_MERIDIEM})$"
)
_DURATION = re.compile(
    r"(?:(-?\d{1,6}) days?,? \+?|(-))?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?"
)
_TWELVE_HOUR_TIME = re.compile(
    r"(0?\d|1[0-2])(?:[:.]([0-5]\d))?(?:[:.]([0-5]\d(?:\.\d+)?))?\s?([ap])\.?m\.?", re.IGNORECASE
)


def parse_time(text: str) -> float | None:
    """Return the seconds since midnight, or None if `text` is not a time of day. 24:00 is 0.

    >>> parse_time("01:30"), parse_time("12:30 am"), parse_time("25:00")
    (5400.0, 1800.0, None)
    """
    if match := _TWELVE_HOUR_TIME.fullmatch(text.strip()):
        hours, minutes, seconds, meridiem = match.groups("0")
        hour = int(hours) % 12 + 12 * (meridiem in "pP")
        return 3600 * hour + 60 * int(minutes) + float(seconds)
    duration = parse_duration(text, HOURS_AND_MINUTES)
    if duration is None or not 0 <= duration <= SECONDS_PER_DAY:
        return None
    return duration % SECONDS_PER_DAY


def parse_duration(text: str, unit: str) -> float | None:
    """Return the seconds, or None if `text` is not a duration. `unit` is in `DURATION_UNITS`.

    >>> parse_duration("45:30", "h:mm"), parse_duration("45:30", "h:mm:ss")
    (163800.0, 2730.0)
    """
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        return None
    days, sign, hours, minutes, seconds, fraction = match.groups("")
    if not seconds and (fraction or unit == HOURS_MINUTES_AND_SECONDS):
        hours, minutes, seconds = "0", hours, minutes
    duration = 3600 * int(hours) + 60 * int(minutes) + float(f"0{seconds}.{fraction}")
    return SECONDS_PER_DAY * int(days or 0) + (-duration if sign else duration)


def are_durations(texts: Iterable[str]) -> bool:
    """Return whether any text has a sign, days, 24 hours or more, or the form 1:23.45."""
    for match in filter(None, map(_DURATION.fullmatch, map(str.strip, texts))):
        days, sign, hours, _, seconds, fraction = match.groups()
        if days or sign or int(hours) >= 24 or (fraction and not seconds):
            return True
    return False


def to_time(seconds: float) -> dt.time:
    """Convert seconds since midnight to a time of day."""
    return (dt.datetime.min + dt.timedelta(seconds=seconds % SECONDS_PER_DAY)).time()
