"""Build C for a simulated microcontroller, run it on rows, and measure its resource usage."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

FIRMWARE_DIRECTORY = Path(__file__).parent / "firmware"
STRICT_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror")
_GC_SECTIONS_FLAGS = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
_CORTEX_FLAGS = (
    "-mthumb",
    "-O2",
    "-nostartfiles",
    "--specs=nano.specs",
    f"-T{FIRMWARE_DIRECTORY / 'cortex_m.ld'}",
)
_QEMU_COMMAND = (
    "qemu-system-arm -nographic -semihosting-config enable=on,target=native"
    " -icount shift=7,align=off,sleep=off -M {machine} -kernel"
)
_QEMU_NANOSECONDS_PER_INSTRUCTION = 128  # From -icount shift=7.

# Taking the address of model_label makes its code and the class names count toward the flash size.
CLASSIFY_ADAPTER = """#include "model.h"
const char *(*volatile get_label)(int);
uint32_t predict_row(const float *row)
{
    get_label = model_label;
    return (uint32_t)model_classify(row);
}
"""
SCORE_ADAPTER = """#include "model.h"
uint32_t predict_row(const float *row)
{
    union { float value; uint32_t bits; } out;
    return model_score(row, &out.value) ? 0xFFFFFFFF : out.bits;
}
"""
_BASELINE_ADAPTER = "uint32_t predict_row(const float *row) { return !row; }"


@dataclass(frozen=True, kw_only=True)
class Device:
    toolchain_prefix: str
    compiler_flags: tuple[str, ...]
    board_source: str
    simulator_command: str
    cost_per_tick: float  # Instructions in QEMU, and cycles in simavr.

    def list_missing_tools(self) -> list[str]:
        tools = [f"{self.toolchain_prefix}gcc", self.simulator_command.split()[0]]
        return [tool for tool in tools if not shutil.which(tool)]


def _make_cortex_device(machine: str, megahertz: int, *cpu_flags: str) -> Device:
    return Device(
        toolchain_prefix="arm-none-eabi-",
        compiler_flags=(*cpu_flags, *_CORTEX_FLAGS),
        board_source="cortex_m.c",
        simulator_command=_QEMU_COMMAND.format(machine=machine),
        cost_per_tick=1000 / (_QEMU_NANOSECONDS_PER_INSTRUCTION * megahertz),
    )


DEVICES = {
    "Cortex-M4": _make_cortex_device(
        "mps2-an386", 25, "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
    ),
    "Cortex-M0": _make_cortex_device("microbit", 16, "-mcpu=cortex-m0"),
    "ATmega328P": Device(
        toolchain_prefix="avr-",
        compiler_flags=("-mmcu=atmega328p", "-Os"),
        board_source="avr.c",
        simulator_command="simavr -m atmega328p -f 16000000",
        cost_per_tick=1,
    ),
}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Flash and static RAM exclude those of a baseline program with no model."""

    predictions: NDArray[np.uint32]
    cost_per_query: float  # The mean, in instructions or cycles.
    flash_bytes: int
    static_ram_bytes: int
    stack_bytes: int


def run_command(command: Sequence[str | Path]) -> str:
    """Return the command's standard output and error, or raise RuntimeError if it fails."""
    process = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if process.returncode:
        raise RuntimeError(
            f"{command[0]} exited with status {process.returncode}:\n{process.stdout}"
        )
    return process.stdout


def measure_firmware(
    device: Device,
    source_directory: Path,
    adapter_source: str,
    queries: ArrayLike,
    flags: Sequence[str] = STRICT_FLAGS,
) -> Measurement:
    """Link the C files in `source_directory` with `adapter_source`, and run them on `queries`.

    `adapter_source` defines `uint32_t predict_row(const float *row)`.
    """
    build_directory = source_directory / "build"
    build_directory.mkdir(exist_ok=True)
    (build_directory / "rows.h").write_text(_format_rows_header(queries))
    include_directories = [source_directory, build_directory, files("nearkin.export") / "runtime"]
    compiler_command = [
        f"{device.toolchain_prefix}gcc",
        *device.compiler_flags,
        *_GC_SECTIONS_FLAGS,
        *flags,
        *(f"-I{directory}" for directory in include_directories),
        FIRMWARE_DIRECTORY / "measure.c",
        FIRMWARE_DIRECTORY / device.board_source,
    ]

    def build_image(name: str, adapter: str, model_sources: list[Path]) -> Path:
        adapter_path = build_directory / f"{name}.c"
        adapter_path.write_text(f"#include <stdint.h>\n{adapter}\n")
        image_path = adapter_path.with_suffix(".elf")
        run_command([*compiler_command, adapter_path, *model_sources, "-lm", "-o", image_path])
        return image_path

    baseline_image = build_image("baseline", _BASELINE_ADAPTER, [])
    image = build_image("firmware", adapter_source, sorted(source_directory.glob("*.c")))
    sizes = _read_section_sizes(device, image) - _read_section_sizes(device, baseline_image)
    text_bytes, data_bytes, bss_bytes = sizes.tolist()

    output = run_command([*device.simulator_command.split(), image])
    *pairs, stack_bytes = (int(word, 16) for word in re.findall(r"[0-9a-f]{8}", output))
    predictions, ticks = np.array(pairs, np.uint32).reshape(len(queries), 2).T
    return Measurement(
        predictions=predictions,
        cost_per_query=ticks.mean() * device.cost_per_tick,
        flash_bytes=text_bytes + data_bytes,
        static_ram_bytes=data_bytes + bss_bytes,
        stack_bytes=stack_bytes,
    )


def _format_rows_header(queries: ArrayLike) -> str:
    bits = np.asarray(queries, np.float32).view(np.uint32)
    initializer = ",\n".join("{" + ", ".join(map(hex, row)) + "}" for row in bits)
    return (
        f"#define N_ROWS {len(bits)}\n#define N_FEATURES {bits.shape[1]}\n"
        f"static const uint32_t rows[N_ROWS][N_FEATURES] NEARKIN_FLASH = {{{initializer}}};\n"
    )


def _read_section_sizes(device: Device, image: Path) -> NDArray[np.int64]:
    """Return the sizes of text, data and bss."""
    report = run_command([f"{device.toolchain_prefix}size", image])
    return np.array(report.splitlines()[1].split()[:3], np.int64)
