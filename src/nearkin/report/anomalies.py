"""The page of `nearkin outliers`, and the sections that evaluate a detector."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from nearkin import plot
from nearkin.core.array_types import Float64Array, FloatArray, IntegerArray, LabelArray
from nearkin.estimators.anomaly import AnomalyDetector
from nearkin.estimators.anomaly.explanation import AnomalyExplanation
from nearkin.report.confusion import make_confusion_section
from nearkin.report.data import MAX_LISTED_NEIGHBORS, MAX_LISTED_ROWS, ReportData
from nearkin.report.page import render_page
from nearkin.report.sections import (
    PlotSection,
    RowGroup,
    Section,
    TableRow,
    TableSection,
    make_bar_section,
    make_plot_section,
    rank_columns,
)
from nearkin.tasks import TableModel
from nearkin.tasks.evaluate import Evaluation
from nearkin.tasks.outliers import OutlierRanking
from nearkin.tasks.pipelines import get_final_estimator

MAX_EXPLAINED_ROWS = 50
MIN_HIGHLIGHTED_FRACTION = 0.2  # Of a row's score, for a cell to be highlighted.
TABLE_TITLE = "The oddest rows"


@dataclass(frozen=True, eq=False)
class _ScoredRows:
    """A table with each row's anomaly score and, if known, "normal" or "anomaly"."""

    data: ReportData
    scores: Float64Array
    y_true: LabelArray | None = None

    @property
    def result_names(self) -> list[str]:
        """The names of the cells between a row's number and its values."""
        return ["score"] if self.y_true is None else ["score", "truth"]

    def select_top_anomalies(self) -> IntegerArray:
        """Return the indices of the top 5% by score, within limits, highest first."""
        row_count = np.clip(len(self.scores) // 20, MAX_LISTED_ROWS, MAX_EXPLAINED_ROWS)
        return np.argsort(-self.scores, kind="stable")[:row_count]

    def make_row(self, row_index: int, column_names: list[str]) -> TableRow:
        results = [float(f"{self.scores[row_index]:.3g}")]
        if self.y_true is not None:
            results.append(self.y_true[row_index])
        return self.data.make_row(row_index, results, column_names)

    def make_map_section(self, estimator: BaseEstimator) -> PlotSection:
        caption = "Colour is the anomaly score, and rings mark the oddest rows."
        top_indices = self.select_top_anomalies()
        return self.data.make_map_section(caption, top_indices, estimator, values=self.scores)


def render_outliers_page(ranking: OutlierRanking, source_name: str) -> str:
    """Return the HTML report of `ranking`, whose table is called `source_name`."""
    scores = ranking.detector.anomaly_scores_
    metrics = {
        "rows": len(ranking.features),
        "columns": ranking.features.width,
        "usual_score": np.median(scores),
        "highest_score": scores.max(),
    }
    column_options = ranking.detector.encoder_.get_embedding_options()
    data = ReportData(ranking.features, ranking.row_numbers, column_options=column_options)
    *overview, table = iter_ranking_sections(ranking.detector, data)
    return render_page(
        f"Odd rows in {source_name}",
        "The score grows with a row's distance from the usual rows. Odd need not mean wrong.",
        metrics,
        [table, *overview, make_histogram_section("Rows far to the right stand out.", scores)],
    )


def iter_ranking_sections(detector: AnomalyDetector, data: ReportData) -> Iterator[Section | None]:
    """Yield the sections for a `detector` that was fitted on `data` with ``novelty=False``."""
    rows = _ScoredRows(data, detector.anomaly_scores_)
    yield rows.make_map_section(detector)
    yield from _iter_explanation_sections(detector, rows, data.row_numbers)


def iter_detection_sections(
    model: TableModel, data: ReportData, evaluation: Evaluation
) -> Iterator[Section | None]:
    """Yield the sections for a detector's `evaluation` on new rows."""
    scores = evaluation.predictions["anomaly_score"].to_numpy()
    y_pred = evaluation.predictions["prediction"]
    y_true = None if evaluation.y_true is None else np.where(evaluation.y_true, "anomaly", "normal")
    # A detector without a threshold predicts its scores.
    if y_true is not None and not y_pred.dtype.is_numeric():
        yield make_confusion_section(y_true, y_pred.to_numpy())
    threshold = getattr(get_final_estimator(model.estimator), "threshold_", None)
    yield make_histogram_section("Anomalies should lie to the right.", scores, threshold, y_true)

    rows = _ScoredRows(data, scores, y_true)
    yield rows.make_map_section(model.estimator)
    if isinstance(model.estimator, AnomalyDetector):
        yield from _iter_explanation_sections(model.estimator, rows, model.training_row_numbers)
    else:
        yield _make_unexplained_table(rows)


def make_histogram_section(
    caption: str,
    scores: FloatArray | None,
    threshold: float | None = None,
    y_true: LabelArray | None = None,
) -> PlotSection | None:
    """Return the histogram of `scores`, or None if there are none."""
    if scores is None or not len(scores):
        return None
    draw_plot = partial(plot.score_histogram, scores, threshold=threshold, labels=y_true)
    return make_plot_section("Anomaly scores", caption, draw_plot)


def _make_unexplained_table(rows: _ScoredRows) -> TableSection:
    """List the top anomalies of a detector that has no `explain`, with their nearest rows."""
    column_names = rows.data.select_columns()
    groups = rows.data.group_with_neighbors(
        rows.select_top_anomalies()[:MAX_LISTED_ROWS],
        partial(rows.make_row, column_names=column_names),
    )
    caption = f"Under each are its nearest rows in this table.{rows.data.describe_column_limit()}"
    return TableSection(TABLE_TITLE, caption, ["row", *rows.result_names, *column_names], groups)


def _iter_explanation_sections(
    detector: AnomalyDetector, rows: _ScoredRows, training_row_numbers: IntegerArray | None
) -> Iterator[Section | None]:
    """Yield the columns' mean fractions of the top scores, then the table of the top anomalies."""
    top_indices = rows.select_top_anomalies()
    explanations = detector.explain(rows.data.frame[top_indices])
    mean_fractions: dict[str, float] = defaultdict(float)
    for explanation in explanations:
        for reason in explanation.reasons:
            mean_fractions[reason.column] += reason.share / len(explanations)
    yield make_bar_section(
        "Columns that make rows odd",
        f"Each column's mean share in the scores of the {len(explanations)} oddest rows.",
        mean_fractions,
    )

    listed = dict(zip(top_indices[:MAX_LISTED_ROWS].tolist(), explanations, strict=False))
    top_reasons = [explanation.reasons[0] for explanation in listed.values() if explanation.reasons]
    preferred_names = [reason.column for reason in top_reasons] + rank_columns(mean_fractions)
    column_names = rows.data.select_columns(preferred_names)
    yield _make_explained_table(detector, rows, listed, column_names, training_row_numbers)


def _make_explained_table(
    detector: AnomalyDetector,
    rows: _ScoredRows,
    explanations: dict[int, AnomalyExplanation],
    column_names: list[str],
    training_row_numbers: IntegerArray | None,
) -> TableSection:
    """List the rows whose indices are the keys of `explanations`, with reasons and neighbors."""
    leading_names = ["row", *rows.result_names]

    def make_training_row(row_index: int) -> TableRow:
        values = detector.get_training_row(row_index)
        row_number = row_index if training_row_numbers is None else training_row_numbers[row_index]
        empty_results = [None] * len(rows.result_names)
        return TableRow([int(row_number), *empty_results, *map(values.get, column_names)])

    groups = []
    for row_index, explanation in explanations.items():
        anomalous_names = {
            reason.column
            for reason in explanation.reasons
            if reason.share >= MIN_HIGHLIGHTED_FRACTION and reason.seen != reason.expected
        }
        highlighted = [
            cell_index
            for cell_index, name in enumerate(column_names, start=len(leading_names))
            if name in anomalous_names
        ]
        row = replace(rows.make_row(row_index, column_names), highlighted=highlighted)
        self_index = None if detector.novelty else row_index
        neighbors = [neighbor for neighbor in explanation.neighbors if neighbor != self_index]
        neighbor_rows = list(map(make_training_row, neighbors[:MAX_LISTED_NEIGHBORS]))
        groups.append(RowGroup(row, neighbor_rows, str(explanation)))

    reference_name = "training rows" if detector.novelty else "usual rows"
    caption = f"Under each are its reasons, and {reference_name} that it was compared with."
    caption += rows.data.describe_column_limit()
    return TableSection(TABLE_TITLE, caption, leading_names + column_names, groups)
