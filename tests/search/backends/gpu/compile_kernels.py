"""Compile the kernels for a GPU that need not be present, as a search would launch them.

Usage: compile_kernels.py CAPABILITY. It prints a JSON line for each kernel. It needs its own
process, in which Triton's interpreter is off.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from nearkin.search.backends.gpu.bound_kernel import Codes, compute_group_bounds
from nearkin.search.backends.gpu.distance_kernel import DeviceRows, compute_distances
from nearkin.search.backends.gpu.selection import SUPPORTED_METRICS

RUN_KERNEL = JITFunction.run


def compile_without_launching(kernel, *arguments, warmup, **options):
    compiled = RUN_KERNEL(kernel, *arguments, warmup=True, **options)
    summary = {"name": compiled.name, "shared": compiled.metadata.shared}
    print(json.dumps(summary | {"ptx": compiled.asm["ptx"]}))


def main():
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
    )
    triton.runtime.driver.set_active(driver)
    JITFunction.run = compile_without_launching
    for code_length, group_size, is_signed in [
        (16, 16, True),
        (128, 128, False),
        (192, 128, False),
    ]:
        codes = Codes(torch.zeros(1024, code_length, dtype=torch.float16), torch.zeros(1024))
        compute_group_bounds(codes, codes, group_size, is_signed)
    indices = torch.zeros(4, dtype=torch.int64)
    dtypes = torch.float32, torch.int16, torch.float64, torch.float32
    for metric_class, dtype in zip(SUPPORTED_METRICS, dtypes, strict=True):
        rows = DeviceRows(torch.zeros(4, 19, dtype=dtype), torch.zeros(4, dtype=torch.float64))
        compute_distances(metric_class(), rows, indices, rows, indices)


if __name__ == "__main__":
    main()
