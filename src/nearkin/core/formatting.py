"""Formatting of users' values for messages, explanations, plots, reports and the terminal."""

__lazy_modules__ = ["numpy"]  # Quoting a file name in an error must not import it.

from collections.abc import Sequence
from datetime import datetime, time

import numpy as np

MAX_QUOTED_LENGTH = 60
MAX_QUOTED_VALUES = 12
MAX_FIXED_POINT = 1e15  # Beyond this, float64 has no exact integer digits to show.


def format_value(
    value: object,
    digits: int = 6,
    *,
    missing: str = "",
    group_thousands: bool = False,
    max_length: int | None = None,
) -> str:
    """Format a cell or a metric as one line of printable text.

    Parameters
    ----------
    value : object
        The value. A datetime at midnight is formatted as its date.
    digits : int, default=6
        Significant digits of a float. Digits before the decimal point are never dropped.
    missing : str, default=""
        The result for None.
    group_thousands : bool, default=False
        Whether numbers from 1,000 up are rounded to integers and have thousands separators.
    max_length : int, optional
        Longer text is truncated, and ends in "...".

    Returns
    -------
    str
        The text, with control characters escaped.

    Examples
    --------
    >>> format_value(1234.567, 3), format_value(1234.567, group_thousands=True)
    ('1235', '1,235')
    """
    if value is None:
        return missing
    if isinstance(value, float | np.floating):
        min_fixed_point = 1000 if group_thousands else 10**digits
        if min_fixed_point <= abs(float(value)) < MAX_FIXED_POINT:
            return f"{value:,.0f}" if group_thousands else f"{value:.0f}"
        return f"{value:.{digits}g}"
    if group_thousands and isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return escape_text(str(value), max_length)


def escape_text(text: str, max_length: int | None = None) -> str:
    """Escape the characters that could act on a terminal, and truncate to `max_length`."""
    if max_length is not None and len(text) > max_length:
        text = f"{text[:max_length]}..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote_value(value: object) -> str:
    """Return `value` in double quotes, escaped and truncated for a message."""
    return f'"{escape_text(str(value), MAX_QUOTED_LENGTH)}"'


def quote_values(values: Sequence[object]) -> str:
    """Return the first `MAX_QUOTED_VALUES` of `values`, quoted, and the count of the others."""
    omitted_count = len(values) - MAX_QUOTED_VALUES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(quote_value, values[:MAX_QUOTED_VALUES])) + suffix
