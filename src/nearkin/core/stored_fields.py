"""Declarations of the fields that model files and pickles store, and their validation.

A field is stored under its declared name, so its Python name can change freely:

>>> from typing import Annotated, NamedTuple
>>> from nearkin.core.array_types import Float64Array, Int64Array
>>> class Weights(NamedTuple):
...     values: Annotated[Float64Array, Stored("values", shape=("n_values",))]
...     order: Annotated[Int64Array, Stored("ranking", shape=("n_values",), index_into="n_values")]
>>> list(get_declared_fields(Weights(np.ones(2), np.array([1, 0]))))
['values', 'ranking']
>>> check_fields(Weights(np.ones(2), np.array([1, 2])))
Traceback (most recent call last):
ValueError: ranking must be in [0, 2), got min=1, max=2.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import NDArray

from nearkin.core.validation import check_array, check_dimensions, check_indices, check_type

# Values by stored name.
type StoredFields = dict[str, Any]

# NumPy scalars pass for the built-in types.
_SCALAR_CLASSES: dict[object, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (Integral,),
    float: (Real,),
}


@dataclass(frozen=True)
class Stored:
    """The `Annotated` metadata of a stored field. The annotation gives its type and dtype.

    Parameters
    ----------
    name : str
        The name in model files and pickles. It never changes without a migration.
    shape : tuple of int, str or None, optional
        The shape of an array. None is any length. A string is the name of an attribute or property
        of the instance, or else a length that must be the same wherever the class uses that name.
    index_into : str, optional
        The values are indices into an axis of this length, named as in `shape`.
    finite : bool, default=True
        Whether NaN and infinity in an array are rejected.
    optional : bool, default=False
        Whether the field is omitted when it is None.
    """

    name: str
    shape: tuple[int | str | None, ...] | None = None
    index_into: str | None = None
    finite: bool = True
    optional: bool = False


class FieldDeclaration(NamedTuple):
    """A stored field of a class."""

    attribute: str
    annotation: object
    stored: Stored


def _parse_declarations(cls: type) -> tuple[FieldDeclaration, ...]:
    """Return the stored fields of `cls`, those of its base classes first."""
    declarations = tuple(
        FieldDeclaration(attribute, hint.__origin__, metadata)
        for attribute, hint in get_type_hints(cls, include_extras=True).items()
        if get_origin(hint) is Annotated
        for metadata in hint.__metadata__
        if isinstance(metadata, Stored)
    )
    use_counts = Counter(
        dimension
        for *_, stored in declarations
        for dimension in (*(stored.shape or ()), stored.index_into)
        if isinstance(dimension, str)
    )
    for dimension, use_count in use_counts.items():
        if use_count == 1 and not _is_attribute(cls, dimension, declarations):
            raise TypeError(f"The dimension {dimension!r} of {cls.__name__} constrains nothing.")
    return declarations


list_declarations: Callable[[type], tuple[FieldDeclaration, ...]] = cache(_parse_declarations)


def _is_attribute(cls: type, name: str, declarations: tuple[FieldDeclaration, ...]) -> bool:
    return hasattr(cls, name) or any(name == field.attribute for field in declarations)


def get_declared_fields(instance: object) -> StoredFields:
    """Return the declared fields of `instance` by stored name."""
    return {
        stored.name: value
        for attribute, _, stored in list_declarations(type(instance))
        if (value := getattr(instance, attribute)) is not None or not stored.optional
    }


def to_attributes(cls: type, fields: Mapping[str, object]) -> dict[str, Any]:
    """Return `fields` by attribute name. Raise ValueError for a missing or undeclared one."""
    remaining = dict(fields)
    attributes = {}
    for attribute, _, stored in list_declarations(cls):
        if stored.name not in remaining and not stored.optional:
            raise ValueError(f"The field {stored.name} is missing.")
        attributes[attribute] = remaining.pop(stored.name, None)
    if remaining:
        raise ValueError(f"The field {min(remaining)!r:.60} is not declared.")
    return attributes


def check_fields(instance: object) -> None:
    """Raise ValueError unless the fields of `instance` match their declarations.

    Kernels check no bounds, so this must pass before they read values from a file. The instance's
    `check_consistency` method, if any, then tests what a declaration cannot express.
    """
    declarations = list_declarations(type(instance))
    arrays = []
    for attribute, annotation, stored in declarations:
        value = getattr(instance, attribute)
        _make_type_check(annotation, stored.finite)(value, stored.name)
        if value is not None and stored.shape is not None:
            # The rank comes first, because a property that names a length may assume it.
            check_dimensions(value.shape, stored.name, (None,) * len(stored.shape))
        if value is not None and (stored.shape is not None or stored.index_into):
            arrays.append((value, stored))
    lengths: dict[str, int] = {}

    def resolve_length(dimension: int | str | None, actual: int) -> int | None:
        if not isinstance(dimension, str):
            return dimension
        if dimension not in lengths:
            is_attribute = _is_attribute(type(instance), dimension, declarations)
            lengths[dimension] = int(getattr(instance, dimension)) if is_attribute else actual
        return lengths[dimension]

    for array, stored in arrays:
        if stored.shape is not None:
            expected = tuple(map(resolve_length, stored.shape, array.shape))
            check_dimensions(array.shape, stored.name, expected)
    for array, stored in arrays:
        if stored.index_into:
            limit = resolve_length(stored.index_into, 0) or 0
            check_indices(np.asarray(array), stored.name, limit, shape=None)
    if check_consistency := getattr(instance, "check_consistency", None):
        check_consistency()


type _TypeCheck = Callable[[Any, str], object]


@cache
def _make_type_check(annotation: Any, finite: bool) -> _TypeCheck:
    """Return a function of a value and its name that raises ValueError for another type."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _make_type_check(annotation.__value__, finite)
    if origin in (NDArray, np.ndarray):
        dtype = arguments[0] if origin is NDArray else get_args(arguments[1])[0]
        dtype = None if dtype is Any else dtype
        return lambda value, name: check_array(value, name, None, dtype, finite=finite)
    if origin is Literal:
        return _make_literal_check(arguments)
    if origin in (Union, UnionType):
        return _make_union_check([_make_type_check(option, finite) for option in arguments])
    if origin in (tuple, list):
        item_checks = [_make_type_check(item, finite) for item in arguments if item is not ...]
        is_fixed_length = origin is tuple and ... not in arguments
        return _make_sequence_check(origin, item_checks, is_fixed_length)
    classes = _SCALAR_CLASSES.get(annotation, (origin or annotation,))
    return lambda value, name: check_type(value, name, *classes)


def _make_literal_check(options: tuple[object, ...]) -> _TypeCheck:
    def check_literal(value: object, name: str) -> None:
        if not any(isinstance(value, type(option)) and value == option for option in options):
            raise ValueError(f"{name} must be one of {options}, got {value!r:.60}.")

    return check_literal


def _make_union_check(option_checks: list[_TypeCheck]) -> _TypeCheck:
    def check_union(value: object, name: str) -> None:
        errors = []
        for check_option in option_checks:
            try:
                check_option(value, name)
            except ValueError as error:
                errors.append(error)
            else:
                return
        raise errors[0]

    return check_union


def _make_sequence_check(
    cls: type, item_checks: list[_TypeCheck], is_fixed_length: bool
) -> _TypeCheck:
    def check_sequence(value: list[object] | tuple[object, ...], name: str) -> None:
        check_type(value, name, cls)
        if is_fixed_length and len(value) != len(item_checks):
            raise ValueError(f"{name} must have {len(item_checks)} items, got {len(value)}.")
        for index, item in enumerate(value):
            item_checks[index if is_fixed_length else 0](item, f"{name}[{index}]")

    return check_sequence
