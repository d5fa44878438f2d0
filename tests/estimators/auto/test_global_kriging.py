import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearkin.estimators.auto.global_kriging import NOISE_VARIANCE, fit_global_kriging
from nearkin.estimators.auto.targets import TrainingTargets
from nearkin.estimators.auto.training_set import TrainingSet
from nearkin.preprocessing.frame_encoder import FrameEncoder


def test_leave_one_out_estimates_match_refits():
    rng = np.random.default_rng(0)
    encoder = FrameEncoder()
    raw_columns = encoder.fit_read(rng.normal(size=(30, 3)))
    y = rng.normal(size=30)
    predictor, estimates = fit_global_kriging(TrainingSet(encoder, raw_columns, TrainingTargets(y)))
    points = predictor.coordinates.T
    covariance = np.exp(-cdist(points, points, "cityblock"))
    for row in range(30):
        is_other = np.arange(30) != row
        system = covariance[is_other][:, is_other] + NOISE_VARIANCE * np.eye(29)
        coefficients = np.linalg.solve(system, y[is_other] - y.mean())
        expected = y.mean() + covariance[row, is_other] @ coefficients
        assert estimates[row, 0] == pytest.approx(expected, abs=1e-5)
