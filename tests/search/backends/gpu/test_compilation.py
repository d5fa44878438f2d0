import json
import re

import pytest

from tests.subprocesses import run_python

MAX_SHARED_BYTES = 99 * 1024  # Of the cards with the least, which have capability 8.6 or 8.9.


@pytest.mark.parametrize(("capability", "product_instruction"), [(80, "mma.sync"), (90, "wgmma")])
def test_kernels_compile(capability, product_instruction, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    process = run_python("-m", "tests.search.backends.gpu.compile_kernels", str(capability))
    kernels = [json.loads(line) for line in process.stdout.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {"scan_groups", "measure_pairs"}
    for kernel in kernels:
        assert kernel["shared"] <= MAX_SHARED_BYTES
        if kernel["name"] == "scan_groups":
            assert product_instruction in kernel["ptx"]
        else:
            # The assembler may fuse or approximate any float64 operation with no rounding mode.
            operations = set(re.findall(r"\b(?:add|sub|mul|fma|mad|sqrt)\S*\.f64", kernel["ptx"]))
            assert "add.rn.f64" in operations
            assert operations <= {"add.rn.f64", "sub.rn.f64", "mul.rn.f64", "sqrt.rn.f64"}
