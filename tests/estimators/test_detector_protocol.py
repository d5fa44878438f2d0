import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNNN, AnomalyDetector, KNeighborsRegressor, LocalOutlierFactor
from nearkin.estimators.detector_protocol import Detector, assess_rows
from nearkin.estimators.p_values import compute_p_values

X = np.random.default_rng(0).normal(size=(120, 3))
QUERIES = np.random.default_rng(1).normal(size=(30, 3)) * 2
DETECTOR_FACTORIES = {
    "AnomalyDetector": AnomalyDetector,
    "KNNN": KNNN,
    "LocalOutlierFactor": lambda: LocalOutlierFactor(novelty=True),
}
WRAPPERS = {
    "bare": lambda detector: detector,
    "single step": make_pipeline,
    "scaled": lambda detector: make_pipeline(StandardScaler(), "passthrough", detector),
    "nested": lambda detector: make_pipeline(StandardScaler(), make_pipeline(detector)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", DETECTOR_FACTORIES)
def test_assessment_matches_scikit_learn_methods(name, wrapper):
    detector = DETECTOR_FACTORIES[name]()
    assert isinstance(detector, Detector)
    estimator = WRAPPERS[wrapper](detector).fit(X)
    assessment = assess_rows(estimator, QUERIES)
    assert_array_equal(assessment.scores, -estimator.score_samples(QUERIES))
    if name == "KNNN":
        assert assessment.flagged is None
    else:
        assert_array_equal(assessment.flagged, estimator.predict(QUERIES) == -1)
    if name == "AnomalyDetector":
        expected = compute_p_values(detector.anomaly_scores_, assessment.scores)
        assert_array_equal(assessment.p_values, expected)
    else:
        assert assessment.p_values is None


def test_estimator_that_is_no_detector_is_rejected():
    with pytest.raises(TypeError, match="got KNeighborsRegressor"):
        assess_rows(make_pipeline(KNeighborsRegressor()), QUERIES)


def test_protocol_does_not_import_scikit_learn():
    script = "import sys, nearkin.estimators.p_values; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
