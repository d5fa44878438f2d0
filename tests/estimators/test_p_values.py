import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.estimators.p_values import calibrate_scores

CALIBRATION_SCORES = np.array([1.0, 2.0, 2.0, 3.0])
SCORES = np.array([0.0, 2.0, 3.0, 4.0])


@pytest.mark.parametrize(
    ("false_alarm_rate", "expected_flags"),
    [(0.4, [False, False, True, True]), (0.001, [False, False, False, True])],
)
def test_ties_raise_p_values_and_the_top_rank_is_always_flagged(false_alarm_rate, expected_flags):
    assessment = calibrate_scores(SCORES, CALIBRATION_SCORES, false_alarm_rate)
    assert_array_equal(assessment.p_values, [1, 0.8, 0.4, 0.2])
    assert_array_equal(assessment.flagged, expected_flags)
