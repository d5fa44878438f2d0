"""The functions that `benchmarks.compare` calls in the worker process of each source tree."""

import hashlib
import os
import sys
import time
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.case import Case, Config, select_cases
from benchmarks.timing import TimedFunction, time_call, time_run

_active_function: TimedFunction | None = None


def select_source_tree(source_directory: Path) -> None:
    """Make this process and its subprocesses import nearkin from `source_directory`."""
    sys.path.insert(0, str(source_directory))
    os.environ["PYTHONPATH"] = str(source_directory)
    origin = Path(find_spec("nearkin").origin)
    if not origin.is_relative_to(source_directory):
        raise RuntimeError(f"Expected nearkin in {source_directory}, but imported {origin}.")


@lru_cache(maxsize=1)  # The cases of a group may share their data and fitted models.
def _load_cases(group: str, config: Config) -> list[Case]:
    return select_cases(group, config)


def list_case_names(group: str, config: Config) -> list[str]:
    return [case.name for case in _load_cases(group, config)]


def activate_case(group: str, case_index: int, config: Config) -> tuple[float, str | None]:
    """Build a case and warm it up. Return the seconds of that run and the hash of its result."""
    global _active_function
    _active_function = None  # Frees the previous case's data.
    function = _load_cases(group, config)[case_index].build_workload().run
    with threadpool_limits(config.thread_count):
        seconds, result = time_call(function)
    _active_function = function
    return seconds, hash_result(result)


def time_active_case(budget_seconds: float, thread_count: int) -> float:
    """Return the seconds of the fastest of the runs that fit in the budget, and at least one."""
    with threadpool_limits(thread_count):
        deadline = time.perf_counter() + budget_seconds
        best_seconds = time_run(_active_function)
        while time.perf_counter() + best_seconds < deadline:
            best_seconds = min(best_seconds, time_run(_active_function))
    return best_seconds


def hash_result(result: object) -> str | None:
    """Hash the arrays in `result`. Return None if it has none, as for a fitted model."""
    match result:
        case bytes():
            return hashlib.sha256(result).hexdigest()
        case np.ndarray() if result.dtype.kind in "OT":  # The buffer holds pointers.
            items = [hash_result(item) or str(item) for item in result.flat]
            return hash_result(repr((result.shape, items)).encode())
        case np.ndarray():
            return hash_result(repr((result.shape, result.dtype)).encode() + result.tobytes())
        case pl.DataFrame():
            return hash_result([column.to_numpy() for column in result])
        case tuple() | list():
            hashes = "".join(filter(None, map(hash_result, result)))
            return hash_result(hashes.encode()) if hashes else None
        case _ if sparse.issparse(result):
            csr = result.tocsr()
            return hash_result((csr.indptr, csr.indices, csr.data))
    return None
