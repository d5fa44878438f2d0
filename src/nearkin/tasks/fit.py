"""Selection and fitting of an estimator for a table, and its evaluation on held-out rows."""

__lazy_modules__ = ["sklearn.pipeline", "sklearn.preprocessing"]

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin.core.array_types import LabelArray
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions, ColumnType
from nearkin.core.errors import Parameter, ParameterError
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.monotonic_filter import fit_monotonic_filter
from nearkin.tables.table import Table
from nearkin.tasks.evaluate import compute_metrics
from nearkin.tasks.feature_matrix import select_features
from nearkin.tasks.held_out import HeldOutPredictions, compute_calibration_scores, predict_held_out
from nearkin.tasks.inputs import TableLike, as_table
from nearkin.tasks.model import TableModel
from nearkin.tasks.pipelines import EstimatorOrPipeline, Features, get_final_estimator
from nearkin.tasks.scaled_encoder import ScaledEncoder
from nearkin.tasks.table_schema import TableSchema
from nearkin.tasks.targets import Task, drop_unlabeled_rows, infer_target
from nearkin.tasks.training_rows import select_scored_columns, wrap_numbers

# Outside these magnitudes, the sum of squares in `StandardScaler` may overflow or underflow.
MIN_SCALABLE_MAGNITUDE = 1e-100
MAX_SCALABLE_MAGNITUDE = 1e100

# Public names by task and method, so that only the selected class is imported.
ESTIMATOR_NAMES: dict[Task, dict[str, str]] = {
    "class": {
        "auto": "AutoClassifier",
        "knn": "KNeighborsClassifier",
        "knnn": "KNNNClassifier",
        "condensed": "CondensedClassifier",
        "protonn": "ProtoNNClassifier",
    },
    "number": {"auto": "AutoRegressor", "knn": "KNeighborsRegressor"},
    "anomaly": {"auto": "AnomalyDetector", "knnn": "KNNN", "lof": "LocalOutlierFactor"},
}
PARAMS_BY_METHOD: dict[str, dict[str, object]] = {
    "knnn": {"distance_function": "euclidean"},
    "lof": {"novelty": True},
}
TASK_DESCRIPTIONS: dict[Task, str] = {
    "class": "classification",
    "number": "regression",
    "anomaly": "anomaly detection (there is no target)",
}


