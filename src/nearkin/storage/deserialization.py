"""Deserialization of a model from its JSON tree and tensors, neither of which is trusted."""

__lazy_modules__ = ["scipy.sparse"]  # Slow to import, and most models are dense.

import inspect
import json
import re
import sys
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csc_matrix, csr_array, csr_matrix

from nearkin.core.array_types import NumericArray, ObjectArray, SparseMatrix
from nearkin.core.stored_classes import StoredObject, check_stored_instance, restore_instance
from nearkin.core.stored_fields import StoredFields
from nearkin.core.validation import check_array, check_indices, check_type
from nearkin.storage.container import Container
from nearkin.storage.registry import MODEL_FILE_MODULES, find_declaration
from nearkin.storage.scalar_codecs import (
    COLLECTION_CLASSES,
    MAX_DEPTH,
    MAX_HASHED_KEYS,
    SCALAR_CODECS,
    Json,
    TaggedNode,
)
from nearkin.storage.sklearn_classes import (
    SKLEARN_MODULES,
    check_sklearn_instance,
    import_sklearn_class,
    restore_sklearn_instance,
)

# With each reference counted as a copy, a model may be this many times the size of its file.
MAX_EXPANSION_FACTOR = 64
MT19937_KEY_LENGTH = 624
_TEMPORAL_DTYPES = r"(datetime|timedelta)64(\[\d{0,6}[A-Za-z]{1,2}\])?"
_SCALAR_DTYPES = rf"bool|u?int(8|16|32|64)|float(16|32|64)|S|U|{_TEMPORAL_DTYPES}"


