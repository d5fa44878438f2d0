"""Resolution of `n_jobs`, and thread pools."""

__lazy_modules__ = ["joblib"]  # Slow to import, and small jobs never count the cores.

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import pairwise
from numbers import Integral

import joblib
from threadpoolctl import ThreadpoolController

MAX_THREADS = 1024


@cache
def _count_cores() -> int:
    return int(joblib.cpu_count())


@lru_cache(maxsize=1)
def _find_native_pools(module_count: int) -> ThreadpoolController:
    """Find the BLAS and OpenMP pools. That is slow, so it is repeated only after an import."""
    return ThreadpoolController()


def check_n_jobs(n_jobs: int | None) -> None:
    """Raise ValueError unless `n_jobs` is None or a nonzero integer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a nonzero integer, got {n_jobs!r}.")


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`: -1 is all cores, and -2 all but one.

    None is every usable core, within the limits set through joblib, threadpoolctl or OpenMP.
    """
    if n_jobs is None and "joblib" in sys.modules:
        n_jobs = joblib.parallel.get_active_backend()[1]
    if n_jobs is not None:
        return min(n_jobs, MAX_THREADS) if n_jobs > 0 else max(1, _count_cores() + 1 + n_jobs)
    limits = [pool.num_threads for pool in _find_native_pools(len(sys.modules)).lib_controllers]
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if openmp_limit.isdecimal():
        limits.append(int(openmp_limit))
    return min([_count_cores(), *filter(None, limits)])


def limit_blas_threads(n_jobs: int | None) -> AbstractContextManager[object]:
    """Return a context in which BLAS uses at most `n_jobs` threads."""
    controller = _find_native_pools(len(sys.modules))
    return controller.limit(limits=resolve_thread_count(n_jobs), user_api="blas")


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Apply `function` to `items`. A pool per call is safe under `fork` and concurrent callers."""
    if thread_count == 1 or len(items) <= 1:
        return [function(item) for item in items]
    # With an item for each thread, the caller takes the first. That saves starting a thread.
    caller_item_count = int(len(items) <= thread_count)
    with ThreadPoolExecutor(min(thread_count, len(items)) - caller_item_count) as pool:
        context = copy_context()  # So that the threads see the caller's `config_context`.
        results = pool.map(
            lambda item: context.copy().run(function, item), items[caller_item_count:]
        )
        return [*map(function, items[:caller_item_count]), *results]


def map_slices[Result](
    function: Callable[[slice], Result],
    item_count: int,
    n_jobs: int | None,
    min_chunk_size: int = 1,
    max_chunk_size: int = sys.maxsize,
) -> list[Result]:
    """Apply `function` to equal slices of `range(item_count)`, and return the results in order.

    Below `min_chunk_size` items, a thread costs more than it saves. `max_chunk_size` bounds
    scratch memory and the latency of Ctrl-C.
    """
    thread_count = 1
    if item_count >= 2 * min_chunk_size:
        thread_count = min(resolve_thread_count(n_jobs), item_count // min_chunk_size)
    chunks_per_thread = -(-item_count // (max_chunk_size * thread_count))
    slices = split_range(item_count, thread_count * chunks_per_thread)
    return map_in_threads(function, slices, thread_count)


def split_range(item_count: int, max_slice_count: int) -> list[slice]:
    """Return equal slices of `range(item_count)`. None is empty, unless there are no items."""
    slice_count = max(1, min(item_count, max_slice_count))
    bounds = [item_count * slice_index // slice_count for slice_index in range(slice_count + 1)]
    return [slice(*ends) for ends in pairwise(bounds)]
