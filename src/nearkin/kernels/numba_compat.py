"""The private APIs of Numba and llvmlite, outside the compiler. Check them on each upgrade."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

import llvmlite
import numba
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils as cgutils
from numba.core import config, serialize
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen, get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.datamodel import DataModelManager as DataModelManager
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context
from numba.core.typing.templates import Signature as Signature
from numba.misc.appdirs import AppDirs

type TypingContext = Context
type CodegenContext = BaseContext
type ArgumentTypes = tuple[types.Type, ...]

COMPILER_VERSION = f"numba {numba.__version__}, llvmlite {llvmlite.__version__}"


class _Store(Protocol):
    def load(self, key: str) -> bytes | None: ...
    def save(self, key: str, payload: bytes) -> None: ...


def _list_tuple_classes(argument_types: Iterable[types.Type]) -> Iterator[type]:
    """Yield the classes of the named tuples in `argument_types`, at any depth."""
    for argument_type in argument_types:
        if isinstance(argument_type, types.BaseNamedTuple):
            yield get_tuple_class(argument_type)
        if isinstance(argument_type, types.BaseTuple):
            yield from _list_tuple_classes(argument_type)


class _KernelCache(NullCache):
    """Keeps a dispatcher's machine code in a store.

    Numba's own cache misses edits to a callee in another file, and ignores a read-only directory.
    It also numbers its files in a shared index, in which concurrent processes can swap their code.
    """

    def __init__(self, store: _Store, describe_class: Callable[[type], str]) -> None:
        self._store = store
        self._describe_class = describe_class

    def _get_key(self, argument_types: ArgumentTypes, codegen: Codegen) -> str:
        classes = list(map(self._describe_class, _list_tuple_classes(argument_types)))
        return repr((argument_types, classes, codegen.magic_tuple()))

    def load_overload(
        self, argument_types: ArgumentTypes, context: CodegenContext
    ) -> CompileResult | None:
        """Skip the loading of Numba's compiler and runtime, which compiled kernels never call."""
        payload = self._store.load(self._get_key(argument_types, context.codegen()))
        return None if payload is None else CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, argument_types: ArgumentTypes, result: CompileResult) -> None:
        if not result.library.has_dynamic_globals:  # Addresses are valid only in this process.
            key = self._get_key(argument_types, result.codegen)
            self._store.save(key, serialize.dumps(result._reduce()))


def enable_disk_cache(
    dispatcher: Dispatcher, store: _Store, describe_class: Callable[[type], str]
) -> None:
    """Cache `dispatcher`'s code. Keys include `describe_class` of each named tuple's class."""
    dispatcher._cache = _KernelCache(store, describe_class)


def get_configured_cache_directory() -> Path | None:
    """Return the directory that NUMBA_CACHE_DIR names, if it is set."""
    return Path(config.CACHE_DIR).absolute() if config.CACHE_DIR else None


def get_user_cache_directory() -> Path:
    """Return Numba's directory in the user's cache, such as `~/.cache/numba`."""
    return Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)


def bind_signature[Result](call: Callable[[], Result]) -> Callable[[], Result]:
    """Return `call`, with Numba's type dispatch done in advance if it is a kernel's `partial`."""
    if not (isinstance(call, partial) and isinstance(call.func, Dispatcher)):
        return call
    return partial(call.func.compile(tuple(map(typeof, call.args))), *call.args)


def list_target_features() -> list[str]:
    """Return the LLVM features that Numba compiles for, such as "+avx2" and "-avx512f"."""
    override = config.CPU_FEATURES
    return (get_host_cpu_features() if override is None else override).split(",")


def set_target_features(function: ir.Function, features: str) -> None:
    """Compile `function` for `features`. llvmlite's own `add` rejects string attributes."""
    set.add(function.attributes, f'"target-features"="{features}"')


def get_tuple_class(tuple_type: types.Type) -> type:
    """Return the Python class of a named tuple's Numba type."""
    return tuple_type.instance_class


def get_data_pointer(
    context: CodegenContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value
) -> ir.Value:
    """Return a pointer to the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


class _VolatileStore(ir.StoreInstr):
    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


def emit_unmasked_store(builder: ir.IRBuilder, vector: ir.Value, pointer: ir.Value) -> None:
    """Store all lanes. LLVM would mask a store that changes only some, which is slow on AMD."""
    builder.store(vector, pointer, align=1).__class__ = _VolatileStore
