"""Integer dot products of a tile of rows with a group of queries, for each instruction set.

A tile holds 32 rows as quads: four features of every row, 128 bytes in all. A group holds up to
32 queries as feature blocks: 64 features of every query. The result is 32 x 32 sums, by query.
"""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.llvm_ir import (
    I8,
    I16,
    I32,
    I64,
    VOID,
    IntrinsicDefinition,
    IRValues,
    emit_call,
    emit_shuffle,
    emit_splat,
)
from nearkin.kernels.numba_compat import (
    CodegenContext,
    Signature,
    TypingContext,
    cgutils,
    get_data_pointer,
    get_tuple_class,
    list_target_features,
    set_target_features,
)
from nearkin.kernels.numpy_compat import has_cpu_feature
from nearkin.kernels.simd import TILE_SIZE

QUAD_SIZE = 4
FEATURE_BLOCK_SIZE = 64
QUADS_PER_BLOCK = FEATURE_BLOCK_SIZE // QUAD_SIZE

# Linux grants AMX on request, through arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA).
_REQUEST_AMX_SYSCALL = (158, 0x1023, 18)
# Palette 1, with eight tiles of 16 rows by 64 bytes.
_AMX_TILE_CONFIG = bytes([1, *[0] * 15, *[64, 0] * 8, *[0] * 16, *[16] * 8, *[0] * 8])


class Amx(NamedTuple):
    """Intel's Advanced Matrix Extensions."""


class Vnni(NamedTuple):
    """AVX-512 Vector Neural Network Instructions."""


class AvxVnni(NamedTuple):
    """The same instructions on 256 bits, for processors without AVX-512."""


class Avx2(NamedTuple):
    """AVX2, with 16-bit partial sums."""


class Neon(NamedTuple):
    """Arm's dot product extension."""


class Generic(NamedTuple):
    """Plain LLVM vector code, for any CPU."""


type InstructionSet = Amx | Vnni | AvxVnni | Avx2 | Neon | Generic
# (builder, accumulator, row codes, query codes) -> accumulator
type _AddProducts = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]


@dataclass(frozen=True)
class RegisterLayout:
    """How one instruction set sums products in vector registers."""

    rows_per_register: int
    queries_per_pass: int
    accumulator_type: ir.VectorType
    add_products: _AddProducts
    widen_sums: Callable[[ir.IRBuilder, ir.Value], ir.Value]  # To one int32 per row.
    code_offset: int  # Added to row codes, for instructions that need an unsigned operand.
    max_code: int

    @property
    def has_int16_sums(self) -> bool:
        """Whether each half of a feature block's dot product must fit 16 bits."""
        return bool(self.accumulator_type.element == I16)


def _add_with_intrinsic(
    name: str, builder: ir.IRBuilder, sums: ir.Value, rows: ir.Value, query: ir.Value
) -> ir.Value:
    return emit_call(builder, name, sums.type, sums, rows, query)


def _add_pairs(builder: ir.IRBuilder, sums: ir.Value, rows: ir.Value, query: ir.Value) -> ir.Value:
    pair_sums = emit_call(builder, "llvm.x86.avx2.pmadd.ub.sw", sums.type, rows, query)
    return builder.add(sums, pair_sums)


def _widen_pairs(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return emit_call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), sums, sums.type(1))


def _add_lanewise(
    builder: ir.IRBuilder, sums: ir.Value, rows: ir.Value, query: ir.Value
) -> ir.Value:
    products = builder.mul(builder.sext(rows, sums.type), builder.sext(query, sums.type))
    return builder.add(sums, products)


