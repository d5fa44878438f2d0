"""Insertion into a short sorted array, without the branch that would always be mispredicted."""

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.llvm_ir import (
    I32,
    I64,
    IntrinsicDefinition,
    IRValues,
    emit_shuffle,
    emit_splat,
)
from nearkin.kernels.numba_compat import (
    CodegenContext,
    Signature,
    TypingContext,
    cgutils,
    emit_unmasked_store,
    get_data_pointer,
)

SLOTS_PER_VECTOR = 4


def _emit_insertion(
    builder: ir.IRBuilder,
    bases: IRValues,
    slot: ir.Value,
    lane_count: int,
    pair: IRValues,
    carries: IRValues,
) -> list[ir.Value]:
    """Rewrite `lane_count` slots, and return the carries for the slots after them.

    `bases`, `pair` and `carries` each have an entry for distances and one for row ids. A slot that
    the new pair precedes takes the previous slot's old pair if that moves too, or else the new one.
    """
    new = [emit_splat(builder, value, lane_count) for value in pair]
    pointers = [
        builder.bitcast(builder.gep(base, [slot]), vector.type.as_pointer())
        for base, vector in zip(bases, new, strict=True)
    ]
    old = [builder.load(pointer, align=1) for pointer in pointers]
    wins_tie = builder.and_(
        builder.fcmp_ordered("==", new[0], old[0]), builder.icmp_signed("<", new[1], old[1])
    )
    is_displaced = builder.or_(builder.fcmp_ordered("<", new[0], old[0]), wins_tie)
    shift_right = ir.VectorType(I32, lane_count)([lane_count, *range(lane_count - 1)])
    next_carries = []
    for pointer, old_vector, new_vector, carry in zip(pointers, old, new, carries, strict=True):
        outgoing = builder.select(is_displaced, old_vector, new_vector)
        incoming = builder.shuffle_vector(
            outgoing, emit_shuffle(builder, carry, [0] * lane_count), shift_right
        )
        emit_unmasked_store(builder, builder.select(is_displaced, incoming, old_vector), pointer)
        next_carries.append(emit_shuffle(builder, outgoing, [lane_count - 1] * SLOTS_PER_VECTOR))
    return next_carries


@intrinsic
def insert_top_k(
    typer: TypingContext,
    pairs: types.BaseTuple,
    start: types.Integer,
    k: types.Integer,
    distance: types.Float,
    row_id: types.Integer,
) -> IntrinsicDefinition:
    """Insert a pair into the `k` sorted `pairs` from `start`, and drop the last."""

    def emit_code(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, values: IRValues
    ) -> None:
        arrays, first_slot, size, *pair = values
        bases = [
            builder.gep(get_data_pointer(context, builder, array_type, array), [first_slot])
            for array_type, array in zip(pairs, cgutils.unpack_tuple(builder, arrays), strict=True)
        ]
        carry_pointers = [
            cgutils.alloca_once_value(builder, emit_splat(builder, value, SLOTS_PER_VECTOR))
            for value in pair
        ]

        def update_slots(slot: ir.Value, lane_count: int) -> None:
            carries = [builder.load(pointer) for pointer in carry_pointers]
            carries = _emit_insertion(builder, bases, slot, lane_count, pair, carries)
            for carry, pointer in zip(carries, carry_pointers, strict=True):
                builder.store(carry, pointer)

        aligned_size = builder.and_(size, I64(-SLOTS_PER_VECTOR))
        with cgutils.for_range_slice(builder, I64(0), aligned_size, I64(SLOTS_PER_VECTOR)) as (
            slot,
            _,
        ):
            update_slots(slot, SLOTS_PER_VECTOR)
        for lane_count in (2, 1):
            with builder.if_then(cgutils.is_true(builder, builder.and_(size, I64(lane_count)))):
                update_slots(builder.and_(size, I64(-2 * lane_count)), lane_count)

    return types.void(pairs, types.int64, types.int64, types.float64, types.int64), emit_code
