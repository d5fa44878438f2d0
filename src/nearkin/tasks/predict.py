"""The result columns of a `TableModel`: predictions, probabilities, intervals and explanations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from nearkin.core.array_types import FloatArray, LabelArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.estimators.detector_protocol import Assessment, assess_rows
from nearkin.estimators.p_values import calibrate_scores
from nearkin.tasks.pipelines import Features, apply_transformers, get_final_estimator

if TYPE_CHECKING:
    from nearkin.tasks.model import TableModel

MAX_LISTED_NEIGHBORS = 5
ANOMALY_LABELS = ("normal", "anomaly")


@dataclass(frozen=True)
class PredictOptions:
    """The result columns to compute besides the prediction."""

    explain: bool = False
    probabilities: bool = False
    coverage: float | None = None  # Of a prediction interval or set.


DEFAULT_OPTIONS = PredictOptions()


@runtime_checkable
class Explainer(Protocol):
    """An estimator that explains its result for each row."""

    def explain(self, X: Features) -> Sequence[Any]: ...


def compute_predictions(
    model: TableModel, features: Features, options: PredictOptions = DEFAULT_OPTIONS
) -> pl.DataFrame:
    """Return the result columns for `features`, which `parse_features` returned."""
    check_predict_options(model, options)
    estimator = model.estimator
    columns: dict[str, pl.Series | FloatArray | list[str]] = {}
    if model.task == "anomaly":
        columns.update(_detect_anomalies(model, features))
    else:
        columns["prediction"] = to_series(estimator.predict(features))
    if options.probabilities:
        names = [f"probability_{label}" for label in estimator.classes_]
        columns.update(zip(names, estimator.predict_proba(features).T, strict=True))
    if options.coverage is not None and model.task == "number":
        columns["low"], columns["high"] = estimator.predict_interval(features, options.coverage).T
    elif options.coverage is not None:
        classes = estimator.classes_
        class_masks = estimator.predict_set(features, options.coverage)
        columns["plausible"] = [" | ".join(map(str, classes[mask])) for mask in class_masks]
    if options.explain:
        columns["explanation"] = _explain_rows(model, features)
    return pl.DataFrame(columns)


def predict_values(model: TableModel, features: Features) -> LabelArray:
    """Return the column "prediction" of `compute_predictions`, without a Polars query."""
    if model.task == "anomaly":
        scores, _, flagged = _assess_rows(model, features)
        if flagged is None:
            return scores
        return np.array(ANOMALY_LABELS, object)[flagged.astype(np.intp)]
    predictions = model.estimator.predict(features)
    _check_single_target(predictions)
    return predictions.astype(object) if predictions.dtype.kind == "U" else predictions


def to_series(targets: LabelArray) -> pl.Series:
    """Convert the predicted or true values of a single target."""
    _check_single_target(targets)
    return pl.Series(targets.tolist() if targets.dtype == object else targets, strict=False)


def _check_single_target(targets: LabelArray) -> None:
    if targets.ndim != 1:
        raise ValueError("This model predicts several targets. Use its estimator from Python.")


def check_predict_options(model: TableModel, options: PredictOptions) -> None:
    """Raise ParameterError for an option that the estimator does not support."""
    estimator = model.estimator
    final_estimator = get_final_estimator(estimator)
    # scikit-learn hides unavailable methods in descriptors, which a protocol test does not call.
    requirements = [
        ("probabilities", options.probabilities, estimator, ["predict_proba"]),
        ("coverage", options.coverage, estimator, ["predict_interval", "predict_set"]),
        ("explain", options.explain, final_estimator, ["explain", "kneighbors"]),
    ]
    for option_name, is_requested, provider, method_names in requirements:
        if is_requested and not any(hasattr(provider, name) for name in method_names):
            raise ParameterError(
                Parameter(option_name),
                f" does not apply to {type(final_estimator).__name__}. Omit it.",
            )


def _assess_rows(model: TableModel, features: Features) -> Assessment:
    assessment = assess_rows(model.estimator, features)
    if assessment.p_values is not None or model.calibration_scores is None:
        return assessment
    return calibrate_scores(
        assessment.scores, model.calibration_scores, model.false_alarm_rate or 0
    )


def _detect_anomalies(model: TableModel, features: Features) -> dict[str, pl.Series | FloatArray]:
    scores, p_values, flagged = _assess_rows(model, features)
    if flagged is None:  # A KNNN that was saved from Python has no threshold.
        return {"prediction": scores, "anomaly_score": scores}
    labels = pl.Series(ANOMALY_LABELS).gather(flagged.astype(np.uint32))
    if p_values is None:
        return {"prediction": labels, "anomaly_score": scores}
    return {"prediction": labels, "anomaly_score": scores, "p_value": p_values}


def _explain_rows(model: TableModel, features: Features) -> list[str]:
    """Explain each row, with the training rows numbered as in the training file."""
    estimator = get_final_estimator(model.estimator)
    features = apply_transformers(model.estimator, features)
    row_numbers = model.training_row_numbers

    def get_row_number(row_index: int) -> int:
        return row_index if row_numbers is None else int(row_numbers[row_index])

    if not isinstance(estimator, Explainer):
        indices = estimator.kneighbors(features, return_distance=False)[:, :MAX_LISTED_NEIGHBORS]
        return [
            f"nearest training rows: {', '.join(str(get_row_number(index)) for index in row)}"
            for row in indices
        ]
    explanations = estimator.explain(features)
    if model.task == "anomaly":
        return [*map(str, explanations)]
    texts = []
    for explanation in explanations:
        neighbors = tuple(
            replace(neighbor, row=get_row_number(neighbor.row))
            for neighbor in explanation.neighbors
        )
        texts.append(str(replace(explanation, neighbors=neighbors)))
    return texts
