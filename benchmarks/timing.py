"""Wall time and peak memory of a function. Memory measurement requires Linux."""

import ctypes
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

TIME_BUDGET_SECONDS = 1.0
MAX_RUNS = 200

type TimedFunction = Callable[[], Any]


@dataclass(frozen=True)
class Measurement:
    seconds: float  # Of the fastest run.
    megabytes: float  # Peak increase in resident memory during one run.
    result: Any


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Call `function` once, and return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def time_run(function: TimedFunction) -> float:
    """Return the seconds that one call takes, including deallocation of its result."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def parse_megabytes(process_status: str, field: str) -> float:
    """Return a memory `field`, such as "VmHWM", from the text of /proc/PID/status."""
    return int(re.findall(rf"{field}:\s+(\d+)", process_status)[0]) / 1024


def read_megabytes(field: str) -> float:
    return parse_megabytes(Path("/proc/self/status").read_text(), field)


def _reset_peak_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def measure_function(function: TimedFunction, thread_count: int, warm_up: bool) -> Measurement:
    """Measure as many runs of `function` as fit in `TIME_BUDGET_SECONDS`, and at least one."""
    with threadpool_limits(thread_count):
        if warm_up:
            function()
        _reset_peak_memory()
        initial_megabytes = read_megabytes("VmRSS")
        seconds, result = time_call(function)
        megabytes = read_megabytes("VmHWM") - initial_megabytes
        durations = [seconds]
        while sum(durations) < TIME_BUDGET_SECONDS and len(durations) < MAX_RUNS:
            durations.append(time_run(function))
    return Measurement(min(durations), megabytes, result)
