import os
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from numpy.testing import assert_array_equal

from nearkin import Index
from nearkin.kernels.int8_dot import Amx, Avx2, AvxVnni, Neon, Vnni, emit_tile_sums
from nearkin.kernels.llvm_ir import I8, I64, VOID
from tests.subprocesses import run_python


@pytest.mark.parametrize(
    ("instruction_class", "triple", "cpu_name", "mnemonic"),
    [
        (Amx, "x86_64-linux-gnu", "sapphirerapids", "tdpbssd"),
        (Vnni, "x86_64-linux-gnu", "znver4", "vpdpbusd"),
        (AvxVnni, "x86_64-linux-gnu", "alderlake", "vpdpbusd"),
        (Avx2, "x86_64-linux-gnu", "haswell", "vpmaddubsw"),
        (Neon, "aarch64-linux-gnu", "neoverse-n1", "sdot"),
        (Neon, "aarch64-linux-gnu", "generic", "sdot"),  # A core that LLVM does not know.
    ],
)
def test_instruction_set_compiles_for_its_cpu(instruction_class, triple, cpu_name, mnemonic):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu_name)
    except RuntimeError:
        pytest.skip(f"this llvmlite has no {triple} target")
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(VOID, [I8.as_pointer()] * 4 + [I64] * 2), "f")
    builder = ir.IRBuilder(function.append_basic_block())
    emit_tile_sums(builder, instruction_class, False, function.args[:4], *function.args[4:])
    builder.ret_void()
    parsed = llvm.parse_assembly(str(module))
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    assert mnemonic in machine.emit_assembly(parsed)


def test_simulated_instruction_sets_find_same_neighbors(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))  # The simulated code must not be reused.
    process = run_python("-m", "tests.kernels.simulated_instructions")
    assert process.stdout.split() == ["amx", "vnni", "avxvnni", "neon"]


def test_cpu_without_vector_extensions_gives_same_bits(tmp_path):
    points = np.random.default_rng(0).standard_normal((2000, 45))
    np.save(tmp_path / "points.npy", points)
    script = (
        "import numpy as np, nearkin\n"
        "result = nearkin.Index(np.load('points.npy'), algorithm='brute').search(None, 5)\n"
        "np.save('distances.npy', result.distances)"
    )
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NEARKIN_KERNEL": "auto",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    expected = Index(points).search(None, 5).distances
    assert_array_equal(np.load(tmp_path / "distances.npy"), expected)
