"""An anomaly detector with a calibrated false alarm rate and explanations, and no tuning."""

from nearkin.estimators.anomaly.detector import AnomalyDetector
from nearkin.estimators.anomaly.explanation import AnomalyExplanation, AnomalyReason

__all__ = ["AnomalyDetector", "AnomalyExplanation", "AnomalyReason"]