def _widen_quads(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    lane_count = sums.type.count
    widened = builder.sext(sums, ir.VectorType(I32, lane_count))
    features = [
        emit_shuffle(builder, widened, range(feature, lane_count, QUAD_SIZE))
        for feature in range(QUAD_SIZE)
    ]
    return builder.add(builder.add(*features[:2]), builder.add(*features[2:]))


def _skip_widening(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return sums


_VNNI_LAYOUT = RegisterLayout(
    rows_per_register=16,
    queries_per_pass=8,
    accumulator_type=ir.VectorType(I32, 16),
    add_products=partial(_add_with_intrinsic, "llvm.x86.avx512.vpdpbusd.512"),
    widen_sums=_skip_widening,
    code_offset=128,
    max_code=127,
)
REGISTER_LAYOUTS: dict[type, RegisterLayout] = {
    # Only the code range applies, because AMX sums in its tile registers.
    Amx: replace(_VNNI_LAYOUT, code_offset=0),
    Vnni: _VNNI_LAYOUT,
    AvxVnni: replace(
        _VNNI_LAYOUT,
        rows_per_register=8,
        queries_per_pass=2,  # There are 16 registers.
        accumulator_type=ir.VectorType(I32, 8),
        add_products=partial(_add_with_intrinsic, "llvm.x86.avx512.vpdpbusd.256"),
    ),
    Avx2: RegisterLayout(
        rows_per_register=8,
        queries_per_pass=2,
        accumulator_type=ir.VectorType(I16, 16),
        add_products=_add_pairs,
        widen_sums=_widen_pairs,
        # vpmaddubsw saturates above 32,767, and two products of 180 by 90 stay below that.
        code_offset=90,
        max_code=90,
    ),
    Neon: RegisterLayout(
        rows_per_register=4,
        queries_per_pass=2,
        accumulator_type=ir.VectorType(I32, 4),
        add_products=partial(_add_with_intrinsic, "llvm.aarch64.neon.sdot.v4i32.v16i8"),
        widen_sums=_skip_widening,
        code_offset=0,
        max_code=127,
    ),
    Generic: RegisterLayout(
        rows_per_register=4,
        queries_per_pass=1,
        accumulator_type=ir.VectorType(I16, 16),
        add_products=_add_lanewise,
        widen_sums=_widen_quads,
        code_offset=0,
        max_code=127,
    ),
}


def _offset_pointer(
    builder: ir.IRBuilder, base: ir.Value, byte_offset: ir.Value | int, pointee: ir.Type = I8
) -> ir.Value:
    byte_offset = I64(byte_offset) if isinstance(byte_offset, int) else byte_offset
    return builder.bitcast(builder.gep(base, [byte_offset]), pointee.as_pointer())


def _emit_block_count(builder: ir.IRBuilder, quad_count: ir.Value) -> ir.Value:
    return builder.udiv(builder.add(quad_count, I64(QUADS_PER_BLOCK - 1)), I64(QUADS_PER_BLOCK))


def _emit_block_sums(
    builder: ir.IRBuilder,
    layout: RegisterLayout,
    use_minima: bool,
    pointers: IRValues,
    quad_count: ir.Value,
    is_first_block: bool,
) -> None:
    """Sum one feature block of a tile against as many queries as the registers hold."""
    tile, group, initial_sums, out = pointers
    accumulator_type = layout.accumulator_type
    code_type = ir.VectorType(I8, QUAD_SIZE * layout.rows_per_register)
    out_type = ir.VectorType(I32, layout.rows_per_register)
    accumulators = {
        (query, row): cgutils.alloca_once(builder, accumulator_type)
        for row in range(0, TILE_SIZE, layout.rows_per_register)
        for query in range(layout.queries_per_pass)
    }

    def splat_word(base: ir.Value, byte_offset: int, vector_type: ir.Type) -> ir.Value:
        word = builder.load(_offset_pointer(builder, base, byte_offset, I32))
        return builder.bitcast(emit_splat(builder, word, layout.rows_per_register), vector_type)

    for (query, _), accumulator in accumulators.items():
        if layout.code_offset:
            builder.store(splat_word(initial_sums, 4 * query, accumulator_type), accumulator)
        else:
            builder.store(accumulator_type(None), accumulator)
    with cgutils.for_range(builder, quad_count) as quad:
        tile_quad = _offset_pointer(
            builder, tile, builder.mul(quad.index, I64(QUAD_SIZE * TILE_SIZE))
        )
        group_quad = _offset_pointer(builder, group, builder.mul(quad.index, I64(QUAD_SIZE)))
        for (query, row), accumulator in accumulators.items():
            left = builder.load(
                _offset_pointer(builder, tile_quad, QUAD_SIZE * row, code_type), align=1
            )
            right = splat_word(group_quad, FEATURE_BLOCK_SIZE * query, code_type)
            if use_minima:  # Sum min(left, right) as its dot product with ones.
                compare = builder.icmp_unsigned if layout.code_offset else builder.icmp_signed
                left = builder.select(compare("<", left, right), left, right)
                right = code_type(1)
            sums = layout.add_products(builder, builder.load(accumulator), left, right)
            builder.store(sums, accumulator)
    for (query, row), accumulator in accumulators.items():
        target = _offset_pointer(builder, out, 4 * (TILE_SIZE * query + row), out_type)
        sums = layout.widen_sums(builder, builder.load(accumulator))
        if not is_first_block:
            sums = builder.add(sums, builder.load(target, align=1))
        builder.store(sums, target, align=1)


def _emit_register_sums(
    builder: ir.IRBuilder,
    layout: RegisterLayout,
    use_minima: bool,
    pointers: IRValues,
    quad_count: ir.Value,
    n_queries: ir.Value,
) -> None:
    tile, group, initial_sums, out = pointers

    def emit_block(block: ir.Value, is_first_block: bool) -> None:
        remaining_quads = builder.sub(quad_count, builder.mul(block, I64(QUADS_PER_BLOCK)))
        block_quads = emit_call(
            builder, "llvm.smin.i64", I64, remaining_quads, I64(QUADS_PER_BLOCK)
        )
        query_stride = I64(layout.queries_per_pass)
        with cgutils.for_range_slice(builder, I64(0), n_queries, query_stride) as (query, _):
            record = builder.add(builder.mul(block, I64(TILE_SIZE)), query)
            block_pointers = [
                _offset_pointer(builder, base, builder.mul(index, I64(item_bytes)))
                for base, index, item_bytes in (
                    (tile, block, TILE_SIZE * FEATURE_BLOCK_SIZE),
                    (group, record, FEATURE_BLOCK_SIZE),
                    (initial_sums, record, 4),
                    (out, query, 4 * TILE_SIZE),
                )
            ]
            _emit_block_sums(
                builder, layout, use_minima, block_pointers, block_quads, is_first_block
            )

    emit_block(I64(0), is_first_block=True)
    with cgutils.for_range(builder, _emit_block_count(builder, quad_count), start=I64(1)) as block:
        emit_block(block.index, is_first_block=False)


def _emit_amx_sums(builder: ir.IRBuilder, pointers: IRValues, quad_count: ir.Value) -> None:
    """Sum in four 16 x 16 accumulators. Past a tile's last quad, the query codes are zero."""
    tile, group, _, out = pointers
    for register in range(4):
        emit_call(builder, "llvm.x86.tilezero", VOID, I8(register))
    with cgutils.for_range(builder, _emit_block_count(builder, quad_count)) as block:
        block_offset = builder.mul(block.index, I64(TILE_SIZE * FEATURE_BLOCK_SIZE))
        sources = ((group, 0, 64), (group, 1024, 64), (tile, 0, 128), (tile, 64, 128))
        for register, (base, half_offset, stride) in enumerate(sources, start=4):
            source = _offset_pointer(builder, base, builder.add(block_offset, I64(half_offset)))
            emit_call(builder, "llvm.x86.tileloadd64", VOID, I8(register), source, I64(stride))
        for registers in ((0, 4, 6), (1, 4, 7), (2, 5, 6), (3, 5, 7)):
            emit_call(builder, "llvm.x86.tdpbssd", VOID, *map(I8, registers))
    for register, quadrant_offset in enumerate((0, 64, 2048, 2112)):
        target = _offset_pointer(builder, out, quadrant_offset)
        emit_call(builder, "llvm.x86.tilestored64", VOID, I8(register), target, I64(128))


def _define_neon_sums(module: ir.Module, use_minima: bool) -> ir.Function:
    """Define the sums as a function that may use `sdot`, whichever core the module targets.

    LLVM infers that instruction from the core's name, which a virtual machine may hide.
    """
    function_type = ir.FunctionType(VOID, [I8.as_pointer()] * 4 + [I64] * 2)
    function = ir.Function(module, function_type, module.get_unique_name("sum_neon_tile"))
    function.linkage = "internal"
    set_target_features(function, "+neon,+dotprod")
    builder = ir.IRBuilder(function.append_basic_block())
    *pointers, quad_count, n_queries = function.args
    _emit_register_sums(
        builder, REGISTER_LAYOUTS[Neon], use_minima, pointers, quad_count, n_queries
    )
    builder.ret_void()
    return function


def emit_tile_sums(
    builder: ir.IRBuilder,
    instruction_class: type,
    use_minima: bool,
    pointers: IRValues,
    quad_count: ir.Value,
    n_queries: ir.Value,
) -> None:
    """Emit the sums of one tile. `pointers` are byte pointers: tile, group, initial sums, out."""
    if instruction_class is Amx:
        _emit_amx_sums(builder, pointers, quad_count)
    elif instruction_class is Neon:
        builder.call(
            _define_neon_sums(builder.module, use_minima), [*pointers, quad_count, n_queries]
        )
    else:
        layout = REGISTER_LAYOUTS[instruction_class]
        _emit_register_sums(builder, layout, use_minima, pointers, quad_count, n_queries)


def _define_tile_sum(use_minima: bool) -> Any:
    @intrinsic
    def sum_tile(
        typer: TypingContext,
        instruction_set: types.BaseTuple,
        arrays: types.BaseTuple,
        quad_count: types.Integer,
        n_queries: types.Integer,
    ) -> IntrinsicDefinition:
        def emit_code(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
        ) -> None:
            array_values = cgutils.unpack_tuple(builder, values[1])
            pointers = [
                builder.bitcast(
                    get_data_pointer(context, builder, array_type, array), I8.as_pointer()
                )
                for array_type, array in zip(arrays, array_values, strict=True)
            ]
            emit_tile_sums(
                builder, get_tuple_class(instruction_set), use_minima, pointers, *values[2:]
            )

        return types.void(instruction_set, arrays, types.int64, types.int64), emit_code

    return sum_tile


# Both take (instruction_set, (tile, group, initial_sums, out), quad_count, n_queries). A query's
# initial sum cancels the offset in the row codes. AMX cannot sum minima.
sum_products = _define_tile_sum(use_minima=False)
sum_minima = _define_tile_sum(use_minima=True)


@intrinsic
def configure_thread(typer: TypingContext, instruction_set: types.BaseTuple) -> IntrinsicDefinition:
    """Load the tile configuration that AMX needs in each thread. Other sets need none."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> None:
        if get_tuple_class(instruction_set) is Amx:
            tile_config = context.insert_const_bytes(builder.module, _AMX_TILE_CONFIG)
            emit_call(builder, "llvm.x86.ldtilecfg", VOID, tile_config)

    return types.void(instruction_set), emit_code


@cache
def detect_instruction_sets() -> dict[str, InstructionSet]:
    """Return the instruction sets that kernels can use on this CPU, by name, fastest first."""
    features = list_target_features()
    has_vnni = "+avx512vnni" in features
    has_amx = has_vnni and "+amx-int8" in features and sys.platform == "linux"
    candidates: list[tuple[InstructionSet, bool]] = [
        (Amx(), has_amx and ctypes.CDLL(None).syscall(*_REQUEST_AMX_SYSCALL) == 0),
        (Vnni(), has_vnni),
        (AvxVnni(), "+avxvnni" in features),
        (Avx2(), "+avx2" in features),
        (Neon(), has_cpu_feature("ASIMDDP")),
        (Generic(), True),
    ]
    return {
        type(instruction_set).__name__.lower(): instruction_set
        for instruction_set, is_available in candidates
        if is_available
    }
