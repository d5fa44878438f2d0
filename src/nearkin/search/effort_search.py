"""Bisection for the lowest effort at which a structure reaches a recall on a sample of queries."""

from collections.abc import Callable
from typing import NamedTuple

from nearkin.core.array_types import Float64Array
from nearkin.search.results import Neighbors
from nearkin.search.structures.base import IndexStructure

MIN_EFFORT = 2.0**-12
FIRST_EFFORT = 2.0**-6
EFFORT_TOLERANCE = 1.045  # The ratio of two efforts that need not be told apart.
SAFETY_STANDARD_ERRORS = 1.5  # The sample's recall must exceed the target by this many.

type SampleSearch = Callable[[IndexStructure], Neighbors]


class Calibration(NamedTuple):
    """An argument of `IndexStructure.set_effort`, and the recall that was measured with it."""

    effort: float
    recall: float


def compute_recalls(approximate: Neighbors, exact: Neighbors) -> Float64Array:
    """Return the recall of each query. A row that ties with the k-th is a true neighbor."""
    return (approximate.distances <= exact.distances[:, -1:]).mean(axis=1)


def find_min_effort(
    tunable: IndexStructure,
    search_sample: SampleSearch,
    expected: Neighbors,
    recall: float,
    min_effort: float = MIN_EFFORT,
) -> Calibration | None:
    """Return the lowest sufficient effort above `min_effort`, or None if there is none below 1."""
    best = None
    low, high = min_effort, 1.0
    while high > EFFORT_TOLERANCE * low:
        # It rises gradually, because an effort far too high can take a thousand times as long.
        effort = min((low * high) ** 0.5, max(2 * low, FIRST_EFFORT))
        recalls = compute_recalls(search_sample(tunable.set_effort(effort)), expected)
        standard_error = recalls.std() / len(recalls) ** 0.5
        margin = SAFETY_STANDARD_ERRORS * standard_error + 1 / expected.distances.size
        if recalls.mean() - margin >= recall:
            best = Calibration(effort, float(recalls.mean()))
            high = effort
        else:
            low = effort
    return best
