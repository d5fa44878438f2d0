"""Self-contained HTML reports of the commands' results."""

__lazy_modules__ = ["nearkin.report.image_anomalies", "nearkin.report.similar_files"]

import nearkin.plot  # noqa: F401  # Without Matplotlib, its error names the extra to install.
from nearkin.report.anomalies import render_outliers_page
from nearkin.report.clusters import render_cluster_page
from nearkin.report.image_anomalies import render_detector_page, render_ranking_page
from nearkin.report.models import render_evaluation_page, render_fit_page
from nearkin.report.similar_files import (
    render_classifier_page,
    render_duplicates_page,
    render_neighbors_page,
)

__all__ = [
    "render_classifier_page",
    "render_cluster_page",
    "render_detector_page",
    "render_duplicates_page",
    "render_evaluation_page",
    "render_fit_page",
    "render_neighbors_page",
    "render_outliers_page",
    "render_ranking_page",
]