class Deserializer:
    """Builds a model from the leaves up, and validates each value before the one that holds it."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._referenced: dict[int, tuple[object, int]] = {}  # Value and expanded size, by id.
        self._expanded_size = 0
        self._depth = 0

    def decode_value(self, node: Json) -> Any:
        """Return the value of `node`, or raise ValueError if it is invalid."""
        size_before = self._expanded_size
        self._add_size(1 + len(node) if isinstance(node, str) else 1)
        if not isinstance(node, list | dict):
            return node
        if self._depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep.")
        self._depth += 1
        if isinstance(node, list):
            value: object = self._decode_items(node)
        else:
            tagged: TaggedNode = node
            value = self._decode_tagged(tagged)
            if "id" in tagged:
                self._referenced[tagged["id"]] = value, self._expanded_size - size_before
        self._depth -= 1
        return value

    def _decode_tagged(self, node: TaggedNode) -> object:
        tag = node["type"]
        if tag in ("pairs", "set", "frozenset") and len(node["items"]) > MAX_HASHED_KEYS:
            raise ValueError(f"it holds a collection of more than {MAX_HASHED_KEYS:,} keys.")
        match tag:
            case "object":
                return self._decode_instance(node["class"], node["state"])
            case "array":
                return self._decode_array(node)
            case "labels":
                return self._decode_labels(node)
            case "objects":
                items = self._decode_items(node["items"])
                return np.fromiter(items, object).reshape(node["shape"])
            case "dict":
                return self._decode_fields(node["items"])
            case "pairs":
                return dict(self._decode_items(node["items"]))
            case "same":
                value, expanded_size = self._referenced[node["as"]]
                self._add_size(expanded_size)
                return value
            case "scalar":
                return _build_numpy_scalar(node["dtype"], self.decode_value(node["value"]))
            case "sparse":
                arrays = self._decode_items(node["parts"])
                return _build_sparse_matrix(node["class"], tuple(node["shape"]), *arrays)
            case "random":
                return _build_random_state(*self.decode_value(node["state"]))
        if tag in COLLECTION_CLASSES:
            return COLLECTION_CLASSES[tag](self._decode_items(node["items"]))
        if tag in SCALAR_CODECS:
            return SCALAR_CODECS[tag].decode(node["value"])
        raise ValueError(f"it holds a value of the unknown type {tag!r:.60}.")

    def _decode_instance(self, name: str, field_nodes: dict[str, Json]) -> object:
        if name not in MODEL_FILE_MODULES and name not in SKLEARN_MODULES:
            raise ValueError(f"it names the class {name!r:.60}, which this release does not load.")
        fields = self._decode_fields(field_nodes)
        try:
            if name in SKLEARN_MODULES:
                cls = import_sklearn_class(name)
                _check_attribute_names(cls, fields)
                instance = restore_sklearn_instance(cls, fields)
                check_sklearn_instance(instance)
            else:
                declaration = find_declaration(name)
                if issubclass(declaration.cls, StoredObject):
                    _check_attribute_names(declaration.cls, fields)
                instance = restore_instance(declaration, self._container.format_version, fields)
                check_stored_instance(instance)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"in its {name}: {error}") from error
        return instance

    def _decode_array(self, node: TaggedNode) -> NumericArray:
        name = node["tensor"]
        array = self._read_tensor(name)
        dtype_name = node.get("dtype")
        if dtype_name in ("S", "U"):
            check_array(array, name, None, np.uint8 if dtype_name == "S" else np.uint32)
            check_indices(array, name, sys.maxunicode + 1, shape=None)
            array = array.view(f"{dtype_name}{array.shape[-1]}").reshape(array.shape[:-1])
        elif dtype_name is not None:
            check_array(array, name, None, np.int64)
            array = array.view(_parse_dtype(dtype_name, _TEMPORAL_DTYPES))
        return array.T if node.get("transposed") else array

    def _decode_labels(self, node: TaggedNode) -> ObjectArray:
        levels = json.loads(self._read_tensor(node["levels"]).tobytes())
        codes = self._read_tensor(node["codes"])
        if not isinstance(levels, list) or not set(map(type, levels)) <= {str, int}:
            raise ValueError(f"{node['levels']} must be a list of strings and integers.")
        check_indices(codes, node["codes"], len(levels), shape=None)
        return np.array(levels, object)[codes.ravel()].reshape(codes.shape)

    def _decode_items(self, nodes: list[Json]) -> list[Any]:
        check_type(nodes, "A collection", list)
        return [self.decode_value(node) for node in nodes]

    def _decode_fields(self, nodes: dict[str, Json]) -> StoredFields:
        return {name: self.decode_value(node) for name, node in nodes.items()}

    def _read_tensor(self, name: str) -> NumericArray:
        array = self._container.read_tensor(name)
        # A billion rows of no columns take no bytes, but a loop over them takes time.
        self._add_size(array.nbytes or (array.shape[0] if array.ndim > 1 else 0))
        return array

    def _add_size(self, byte_count: int) -> None:
        self._expanded_size += byte_count
        if self._expanded_size > MAX_EXPANSION_FACTOR * self._container.byte_count:
            raise ValueError(
                f"it describes a model over {MAX_EXPANSION_FACTOR} times its own size."
            )


def _check_attribute_names(cls: type, fields: StoredFields) -> None:
    for name in fields:
        if name.startswith("__") or name in _list_reserved_names(cls):
            raise ValueError(f"{name!r:.60} cannot be an attribute.")


@cache
def _list_reserved_names(cls: type) -> set[str]:
    """Return the names that an attribute must not shadow, since that could disable a check."""
    methods = inspect.getmembers_static(cls, inspect.isroutine)
    return {"_parameter_constraints", "_state_class", *(name for name, _ in methods)}


def _parse_dtype(name: str, pattern: str) -> np.dtype:
    if not re.fullmatch(pattern, name) or "[0" in name:
        raise ValueError(f"it holds values of the unknown type {name!r:.60}.")
    return np.dtype(name)


def _build_numpy_scalar(dtype_name: str, value: object) -> object:
    check_type(value, "A scalar", int, float, str, bytes)
    return np.array(value, _parse_dtype(dtype_name, _SCALAR_DTYPES))[()]


def _build_sparse_matrix(
    class_name: str,
    shape: tuple[int, ...],
    data: NumericArray,
    indices: NumericArray,
    indptr: NumericArray,
) -> SparseMatrix:
    classes = {cls.__name__: cls for cls in (csr_array, csr_matrix, csc_array, csc_matrix)}
    if class_name not in classes:
        raise ValueError(f"it holds a sparse matrix of the unknown type {class_name!r:.60}.")
    major_length, minor_length = shape if class_name.startswith("csr") else shape[::-1]
    check_array(data, "A sparse matrix's data", (None,), "biuf", finite=False)
    check_indices(indices, "A sparse matrix's indices", minor_length, data.shape)
    check_indices(indptr, "A sparse matrix's indptr", len(data) + 1, (major_length + 1,))
    if (indptr[1:] < indptr[:-1]).any():
        raise ValueError("A sparse matrix's indptr must not decrease.")
    return classes[class_name]((data, indices, indptr), shape=shape)


def _build_random_state(
    generator_name: str, key: NumericArray, position: int, has_gauss: int, cached_gaussian: float
) -> np.random.RandomState:
    # NumPy reads key[position] without a bounds check.
    check_array(key, "A random state's key", (MT19937_KEY_LENGTH,), np.uint32)
    check_indices(np.array([position]), "A random state's position", MT19937_KEY_LENGTH + 1)
    if not key.any():
        raise ValueError("A random state's key must not be all zeros.")
    random_state = np.random.RandomState()
    random_state.set_state((generator_name, key, position, has_gauss, cached_gaussian))
    return random_state
