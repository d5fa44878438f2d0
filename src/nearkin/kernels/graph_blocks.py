"""The memory layout of a graph node: its edges, and a quantized residual for each of them.

A block is `BLOCK_HEADER_SIZE + word_count` vectors of 32 int32 lanes, one lane per edge. The
residual of an edge is the projection of its target minus that of the node. Its code has
`CODE_BITS` bits per axis. No part depends on the CPU.
"""

from itertools import batched, product
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearkin.kernels.int8_dot import QUAD_SIZE, REGISTER_LAYOUTS
from nearkin.kernels.jit import fastmath_kernel, inline
from nearkin.kernels.llvm_ir import I8, I32, I64, IntrinsicDefinition, IRValues, emit_shuffle
from nearkin.kernels.numba_compat import (
    CodegenContext,
    Signature,
    TypingContext,
    get_data_pointer,
    get_tuple_class,
)
from nearkin.kernels.simd import (
    TILE_SIZE,
    NumbaVector,
    Vector,
    extract_lane,
    load_float32,
    multiply_add,
    rotate_lanes,
    splat_float32,
)

# The vectors of a block. The squared distance from a query's projection q to an edge's target is
# about that to the node, plus `bias + scale * (q @ centered code)`.
EDGES = 0  # int32 nodes. An unused lane points to the node itself.
BIASES = 1  # float32
SCALES = 2  # float32
BLOCK_HEADER_SIZE = 3
# This lane leads to the same point: one level down, or in the lowest level its next duplicate.
LINK_LANE = TILE_SIZE - 1

CODE_BITS = 2
MAX_CODE = 2**CODE_BITS - 1
STEP_PER_DEVIATION = 0.996  # The uniform quantizer with the least error on normal values.
# A word holds a quad of axes in each field of its four bytes.
QUADS_PER_WORD = 8 // CODE_BITS
GROUP_SIZE = 32  # Axes whose products with int8 weights fit 16-bit sums.
WORDS_PER_GROUP = GROUP_SIZE // (QUAD_SIZE * QUADS_PER_WORD)


class EncodingScratch(NamedTuple):
    """Scratch space for the edges of one node."""

    residuals: NDArray[np.float32]  # (axis_count, 32)
    sums: NDArray[np.float32]  # (4, 32)


def count_block_vectors(axis_count: int) -> int:
    """Return the length of a block's first dimension."""
    return BLOCK_HEADER_SIZE + axis_count // GROUP_SIZE * WORDS_PER_GROUP


def emit_vector_load(
    builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, element: ir.Type, count: int
) -> ir.Value:
    """Load `count` values of the type `element`, from `offset` items after the pointer `data`."""
    pointer = builder.bitcast(
        builder.gep(data, [offset]), ir.VectorType(element, count).as_pointer()
    )
    return builder.load(pointer, align=1)


