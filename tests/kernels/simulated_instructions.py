"""Run the scan with each instruction set that this CPU may lack, simulated from its manual.

It replaces their LLVM intrinsics for the whole process, so it runs as a script. It prints the name
of each instruction set that passes the self-test and finds the reference's neighbors.
"""

import ctypes
import os
import warnings

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.testing import assert_array_equal

from nearkin import Index
from nearkin.kernels import int8_dot
from nearkin.kernels.llvm_ir import I32, I64, VOID, emit_call, emit_shuffle
from nearkin.search.structures import instruction_sets
from nearkin.search.structures.scan import QuantizedScan
from tests.search.reference_search import (
    compute_reference_distances,
    list_built_structures,
    search_reference,
)

SIMULATED_SETS = {
    "amx": int8_dot.Amx(),
    "vnni": int8_dot.Vnni(),
    "avxvnni": int8_dot.AvxVnni(),
    "neon": int8_dot.Neon(),
}
TILE_REGISTERS = np.zeros((8, 16, 64), np.int8)


def view_memory(address, stride):
    """Return 16 rows of 64 bytes, `stride` bytes apart."""
    memory = (ctypes.c_int8 * (15 * stride + 64)).from_address(address)
    return np.ndarray((16, 64), np.int8, memory, strides=(stride, 1))


def check_tile_config(address, *_):
    config = np.frombuffer(ctypes.string_at(address, 64), np.uint8)
    is_valid = config[0] == 1 and (config[16:32].view(np.uint16) == 64).all()
    if not (is_valid and (config[48:56] == 16).all()):
        os.abort()  # An exception cannot cross the kernel's frames.


def zero_tile(register, *_):
    TILE_REGISTERS[register] = 0


def load_tile(register, address, stride):
    TILE_REGISTERS[register] = view_memory(address, stride)


def store_tile(register, address, stride):
    view_memory(address, stride)[...] = TILE_REGISTERS[register]


def add_tile_products(target, left, right):
    left_quads, right_quads = TILE_REGISTERS[[left, right]].reshape(2, 16, 16, 4).astype(np.int32)
    TILE_REGISTERS[target].view(np.int32)[...] += np.einsum("mki,kni->mn", left_quads, right_quads)


AMX_CALLBACKS = {
    name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(function)
    for name, function in {
        "ldtilecfg": check_tile_config,
        "tilezero": zero_tile,
        "tileloadd64": load_tile,
        "tilestored64": store_tile,
        "tdpbssd": add_tile_products,
    }.items()
}


def emit_quad_products(builder, extend_left, sums, left, right):
    """Add to each lane of `sums` the four products of its bytes."""
    product_type = ir.VectorType(I32, left.type.count)
    products = builder.mul(extend_left(left, product_type), builder.sext(right, product_type))
    for byte in range(4):
        sums = builder.add(sums, emit_shuffle(builder, products, range(byte, left.type.count, 4)))
    return sums


def emit_simulated_call(builder, name, return_type, *arguments):
    if "vpdpbusd" in name or "sdot" in name:
        extend_left = builder.sext if "sdot" in name else builder.zext
        return emit_quad_products(builder, extend_left, *arguments)
    if (mnemonic := name.removeprefix("llvm.x86.")) not in AMX_CALLBACKS:
        return emit_call(builder, name, return_type, *arguments)
    words = [
        (builder.ptrtoint if argument.type.is_pointer else builder.zext)(argument, I64)
        for argument in arguments
    ]
    return emit_call(builder, f"simulate_{mnemonic}", VOID, *[*words, I64(0), I64(0)][:3])


def main():
    for mnemonic, callback in AMX_CALLBACKS.items():
        llvm.add_symbol(f"simulate_{mnemonic}", ctypes.cast(callback, ctypes.c_void_p).value)
    int8_dot.emit_call = emit_simulated_call
    int8_dot.set_target_features = lambda function, features: None
    instruction_sets.detect_instruction_sets = lambda: SIMULATED_SETS
    warnings.simplefilter("error")  # A failed self-test warns.
    rng = np.random.default_rng(0)
    points, queries = np.split(rng.standard_t(3, (3070, 139)), [3000])
    expected = search_reference(compute_reference_distances(points, queries), 5)
    for name in SIMULATED_SETS:
        os.environ["NEARKIN_KERNEL"] = name
        index = Index(points, algorithm="brute", n_jobs=1)
        assert_array_equal(index.search(queries, 5).indices, expected.indices)
        assert QuantizedScan in list_built_structures(index)
        print(name)


if __name__ == "__main__":
    main()
