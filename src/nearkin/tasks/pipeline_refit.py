"""Addition of rows to a scikit-learn pipeline that was built in Python.

Such a pipeline does not store its input, so a new fit must invert its transformers.
"""

__lazy_modules__ = ["sklearn.pipeline"]

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.estimators.base import is_rebuild_due
from nearkin.estimators.export_spec import (
    Exportable,
    KNNNSpec,
    NeighborSearchSpec,
    SupervisedNeighborsSpec,
)
from nearkin.tasks.pipelines import Features
from nearkin.tasks.refit import MAX_ADDED_VARIANCE, has_scale_changed
from nearkin.tasks.training_rows import get_training_rows

MAX_SAMPLE_ROWS = 1000
ROUND_TRIP_TOLERANCE = 1e-6
# A projection may lose this multiple of the variance that it lost in training, and this fraction
# of the variance that it retained.
MAX_RESIDUAL_RATIO = 10
MAX_RESIDUAL_FRACTION = 0.1


def extend_user_pipeline(
    pipeline: Pipeline, features: Features, targets: LabelArray | None
) -> None:
    """Add rows in place. Fit the pipeline again if they change a scale, or a step discards them."""
    lossy_step = _find_lossy_step(pipeline, features)
    points = pipeline[:-1].transform(features)
    if not _is_invertible(pipeline):
        if lossy_step is not None:
            raise ValueError(
                f"The pipeline's {type(lossy_step).__name__} discards what is new in these rows, "
                "and cannot be refitted, because the pipeline does not retain its training rows. "
                "Fit it again on all rows."
            )
    elif (refitted := _refit(pipeline, features, points, targets, lossy_step)) is not None:
        pipeline.steps = refitted.steps
        return
    pipeline[-1].partial_fit(points, targets)


def _list_transformers(pipeline: Pipeline) -> list[BaseEstimator]:
    return [step for _, step in pipeline.steps[:-1] if step not in (None, "passthrough")]


def _is_reducing(step: BaseEstimator) -> bool:
    return hasattr(step, "noise_variance_") and step.n_components_ < step.n_features_in_


def _is_invertible(pipeline: Pipeline) -> bool:
    """Return whether the training rows can be recovered, with all that `fit` needs of them."""
    estimator = pipeline[-1]
    if not hasattr(pipeline[:-1], "inverse_transform") or any(
        map(_is_reducing, _list_transformers(pipeline))
    ):
        return False
    if hasattr(estimator, "models_"):
        return True
    if not isinstance(estimator, Exportable) or getattr(estimator, "outputs_2d_", False):
        return False
    spec = estimator.__nearkin_export_spec__()
    is_unweighted = isinstance(spec, SupervisedNeighborsSpec) and spec.sample_weight is None
    return (
        isinstance(spec, NeighborSearchSpec)
        and isinstance(spec.index.points, np.ndarray)
        and (is_unweighted or isinstance(spec, KNNNSpec))
    )


def _find_lossy_step(pipeline: Pipeline, features: Features) -> BaseEstimator | None:
    """Return the first step that clips the rows, or projects away more than in training."""
    for step in _list_transformers(pipeline):
        values = np.asarray(features, np.float64)
        features = step.transform(features)
        if not hasattr(step, "inverse_transform"):  # `Normalizer` has nothing to learn.
            continue
        residuals = values - np.asarray(step.inverse_transform(features))
        if _is_reducing(step):
            lost_variance = step.noise_variance_ * (step.n_features_in_ - step.n_components_)
            retained_variance = step.explained_variance_.sum()
            limit = MAX_RESIDUAL_RATIO * lost_variance + MAX_RESIDUAL_FRACTION * retained_variance
            is_lossy = np.square(residuals).sum(axis=1).mean() > limit
        else:
            is_lossy = (np.abs(residuals) > ROUND_TRIP_TOLERANCE * (1 + np.abs(values))).any()
        if is_lossy:
            return step
    return None


def _refit(
    pipeline: Pipeline,
    features: Features,
    points: Float64Array,
    targets: LabelArray | None,
    lossy_step: BaseEstimator | None,
) -> Pipeline | None:
    """Return a pipeline fitted on the old and the new rows, or None if it would hardly differ."""
    old_points, old_targets = get_training_rows(pipeline[-1])
    row_count = len(old_points) + len(points)
    sample = old_points[:: 1 + len(old_points) // MAX_SAMPLE_ROWS]
    added_variances = np.square(np.asarray(points) - sample.mean(axis=0)).sum(axis=0) / row_count
    is_check_due = is_rebuild_due(len(old_points), row_count) or bool(
        (added_variances > MAX_ADDED_VARIANCE * sample.var(axis=0)).any()
    )
    if lossy_step is None and not is_check_due:
        return None
    values = np.vstack([pipeline[:-1].inverse_transform(old_points), features])
    all_features = (
        pl.DataFrame(values, features.columns, orient="row")
        if isinstance(features, pl.DataFrame)
        else values
    )
    if targets is not None and old_targets is not None:
        targets = np.concatenate([old_targets, targets])
    refitted = clone(pipeline)
    new_points = np.asarray(refitted[:-1].fit_transform(all_features, targets))
    new_stds = new_points.std(axis=0)
    stds = np.vstack([old_points, points]).std(axis=0)
    is_varying = new_stds > ROUND_TRIP_TOLERANCE * new_stds.max()
    if lossy_step is None and not has_scale_changed(stds[is_varying] / new_stds[is_varying]):
        return None
    return refitted.fit(all_features, targets)
