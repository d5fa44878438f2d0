"""Split conformal prediction from the nonconformity scores of the held-out rows."""

import math
import warnings
from numbers import Real

from nearkin.core.array_types import FloatArray
from nearkin.core.errors import Parameter, ParameterError, ParameterWarning

EXTREME_SCORE_FRACTION = 0.05


def compute_conformal_threshold(sorted_scores: FloatArray, coverage: float) -> float:
    """Return the score that a new row does not exceed, with probability at least `coverage`."""
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise ParameterError(
            Parameter("coverage"), f" must be between 0 and 1, such as 0.9, got {coverage!r}."
        )
    score_count = len(sorted_scores)
    # The last factor keeps a product that rounded up past an integer from gaining a rank.
    rank = math.ceil(coverage * (score_count + 1) * (1 - 1e-12))
    if rank > score_count:
        warning = ParameterWarning(
            f"{score_count:,} held-out rows are too few for ",
            Parameter("coverage", float(coverage)),
            f", so no value is excluded. Use at most {score_count}/{score_count + 1}.",
        )
        warnings.warn(warning, stacklevel=3)
        return math.inf
    return float(sorted_scores[rank - 1])


def has_excess_errors(sorted_scores: FloatArray, new_scores: FloatArray) -> bool:
    """Return True if significantly more of `new_scores` are extreme than of `sorted_scores`."""
    threshold = sorted_scores[int((1 - EXTREME_SCORE_FRACTION) * len(sorted_scores))]
    expected_count = EXTREME_SCORE_FRACTION * len(new_scores)
    return bool((new_scores > threshold).sum() > expected_count + 2 * math.sqrt(expected_count))
