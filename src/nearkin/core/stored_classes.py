"""Declarations of the classes that model files and pickles store, and their migrations.

A stored class is either a record (a dataclass or named tuple, which is rebuilt from its fields)
or a subclass of `StoredObject`.
"""

import copyreg
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import nearkin
from nearkin.core.stored_fields import (
    StoredFields,
    check_fields,
    get_declared_fields,
    to_attributes,
)

# Converts the fields of the previous format. Nested instances have already been migrated.
type Migration = Callable[[StoredFields], StoredFields]

_VERSION_KEY = "_nearkin_format"


@dataclass(frozen=True)
class ClassDeclaration:
    """A stored class, its name in files, and the format version of its current fields."""

    cls: type
    name: str
    version: int
    migrations: Mapping[int, Migration]

    def migrate_fields(self, fields: StoredFields, version: int) -> StoredFields:
        """Convert `fields` from the format `version` to the current one."""
        for target_version in sorted(self.migrations):
            if target_version > version:
                fields = self.migrations[target_version](dict(fields))
        return fields

    def check_pickle_version(self, version: int) -> None:
        """Raise ValueError if a later release pickled the instance with other fields."""
        if version > self.version:
            raise ValueError(
                f"The pickled {self.name} has format {version}, but nearkin {nearkin.__version__} "
                f"reads it up to format {self.version}. Upgrade nearkin."
            )


DECLARATIONS_BY_NAME: dict[str, ClassDeclaration] = {}
DECLARATIONS_BY_CLASS: dict[type, ClassDeclaration] = {}


def stored_class[T](
    name: str, *, since: int = 1, migrations: Mapping[int, Migration] | None = None
) -> Callable[[type[T]], type[T]]:
    """Declare a stored class. `storage/registry.py` must list its module.

    Parameters
    ----------
    name : str
        The name in model files and pickles. It never changes.
    since : int, default=1
        The format version that introduced the class.
    migrations : dict of int to callable, optional
        For each format version that changed the fields, a function from the previous fields to
        those of that version.
    """

    def declare_class(cls: type[T]) -> type[T]:
        declaration = ClassDeclaration(
            cls, name, max([since, *(migrations or ())]), migrations or {}
        )
        DECLARATIONS_BY_NAME[name] = DECLARATIONS_BY_CLASS[cls] = declaration
        if not issubclass(cls, StoredObject):
            cls.__reduce_ex__ = _reduce_record  # type: ignore[method-assign, assignment]
        return cls

    return declare_class


def _reduce_record(record: object, protocol: int) -> str | tuple[Any, ...]:
    declaration = DECLARATIONS_BY_CLASS.get(type(record))
    if declaration is None:  # A user's subclass.
        return object.__reduce_ex__(record, protocol)
    fields = get_declared_fields(record)
    return nearkin._restore_record, (declaration.name, declaration.version, fields)


class StoredObject:
    """Base of the stored classes that are not records.

    By default, the attributes that are annotated with `Stored` are stored, and nothing else.
    """

    def _get_stored_fields(self) -> StoredFields:
        return get_declared_fields(self)

    def _set_stored_fields(self, fields: StoredFields) -> None:
        """Initialize an instance whose `__init__` has not run."""
        vars(self).update(to_attributes(type(self), fields))

    def _check_stored_fields(self) -> None:
        check_fields(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if declaration := DECLARATIONS_BY_CLASS.get(type(self)):
            return nearkin._create_object, (declaration.name,), self.__getstate__()
        # A user's subclass is pickled by its own import path.
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    def __getstate__(self) -> StoredFields:
        declaration = _find_declaration(type(self))
        return {
            _VERSION_KEY: declaration.version if declaration else 1,
            **self._get_stored_fields(),
        }

    def __setstate__(self, state: StoredFields) -> None:
        fields = dict(state)
        version = fields.pop(_VERSION_KEY, 1)
        if declaration := _find_declaration(type(self)):
            declaration.check_pickle_version(version)
            fields = declaration.migrate_fields(fields, version)
        self._set_stored_fields(fields)


def _find_declaration(cls: type) -> ClassDeclaration | None:
    return next(filter(None, map(DECLARATIONS_BY_CLASS.get, cls.__mro__)), None)


def get_stored_fields(instance: object) -> StoredFields:
    """Return the fields of an instance of a stored class, by stored name."""
    if isinstance(instance, StoredObject):
        return instance._get_stored_fields()
    return get_declared_fields(instance)


def restore_instance(declaration: ClassDeclaration, version: int, fields: StoredFields) -> object:
    """Build an instance from its `fields` in the format `version`, without validating them."""
    cls = declaration.cls
    fields = declaration.migrate_fields(fields, version)
    if not issubclass(cls, StoredObject):
        return cls(**to_attributes(cls, fields))
    instance = cls.__new__(cls)
    instance._set_stored_fields(fields)
    return instance


def check_stored_instance(instance: object) -> None:
    """Raise ValueError unless an instance of a stored class is valid."""
    if isinstance(instance, StoredObject):
        instance._check_stored_fields()
    else:
        check_fields(instance)
