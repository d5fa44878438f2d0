"""The integer dot product of two rows of int8 codes, for pairs that are too scattered for tiles."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.int8_dot import FEATURE_BLOCK_SIZE, REGISTER_LAYOUTS, Avx2, Generic, Neon
from nearkin.kernels.llvm_ir import I8, I32, I64, IntrinsicDefinition, IRValues, emit_call
from nearkin.kernels.numba_compat import (
    CodegenContext,
    Signature,
    TypingContext,
    cgutils,
    get_data_pointer,
    get_tuple_class,
)

_CODES = ir.VectorType(I8, FEATURE_BLOCK_SIZE // 2)
_SUMS = ir.VectorType(I32, 8)


def _emit_x86_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Every x86 instruction set includes AVX2. Two products of 127 by 127 do not saturate."""
    layout = REGISTER_LAYOUTS[Avx2]
    # One operand must be unsigned, so its signs are moved to the other.
    magnitudes = emit_call(builder, "llvm.abs.v32i8", _CODES, left, cgutils.false_bit)
    signed = emit_call(builder, "llvm.x86.avx2.psign.b", _CODES, right, left)
    pair_sums = layout.add_products(builder, layout.accumulator_type(None), magnitudes, signed)
    return layout.widen_sums(builder, pair_sums)


def _emit_portable_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    product_type = ir.VectorType(I32, _CODES.count)
    return builder.mul(builder.sext(left, product_type), builder.sext(right, product_type))


@intrinsic
def sum_row_products(
    typer: TypingContext, instruction_set: types.BaseTuple, left: types.Array, right: types.Array
) -> IntrinsicDefinition:
    """Return the dot product of two rows of `QuantizedQueries.codes`."""
    is_portable = get_tuple_class(instruction_set) in (Generic, Neon)
    emit_products = _emit_portable_products if is_portable else _emit_x86_products
    sum_type = ir.VectorType(I32, _CODES.count) if is_portable else _SUMS

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        pointers = [
            builder.bitcast(get_data_pointer(context, builder, left, array), _CODES.as_pointer())
            for array in values[1:]
        ]
        quad_count = context.make_array(left)(context, builder, values[1]).nitems
        sums = cgutils.alloca_once_value(builder, sum_type(None))
        vector_count = builder.lshr(quad_count, I64(3))
        with cgutils.for_range_slice(builder, I64(0), vector_count, I64(2)) as (start, _):
            for index in (start, builder.add(start, I64(1))):
                codes = [builder.load(builder.gep(base, [index]), align=1) for base in pointers]
                builder.store(builder.add(builder.load(sums), emit_products(builder, *codes)), sums)
        name = f"llvm.vector.reduce.add.v{sum_type.count}i32"
        return emit_call(builder, name, I32, builder.load(sums))

    return types.int32(instruction_set, left, right), emit_code