@dataclass(frozen=True)
class FitConfig:
    """The options of `fit_table`. Without `target`, it fits an anomaly detector."""

    target: str | None = None
    task: Task | None = None  # By default, inferred from the target column.
    method: str | None = None  # By default "knn" if `k` is given, and otherwise "auto".
    k: int | None = None
    false_alarm_rate: float = 0.01
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    column_options: ColumnOptions = DEFAULT_COLUMN_OPTIONS


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted model, with its training data and diagnostics."""

    model: TableModel
    features: Features  # As `model.estimator` received them.
    targets: LabelArray | None
    held_out: HeldOutPredictions | None  # None for a detector.
    unused_columns: dict[str, ColumnType]


def fit_table(table: TableLike, config: FitConfig) -> FitResult:
    """Infer the schema and the task, fit an estimator, and evaluate it on held-out rows."""
    table = as_table(table)
    task: Task = "anomaly"
    target_column = None
    target_values = None
    ignore = config.ignore
    if config.target is not None:
        target_name = table.resolve_column(config.target)
        is_categorical = target_name in map(table.resolve_column, config.categorical)
        requested_task = "class" if is_categorical else config.task
        target_column, target_values = infer_target(table, target_name, requested_task)
        table, target_values = drop_unlabeled_rows(table, target_name, target_values)
        task = "class" if target_column.column_type == "categorical" else "number"
        ignore = (*ignore, target_name)
    elif config.task is not None:
        raise ParameterError(
            Parameter("task"), " requires a column to predict. Pass ", Parameter("target"), "."
        )
    read_targets = None if target_values is None else target_values.to_numpy
    schema = select_features(table, ignore, config.categorical, read_targets, config.column_options)
    method = config.method or ("knn" if config.k else "auto")
    final_estimator = _create_estimator(task, method, config, table)
    if method == "auto":
        final_estimator.set_params(**schema.column_options.to_params())
    estimator, accepts_frames = _add_scaling(final_estimator, method, schema.frame)
    features = schema.frame if accepts_frames else schema.frame.to_numpy(order="c")
    model = TableModel(
        estimator=estimator,
        task=task,
        columns=schema.columns,
        training_column_names=tuple(table.column_names),
        accepts_frames=accepts_frames,
        target_column=target_column,
        training_row_numbers=table.row_numbers,
    )
    if target_values is None:
        if method == "auto":
            estimator.fit(features)
        else:
            features = _fit_detector(model, schema, features, config.false_alarm_rate, table)
        return FitResult(model, features, None, None, schema.unused_columns)
    targets = target_values.to_numpy()
    model.baseline_prediction = (
        target_values.mode().sort()[0] if task == "class" else float(targets.mean())
    )
    if method == "auto":
        estimator.fit(features, targets)
        held_out = HeldOutPredictions(estimator.held_out_rows_, estimator.held_out_predictions_)
    else:
        held_out = _fit_predictor(model, schema, features, targets)
    if len(held_out.row_indices) > 1:
        metrics = compute_metrics(model, targets[held_out.row_indices], held_out.predictions)
        model.held_out_metrics = {"held_out_rows": len(held_out.row_indices), **metrics}
    return FitResult(model, features, targets, held_out, schema.unused_columns)


def _create_estimator(task: Task, method: str, config: FitConfig, table: Table) -> BaseEstimator:
    if method not in ESTIMATOR_NAMES[task]:
        cause = [Parameter("method", method)] if config.method else [Parameter("k"), " alone"]
        raise ParameterError(
            *cause,
            f" does not support {TASK_DESCRIPTIONS[task]}. ",
            Parameter("method"),
            f" must be one of: {', '.join(ESTIMATOR_NAMES[task])}.",
        )
    estimator = getattr(nearkin, ESTIMATOR_NAMES[task][method])(**PARAMS_BY_METHOD.get(method, {}))
    params = estimator.get_params()
    if "false_alarm_rate" in params:
        estimator.set_params(false_alarm_rate=config.false_alarm_rate)
    k_name = next((name for name in ("n_neighbors", "number_of_neighbors") if name in params), None)
    if k_name is None:
        if config.k is None:
            return estimator
        raise ParameterError(
            Parameter("method", method),
            " selects k itself. Omit ",
            Parameter("k"),
            ", or pass ",
            Parameter("method", "knn"),
            ".",
        )
    k = min(params[k_name], len(table) - 1) if config.k is None else config.k
    if k > len(table):
        raise ParameterError(
            Parameter("k", k), f" is too large: {table.metadata.name} has {len(table):,} rows."
        )
    return estimator.set_params(**{k_name: k})


def _add_scaling(
    estimator: BaseEstimator, method: str, frame: pl.DataFrame
) -> tuple[EstimatorOrPipeline, bool]:
    """Return `estimator` after the scaler that it needs, and whether that accepts frames.

    `StandardScaler` is used wherever it suffices, because the model can then be exported to C.
    """
    if method == "auto":
        return estimator, True
    if not all(map(_is_standard_scalable, frame)):
        return make_pipeline(ScaledEncoder(), estimator), True
    if method == "protonn":  # It scales its input itself, within its memory budget.
        return estimator, False
    return make_pipeline(StandardScaler(), estimator), False


def _is_standard_scalable(column: pl.Series) -> bool:
    if column.dtype != pl.Float64 or column.has_nulls():
        return False
    magnitude = np.abs(column.to_numpy()).max()
    return bool(magnitude == 0 or MIN_SCALABLE_MAGNITUDE < magnitude < MAX_SCALABLE_MAGNITUDE)


def _fit_predictor(
    model: TableModel, schema: TableSchema, features: Features, targets: LabelArray
) -> HeldOutPredictions:
    """Fit the pipeline of `model`, and predict its held-out rows."""
    if schema.column_options.column_types:  # Embeddings are too slow to compute for every fold.
        encoder = FrameEncoder(schema.column_options)
        raw_columns = encoder.fit_read(features, warn_unused=False)
        scaler, features = ScaledEncoder.from_encoder(encoder, raw_columns)
        fold_estimator = model.estimator[-1].fit(features, targets)
        model.estimator = make_pipeline(scaler, fold_estimator)
    else:
        fold_estimator = model.estimator.fit(features, targets)
        raw_columns = _read_raw_columns(fold_estimator, features)
    _retain_raw_rows(model, raw_columns, targets)
    return predict_held_out(fold_estimator, features, targets, raw_columns)


def _fit_detector(
    model: TableModel,
    schema: TableSchema,
    features: Features,
    false_alarm_rate: float,
    table: Table,
) -> Features:
    """Fit and calibrate the pipeline of `model`, and return the `features` that it takes."""
    encoder = FrameEncoder(schema.column_options)
    raw_columns = encoder.fit_read(schema.frame, warn_unused=False)
    monotonic_filter = fit_monotonic_filter(encoder, raw_columns)
    if monotonic_filter is None and not schema.column_options.column_types:
        fold_estimator = model.estimator.fit(features)
        fold_features = features
    else:
        if monotonic_filter is not None:
            monotonic_filter.warn_unused_columns(encoder)
        scaler, fold_features = ScaledEncoder.from_encoder(encoder, raw_columns, monotonic_filter)
        fold_estimator = model.estimator[-1].fit(fold_features)
        model.estimator = make_pipeline(scaler, fold_estimator)
        model.accepts_frames = True
        features = schema.frame
    _retain_raw_rows(model, raw_columns, None)
    scored_columns = select_scored_columns(model.estimator[0], raw_columns)
    model.false_alarm_rate = false_alarm_rate
    model.calibration_scores = compute_calibration_scores(
        fold_estimator, fold_features, scored_columns, false_alarm_rate, table.metadata
    )
    return features


def _read_raw_columns(estimator: EstimatorOrPipeline, features: Features) -> RawColumns:
    if isinstance(features, pl.DataFrame):
        return estimator[0].encoder_.read_columns(features)
    return wrap_numbers(features)


def _retain_raw_rows(
    model: TableModel, raw_columns: RawColumns, targets: LabelArray | None
) -> None:
    """Store the rows if `add_rows` needs them. It can invert a `StandardScaler` instead."""
    if model.accepts_frames and hasattr(get_final_estimator(model.estimator), "partial_fit"):
        model.training_columns = raw_columns
        model.training_targets = targets
