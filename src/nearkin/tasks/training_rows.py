"""Recovery of the training rows of a `TableModel` from its fitted estimator."""

import numpy as np

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.estimators.export_spec import KNNNSpec, NeighborsClassifierSpec, NeighborsRegressorSpec
from nearkin.preprocessing.column_encoders import (
    MAX_ONE_HOT_LEVELS,
    CategoricalEncoder,
    DateEncoder,
    NumericEncoder,
)
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.scaling import Standardizer
from nearkin.tasks.pipelines import EstimatorOrPipeline
from nearkin.tasks.scaled_encoder import ScaledEncoder

TIMESTAMP_DECIMALS = 3  # Rounding errors of the scaling must not look like a time of day.


def get_training_rows(estimator: EstimatorOrPipeline) -> tuple[Float64Array, LabelArray | None]:
    """Return the points and targets of a k-NN or k-NNN estimator, which may group them by class."""
    if hasattr(estimator, "models_"):
        class_points = [model.index_.points for model in estimator.models_]
        return np.vstack(class_points), estimator.classes_.repeat([*map(len, class_points)])
    match spec := estimator.__nearkin_export_spec__():
        case NeighborsClassifierSpec():
            return spec.index.points, spec.classes[0][spec.class_indices[:, 0]]
        case NeighborsRegressorSpec():
            return spec.index.points, spec.targets
        case KNNNSpec():
            return spec.index.points, None
    raise TypeError(f"{type(estimator).__name__} does not retain its training rows.")


def count_class_rows(classifier: EstimatorOrPipeline) -> list[int]:
    """Return the number of training rows of each of `classifier.classes_`."""
    if hasattr(classifier, "models_"):
        return [len(model.index_) for model in classifier.models_]
    if hasattr(classifier, "held_out_rows_"):
        class_indices = classifier._get_state().ensemble.targets.values
    else:
        class_indices = classifier.__nearkin_export_spec__().class_indices[:, 0]
    return np.bincount(class_indices).tolist()


def decode_points(scaler: Standardizer, points: Float64Array) -> RawColumns:
    """Invert `scaler`, for a model from release 0.1.0, which did not store its raw values.

    The points do not identify a level that has no indicator, so each such row gets its own level.
    """
    encoder = scaler.encoder_
    features = points * scaler.scales_ + scaler.centers_
    sources = encoder.sources_
    numeric_columns = []
    text_columns = []
    for column_index, column in enumerate(encoder.columns_):
        column_features = features[:, sources == column_index]
        if isinstance(column, NumericEncoder):
            values = column_features[:, 0]
            if isinstance(column, DateEncoder):
                values = values.round(TIMESTAMP_DECIMALS)
            if column.has_missing:
                values[column_features[:, -1] == 1] = np.nan
            numeric_columns.append(values)
            continue
        texts = np.full(len(points), "", object)
        if isinstance(column, CategoricalEncoder):
            texts[:] = [f"unknown level {row_index}" for row_index in range(len(points))]
            for level_index, level in enumerate(column.levels[:MAX_ONE_HOT_LEVELS]):
                texts[column_features[:, level_index] == 1] = level
        text_columns.append(texts)
    return RawColumns(
        np.array(numeric_columns, np.float64).reshape(-1, len(points)).T,
        np.array(text_columns, object).reshape(-1, len(points)).T,
    )


def wrap_numbers(values: Float64Array) -> RawColumns:
    """Return the raw values of a table that has only numbers, without copying them."""
    return RawColumns(values, np.empty((len(values), 0), object))


def select_scored_columns(scaler: EstimatorOrPipeline, raw_columns: RawColumns) -> RawColumns:
    """Omit a detector's dates. It ignores their progress, so rows that differ in it are copies."""
    if not isinstance(scaler, ScaledEncoder) or scaler.monotonic_filter_ is None:
        return raw_columns
    is_scored = [column.kind != "date" for column in scaler.encoder_.columns_ if column.is_numeric]
    if not any(is_scored):
        return raw_columns
    return raw_columns._replace(numeric_values=raw_columns.numeric_values[:, is_scored])
