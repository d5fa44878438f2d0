"""The pages of `nearkin fit` and `nearkin evaluate`."""

from collections.abc import Iterator

import numpy as np

from nearkin.estimators.anomaly import AnomalyDetector
from nearkin.report.anomalies import (
    iter_detection_sections,
    iter_ranking_sections,
    make_histogram_section,
)
from nearkin.report.data import ReportData
from nearkin.report.page import format_cell, render_page
from nearkin.report.predictions import LabeledPredictions, iter_prediction_sections
from nearkin.report.sections import Section
from nearkin.tasks import TableModel
from nearkin.tasks.evaluate import Evaluation
from nearkin.tasks.fit import FitResult
from nearkin.tasks.pipelines import get_final_estimator


def render_fit_page(result: FitResult, source_name: str) -> str:
    """Return the HTML report of a new model, whose training table is called `source_name`."""
    model = result.model
    assert model.training_row_numbers is not None
    data = ReportData.from_features(model, result.features, model.training_row_numbers)
    metrics = {"rows": len(data.frame), "columns": data.frame.width, **model.held_out_metrics}
    summary = f"{_get_estimator_name(model)}, learned from {format_cell(source_name)}."
    if result.targets is None or result.held_out is None:
        summary += (
            " Its oddest rows are ranked as the outliers command does: check that they are normal."
        )
        return render_page("What is normal", summary, metrics, _iter_detector_sections(model, data))

    summary += " Quality is measured on rows that were held out from learning."
    predictions = LabeledPredictions(
        result.features,
        result.targets,
        result.held_out.row_indices,
        result.held_out.predictions,
        is_training_table=True,
    )
    sections = iter_prediction_sections(model, data, predictions)
    return render_page(f"Predicting {model.target}", summary, metrics, sections)


def render_evaluation_page(model: TableModel, evaluation: Evaluation, source_name: str) -> str:
    """Return the HTML report of an `evaluation` on the table called `source_name`."""
    data = ReportData.from_features(model, evaluation.features, evaluation.row_numbers)
    summary = f"{_get_estimator_name(model)}, measured on {format_cell(source_name)}."
    if model.task == "anomaly":
        title = "Detecting anomalies"
        sections = iter_detection_sections(model, data, evaluation)
    else:
        assert evaluation.y_true is not None
        title = f"Predicting {model.target or 'the target'}"
        y_pred = evaluation.predictions["prediction"].to_numpy()
        predictions = LabeledPredictions(
            evaluation.features, evaluation.y_true, np.arange(len(y_pred)), y_pred
        )
        sections = iter_prediction_sections(model, data, predictions)
    return render_page(title, summary, evaluation.metrics, sections)


def _iter_detector_sections(model: TableModel, data: ReportData) -> Iterator[Section | None]:
    """Yield the sections for a new detector, whose training rows are `data`."""
    estimator = get_final_estimator(model.estimator)
    caption = (
        "The model's scores for held-out training rows. The other parts of this page use the "
        "scores of the outliers command, which have another scale."
    )
    scores = getattr(estimator, "anomaly_scores_", model.calibration_scores)
    yield make_histogram_section(caption, scores, getattr(estimator, "threshold_", None))
    # A novelty detector cannot score its own training rows, so an outlier detector ranks them.
    # Only its scores are used, and the rate of 0.5 gives no warning about too few rows.
    outlier_detector = AnomalyDetector(0.5, novelty=False)
    outlier_detector.set_params(**model.column_options.to_params()).fit(data.frame)
    yield from iter_ranking_sections(outlier_detector, data)


def _get_estimator_name(model: TableModel) -> str:
    return type(get_final_estimator(model.estimator)).__name__
