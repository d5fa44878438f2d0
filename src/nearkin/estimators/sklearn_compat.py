"""The only module that uses private parts of scikit-learn."""

from functools import cache
from inspect import signature
from numbers import Integral, Real

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    Options,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = [
    "N_JOBS",
    "POSITIVE_INTEGER",
    "RECALL",
    "HasMethods",
    "Interval",
    "Options",
    "ParameterConstraints",
    "StrOptions",
    "check_params",
    "validate_params",
]

# The type of an estimator's `_parameter_constraints`: the allowed values by parameter name.
type ParameterConstraints = dict[str, list[object]]

N_JOBS: list[object] = [Integral, None]
POSITIVE_INTEGER: list[object] = [Interval(Integral, 1, None, closed="left")]
RECALL: list[object] = [Interval(Real, 0, 1, closed="right")]


def validate_params(estimator: BaseEstimator) -> None:
    """Raise ValueError unless the parameters satisfy the estimator's `_parameter_constraints`."""
    cls: type = type(estimator)
    # Defaults are valid, and checking them would take most of a small fit.
    params = {
        name: value
        for name, default in _get_defaults(cls).items()
        if (value := getattr(estimator, name)) is not default
    }
    validate_parameter_constraints(estimator._parameter_constraints, params, cls.__name__)


@cache
def _get_defaults(cls: type[BaseEstimator]) -> dict[str, object]:
    parameters = signature(cls.__init__).parameters
    return {name: parameters[name].default for name in cls._get_param_names()}


def check_params(estimator: BaseEstimator) -> None:
    """Raise ValueError unless an estimator read from a file has all its parameters, all valid."""
    if missing := set(estimator._get_param_names()) - vars(estimator).keys():
        raise ValueError(f"The parameter {min(missing)} is missing.")
    if hasattr(estimator, "_parameter_constraints"):
        validate_params(estimator)
