"""Collaborative filtering that blends user-based and item-based nearest neighbors."""

from nearkin.estimators.recommender.model import Recommender
from nearkin.estimators.recommender.results import (
    Ranking,
    RecommendationExplanation,
    RecommendationTable,
)

__all__ = ["Ranking", "RecommendationExplanation", "RecommendationTable", "Recommender"]
