"""The decorators that set the compile options and the disk cache of every kernel."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import types
from numba.core import event
from numba.extending import overload

from nearkin.kernels.compilation_notice import CompilationNotice
from nearkin.kernels.disk_cache import KernelStore
from nearkin.kernels.numba_compat import bind_signature as bind_signature
from nearkin.kernels.numba_compat import enable_disk_cache, get_tuple_class
from nearkin.kernels.numba_target import CalleeDispatcher, KernelDispatcher
from nearkin.kernels.source_hash import hash_dependencies

type _Function = Callable[..., object]

_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}

# For each class, the source hashes of its implementations of other modules' `generic` functions.
_implementation_hashes: defaultdict[type, set[str]] = defaultdict(set)

event.register("numba:compile", CompilationNotice())


def _describe_class(cls: type) -> str:
    """Describe what a named tuple adds to a kernel whose module need not import it."""
    fields = cls._fields  # type: ignore[attr-defined]
    return repr((cls.__module__, fields, sorted(_implementation_hashes[cls])))


def _get_source_path(function: _Function) -> Path:
    return Path(function.__code__.co_filename)


def kernel(function: _Function, fastmath: set[str] | bool = False) -> Any:
    """Compile `function` on first use, and cache it on disk. Arithmetic runs as written."""
    dispatcher = KernelDispatcher(function, fastmath=fastmath)
    if (source_path := _get_source_path(function)).is_file():
        store = KernelStore(f"{function.__module__}.{function.__name__}", source_path)
        enable_disk_cache(dispatcher, store, _describe_class)
    return dispatcher


def fastmath_kernel(function: _Function) -> Any:
    """Compile a kernel whose sums may be reordered. Never use it for a reported distance."""
    return kernel(function, _FASTMATH_FLAGS)


def inline(function: _Function) -> Any:
    """Compile a function that kernels inline. Python cannot call it."""
    return CalleeDispatcher(function, forceinline=True, fastmath=False)


def noinline(function: _Function) -> Any:
    """Compile a cold path, which would only bloat the loop of the kernel that calls it."""
    return CalleeDispatcher(function, forceinline=False, fastmath=False)


def generic(default: _Function) -> Any:
    """Compile an inline function that dispatches on the named tuple class of its first argument.

    `@function.register(cls, ...)` sets the implementation for those classes. Dispatch happens at
    compile time and, unlike a function passed as an argument, works with the disk cache.
    """
    implementations: dict[type, _Function] = {}

    def register_classes(*classes: type) -> Callable[[_Function], None]:
        def register_implementation(function: _Function) -> None:
            implementations.update(dict.fromkeys(classes, function))
            if function.__module__ != default.__module__:
                for cls in classes:
                    _implementation_hashes[cls].add(hash_dependencies(_get_source_path(function)))

        return register_implementation

    @overload(default, jit_options={"fastmath": False}, strict=False)
    def select_implementation(*argument_types: types.Type) -> _Function:
        return implementations.get(get_tuple_class(argument_types[0]), default)

    default.register = register_classes  # type: ignore[attr-defined]
    return default
