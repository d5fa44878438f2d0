"""SIMD vectors for kernels. LLVM maps them to whatever registers the CPU has.

The lane counts are fixed here, not by the CPU, so a sum has the same bits everywhere. `+`, `-`
and `*` take two vectors, or a vector and a scalar. An offset counts elements from the start of a
C-ordered array, and is not checked.

The parameters of an intrinsic hold the Numba types of its arguments.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from nearkin.kernels.jit import inline
from nearkin.kernels.llvm_ir import (
    I8,
    I32,
    I64,
    VOID,
    Codegen,
    IntrinsicDefinition,
    IRValues,
    emit_call,
    emit_shuffle,
    emit_splat,
)
from nearkin.kernels.numba_compat import (
    CodegenContext,
    DataModelManager,
    Signature,
    TypingContext,
    cgutils,
    emit_unmasked_store,
    get_data_pointer,
)

LANE_COUNT = 8  # In a float64 vector.
TILE_SIZE = 32  # Lanes in a float32 vector, and rows in a tile.
CACHE_LINE_BYTES = 64

# Takes a builder and operands of one type.
type _Instruction = Callable[..., ir.Value]


class Vector(Protocol):
    """The annotation of a SIMD vector inside a kernel."""

    def __add__(self, other: Self | float) -> Self: ...
    def __radd__(self, other: float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __rmul__(self, other: float) -> Self: ...


class NumbaVector(types.Type):
    """The Numba type of a vector of `lane_count` values of `dtype`."""

    def __init__(self, dtype: types.Number, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype} x {lane_count})")


@register_model(NumbaVector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: NumbaVector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.lane_count))


_FLOAT64_VECTOR = NumbaVector(types.float64, LANE_COUNT)
_FLOAT32_VECTOR = NumbaVector(types.float32, TILE_SIZE)


def _emit_cast(
    context: CodegenContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    source: types.Type,
    target: types.Type,
) -> ir.Value:
    """Convert `value` from the type `source` to `target`. A scalar is splat to fill a vector."""
    if not isinstance(target, NumbaVector):
        return context.cast(builder, value, source, target)
    if not isinstance(source, NumbaVector):
        scalar = context.cast(builder, value, source, target.dtype)
        return emit_splat(builder, scalar, target.lane_count)
    if source.dtype == target.dtype:
        return value
    ir_type = context.get_value_type(target)
    if isinstance(target.dtype, types.Integer):
        return builder.trunc(builder.fptosi(value, ir.VectorType(I32, target.lane_count)), ir_type)
    if isinstance(source.dtype, types.Integer):
        return (builder.sitofp if source.dtype.signed else builder.uitofp)(value, ir_type)
    return (builder.fpext if source.dtype == types.float32 else builder.fptrunc)(value, ir_type)


def _emit_vector_pointer(
    context: CodegenContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    values: IRValues,
    lane_count: int,
) -> ir.Value:
    """Return a pointer to a vector in an array. `values` starts with the array and the offset."""
    array, offset = values[:2]
    data = get_data_pointer(context, builder, array_type, array)
    ir_type = context.get_value_type(NumbaVector(array_type.dtype, lane_count))
    return builder.bitcast(builder.gep(data, [offset]), ir_type.as_pointer())


def _define_load(vector_type: NumbaVector) -> Any:
    """Return `load(array, offset)`, which converts from the array's dtype."""

    @intrinsic
    def load_vector(
        typer: TypingContext, array: types.Array, offset: types.Integer
    ) -> IntrinsicDefinition:
        def emit_code(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
        ) -> ir.Value:
            stored_type = NumbaVector(array.dtype, vector_type.lane_count)
            pointer = _emit_vector_pointer(context, builder, array, values, vector_type.lane_count)
            stored = builder.load(pointer, align=1)
            return _emit_cast(context, builder, stored, stored_type, vector_type)

        return vector_type(array, types.int64), emit_code

    return load_vector


