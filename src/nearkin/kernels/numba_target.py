"""The Numba target of kernels, which compiles them several times as fast as Numba's CPU target.

It runs only the compiler passes that kernels need, and has its own contexts, so it does not affect
other libraries' compiled code. This module uses private APIs. Check it on each upgrade of Numba.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module

from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUTarget
from numba.core.target_extension import (
    CPU,
    dispatcher_registry,
    jit_registry,
    target_override,
    target_registry,
)
from numba.core.typing import Context

from nearkin.kernels.numba_backend import KernelContext, LoweringPass

_TARGET_NAME = "nearkin"
# Without reference counting (_nrt), passing an array costs nothing. In return a kernel cannot
# allocate: its caller provides the output and any scratch space.
_CALLEE_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    LoweringPass,
    typed_passes.NoPythonBackend,
)


class _TypingContext(Context):
    def load_additional_registries(self) -> None:
        """Declare only `math` and NumPy. Numba calls this for each function that it compiles."""
        if not self._registries:
            for name in ("mathdecl", "npydecl"):
                self.install_registry(import_module(f"numba.core.typing.{name}").registry)


class _TargetDescriptor(CPUTarget):
    @cached_property
    def _toplevel_typing_context(self) -> Context:
        return _TypingContext()

    @cached_property
    def _toplevel_target_context(self) -> KernelContext:
        return KernelContext(self.typing_context, _TARGET_NAME)


class _Compiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager(_TARGET_NAME)
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


def _make_writable(argument_type: types.Type) -> types.Type:
    """Return `argument_type` with each of its arrays writable."""
    if isinstance(argument_type, types.Array):
        return argument_type.copy(readonly=False)
    if isinstance(argument_type, types.BaseTuple):
        items = list(map(_make_writable, argument_type))
        return types.BaseTuple.from_types(items, getattr(argument_type, "instance_class", None))
    return argument_type


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Keep the compiler's many objects from triggering full collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CalleeDispatcher(Dispatcher):
    """A function that only compiled code can call. `options` are those of `numba.jit`."""

    targetdescr = _TargetDescriptor(_TARGET_NAME)

    def __init__(self, function: Callable[..., object], **options: object) -> None:
        options = _CALLEE_OPTIONS | options
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __call__(self, *args: object) -> object:
        raise TypeError(f"{self.__qualname__} is not a kernel, so Python cannot call it.")


class KernelDispatcher(Dispatcher):
    """A function that Python can call, without the GIL. Other kernels call a copy of it."""

    targetdescr = CalleeDispatcher.targetdescr

    def __init__(self, function: Callable[..., object], **options: object) -> None:
        self._create_callee = partial(CalleeDispatcher, function, **options, forceinline=False)
        options = _CALLEE_OPTIONS | options | {"nogil": True, "no_cpython_wrapper": False}
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)

    def __reduce__(self) -> str:
        return self.__qualname__

    @cached_property
    def _callee(self) -> CalleeDispatcher:
        return self._create_callee()

    @property
    def _numba_type_(self) -> types.Dispatcher:
        return types.Dispatcher(self._callee)

    @global_compiler_lock
    def compile(self, argument_types: tuple[types.Type, ...]) -> Callable[..., object]:
        """Return the entry point for `argument_types`, from the cache or from the compiler.

        A read-only array uses the code for a writable one, so a kernel may write only to arrays
        that its caller allocated.
        """
        if argument_types not in self.overloads:
            writable_types = tuple(map(_make_writable, argument_types))
            with _disable_garbage_collection(), target_override(_TARGET_NAME):
                entry_point = super().compile(writable_types)
            if writable_types != argument_types:
                self._insert([item._code for item in argument_types], entry_point, False)
                self.overloads[argument_types] = self.overloads[writable_types]
        return self.overloads[argument_types].entry_point


class _Target(CPU):
    pass


def _create_overload_decorator(**options: object) -> Callable[..., CalleeDispatcher]:
    """Return the decorator of an `overload`'s implementation, such as that of `min`."""
    return lambda function: CalleeDispatcher(function, forceinline=True, **options)


target_registry[_TARGET_NAME] = _Target
dispatcher_registry[_Target] = CalleeDispatcher
jit_registry[_Target] = _create_overload_decorator
