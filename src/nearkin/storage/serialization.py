"""Serialization of a model to a tree of JSON values and a set of tensors."""

__lazy_modules__ = ["nearkin.search.sources"]

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from nearkin.core.array_types import NumericArray, ObjectArray
from nearkin.core.stored_classes import (
    DECLARATIONS_BY_CLASS,
    check_stored_instance,
    get_stored_fields,
)
from nearkin.core.stored_fields import StoredFields
from nearkin.search.sources import StreamedRows
from nearkin.storage.container import TENSOR_DTYPES
from nearkin.storage.registry import MODEL_FILE_MODULES
from nearkin.storage.scalar_codecs import (
    COLLECTION_CLASSES,
    MAX_DEPTH,
    MAX_HASHED_KEYS,
    SCALAR_CODECS,
    Json,
    TaggedNode,
)
from nearkin.storage.sklearn_classes import check_sklearn_instance, is_storable_sklearn_class

# The keys from the model to a value. They name the value in the file and in errors.
type KeyPath = tuple[str, ...]


def is_storable_class(cls: type) -> bool:
    """Return whether a model file may hold instances of `cls`."""
    if declaration := DECLARATIONS_BY_CLASS.get(cls):
        return declaration.name in MODEL_FILE_MODULES
    return is_storable_sklearn_class(cls)


