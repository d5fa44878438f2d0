"""A fitted estimator, with the schema that parses tables for it."""

# `neighbors` and `cluster` import this package, and run without scikit-learn.
__lazy_modules__ = ["sklearn.base", "sklearn.utils.validation"]

from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from nearkin.core.array_types import FloatArray, IntegerArray, LabelArray, ObjectArray
from nearkin.core.column_types import DEFAULT_COLUMN_OPTIONS, ColumnOptions
from nearkin.core.fork import can_use_polars_threads
from nearkin.core.formatting import quote_value
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_dimensions, check_type
from nearkin.estimators.detector_protocol import Detector
from nearkin.preprocessing.column_encoders import (
    CategoricalEncoder,
    ColumnEncoder,
    DateEncoder,
    NumberEncoder,
)
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.tables.header_detection import make_default_names
from nearkin.tables.parsers import ColumnSpec
from nearkin.tables.table import Table
from nearkin.tasks.add import add_rows
from nearkin.tasks.fork_inputs import parse_features_after_fork
from nearkin.tasks.inputs import (
    TableLike,
    as_table,
    is_source,
    parse_features,
)
from nearkin.tasks.pipelines import (
    EstimatorOrPipeline,
    get_final_estimator,
    get_first_estimator,
)
from nearkin.tasks.predict import predict_values
from nearkin.tasks.targets import Task

# Values by JSON key. Some are nested dicts or lists.
type Metrics = dict[str, Any]


@stored_class("TableModel")
@dataclass(eq=False)
class TableModel:
    """The model that `nearkin fit` saves, and that `nearkin.load` returns for its file.

    It parses a file, a data frame or an array as it parsed the training table. Each parameter is
    also an attribute.

    Parameters
    ----------
    estimator : estimator or sklearn.pipeline.Pipeline
        The fitted estimator, or a pipeline that ends in it.
    task : {"class", "number", "anomaly"}
        Classification, regression or anomaly detection.
    columns : tuple of ColumnSpec
        The feature columns, in order. Each has a `name` and a `column_type`, which is "number",
        "boolean", "date", "time", "categorical", "text" or "image".
    training_column_names : tuple of str
        Every column of the training table, including the target and the unused columns.
    accepts_frames : bool
        Whether `estimator` takes a data frame. Otherwise it takes an array with no missing values.
    target_column : ColumnSpec, optional
        The column that is predicted.
    baseline_prediction : str or float, optional
        The most frequent class or the mean target, with which metrics are compared.
    training_row_numbers : ndarray of shape (n_samples,), optional
        The row number of each training row in its file.
    held_out_metrics : dict, optional
        Metrics on training rows that were held out from fitting.
    calibration_scores : ndarray of shape (n_held_out,), optional
        The sorted anomaly scores of held-out rows, for a detector that gives no p-values.
    false_alarm_rate : float, optional
        The fraction of normal rows to flag, with `calibration_scores`.
    training_columns : RawColumns, optional
        The unscaled training rows, if `partial_fit` needs them to encode new levels.
    training_targets : ndarray of shape (n_samples,), optional
        The targets of `training_columns`.

    Examples
    --------
    >>> import polars as pl
    >>> from nearkin.tasks.fit import FitConfig, fit_table
    >>> table = pl.DataFrame({"kg": [3, 4, 28, 31], "animal": ["cat", "cat", "dog", "dog"]})
    >>> model = fit_table(table, FitConfig(target="animal", k=1)).model
    >>> model.task, model.target, model.feature_names_in_.tolist()
    ('class', 'animal', ['kg'])
    """

    estimator: Annotated[EstimatorOrPipeline, Stored("estimator")]
    task: Annotated[Task, Stored("task")]
    columns: Annotated[tuple[ColumnSpec, ...], Stored("columns")]
    training_column_names: Annotated[tuple[str, ...], Stored("headings")]
    accepts_frames: Annotated[bool, Stored("takes_frames")]
    target_column: Annotated[ColumnSpec | None, Stored("target_column")] = None
    baseline_prediction: Annotated[str | float | None, Stored("usual_value")] = None
    training_row_numbers: Annotated[IntegerArray | None, Stored("training_rows", (None,))] = None
    held_out_metrics: Annotated[Metrics, Stored("quality")] = field(default_factory=dict)
    calibration_scores: Annotated[
        FloatArray | None, Stored("normal_scores", (None,), finite=False)
    ] = None
    false_alarm_rate: Annotated[float | None, Stored("false_alarm_rate")] = None
    training_columns: Annotated[RawColumns | None, Stored("training_columns", optional=True)] = None
    training_targets: Annotated[
        LabelArray | None, Stored("training_targets", (None,), optional=True)
    ] = None

    @property
    def target(self) -> str | None:
        """The name of the target column, or None if there is none."""
        return self.target_column.name if self.target_column else None

    @property
    def feature_names_in_(self) -> ObjectArray:
        """The names of the feature columns, shape (n_columns,)."""
        return np.array([column.name for column in self.columns], dtype=object)

    @property
    def column_options(self) -> ColumnOptions:
        """The type and the encoder of each text and image column."""
        encoder = _find_frame_encoder(self.estimator)
        return DEFAULT_COLUMN_OPTIONS if encoder is None else encoder.get_embedding_options()

    @property
    def anomaly_threshold(self) -> float | None:
        """The anomaly score above which a row is flagged, or None without `calibration_scores`."""
        if self.calibration_scores is None:
            return None
        row_count = len(self.calibration_scores)
        p_values = np.arange(1, row_count + 1) / (row_count + 1)
        rank = max(1, int((p_values <= (self.false_alarm_rate or 0)).sum()))
        return float(self.calibration_scores[-rank])

    def predict(self, table: TableLike) -> LabelArray:
        """Predict a value for each row.

        Parameters
        ----------
        table : str, path-like, data frame or array-like of shape (n_rows, n_columns)
            The rows, or their file. Columns are matched by name or, if there are no names, by
            position. Text is parsed as in a file.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's class, its number, or "normal" or "anomaly".

        Raises
        ------
        ValueError
            If a feature column is absent, or a value is invalid for its column's type.
        RuntimeError
            If `table` is a file, in a forked child of a process that has used Polars.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin.tasks.fit import FitConfig, fit_table
        >>> table = pl.DataFrame({"kg": [3, 4, 28, 31], "animal": ["cat", "cat", "dog", "dog"]})
        >>> model = fit_table(table, FitConfig(target="animal", k=1)).model
        >>> model.predict(pl.DataFrame({"KG": ["5", "27,5"]})).tolist()
        ['cat', 'dog']
        """
        model = object.__new__(TableModel)
        vars(model).update(vars(self))  # In one step, because `partial_fit` may run concurrently.
        if can_use_polars_threads() or isinstance(table, Table) or is_source(table):
            return predict_values(model, parse_features(model, table))
        return predict_values(model, parse_features_after_fork(model, table))

    def partial_fit(self, table: TableLike) -> Self:
        """Add training rows. New levels, classes and ranges of values are learned.

        The column types and `held_out_metrics` do not change. A failed call changes nothing.

        Parameters
        ----------
        table : str, path-like, data frame or array-like of shape (n_rows, n_columns)
            The rows, or their file, with the target column unless the model is a detector.

        Returns
        -------
        TableModel
            This model.

        Raises
        ------
        ValueError
            If the estimator has no `partial_fit`, or a column is absent or invalid.
        RuntimeError
            In a forked child of a process that has used Polars.

        Examples
        --------
        >>> import polars as pl
        >>> from nearkin.tasks.fit import FitConfig, fit_table
        >>> table = pl.DataFrame({"kg": [3, 4, 28, 31], "animal": ["cat", "cat", "dog", "dog"]})
        >>> model = fit_table(table, FitConfig(target="animal", k=1)).model
        >>> model = model.partial_fit(pl.DataFrame({"kg": [500], "animal": ["horse"]}))
        >>> model.predict([[450]]).tolist()
        ['horse']
        """
        add_rows(self, as_table(table, self))
        return self

    def check_consistency(self) -> None:
        training_names = set(self.training_column_names)
        for column in (*self.columns, *filter(None, [self.target_column])):
            if column.name not in training_names:
                raise ValueError(f"headings must include the column {quote_value(column.name)}.")
        if self.calibration_scores is not None:
            check_type(self.false_alarm_rate, "false_alarm_rate", float)
        if self.training_columns is not None:
            self._check_training_rows(self.training_columns)

    def _check_training_rows(self, raw_columns: RawColumns) -> None:
        encoder = _find_frame_encoder(self.estimator)
        if encoder is None:
            raise ValueError("training_columns requires an estimator that encodes frames.")
        encoder.check_raw_columns(raw_columns)
        if (self.training_targets is None) != (self.task == "anomaly"):
            raise ValueError("training_targets must be None for a detector, and only then.")
        if self.training_targets is not None:
            check_dimensions(self.training_targets.shape, "training_targets", (raw_columns.n_rows,))


