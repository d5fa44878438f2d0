"""Plots of neighbors and of models. Each function draws on Matplotlib axes and returns them."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Plots and reports require Matplotlib. In a clone of nearkin: pip install ".[plot]"'
    ) from error

from nearkin.plot.anomalies import anomaly_contours
from nearkin.plot.curves import k_curve, k_distances, residuals, score_histogram
from nearkin.plot.explanations import explanation
from nearkin.plot.scatter import decision_regions, neighborhood, row_map

__all__ = [
    "anomaly_contours",
    "decision_regions",
    "explanation",
    "k_curve",
    "k_distances",
    "neighborhood",
    "residuals",
    "row_map",
    "score_histogram",
]