@intrinsic
def _load_terms(
    typer: TypingContext, blocks: types.Array, offset: types.Integer
) -> IntrinsicDefinition:
    """Load a vector of `blocks` as float32."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        data = get_data_pointer(context, builder, blocks, values[0])
        return emit_vector_load(builder, data, values[1], ir.FloatType(), TILE_SIZE)

    return NumbaVector(types.float32, TILE_SIZE)(blocks, types.int64), emit_code


@intrinsic
def sum_group_products(
    typer: TypingContext,
    instruction_set: types.BaseTuple,
    blocks: types.Array,
    offset: types.Integer,
    weights: types.Array,
    first_axis: types.Integer,
) -> IntrinsicDefinition:
    """Return each edge's dot product of the group of codes at `offset` with int8 `weights`."""
    layout = REGISTER_LAYOUTS[get_tuple_class(instruction_set)]
    lane_count = layout.rows_per_register
    byte_type = ir.VectorType(I8, QUAD_SIZE * lane_count)
    vector_type = NumbaVector(types.float32, TILE_SIZE)

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> ir.Value:
        words = builder.gep(get_data_pointer(context, builder, blocks, values[1]), [values[2]])
        quads = builder.gep(get_data_pointer(context, builder, weights, values[3]), [values[4]])
        lanes = range(0, TILE_SIZE, lane_count)
        sums = dict.fromkeys(lanes, layout.accumulator_type(None))
        for quad, lane in product(range(GROUP_SIZE // QUAD_SIZE), lanes):
            word, field = divmod(quad, QUADS_PER_WORD)
            packed = emit_vector_load(builder, words, I64(word * TILE_SIZE + lane), I32, lane_count)
            shifted = builder.lshr(packed, packed.type(field * CODE_BITS))
            codes = builder.and_(shifted, packed.type(MAX_CODE * 0x01010101))
            weight = emit_vector_load(builder, quads, I64(quad * QUAD_SIZE), I32, 1)
            operands = codes, emit_shuffle(builder, weight, [0] * lane_count)
            sums[lane] = layout.add_products(
                builder, sums[lane], *(builder.bitcast(operand, byte_type) for operand in operands)
            )
        parts = [layout.widen_sums(builder, part) for part in sums.values()]
        while len(parts) > 1:
            indices = ir.VectorType(I32, 2 * parts[0].type.count)(
                list(range(2 * parts[0].type.count))
            )
            parts = [builder.shuffle_vector(*pair, indices) for pair in batched(parts, 2)]
        return builder.sitofp(parts[0], context.get_value_type(vector_type))

    return vector_type(instruction_set, blocks, types.int64, weights, types.int64), emit_code


@inline
def estimate_changes(blocks: NDArray[np.int32], block_offset: int, sums: Vector) -> Vector:
    """Return the change in squared distance along each edge, from its sum of products."""
    scales = _load_terms(blocks, block_offset + SCALES * TILE_SIZE)
    return multiply_add(sums, scales, _load_terms(blocks, block_offset + BIASES * TILE_SIZE))


@inline
def compute_squared_distance(points: NDArray[np.float32], left: int, right: int) -> float:
    """Return the squared distance between two projections, whose length is a multiple of 32."""
    axis_count = points.shape[1]
    sums = splat_float32(0.0)
    for axis in range(0, axis_count, TILE_SIZE):
        difference = load_float32(points, left * axis_count + axis) - load_float32(
            points, right * axis_count + axis
        )
        sums = multiply_add(difference, difference, sums)
    sums = sums + rotate_lanes(sums, 16)
    sums = sums + rotate_lanes(sums, 8)
    sums = sums + rotate_lanes(sums, 4)
    sums = sums + rotate_lanes(sums, 2)
    return extract_lane(sums, 0) + extract_lane(sums, 1)


@fastmath_kernel
def encode_blocks(
    points: NDArray[np.float32],
    node_points: NDArray[np.int64],
    nodes: tuple[int, int],
    blocks: NDArray[np.int32],
    terms: NDArray[np.float32],
    scratch: EncodingScratch,
) -> None:
    """Encode the edges of `range(*nodes)`. `terms` is a view of `blocks`, whose words are 0."""
    axis_count = points.shape[1]
    residuals, sums = scratch
    squares, inverse_steps, alignments, offsets = sums[0], sums[1], sums[2], sums[3]
    for node in range(nodes[0], nodes[1]):
        origin = points[node_points[node]]
        for lane in range(TILE_SIZE):
            target = node_points[blocks[node, EDGES, lane]]
            squares[lane] = compute_squared_distance(points, node_points[node], target)
        for lane in range(TILE_SIZE):
            target_point = points[node_points[blocks[node, EDGES, lane]]]
            for axis in range(axis_count):
                residuals[axis, lane] = target_point[axis] - origin[axis]
            step = STEP_PER_DEVIATION * np.sqrt(squares[lane] / axis_count)
            inverse_steps[lane] = 1 / step if step > 0 else 0
            alignments[lane] = offsets[lane] = 0
        for axis in range(axis_count):
            quad = axis // QUAD_SIZE
            words = blocks[node, BLOCK_HEADER_SIZE + quad // QUADS_PER_WORD]
            shift = np.int32(axis % QUAD_SIZE * 8 + quad % QUADS_PER_WORD * CODE_BITS)
            coordinate = origin[axis]
            for lane in range(TILE_SIZE):
                level = residuals[axis, lane] * inverse_steps[lane] + np.float32(MAX_CODE / 2 + 0.5)
                code = np.int32(min(max(level, np.float32(0)), np.float32(MAX_CODE)))
                words[lane] |= np.int32(code << shift)
                centered = np.float32(code) - np.float32(MAX_CODE / 2)
                alignments[lane] += centered * residuals[axis, lane]
                offsets[lane] += centered * coordinate
        for lane in range(TILE_SIZE):
            # With this scale, the estimate is exact for a query on the edge, and so unbiased.
            scale = -2 * squares[lane] / alignments[lane] if alignments[lane] > 0 else 0.0
            terms[node, SCALES, lane] = scale
            terms[node, BIASES, lane] = squares[lane] - scale * offsets[lane]
