"""Building blocks for the intrinsics that emit LLVM IR."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from nearkin.kernels.numba_compat import CodegenContext, Signature, cgutils

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
VOID = ir.VoidType()

type IRValues = Sequence[ir.Value]
# Emits the code of an intrinsic, given the values of its arguments.
type Codegen = Callable[[CodegenContext, ir.IRBuilder, Signature, IRValues], ir.Value | None]
type IntrinsicDefinition = tuple[Signature, Codegen]


def emit_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    """Call the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lane_indices: Sequence[int]) -> ir.Value:
    """Return a vector of the lanes `lane_indices` of `vector`."""
    mask = ir.VectorType(I32, len(lane_indices))(list(lane_indices))
    return builder.shuffle_vector(vector, vector, mask)


def emit_splat(builder: ir.IRBuilder, value: ir.Value, lane_count: int) -> ir.Value:
    """Return a vector with `value` in each of `lane_count` lanes."""
    single_lane = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return emit_shuffle(builder, single_lane, [0] * lane_count)
