"""Detection of number columns that identify rows. In a sorted table they would leak the target."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.core.column_names import split_words

# Fewer consecutive integers may be a measurement, unless the name says that they count rows.
MIN_COUNTER_LENGTH = 20
MIN_NAMED_COUNTER_LENGTH = 5
MIN_UNIT_STEP_FRACTION = 0.75  # The other steps are deleted or repeated rows.
MIN_DISTINCT_FRACTION = 0.95
MIN_SHUFFLED_DENSITY = 0.5  # Of the integers between the extremes, this fraction is present.
MIN_SPACING_COUNT = 50
# The spacings of a sorted random sample have a coefficient of variation of at least 1.
MAX_SPACING_VARIATION = 0.8
# Consecutive integers within these ranges may be ages or years, whatever the name.
AGE_RANGE = (5, 120)
YEAR_RANGE = (1500, 2100)
RECENT_YEAR_RANGE = (2001, 2035)  # Consecutive years that end here are data in a sorted table too.
# The positions in a day, week, month or year. They restart too, but later rows repeat them.
CALENDAR_CYCLE_LENGTHS = frozenset({24, 30, 31, 48, 52, 53, 60, 96, 144, 168, 288, 365, 366, 1440})
# The smaller of two adjacent spacings of a sorted random sample is a third of the larger, at the
# median. A smooth trend has a ratio near 1.
MAX_SORTED_SPACING_RATIO = 0.5

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key)$|^id[\W_]"
    r"|^(|index|idx|unnamed: ?0|row[\W_]?(|id|no\.?|nr|num|number|index|names?))$)|[a-z]I[dD]$"
)
_COUNTER_WORDS = frozenset(
    """case counter entry line no nr num number obs observation rec recno record row rownames seq
    sequence serial slno sn sno sr srno""".split()  # noqa: SIM905
)
# Singular nouns. Consecutive integers under one of them are data.
_QUANTITY_WORDS = frozenset(
    """age altitude amount angle area atomic century channel concentration cycle date day decade
    degree depth distance dose duration elevation epoch experience frame frequency generation
    height hour hr iteration km kg lag lat latitude length level lng lon longitude mass millisecond
    min minute month ms nm percent percentile period pressure price quantity quarter round score
    season sec second size speed step t temp temperature tenure tick time timestamp timestep value
    voltage volume wavelength wavenumber week weight width year yr
    alter jahr monat tag woche année annee mois jour año ano anno edad mes día dia""".split()  # noqa: SIM905
)


def is_identifier_name(column_name: str) -> bool:
    """Return whether the name is one such as "id", "order_id", "index" or "RowNumber"."""
    return _IDENTIFIER_NAME.search(column_name) is not None


def is_counter_name(column_name: str) -> bool:
    """Return whether the name is that of an identifier, or one such as "No." or "record"."""
    if is_identifier_name(column_name) or column_name in ("#", "№", "...1"):
        return True
    words = split_words(column_name)
    return bool(words) and words[-1] in _COUNTER_WORDS and not _is_quantity_name(column_name)


def may_be_row_counter(column_name: str, first_values: Sequence[float]) -> bool:
    """Rule out most columns by their first `MIN_COUNTER_LENGTH` values, in constant time."""
    if len(first_values) < MIN_NAMED_COUNTER_LENGTH or first_values[0] % 1:
        return False
    if 2 * len(set(first_values)) <= len(first_values):
        return False
    ascending = sorted(first_values)
    return list(first_values) in (ascending, ascending[::-1]) or is_counter_name(column_name)


def is_row_counter(column_name: str, values: Float64Array) -> bool:
    """Return whether `values`, in row order and without the missing ones, count the rows.

    >>> is_row_counter("n", np.arange(1.0, 51)), is_row_counter("age", np.arange(1.0, 51))
    (True, False)
    """
    has_counter_name = is_counter_name(column_name)
    minimum = values.min()
    maximum = values.max()
    if minimum < 0 or not np.isfinite(maximum) or (values % 1).any():
        return False
    if not has_counter_name and (
        len(values) < MIN_COUNTER_LENGTH
        or _is_quantity_name(column_name)
        or AGE_RANGE[0] <= minimum <= maximum <= AGE_RANGE[1]
        or YEAR_RANGE[0] <= minimum <= maximum <= YEAR_RANGE[1]
    ):
        return False
    steps = np.diff(values if values[0] < values[-1] else values[::-1])
    if (steps >= 0).all() and np.mean(steps == 1) >= MIN_UNIT_STEP_FRACTION:
        return True
    return has_counter_name and _is_dense_and_distinct(values)


def may_leak_target(column_name: str, first_values: Sequence[float]) -> bool:
    """Rule out most columns by their name and first `MIN_COUNTER_LENGTH` values."""
    return (
        len(first_values) == MIN_COUNTER_LENGTH
        and not first_values[0] % 1
        and 2 * len(set(first_values)) > MIN_COUNTER_LENGTH
        and not _is_quantity_name(column_name)
    )


def is_leaking_counter(values: Float64Array, read_targets: Callable[[], LabelArray]) -> bool:
    """Return whether `values` number the rows of a table that was sorted by its target.

    Without the target, such values could be ages, years, ranks or the steps of several series.

    >>> ages = np.arange(20.0, 80)
    >>> is_leaking_counter(ages, lambda: ages > 50), is_leaking_counter(ages, lambda: ages**2)
    (True, False)
    """
    minimum = values.min()
    maximum = values.max()
    if not 0 <= minimum < maximum < np.inf:
        return False
    is_recent = RECENT_YEAR_RANGE[0] <= maximum <= RECENT_YEAR_RANGE[1]
    if (is_recent and minimum >= YEAR_RANGE[0]) or (values % 1).any():
        return False
    if np.mean(np.abs(np.diff(values)) == 1) >= MIN_UNIT_STEP_FRACTION and _restarts(values):
        order = np.arange(len(values))
    elif _is_dense_and_distinct(values) or is_evenly_spaced(values, MIN_DISTINCT_FRACTION):
        order = np.argsort(values, stable=True)
    else:
        return False
    targets = read_targets()
    return len(targets) == len(values) and _is_sorted(targets[order])


def is_evenly_spaced(values: Float64Array, min_distinct_fraction: float) -> bool:
    """Return whether the distinct values are more evenly spaced than a random sample can be."""
    spacings = np.sort(np.diff(np.unique(values)))
    if len(spacings) < max(MIN_SPACING_COUNT, min_distinct_fraction * len(values)):
        return False
    spacings = spacings[: -1 - len(spacings) // 500]  # The largest may lead to an outlier.
    return bool(spacings.std() < MAX_SPACING_VARIATION * spacings.mean())


def _restarts(values: Float64Array) -> bool:
    """Return whether the values count up repeatedly, other than through a calendar cycle."""
    restart_rows = np.flatnonzero(np.diff(values) < 0) + 1
    cycle_length = np.ptp(values) + 1
    return (
        0 < len(restart_rows) <= len(values) / MIN_NAMED_COUNTER_LENGTH
        and cycle_length not in CALENDAR_CYCLE_LENGTHS
    )


def _is_dense_and_distinct(values: Float64Array) -> bool:
    distinct_count = len(np.unique(values))
    min_density = MIN_SHUFFLED_DENSITY if len(values) >= MIN_COUNTER_LENGTH else 1
    is_dense = distinct_count >= min_density * (np.ptp(values) + 1)
    return bool(is_dense and distinct_count > MIN_DISTINCT_FRACTION * len(values))


def _is_sorted(targets: LabelArray) -> bool:
    """Return whether each class is one run of rows, or numbers are a sorted random sample."""
    run_count = 1 + np.count_nonzero(targets[1:] != targets[:-1])
    if run_count <= len(targets) / 2:
        return bool(1 < run_count == len(np.unique(targets)))
    if targets.dtype.kind not in "fiu":
        return False
    spacings = np.diff(targets.astype(np.float64)) * (1 if targets[-1] > targets[0] else -1)
    if (spacings < 0).any():
        return False
    smaller, larger = np.sort([spacings[1:], spacings[:-1]], axis=0)
    return bool(np.mean(smaller <= MAX_SORTED_SPACING_RATIO * larger) > 0.5)


def _is_quantity_name(column_name: str) -> bool:
    if column_name == "x":  # A coordinate. "X" is what R calls a column of row names.
        return True
    return any(
        word in _QUANTITY_WORDS or word.removesuffix("s") in _QUANTITY_WORDS
        for word in split_words(column_name)
    )
