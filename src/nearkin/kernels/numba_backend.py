"""The compiler's back end for kernels: from typed Numba IR to LLVM IR and machine code.

Numba optimizes each function twice and emits its machine code, and repeats that in every caller.
Here a callee stays LLVM IR, and only a kernel that Python calls is optimized and emitted, once.
This module uses private APIs. Check it on each upgrade of Numba.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import Self

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, fastmathpass
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.environment import Environment
from numba.core.funcdesc import FunctionDescriptor
from numba.core.imputils import Registry
from numba.core.ir import Assign
from numba.core.lowering import Lower
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import Signature


class _Library(JITCodeLibrary):
    """The LLVM IR of one function and, after `emit_machine_code`, its machine code."""

    has_machine_code = False

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Simplify the IR once, before inlining makes copies of it."""
        module.data_layout = self._codegen._data_layout
        manager = binding.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
        manager.run(module, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._finalized = True

    def _list_callees(self, visited: set["_Library"]) -> Iterator["_Library"]:
        for library in self._linking_libraries:
            if library not in visited:
                visited.add(library)
                yield library
                yield from library._list_callees(visited)

    def link_and_optimize(self, exported_names: set[str]) -> None:
        """Link all callees into this module, and optimize it for calls of `exported_names`."""
        module = self._final_module
        for library in self._list_callees(set()):
            module.link_in(library._final_module, preserve=True)
        self._linking_libraries.clear()
        for function in module.functions:
            if not (function.is_declaration or function.name in exported_names):
                # An internal function loses its unused arguments, but is inlined whatever its size.
                is_noinline = any(b"noinline" in text for text in function.attributes)
                function.linkage = "internal" if is_noinline else "linkonce_odr"
        for variable in module.global_variables:
            if not (variable.is_declaration or variable.name in exported_names):
                variable.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager()
        manager.run(module, builder)

    def emit_machine_code(self) -> None:
        """Compile the optimized module, and load it into the process."""
        self._codegen._check_llvm_bugs()
        self._finalize_final_module()
        self.has_machine_code = True

    def get_pointer_to_function(self, name: str) -> int:
        return self._codegen._engine.get_function_address(name)

    def serialize_using_object_code(self) -> tuple[str, bytes]:
        """Omit the bitcode that Numba adds for callers, which compile the function again."""
        return self.name, self._get_compiled_object()

    @classmethod
    def _unserialize(cls, codegen: JITCPUCodegen, state: tuple[str, bytes]) -> Self:
        name, object_code = state
        library = cls(codegen, name)
        library.enable_object_caching()
        library._set_compiled_object(object_code)
        library._finalize_final_module()
        library.has_machine_code = True
        return library


class _Codegen(JITCPUCodegen):
    _library_class = _Library


class _UncheckedPythonAPI(PythonAPI):
    """Unboxes arrays and tuples with no checks, since the dispatcher has matched their types."""

    def to_native_value(self, value_type: types.Type, pointer: ir.Value) -> NativeValue:
        builder = self.builder
        if isinstance(value_type, types.Array):
            array = cgutils.alloca_once(builder, self.context.get_value_type(value_type))
            self.numba_array_adaptor(pointer, builder.bitcast(array, self.voidptr))
            return NativeValue(builder.load(array))
        if isinstance(value_type, types.BaseTuple):
            items = [
                self.to_native_value(item_type, self.tuple_getitem(pointer, index)).value
                for index, item_type in enumerate(value_type)
            ]
            return NativeValue(self.context.make_tuple(builder, value_type, items))
        return super().to_native_value(value_type, pointer)


@cache
def _import_implementations() -> list[Registry]:
    """Import what kernels can use: numbers, ranges, tuples, indexing, `math` and ufuncs."""
    for name in ("builtins", "iterators", "numbers", "rangeobj", "slicing", "tupleobj"):
        import_module(f"numba.cpython.{name}")
    import_module("numba.core.optional")
    import_module("numba.np.arrayobj")
    # Numba adds overloaded methods to the first registry, so it must be that of its CPU target.
    names = ("cpython.cmathimpl", "cpython.mathimpl", "np.npyimpl")
    return [import_module(f"numba.{name}").registry for name in names]


class KernelContext(CPUContext):
    """A code generation context without Numba's reference-counting runtime."""

    def init(self) -> None:
        super().init()
        self._internal_codegen = _Codegen(self.target_name)

    def load_additional_registries(self) -> None:
        for registry in _import_implementations():
            self.install_registry(registry)

    def get_function(self, key: object, signature: Signature, _firstcall: bool = True) -> object:
        """Look up an implementation. Each array access asks for `__array__`, which has none."""
        return super().get_function(key, signature, _firstcall and key != "__array__")

    def get_python_api(self, builder: ir.IRBuilder) -> PythonAPI:
        return _UncheckedPythonAPI(self, builder)

    def post_lowering(self, module: ir.Module, library: _Library) -> None:
        if self.fastmath:
            fastmathpass.rewrite_module(module, self.fastmath)
        elif not (self.fndesc.inline or self.fndesc.modname.startswith("numba.")):
            module.get_global(self.fndesc.mangled_name).attributes.add("noinline")

    def create_cpython_wrapper(
        self, library: _Library, descriptor: FunctionDescriptor, *args: object, **kwargs: object
    ) -> None:
        super().create_cpython_wrapper(library, descriptor, *args, **kwargs)
        wrapper_name = descriptor.llvm_cpython_wrapper_name
        library.link_and_optimize({wrapper_name, self.get_env_name(descriptor)})
        library.emit_machine_code()

    def get_executable(
        self, library: _Library, descriptor: FunctionDescriptor, environment: Environment
    ) -> Callable[..., object]:
        """Return the entry point. For a callee, Numba needs only a unique builtin as a key."""
        if library.has_machine_code:
            return super().get_executable(library, descriptor, environment)
        if self.fastmath and not descriptor.inline:
            # Vectorized before any inlining, so that its order of summation is the same everywhere.
            library.link_and_optimize({descriptor.mangled_name})
        return object().__sizeof__


class _Lowering(Lower):
    """Keeps each variable that is assigned once in a register, where Numba would use the stack."""

    def _find_singly_assigned_variable(self) -> None:
        counts = Counter(
            statement.target.name
            for block in self.blocks.values()
            for statement in block.find_insts(Assign)
        )
        self._singly_assigned_vars = {name for name, count in counts.items() if count == 1}
        self._blk_local_varmap: dict[str, ir.Value] = {}

    def lower_function_body(self) -> ir.Block:
        """Lower each block after those that dominate it, so that values precede their uses."""
        for label in self.blocks:
            self.blkmap[label] = self.function.append_basic_block(f"B{label}")
        entry_block = self.builder.basic_block
        for label in compute_cfg_from_blocks(self.blocks).topo_order():
            self.builder.position_at_end(self.blkmap[label])
            self.lower_block(self.blocks[label])
        return entry_block

    def alloca(self, name: str, value_type: types.Type) -> ir.Value:
        """Allocate a variable, with no debug information, whose sizes are slow to compute."""
        return cgutils.alloca_once(self.builder, self.context.get_value_type(value_type), name=name)


@register_pass(mutates_CFG=True, analysis_only=False)
class LoweringPass(NativeLowering):
    """The compiler pass that converts typed Numba IR to LLVM IR."""

    _name = "nearkin_lowering"
    lowering_class = _Lowering
