"""The sections that evaluate a classifier or a regressor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nearkin import plot
from nearkin.core.array_types import IntegerArray, LabelArray
from nearkin.estimators.auto.explanation import WeightedNeighbor
from nearkin.estimators.neighbors.classifiers import KNeighborsClassifier
from nearkin.estimators.neighbors.cross_validation import (
    KNeighborsClassifierCV,
    KNeighborsRegressorCV,
)
from nearkin.estimators.neighbors.regressors import KNeighborsRegressor
from nearkin.report.confusion import make_confusion_section
from nearkin.report.data import (
    MAX_LISTED_NEIGHBORS,
    MAX_LISTED_ROWS,
    MAX_PLOTTED_ROWS,
    ReportData,
    describe_plot_sampling,
    sample_indices,
)
from nearkin.report.importances import compute_errors, compute_importances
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
from nearkin.tasks.pipelines import Features, apply_transformers, get_final_estimator

MAX_K_CURVE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class LabeledPredictions:
    """A labeled table, and the predictions `y_pred` for its rows at `row_indices`."""

    features: Features
    targets: LabelArray
    row_indices: IntegerArray
    y_pred: LabelArray
    is_training_table: bool = False

    @property
    def y_true(self) -> LabelArray:
        """The targets of the rows at `row_indices`."""
        return self.targets[self.row_indices]


def iter_prediction_sections(
    model: TableModel, data: ReportData, predictions: LabeledPredictions
) -> Iterator[Section | None]:
    """Yield the sections of a supervised model's page, and None for any that does not apply."""
    is_classification = model.task == "class"
    if len(predictions.y_pred):
        make_section = make_confusion_section if is_classification else _make_residual_section
        yield make_section(predictions.y_true, predictions.y_pred)
    yield _make_k_curve_section(model, predictions)

    importances = compute_importances(model, predictions.features)
    yield make_bar_section("Columns that matter", importances.caption, importances.fractions)

    worst = _select_worst_predictions(model, predictions)
    has_errors = len(worst.row_indices) > 0
    yield data.make_map_section(
        "Colour is the true value" + (", and rings mark the worst rows." if has_errors else "."),
        worst.row_indices,
        model.estimator,
        labels=predictions.targets if is_classification else None,
        values=None if is_classification else predictions.targets,
    )
    if has_errors:
        column_names = data.select_columns(rank_columns(importances.fractions))
        yield _make_error_table(model, data, worst, column_names)


def _make_residual_section(y_true: LabelArray, y_pred: LabelArray) -> PlotSection:
    plotted = sample_indices(len(y_true), MAX_PLOTTED_ROWS)
    return make_plot_section(
        "Residuals",
        f"Good predictions lie in an even band around zero.{describe_plot_sampling(len(y_true))}",
        partial(plot.residuals, y_true[plotted], y_pred[plotted]),
    )


def _make_k_curve_section(model: TableModel, predictions: LabeledPredictions) -> PlotSection | None:
    """Plot the estimator's own validation curve, or cross-validate one for a fixed k."""
    estimator = get_final_estimator(model.estimator)
    caption = "As the model saw it on its training rows, when it chose k."
    row_count = len(predictions.targets)
    if type(estimator) in (KNeighborsClassifier, KNeighborsRegressor) and row_count > 2:
        sample = sample_indices(row_count, MAX_K_CURVE_ROWS)
        points = apply_transformers(model.estimator, predictions.features[sample])
        caption = (
            f"Each of {len(sample):,} rows of this table, predicted from the others. "
            f"The model uses k = {estimator.n_neighbors}."
        )
        cv_class = KNeighborsClassifierCV if model.task == "class" else KNeighborsRegressorCV
        params = {name: getattr(estimator, name) for name in ("metric", "p", "metric_params")}
        estimator = cv_class(**params).fit(points, predictions.targets[sample])
    if not len(getattr(estimator, "cv_results_", {}).get("score", ())):
        return None
    return make_plot_section("Quality against k", caption, partial(plot.k_curve, estimator))


def _select_worst_predictions(
    model: TableModel, predictions: LabeledPredictions
) -> LabeledPredictions:
    """Keep the largest errors or, for a classifier, the most confident ones, worst first."""
    errors = compute_errors(model, predictions.y_true, predictions.y_pred)
    incorrect = np.flatnonzero(errors)
    estimator = model.estimator
    if model.task == "class" and len(incorrect) and hasattr(estimator, "predict_proba"):
        features = predictions.features[predictions.row_indices[incorrect]]
        is_predicted_class = predictions.y_pred[incorrect, None] == estimator.classes_
        errors[incorrect] += (estimator.predict_proba(features) * is_predicted_class).sum(axis=1)
    worst = incorrect[np.argsort(-errors[incorrect], kind="stable")[:MAX_LISTED_ROWS]]
    return replace(
        predictions, row_indices=predictions.row_indices[worst], y_pred=predictions.y_pred[worst]
    )


def _make_error_table(
    model: TableModel, data: ReportData, worst: LabeledPredictions, column_names: list[str]
) -> TableSection:
    def make_row(row_index: int, prediction: object = None) -> TableRow:
        return data.make_row(row_index, [worst.targets[row_index], prediction], column_names)

    if hasattr(model.estimator, "explain"):
        caption = "Under each are the training rows that weigh most in its prediction."
        neighbor_rows = [
            [_make_training_row(model, neighbor, column_names) for neighbor in neighbors]
            for neighbors in _iter_weighted_neighbors(model, worst)
        ]
    else:
        caption = "Under each are its nearest rows in this table."
        neighbor_rows = [
            [make_row(neighbor) for neighbor in neighbors]
            for neighbors in data.find_neighbors(worst.row_indices)
        ]
    header = ["row", model.target or "true", "predicted", *column_names]
    groups = [
        RowGroup(replace(make_row(row_index, prediction), highlighted=[2]), neighbors)
        for row_index, prediction, neighbors in zip(
            worst.row_indices.tolist(), worst.y_pred, neighbor_rows, strict=True
        )
    ]
    return TableSection("The worst rows", caption + data.describe_column_limit(), header, groups)


def _iter_weighted_neighbors(
    model: TableModel, predictions: LabeledPredictions
) -> Iterator[list[WeightedNeighbor]]:
    """Yield the training rows with the largest weights in each prediction, except its own row."""
    explanations = model.estimator.explain(predictions.features[predictions.row_indices])
    for row_index, explanation in zip(predictions.row_indices, explanations, strict=True):
        self_index = row_index if predictions.is_training_table else None
        neighbors = [neighbor for neighbor in explanation.neighbors if neighbor.row != self_index]
        yield neighbors[:MAX_LISTED_NEIGHBORS]


def _make_training_row(
    model: TableModel, neighbor: WeightedNeighbor, column_names: list[str]
) -> TableRow:
    row_numbers = model.training_row_numbers
    row_number = neighbor.row if row_numbers is None else int(row_numbers[neighbor.row])
    return TableRow([row_number, neighbor.target, None, *map(neighbor.values.get, column_names)])
