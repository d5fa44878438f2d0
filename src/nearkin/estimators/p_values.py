"""Conformal p-values: the rank of an anomaly score among the scores of normal rows."""

import math

import numpy as np

from nearkin.core.array_types import Float64Array, FloatArray
from nearkin.core.errors import Parameter, warn_at_caller
from nearkin.estimators.detector_protocol import Assessment


def compute_p_values(calibration_scores: FloatArray, scores: FloatArray) -> Float64Array:
    """Return the fraction of the sorted `calibration_scores` that are >= each of `scores`.

    Each score counts as one more calibration score, so no p-value is 0.
    """
    rank_count = len(calibration_scores) + 1
    return (rank_count - np.searchsorted(calibration_scores, scores)) / rank_count


def calibrate_scores(
    scores: FloatArray, calibration_scores: FloatArray, false_alarm_rate: float
) -> Assessment:
    """Add p-values and flags to `scores`, from the sorted `calibration_scores`.

    A score above every calibration score is flagged, however low `false_alarm_rate` is.
    """
    p_values = compute_p_values(calibration_scores, scores)
    min_p_value = 1 / (len(calibration_scores) + 1)
    return Assessment(scores, p_values, p_values <= max(false_alarm_rate, min_p_value))


def count_flagged_ranks(rank_count: int, false_alarm_rate: float) -> int:
    """Return how many of the top ranks are flagged. A new sample adds a rank of its own."""
    # The factor compensates for rounding, as in 0.29 * 100 = 28.999...
    return math.floor(false_alarm_rate * rank_count * (1 + 1e-15))


def compute_threshold(calibration_scores: FloatArray, false_alarm_rate: float) -> float:
    """Return the highest new score that is not flagged, from the sorted `calibration_scores`."""
    score_count = len(calibration_scores)
    flagged_count = max(1, count_flagged_ranks(score_count + 1, false_alarm_rate))
    return float(calibration_scores[max(0, score_count - flagged_count)])


def warn_if_rate_is_unattainable(
    score_count: int, false_alarm_rate: float, noun: str, is_novelty: bool = True
) -> None:
    """Warn if no rank is flagged among `score_count` samples, which the message calls `noun`."""
    rank_count = score_count + is_novelty
    if count_flagged_ranks(rank_count, false_alarm_rate) == 0:
        warn_at_caller(
            f"{score_count:,} {noun} are too few for ",
            Parameter("false_alarm_rate", float(false_alarm_rate)),
            f", which requires {math.ceil(1 / false_alarm_rate) - is_novelty:,}. The rate will be "
            f"{1 / rank_count:.2g}. Add {noun.split()[-1]}, or request that rate.",
        )
