"""Access to the steps of an estimator that may be a scikit-learn `Pipeline`."""

__lazy_modules__ = ["sklearn.base"]

from typing import Protocol, runtime_checkable

import polars as pl
from sklearn.base import BaseEstimator

from nearkin.core.array_types import Float64Array

# An alias is evaluated lazily, so a class attribute of this type does not import scikit-learn.
type EstimatorOrPipeline = BaseEstimator
# The input of a table model's estimator.
type Features = pl.DataFrame | Float64Array


@runtime_checkable
class PipelineLike(Protocol):
    """A `Pipeline`. Importing the class itself would slow the start-up of models that have none."""

    steps: list[tuple[str, EstimatorOrPipeline]]

    def __getitem__(self, index: int | slice) -> BaseEstimator: ...


def get_first_estimator(estimator: EstimatorOrPipeline) -> BaseEstimator:
    """Return the first step of a pipeline, or else `estimator`."""
    return estimator[0] if isinstance(estimator, PipelineLike) else estimator


def get_final_estimator(estimator: EstimatorOrPipeline) -> BaseEstimator:
    """Return the last step of a pipeline, or else `estimator`."""
    return estimator[-1] if isinstance(estimator, PipelineLike) else estimator


def apply_transformers(estimator: EstimatorOrPipeline, features: Features) -> Features:
    """Return `features` as the final estimator receives them."""
    if isinstance(estimator, PipelineLike) and len(estimator.steps) > 1:
        return estimator[:-1].transform(features)
    return features
