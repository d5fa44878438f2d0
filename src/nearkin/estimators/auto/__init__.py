"""Classification and regression on raw tables, with a learned metric and a selected k."""

from nearkin.estimators.auto.classifier import AutoClassifier
from nearkin.estimators.auto.explanation import PredictionExplanation, WeightedNeighbor
from nearkin.estimators.auto.regressor import AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor", "PredictionExplanation", "WeightedNeighbor"]
