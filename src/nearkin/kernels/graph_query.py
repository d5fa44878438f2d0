"""A query's projection onto the axes of a graph, as the int8 weights of its edges' codes."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearkin.kernels.graph_blocks import MAX_CODE, emit_vector_load
from nearkin.kernels.jit import inline
from nearkin.kernels.llvm_ir import I8, I16, I32, I64, IntrinsicDefinition, IRValues, emit_shuffle
from nearkin.kernels.numba_compat import (
    CodegenContext,
    Signature,
    TypingContext,
    cgutils,
    get_data_pointer,
)
from nearkin.kernels.simd import (
    TILE_SIZE,
    NumbaVector,
    Vector,
    absolute,
    extract_lane,
    load_float32,
    maximum,
    minimum,
    rint,
    rotate_lanes,
    splat_float32,
    store_vector,
)

MAX_INT8 = 2**7 - 1
MAX_INT16 = 2**15 - 1
MAX_INT32 = 2**31 - 1
MIN_MAGNITUDE = 2.0**-100  # Keeps the inverse of a step finite in float32.
LOW_DIGIT_RATIO = 2 * MAX_INT8
# Within this many steps of the query on each axis, estimates need the weights' low digits too.
MIN_COARSE_STEPS = 1.5


class Projection(NamedTuple):
    """Maps coordinates x to `(x - center) * coordinate_scale @ axes * axis_scale`."""

    center: NDArray[np.float64]
    coordinate_scale: float
    axes: NDArray[np.int8]  # [feature // 2, axis, feature % 2]
    axis_scale: float


class QueryScratch(NamedTuple):
    """Scratch space for one query. Each length is a multiple of 32."""

    values: NDArray[np.float32]  # The coordinates, followed by zeros, and then the projection.
    codes: NDArray[np.int16]  # Of the coordinates.
    weights: NDArray[np.int8]  # The projection's high digits, and then its low digits.


class WeightTerms(NamedTuple):
    """How the weights stand for the projection."""

    step: float
    high_offset: float  # Centers the edges' codes, in a sum with the high digits.
    low_offset: float
    min_coarse_distance: float  # The squared distance from which the high digits are enough.


@intrinsic
def _sum_pair_products(
    typer: TypingContext, axes: types.Array, first_axis: types.Integer, codes: types.Array
) -> IntrinsicDefinition:
    """Return the dot products of 32 axes with `codes`. On x86, LLVM emits vpmaddwd."""
    vector_type = NumbaVector(types.float32, TILE_SIZE)
    product_type = ir.VectorType(I32, 2 * TILE_SIZE)

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        array = context.make_array(axes)(context, builder, values[0])
        pair_count, axis_count, _ = cgutils.unpack_tuple(builder, array.shape)
        code_data = get_data_pointer(context, builder, codes, values[2])
        sums = cgutils.alloca_once_value(builder, ir.VectorType(I32, TILE_SIZE)(None))
        with cgutils.for_range(builder, pair_count) as pair:
            offset = builder.shl(
                builder.add(builder.mul(pair.index, axis_count), values[1]), I64(1)
            )
            left = emit_vector_load(builder, array.data, offset, I8, 2 * TILE_SIZE)
            right = emit_vector_load(builder, code_data, builder.shl(pair.index, I64(1)), I32, 1)
            right = builder.bitcast(
                emit_shuffle(builder, right, [0] * TILE_SIZE), ir.VectorType(I16, 2 * TILE_SIZE)
            )
            products = builder.mul(
                builder.sext(left, product_type), builder.sext(right, product_type)
            )
            halves = [emit_shuffle(builder, products, range(i, 2 * TILE_SIZE, 2)) for i in (0, 1)]
            builder.store(builder.add(builder.load(sums), builder.add(*halves)), sums)
        return builder.sitofp(builder.load(sums), context.get_value_type(vector_type))

    return vector_type(axes, types.int64, codes), emit_code


@inline
def reduce_minimum(values: Vector) -> float:
    """Return the lowest lane of a float32 vector."""
    values = minimum(values, rotate_lanes(values, 16))
    values = minimum(values, rotate_lanes(values, 8))
    values = minimum(values, rotate_lanes(values, 4))
    values = minimum(values, rotate_lanes(values, 2))
    return extract_lane(minimum(values, rotate_lanes(values, 1)), 0)


@inline
def _find_max_magnitude(values: NDArray[np.float32], start: int, stop: int) -> float:
    minima = splat_float32(-MIN_MAGNITUDE)
    for offset in range(start, stop, TILE_SIZE):
        minima = minimum(0.0 - absolute(load_float32(values, offset)), minima)
    return -reduce_minimum(minima)


@inline
def _divide_lanes(values: NDArray[np.float32], offset: int, step: float, limit: int) -> Vector:
    """Return 32 values in steps. The clip only affects those that overflowed."""
    return maximum(minimum(load_float32(values, offset) * (1 / step), limit), -limit)


@inline
def compute_weights(
    projection: Projection, query: NDArray[np.float64], query_scale: float, scratch: QueryScratch
) -> WeightTerms:
    """Write the weights of `query * query_scale`, as two int8 digits for each axis."""
    values, codes, weights = scratch
    axis_count = projection.axes.shape[1]
    start = len(codes)  # Of the projection in `values`.
    for column in range(len(query)):
        centered = query[column] * query_scale - projection.center[column]
        values[column] = centered * projection.coordinate_scale
    max_code = min(MAX_INT16, MAX_INT32 // (MAX_INT8 * len(query)))
    step = _find_max_magnitude(values, 0, start) / max_code
    for column in range(0, start, TILE_SIZE):
        store_vector(codes, column, rint(_divide_lanes(values, column, step, max_code)))
    for axis in range(0, axis_count, TILE_SIZE):
        sums = _sum_pair_products(projection.axes, axis, codes)
        store_vector(values, start + axis, sums * (step * projection.axis_scale))
    step = _find_max_magnitude(values, start, start + axis_count) / MAX_INT8
    for axis in range(0, axis_count, TILE_SIZE):
        steps = _divide_lanes(values, start + axis, step, MAX_INT8)
        store_vector(weights, axis, rint(steps))
        store_vector(weights, axis_count + axis, rint((steps - rint(steps)) * LOW_DIGIT_RATIO))
    high_sum = low_sum = 0
    for axis in range(axis_count):
        high_sum += weights[axis]
        low_sum += weights[np.uint64(axis_count + axis)]
    min_coarse_distance = axis_count * (MIN_COARSE_STEPS * step) ** 2
    return WeightTerms(step, -MAX_CODE / 2 * high_sum, -MAX_CODE / 2 * low_sum, min_coarse_distance)
