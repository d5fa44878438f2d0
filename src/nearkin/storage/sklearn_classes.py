"""The scikit-learn classes that a model file may hold, and the validation of their instances."""

__lazy_modules__ = ["nearkin.estimators.sklearn_compat"]  # An `Index` needs no scikit-learn.

from importlib import import_module
from typing import TYPE_CHECKING

from nearkin.core.stored_fields import StoredFields
from nearkin.core.validation import check_array, check_type
from nearkin.estimators.sklearn_compat import check_params

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

SKLEARN_MODULES = {
    "MaxAbsScaler": "sklearn.preprocessing",
    "MinMaxScaler": "sklearn.preprocessing",
    "Normalizer": "sklearn.preprocessing",
    "PCA": "sklearn.decomposition",
    "Pipeline": "sklearn.pipeline",
    "PowerTransformer": "sklearn.preprocessing",
    "QuantileTransformer": "sklearn.preprocessing",
    "RobustScaler": "sklearn.preprocessing",
    "StandardScaler": "sklearn.preprocessing",
}
# The rank of each fitted array whose last axis has one entry per feature. Some may be None.
_PER_FEATURE_ARRAYS = {
    "MaxAbsScaler": {"scale_": 1},
    "MinMaxScaler": {"min_": 1, "scale_": 1},
    "PCA": {"mean_": 1, "components_": 2},
    "PowerTransformer": {"lambdas_": 1},
    "QuantileTransformer": {"quantiles_": 2},
    "RobustScaler": {"center_": 1, "scale_": 1},
    "StandardScaler": {"mean_": 1, "scale_": 1},
}


def import_sklearn_class(name: str) -> type[BaseEstimator]:
    """Import the class `name` of `SKLEARN_MODULES`."""
    return getattr(import_module(SKLEARN_MODULES[name]), name)


def is_storable_sklearn_class(cls: type) -> bool:
    """Return whether `cls` is one of `SKLEARN_MODULES`, and not another class of the same name."""
    return cls.__name__ in SKLEARN_MODULES and import_sklearn_class(cls.__name__) is cls


def restore_sklearn_instance(cls: type[BaseEstimator], fields: StoredFields) -> BaseEstimator:
    """Build an instance from what its `__getstate__` returned, without validating it."""
    estimator = object.__new__(cls)
    estimator.__setstate__(fields)
    return estimator


def check_sklearn_instance(estimator: BaseEstimator) -> None:
    """Raise ValueError unless the parameters and fitted arrays of `estimator` are valid."""
    class_name = type(estimator).__name__
    if class_name == "Pipeline":
        _check_steps(estimator.steps)
    check_params(estimator)
    if not any(name.endswith("_") for name in vars(estimator)):
        return  # Not fitted.
    for name, rank in _PER_FEATURE_ARRAYS.get(class_name, {}).items():
        if (array := getattr(estimator, name)) is not None:
            shape = (*[None] * (rank - 1), int(estimator.n_features_in_))
            # A feature with no values in training leaves NaN here.
            check_array(array, name, shape, "iuf", finite=False)


def _check_steps(steps: list[tuple[str, object]]) -> None:
    check_type(steps, "steps", list, tuple)
    if not steps:
        raise ValueError("steps must not be empty.")
    for name, step in steps:
        check_type(name, "A step's name", str)
        if not (hasattr(step, "fit") or step is None or str(step) == "passthrough"):
            raise ValueError(f"The step {name!r} is not an estimator.")
