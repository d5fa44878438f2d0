"""Split a model into its final estimator and its transformers, and fold those into one."""

# Most pipelines only scale, and these are slow to import.
__lazy_modules__ = [
    "nearkin.estimators.metric_learning.nca",
    "nearkin.tasks.inputs",
    "sklearn.decomposition",
    "sklearn.feature_selection",
    "sklearn.neighbors",
]

import os
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectorMixin
from sklearn.neighbors import NeighborhoodComponentsAnalysis as SklearnNCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from nearkin.core.array_types import Float64Array, MatrixLike, NumericArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.formatting import quote_value, quote_values
from nearkin.core.validation import is_sparse
from nearkin.estimators.export_spec import DistillationSpec, Exportable, ExportSpec
from nearkin.estimators.metric_learning.nca import NeighborhoodComponentsAnalysis
from nearkin.export.affine import AffineTransform, compose_transforms
from nearkin.export.errors import UnsupportedModelError
from nearkin.preprocessing.frame_encoder import FrameEncoder
from nearkin.preprocessing.scaling import Standardizer
from nearkin.tasks.inputs import parse_features
from nearkin.tasks.model import TableModel

type FittedModel = BaseEstimator | TableModel
type ValidationInput = MatrixLike | str | os.PathLike[str]  # Only a TableModel accepts a path.


@dataclass(frozen=True, kw_only=True, eq=False)
class PipelineSteps:
    """A fitted model, with nested pipelines flattened."""

    pipeline: BaseEstimator  # All the steps, as one estimator of raw features.
    transformers: list[BaseEstimator | FrameEncoder]
    estimator: BaseEstimator  # The final step.
    spec: ExportSpec | None  # Of the final step, if it has one.
    feature_names: list[str] | None  # Of the raw features.
    calibrated_threshold: float | None  # A TableModel's, which overrides its estimator's.

    @property
    def n_features(self) -> int:
        """The number of raw features."""
        first_step = self.transformers[0] if self.transformers else self.estimator
        return first_step.n_features_in_

    @property
    def estimator_name(self) -> str:
        return self.spec.estimator_name if self.spec else type(self.estimator).__name__

    def compose_preprocessing(self) -> AffineTransform:
        """Fold the transformers into one transform, or raise UnsupportedModelError."""
        identity = AffineTransform.from_scaling(self.n_features)
        return compose_transforms(identity, *map(_convert_transformer, self.transformers))


def split_pipeline(model: FittedModel) -> PipelineSteps:
    """Return the steps of a fitted `model`, all of whose input columns must be numeric."""
    pipeline = model.estimator if isinstance(model, TableModel) else model
    *transformers, estimator = _flatten_pipeline(pipeline)
    check_is_fitted(estimator)
    spec = estimator.__nearkin_export_spec__() if isinstance(estimator, Exportable) else None
    for transformer in transformers:
        if isinstance(transformer, FrameEncoder):
            _check_numeric_columns(transformer)
        elif isinstance(transformer, Standardizer):
            _check_numeric_columns(transformer.encoder_)
            raise ValueError(
                "The model was fitted on missing values, booleans, extreme magnitudes or a column "
                "that only grows, whose encoding cannot be exported. Convert or drop those "
                "columns, and fit again."
            )
    if isinstance(spec, DistillationSpec) and spec.encoder is not None:
        _check_numeric_columns(spec.encoder)
    feature_names = getattr(model, "feature_names_in_", None)
    return PipelineSteps(
        pipeline=pipeline,
        transformers=transformers,
        estimator=estimator,
        spec=spec,
        feature_names=None if feature_names is None else list(map(str, feature_names)),
        calibrated_threshold=model.anomaly_threshold if isinstance(model, TableModel) else None,
    )


def convert_validation_input(
    model: FittedModel, steps: PipelineSteps, validation: ValidationInput
) -> Float64Array:
    """Return raw features, shape (n_rows, n_features). A frame's columns are matched by name."""
    if isinstance(model, TableModel):
        validation = parse_features(model, validation)
    elif steps.feature_names and hasattr(validation, "columns"):
        missing_names = [name for name in steps.feature_names if name not in validation.columns]
        if missing_names:
            raise ParameterError(
                Parameter("validation"),
                f" lacks the model's columns {quote_values(missing_names)}. Add them.",
            )
        validation = validation[steps.feature_names]  # type: ignore[index]
    X = check_array(
        validation.toarray() if is_sparse(validation) else validation,
        dtype=np.float64,
        input_name="validation",
    )
    if X.shape[1] != steps.n_features:
        raise ParameterError(
            Parameter("validation"),
            f" has {X.shape[1]} columns, but the model expects {steps.n_features}. Pass raw "
            "features, without the target.",
        )
    return X


def as_dense(X: MatrixLike) -> NumericArray:
    return X.toarray() if is_sparse(X) else np.asarray(X)


def _flatten_pipeline(estimator: BaseEstimator) -> list[BaseEstimator]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step is not None and step != "passthrough"]
    return [leaf for step in steps for leaf in _flatten_pipeline(step)]


def _check_numeric_columns(encoder: FrameEncoder) -> None:
    for column in encoder.columns_:
        if column.is_used and column.kind not in ("number", "boolean"):
            raise ValueError(
                f"Column {quote_value(column.name)} is of kind {column.kind}, but an exported "
                "model accepts only numbers. Drop the column or encode it as numbers, and fit "
                "again."
            )


def _convert_transformer(step: BaseEstimator | FrameEncoder) -> AffineTransform:
    """Return the affine transform that equals `step`, or raise UnsupportedModelError."""
    n_features = getattr(step, "n_features_in_", 0)
    # The cases that resolve a lazy import come last.
    match step:
        case StandardScaler():
            center = step.mean_ if step.with_mean else 0
            scales = 1 / step.scale_ if step.with_std else 1
            return AffineTransform.from_scaling(n_features, center, scales)
        case RobustScaler():
            center = step.center_ if step.with_centering else 0
            scales = 1 / step.scale_ if step.with_scaling else 1
            return AffineTransform.from_scaling(n_features, center, scales)
        case MinMaxScaler(clip=False):
            offset = step.feature_range[0]
            return AffineTransform.from_scaling(n_features, step.data_min_, step.scale_, offset)
        case MaxAbsScaler(clip=False):
            return AffineTransform.from_scaling(n_features, scales=1 / step.scale_)
        case FrameEncoder():
            if (step.roles_ == "value").all():
                return AffineTransform.from_selection(n_features, step.sources_)
            raise UnsupportedModelError(
                "The model was fitted on missing values, which an exported model does not accept. "
                "Impute them, and fit again."
            )
        case PCA():
            std = np.sqrt(step.explained_variance_) if step.whiten else 1.0
            std = np.maximum(std, np.finfo(step.components_.dtype).eps)  # As in PCA.transform.
            return AffineTransform.from_projection(step.components_.T / std, step.mean_)
        case TruncatedSVD() | NeighborhoodComponentsAnalysis() | SklearnNCA():
            return AffineTransform.from_projection(step.components_.T)
        case SelectorMixin():
            return AffineTransform.from_selection(n_features, step.get_support(indices=True))
    raise UnsupportedModelError(
        f"The step {step!r} is not linear, so it cannot be folded into the constant arrays. Use "
        "StandardScaler, RobustScaler, MinMaxScaler or MaxAbsScaler without clip, PCA, NCA or a "
        'feature selector; and metric="cosine" instead of Normalizer.'
    )