def _define_splat(vector_type: NumbaVector) -> Any:
    """Return `splat(scalar)`."""

    @intrinsic
    def splat_scalar(typer: TypingContext, scalar: types.Number) -> IntrinsicDefinition:
        def emit_code(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
        ) -> ir.Value:
            return _emit_cast(context, builder, values[0], scalar, vector_type)

        return vector_type(scalar), emit_code

    return splat_scalar


load_float64 = _define_load(_FLOAT64_VECTOR)
load_float32 = _define_load(_FLOAT32_VECTOR)
load_int32 = _define_load(NumbaVector(types.int32, CACHE_LINE_BYTES // 4))
splat_float64 = _define_splat(_FLOAT64_VECTOR)
splat_float32 = _define_splat(_FLOAT32_VECTOR)


@intrinsic
def store_vector(
    typer: TypingContext, array: types.Array, offset: types.Integer, vector: NumbaVector
) -> IntrinsicDefinition:
    """Store `vector` at `offset`, converted to the dtype of `array`."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> None:
        stored_type = NumbaVector(array.dtype, vector.lane_count)
        converted = _emit_cast(context, builder, values[2], vector, stored_type)
        pointer = _emit_vector_pointer(context, builder, array, values, vector.lane_count)
        emit_unmasked_store(builder, converted, pointer)

    return types.void(array, types.int64, vector), emit_code


@intrinsic
def prefetch(
    typer: TypingContext, array: types.Array, offset: types.Integer
) -> IntrinsicDefinition:
    """Start loading an element into the cache. An offset out of range is harmless."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> None:
        pointer = _emit_vector_pointer(context, builder, array, values, 1)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        emit_call(builder, "llvm.prefetch.p0", VOID, address, I32(0), I32(3), I32(1))

    return types.void(array, types.int64), emit_code


def _find_vector_type(*operands: types.Type) -> NumbaVector | None:
    return next((operand for operand in operands if isinstance(operand, NumbaVector)), None)


def _promote_types(*operands: types.Type) -> types.Type:
    return _find_vector_type(*operands) or types.float64


def _make_codegen(instruction: _Instruction) -> Codegen:
    """Apply `instruction` to arguments that are converted to their common type."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        common_type = _promote_types(*signature.args)
        operands = [
            _emit_cast(context, builder, value, value_type, common_type)
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return instruction(builder, *operands)

    return emit_code


def _define_operator(operation: Callable[..., object], instruction: _Instruction) -> None:
    type_callable(operation)(lambda context: lambda left, right: _find_vector_type(left, right))
    for operand_classes in (
        (NumbaVector, NumbaVector),
        (NumbaVector, types.Number),
        (types.Number, NumbaVector),
    ):
        lower_builtin(operation, *operand_classes)(_make_codegen(instruction))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)


def _get_llvm_instruction(name: str) -> _Instruction:
    """Return the overloaded intrinsic `llvm.<name>`, for scalars and vectors."""

    def emit_instruction(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        ir_type = operands[0].type
        if isinstance(ir_type, ir.VectorType):
            suffix = f"v{ir_type.count}{ir_type.element.intrinsic_name}"
        else:
            suffix = ir_type.intrinsic_name
        return emit_call(builder, f"llvm.{name}.{suffix}", ir_type, *operands)

    return emit_instruction


def _define_unary(instruction: _Instruction) -> Any:
    return intrinsic(lambda typer, x: (_promote_types(x)(x), _make_codegen(instruction)))


def _define_binary(instruction: _Instruction) -> Any:
    return intrinsic(lambda typer, x, y: (_promote_types(x, y)(x, y), _make_codegen(instruction)))


# These take vectors or scalars, and are named as in NumPy.
absolute = _define_unary(_get_llvm_instruction("fabs"))
sqrt = _define_unary(_get_llvm_instruction("sqrt"))
rint = _define_unary(_get_llvm_instruction("rint"))
power = _define_binary(_get_llvm_instruction("pow"))
# If either argument is NaN, these two return `y`.
maximum = _define_binary(
    lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
)
minimum = _define_binary(
    lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y)
)
# 1.0 or 0.0.
is_nonzero = _define_unary(
    lambda builder, x: builder.uitofp(builder.fcmp_ordered("!=", x, x.type(None)), x.type)
)


@intrinsic
def multiply_add(
    typer: TypingContext, x: types.Type, y: types.Type, addend: types.Type
) -> IntrinsicDefinition:
    """Return `x * y + addend`. Its rounding depends on the CPU, so only prefilters may use it."""
    signature = _promote_types(x, y, addend)(x, y, addend)
    return signature, _make_codegen(_get_llvm_instruction("fmuladd"))


@intrinsic
def compare_greater_equal(
    typer: TypingContext, x: types.Type, y: types.Type
) -> IntrinsicDefinition:
    """Return a bit mask of the lanes in which `x >= y`."""

    def emit_comparison(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        flags = builder.fcmp_ordered(">=", left, right)
        return builder.zext(builder.bitcast(flags, ir.IntType(left.type.count)), I64)

    return types.int64(x, y), _make_codegen(emit_comparison)


@intrinsic
def is_all_negative(typer: TypingContext, vector: NumbaVector) -> IntrinsicDefinition:
    """Test the sign bit of all lanes of a float32 vector. It is faster than a comparison."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        bits = builder.bitcast(values[0], ir.VectorType(I32, TILE_SIZE))
        for half_size in (16, 8):
            low = emit_shuffle(builder, bits, range(half_size))
            high = emit_shuffle(builder, bits, range(half_size, 2 * half_size))
            bits = builder.and_(low, high)
        signs = builder.bitcast(builder.icmp_signed("<", bits, bits.type(None)), I8)
        return builder.icmp_signed("==", signs, signs.type(-1))

    return types.boolean(_FLOAT32_VECTOR), emit_code


@intrinsic
def rotate_lanes(
    typer: TypingContext, vector: NumbaVector, shift: types.Integer
) -> IntrinsicDefinition | None:
    """Move lane `i + shift` to lane `i`, cyclically. `shift` must be a constant."""
    if not isinstance(shift, types.IntegerLiteral):
        return None
    lane_count = vector.lane_count
    lane_indices = [(lane + shift.literal_value) % lane_count for lane in range(lane_count)]
    return (
        vector(vector, shift),
        lambda context, builder, signature, values: emit_shuffle(builder, values[0], lane_indices),
    )


@intrinsic
def extract_lane(
    typer: TypingContext, vector: NumbaVector, lane: types.Integer
) -> IntrinsicDefinition:
    """Return one lane of `vector`."""
    return (
        vector.dtype(vector, types.int64),
        lambda context, builder, signature, values: builder.extract_element(*values),
    )


@intrinsic
def count_trailing_zeros(typer: TypingContext, mask: types.Integer) -> IntrinsicDefinition:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""
    return (
        types.int64(types.int64),
        lambda context, builder, signature, values: builder.cttz(values[0], cgutils.true_bit),
    )


@intrinsic
def count_set_bits(typer: TypingContext, mask: types.Integer) -> IntrinsicDefinition:
    """Return the population count of `mask`."""
    return (
        types.int64(types.int64),
        lambda context, builder, signature, values: builder.ctpop(values[0]),
    )


@intrinsic
def assume_nonnegative(typer: TypingContext, index: types.Integer) -> IntrinsicDefinition:
    """Return `index`, and let LLVM drop Numba's wraparound test for negative indices."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        builder.assume(builder.icmp_signed(">=", values[0], I64(0)))
        return values[0]

    return types.int64(types.int64), emit_code


@inline
def prefetch_row(values: NDArray[np.number], row: int) -> None:
    """Start loading one row of a matrix into the cache."""
    for column in range(0, values.shape[1], CACHE_LINE_BYTES // values.itemsize):
        prefetch(values, row * values.shape[1] + column)