def as_table_model(model: object) -> TableModel:
    """Return a `TableModel` as it is, or wrap, without copying, an estimator fitted in Python."""
    if isinstance(model, TableModel):
        return model
    estimator: EstimatorOrPipeline = model
    task = _infer_task(estimator)
    check_is_fitted(estimator)
    encoder = _find_frame_encoder(estimator)
    feature_names = getattr(estimator, "feature_names_in_", None)
    has_names = feature_names is not None
    if feature_names is None:
        feature_names = make_default_names((encoder or estimator).n_features_in_)
    if encoder is None:
        specs = tuple(ColumnSpec(name, "number") for name in feature_names)
    else:
        # Without names, columns are matched by position, so the unused ones must be present too.
        specs = tuple(
            _to_column_spec(name, column)
            for name, column in zip(feature_names, encoder.columns_, strict=True)
            if column.is_used or not has_names
        )
    accepts_frames = encoder is not None or has_names
    return TableModel(estimator, task, specs, tuple(feature_names), accepts_frames)


def _infer_task(estimator: EstimatorOrPipeline) -> Task:
    if hasattr(estimator, "predict"):  # It is unavailable in a detector with novelty=False.
        if is_classifier(estimator):
            return "class"
        if is_regressor(estimator):
            return "number"
        if isinstance(get_final_estimator(estimator), Detector):
            return "anomaly"
    raise ValueError(
        f"The model ({type(estimator).__name__}) does not predict from the rows of a table. Use a "
        "classifier, a regressor or a novelty detector, such as `nearkin fit` saves."
    )


def _find_frame_encoder(estimator: EstimatorOrPipeline) -> FrameEncoder | None:
    first_step = get_first_estimator(estimator)
    encoder = getattr(first_step, "encoder_", first_step)
    return encoder if isinstance(encoder, FrameEncoder) else None


def _to_column_spec(name: str, column: ColumnEncoder) -> ColumnSpec:
    if isinstance(column, CategoricalEncoder):
        return ColumnSpec(name, "categorical", levels=column.levels)
    if isinstance(column, DateEncoder):
        return ColumnSpec(name, "date", date_order=column.date_order, max_year=column.max_year)
    if isinstance(column, NumberEncoder):
        return ColumnSpec(name, "number", column.unit or "", has_magnitudes=column.has_magnitudes)
    if column.kind == "identifier" or column.kind == "empty":
        return ColumnSpec(name, "categorical")
    return ColumnSpec(name, column.kind)
