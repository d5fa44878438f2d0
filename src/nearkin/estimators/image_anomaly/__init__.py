"""Anomaly detection in images, by the distance from each patch to the nearest normal one."""

from nearkin.estimators.image_anomaly.detector import ImageAnomalyDetector
from nearkin.estimators.image_anomaly.explanation import Defect, ImageExplanation

__all__ = ["Defect", "ImageAnomalyDetector", "ImageExplanation"]
