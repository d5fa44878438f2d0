"""The lifecycle that all estimators share: one immutable fitted state, replaced in one step.

`fit` and `partial_fit` build the new state beside the old one. So a failed call changes nothing,
and a prediction, which reads the state once, never waits and never sees a partial update.
"""

import copy
import math
import operator
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Concatenate, Self, overload
from weakref import WeakKeyDictionary

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.core.array_types import ObjectArray
from nearkin.core.stored_classes import StoredObject
from nearkin.core.stored_fields import (
    Stored,
    StoredFields,
    check_fields,
    get_declared_fields,
    list_declarations,
    to_attributes,
)
from nearkin.estimators.sklearn_compat import ParameterConstraints, check_params, validate_params
from nearkin.search.index import Index

REBUILD_GROWTH_FACTOR = 1.03

# Kept outside the estimators, so that they hold only data.
_UPDATE_LOCKS: WeakKeyDictionary[object, AbstractContextManager[object]] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_UPDATE_LOCKS.clear)


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedState:
    """Everything that `fit` learns. Each field of a subclass is annotated with `Stored`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MatrixFittedState(FittedState):
    """The state of an estimator that was fitted on a numeric matrix."""

    n_features_in: Annotated[int, Stored("n_features_in_")]
    feature_names_in: Annotated[
        ObjectArray | None, Stored("feature_names_in_", shape=("n_features_in",), optional=True)
    ] = None


class FittedAttribute[T]:
    """Exposes the state's field or property `name` as scikit-learn's fitted attribute `name_`.

    The attribute is absent while the estimator is unfitted, or the value is None. scikit-learn's
    `validate_data` may assign it before `fit`, and that value lasts until there is a state.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._field = name.removesuffix("_")

    @overload
    def __get__(self, estimator: None, owner: type) -> Self: ...
    @overload
    def __get__(self, estimator: Estimator[Any], owner: type) -> T: ...
    def __get__(self, estimator: Estimator[Any] | None, owner: type) -> T | Self:
        if estimator is None:
            return self
        attributes = estimator.__dict__
        if "_state" not in attributes and self._name in attributes:
            return attributes[self._name]
        value = getattr(estimator._get_state(), self._field)
        if value is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return value

    def __set__(self, estimator: Estimator[Any], value: T | None) -> None:
        with get_update_lock(estimator):
            if estimator.__sklearn_is_fitted__():
                estimator._state = copy.replace(estimator._state, **{self._field: value})
            else:
                estimator.__dict__[self._name] = value

    def __delete__(self, estimator: Estimator[Any]) -> None:
        estimator.__dict__.pop(self._name, None)
        if estimator.__sklearn_is_fitted__():
            self.__set__(estimator, None)


class Estimator[StateT: FittedState](StoredObject, BaseEstimator):
    """Base of nearkin's estimators. Besides its parameters, an instance holds only `_state`."""

    _parameter_constraints: ClassVar[ParameterConstraints] = {}
    _state_class: ClassVar[type[FittedState]]
    _state: StateT

    n_features_in_ = FittedAttribute[int]()
    feature_names_in_ = FittedAttribute[ObjectArray]()

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Cached, because reading the signature takes a tenth of a small fit."""
        return super()._get_param_names()

    def _get_state(self) -> StateT:
        """Return the fitted state, or raise NotFittedError. Call it once per public method."""
        try:
            return self._state
        except AttributeError:
            pass
        check_is_fitted(self)
        return self._state

    def _fit_state[**P](
        self, build: Callable[P, StateT], *args: P.args, **kwargs: P.kwargs
    ) -> Self:
        """Implement `fit`: validate the parameters, and install the state that `build` returns."""
        validate_params(self)
        state = build(*args, **kwargs)
        with get_update_lock(self):
            self._state = state
        return self

    def _update_state[**P](
        self,
        build: Callable[P, StateT],
        extend: Callable[Concatenate[StateT, P], StateT],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Self:
        """Implement `partial_fit`: `build` the first state, or `extend` the current one."""
        with get_update_lock(self):
            if not self.__sklearn_is_fitted__():
                return self._fit_state(build, *args, **kwargs)
            self._state = extend(self._state, *args, **kwargs)
        return self

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "n_jobs" and "_state" in vars(self):  # It applies without fitting again.
            with get_update_lock(self):
                self._state = _bind_n_jobs(self._state, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def _get_stored_fields(self) -> StoredFields:
        cls = type(self)
        fields = {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(cls, name, None), FittedAttribute)
        }
        state = fields.pop("_state", None)
        return fields if state is None else fields | get_declared_fields(state)

    def _set_stored_fields(self, fields: StoredFields) -> None:
        if "_state" in fields:
            raise ValueError("The field '_state' is not declared.")
        state_names = {field.stored.name for field in list_declarations(self._state_class)}
        self.__dict__.update({name: fields[name] for name in fields if name not in state_names})
        if state_fields := {name: fields[name] for name in state_names & fields.keys()}:
            state = self._state_class(**to_attributes(self._state_class, state_fields))
            self._state = _bind_n_jobs(state, fields.get("n_jobs"))

    def _check_stored_fields(self) -> None:
        check_params(self)
        if self.__sklearn_is_fitted__():
            check_fields(self._state)


def get_update_lock(estimator: object) -> AbstractContextManager[object]:
    """Return the reentrant lock that serializes updates of `estimator`."""
    return _UPDATE_LOCKS.setdefault(estimator, threading.RLock())


def is_rebuild_due(old_row_count: int, new_row_count: int) -> bool:
    """Return True once per 3% of growth, so that a full pass has constant amortized cost."""
    old_epoch = int(math.log(old_row_count, REBUILD_GROWTH_FACTOR))
    return int(math.log(new_row_count, REBUILD_GROWTH_FACTOR)) > old_epoch


def _bind_n_jobs(value: Any, n_jobs: int | None) -> Any:
    """Return `value` with `n_jobs` in each nested index and estimator. Nothing is mutated."""
    if isinstance(value, Index):
        return value.with_n_jobs(n_jobs)
    if isinstance(value, Estimator):
        is_bound = getattr(value, "n_jobs", n_jobs) == n_jobs
        return value if is_bound else copy.copy(value).set_params(n_jobs=n_jobs)
    if type(value) in (tuple, list):
        items = [_bind_n_jobs(item, n_jobs) for item in value]
        return value if all(map(operator.is_, items, value, strict=True)) else type(value)(items)
    if not hasattr(type(value), "__replace__"):  # Neither a dataclass nor a named tuple.
        return value
    changes = {}
    for declaration in list_declarations(type(value)):
        field = getattr(value, declaration.attribute)
        if (bound := _bind_n_jobs(field, n_jobs)) is not field:
            changes[declaration.attribute] = bound
    return copy.replace(value, **changes) if changes else value