class Serializer:
    """Builds the JSON tree of a model, and collects its arrays in `tensors`.

    `format_version` is the oldest format that can hold the classes seen so far, so that a file
    stays readable by as many releases as possible.
    """

    def __init__(self) -> None:
        self.tensors: dict[str, NumericArray] = {}
        self.format_version = 1
        # By `id`. Holding each value stops Python from reusing its `id`.
        self._visited: dict[int, tuple[object, TaggedNode]] = {}
        self._reference_count = 0

    def encode_value(self, value: Any, path: KeyPath = ("model",)) -> Json:
        """Return the JSON node of `value`, or raise TypeError if it cannot be stored."""
        cls = type(value)
        if len(path) > MAX_DEPTH:
            raise _make_type_error(path[:4], "it holds itself, or is nested too deeply")
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return self._encode_items(value, path)
        if cls is dict:
            return self._encode_dict(value, path)
        if COLLECTION_CLASSES.get(cls.__name__) is cls:
            if cls is not tuple:
                _check_key_count(value, path)
                value = sorted(value, key=repr)
            return {"type": cls.__name__, "items": self._encode_items(value, path)}
        if isinstance(value, np.generic):
            return self._encode_numpy_scalar(value, path)
        for tag, codec in SCALAR_CODECS.items():
            if isinstance(value, codec.cls):
                return {"type": tag, "value": codec.encode(value)}
        return self._encode_shareable(value, path)

    def _encode_shareable(self, value: object, path: KeyPath) -> TaggedNode:
        """Encode an array or an instance, or a reference to it if it has occurred before."""
        if id(value) not in self._visited:
            node = self._encode_object(value, path)
            self._visited[id(value)] = value, node
            return node
        _, node = self._visited[id(value)]
        if "id" not in node:
            self._reference_count += 1
            node["id"] = self._reference_count
        return {"type": "same", "as": node["id"]}

    def _encode_object(self, value: Any, path: KeyPath) -> TaggedNode:
        cls = type(value)
        if cls in (np.ndarray, np.memmap):
            return self._encode_array(value, path)
        if is_storable_class(cls):
            return self._encode_instance(value, path)
        if cls is np.random.RandomState:
            return {"type": "random", "state": self.encode_value(value.get_state(), path)}
        if cls.__module__.startswith("scipy.sparse") and value.format in ("csr", "csc"):
            return {
                "type": "sparse",
                "class": cls.__name__,
                "shape": [int(length) for length in value.shape],
                "parts": self._encode_items([value.data, value.indices, value.indptr], path),
            }
        if cls is StreamedRows:
            return self._encode_array(np.asarray(value), path)
        if callable(value):
            raise _make_type_error(
                path,
                f"it is the function {getattr(value, '__name__', cls.__name__)}, and a model file "
                "holds no code. Choose a built-in option by its name",
            )
        raise _make_type_error(
            path,
            f"a model file cannot hold a {cls.__module__}.{cls.__name__}. It holds nearkin's "
            "classes, and scikit-learn's Pipeline, scalers and PCA",
        )

    def _encode_instance(self, instance: object, path: KeyPath) -> TaggedNode:
        fields: StoredFields
        check_instance: Callable[[object], None]
        if declaration := DECLARATIONS_BY_CLASS.get(type(instance)):
            name = declaration.name
            fields = get_stored_fields(instance)
            check_instance = check_stored_instance
            self.format_version = max(self.format_version, declaration.version)
        else:
            name = type(instance).__name__
            fields = instance.__getstate__() or {}  # type: ignore[assignment]
            check_instance = check_sklearn_instance
        # Sorted, so that equal models give equal files.
        state = self._encode_fields(dict(sorted(fields.items())), path)
        try:
            check_instance(instance)  # Never write what `load` would reject.
        except (ValueError, AttributeError) as error:
            reason = str(error).rstrip(".")
            raise ValueError(f"Cannot save {'.'.join(path)}: {reason}. Fit it again.") from error
        return {"type": "object", "class": name, "state": state}

    def _encode_array(self, array: NumericArray, path: KeyPath) -> TaggedNode:
        type_code = array.dtype.kind
        if type_code == "O":
            return self._encode_object_array(array, path)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        node: TaggedNode = {"type": "array"}
        # The memory order determines the order of BLAS's sums, and so a prediction's last bits.
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            array = array.T
            node["transposed"] = True
        array = np.asarray(array, order="C")
        if type_code in "mM":
            node["dtype"] = array.dtype.name
            array = array.view(np.int64)
        elif type_code in "SU":
            node["dtype"] = type_code
            character_dtype = np.dtype(np.uint8 if type_code == "S" else np.uint32)
            shape = (*array.shape, array.itemsize // character_dtype.itemsize)
            array = array.reshape(-1).view(character_dtype).reshape(shape)
        elif array.dtype.newbyteorder("<") not in TENSOR_DTYPES.values():
            raise _make_type_error(path, f"a model file cannot hold an array of {array.dtype}")
        return node | {"tensor": self._add_tensor(array, path)}

    def _encode_object_array(self, array: ObjectArray, path: KeyPath) -> TaggedNode:
        items = array.ravel().tolist()
        if not set(map(type, items)) <= {str, int}:
            return {
                "type": "objects",
                "shape": array.shape,
                "items": self._encode_items(items, path),
            }
        # A categorical column may have millions of values, which would overflow the header.
        level_codes = {level: code for code, level in enumerate(dict.fromkeys(items))}
        dtype = np.min_scalar_type(len(level_codes))
        codes = np.fromiter(map(level_codes.get, items), dtype, len(items))
        levels_json = np.frombuffer(json.dumps(list(level_codes)).encode(), np.uint8)
        return {
            "type": "labels",
            "levels": self._add_tensor(levels_json, (*path, "levels")),
            "codes": self._add_tensor(codes.reshape(array.shape), (*path, "codes")),
        }

    def _encode_numpy_scalar(self, value: np.generic, path: KeyPath) -> TaggedNode:
        type_code = value.dtype.kind
        if type_code not in "biufSUmM" or isinstance(value, np.longdouble):
            raise _make_type_error(path, f"a model file cannot hold a {value.dtype}")
        item = int(value.astype(np.int64)) if type_code in "mM" else value.item()
        dtype_name = type_code if type_code in "SU" else value.dtype.name
        return {"type": "scalar", "dtype": dtype_name, "value": self.encode_value(item, path)}

    def _encode_dict(self, mapping: dict[Any, object], path: KeyPath) -> TaggedNode:
        if all(type(key) is str for key in mapping):
            return {"type": "dict", "items": self._encode_fields(mapping, path)}
        _check_key_count(mapping, path)
        return {"type": "pairs", "items": self._encode_items(map(list, mapping.items()), path)}

    def _encode_fields(self, fields: Mapping[str, object], path: KeyPath) -> dict[str, Json]:
        return {name: self.encode_value(value, (*path, name)) for name, value in fields.items()}

    def _encode_items(self, items: Iterable[object], path: KeyPath) -> list[Json]:
        return [self.encode_value(item, (*path, str(index))) for index, item in enumerate(items)]

    def _add_tensor(self, array: NumericArray, path: KeyPath) -> str:
        name = ".".join(path).encode("ascii", "backslashreplace").decode()
        if name in self.tensors:
            name = f"{name}#{len(self.tensors)}"
        self.tensors[name] = array
        return name


def _check_key_count(keys: Collection[object], path: KeyPath) -> None:
    if len(keys) > MAX_HASHED_KEYS:
        raise _make_type_error(path, f"it has more than {MAX_HASHED_KEYS:,} keys")


def _make_type_error(path: KeyPath, reason: str) -> TypeError:
    return TypeError(f"Cannot save {'.'.join(path)}: {reason}.")
