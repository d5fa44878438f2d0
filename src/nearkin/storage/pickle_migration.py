"""Migration of the pickles of release 0.1.0, which refer to classes by import path."""

import copyreg
import os
import pickle
from pathlib import Path
from typing import Any, ClassVar

# The only private joblib interfaces in use: `joblib.load` has no hook for `find_class`.
from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap

from nearkin.core.atomic import replace_atomically
from nearkin.core.stored_classes import ClassDeclaration, StoredObject, restore_instance
from nearkin.core.stored_fields import StoredFields
from nearkin.storage.registry import PICKLE_MODULES, find_declaration

# Release 0.1.0 pickled these as named tuples: by position, in this order of their stored fields.
_TUPLE_FIELDS = {
    "Answers": "values classes class_weights",
    "AutoMemory": "encoder cells answers order space views wide",
    "Baseline": "cells scaling measure rows scores",
    "Blocks": "columns scales unit floor",
    "Cells": "numbers texts",
    "Column": "name kind unit date_order levels",
    "Curves": "features knots rises",
    "Field": "name kind fill has_gaps periods levels counts",
    "Labels": "classes codes",
    "LearnedSpace": "level_means reduction curves projection",
    "LevelMeans": "column means",
    "LocalMeasure": "index floor",
    "NearView": "index k noise share",
    "Patches": "index members groups constant",
    "Prototypes": (
        "columns centres gains projection scales shifts points penalties owners penalty_step "
        "sharpness"
    ),
    "RecommenderSettings": "n_neighbors damping item_share",
    "Reduction": "kept pooled bounds components",
    "Scaling": "centres spreads weights ceilings",
    "Tastes": "by_person by_item related popularity norms",
    "WideMeasure": "index k",
    "WideView": "curves rows axes mean coefficients",
}


def migrate_pickle(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """Rewrite a pickle of nearkin 0.1.0, so that `pickle.load` and `joblib.load` can read it.

    Reading a pickle runs the code that it names, so migrate only files that you trust. Your own
    functions and classes in it must be importable, as for any pickle.

    Parameters
    ----------
    source : str or path-like
        A file that `pickle.dump` or `joblib.dump` wrote. It may hold any object that holds models.
    destination : str or path-like
        The pickle to write, atomically. It may be `source`.

    Raises
    ------
    ValueError
        If `source` is not a complete pickle, or refers to code that cannot be imported.

    Examples
    --------
    >>> import pickle, tempfile
    >>> from pathlib import Path
    >>> import nearkin
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "model.pickle")
    ...     byte_count = path.write_bytes(pickle.dumps(nearkin.KNeighborsClassifier(3)))
    ...     nearkin.migrate_pickle(path, path)
    ...     pickle.loads(path.read_bytes())
    KNeighborsClassifier(n_neighbors=3)
    """
    with (
        Path(source).open("rb") as file,
        _validate_fileobject_and_memmap(file, os.fspath(source)) as (stream, _),
    ):
        try:
            value = _MigratingUnpickler(os.fspath(source), stream, True).load()
        except OSError, MemoryError:
            raise
        except Exception as error:  # Invalid opcodes and missing classes raise many types.
            raise ValueError(f"{source} cannot be unpickled: {error!r:.300}") from error
    with replace_atomically(destination) as temporary, temporary.open("wb") as output:
        pickle.dump(value, output)


class _MigratingUnpickler(NumpyUnpickler):
    """Resolves nearkin's classes by stored name. Each class of 0.1.0 has its own name as that."""

    def find_class(self, module: str, name: str) -> object:
        if module in ("copyreg", "copy_reg") and name == "_reconstructor":
            return _reconstruct_instance
        if not module.startswith("nearkin.") or name not in PICKLE_MODULES:
            return super().find_class(module, name)
        declaration = find_declaration(name)
        if name in _TUPLE_FIELDS:
            return type(name, (_TupleAdapter,), {"declaration": declaration})
        if issubclass(declaration.cls, StoredObject):
            return declaration.cls  # Its `__setstate__` migrates the fields.
        return type(name, (_DataclassAdapter,), {"declaration": declaration})


class _TupleAdapter:
    """Stands in for a named tuple's class, and builds the current class from its values."""

    declaration: ClassVar[ClassDeclaration]

    def __new__(cls, *values: object) -> Any:
        names = _TUPLE_FIELDS[cls.declaration.name].split()
        return restore_instance(cls.declaration, 1, dict(zip(names, values, strict=True)))


class _DataclassAdapter:
    """Stands in for an instance until its fields arrive, and then changes class in place.

    The unpickler has already memoized it by then, so it cannot be replaced.
    """

    declaration: ClassVar[ClassDeclaration]

    def __setstate__(self, fields: StoredFields) -> None:
        instance = restore_instance(self.declaration, 1, fields)
        self.__dict__.update(vars(instance))
        self.__class__ = type(instance)  # type: ignore[assignment]


def _reconstruct_instance(cls: type, base: type, values: tuple[object, ...] | None) -> object:
    """Replace `copyreg._reconstructor`, which protocols 0 and 1 call in place of `__new__`."""
    if issubclass(cls, _TupleAdapter):
        return cls(*values or ())
    return copyreg._reconstructor(cls, base, values)  # type: ignore[attr-defined]
