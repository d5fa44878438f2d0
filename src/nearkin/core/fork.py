"""Use of Polars in a forked child.

Threads do not survive `fork`, but Polars' record of them does. So if the parent had started them,
any query in the child waits forever. Only constructors and accessors of a Series still work there.
"""

__lazy_modules__ = ["nearkin.core.helper_process", "polars"]

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import polars as pl

from nearkin.core.helper_process import call_in_helper_process
from nearkin.core.locks import ForkSafeLock

THREAD_NAMING_TIMEOUT = 1.0  # Seconds. A new thread sets its own name when it first runs.
_PF_FORKNOEXEC = 0x40  # Linux's flag for a process that was forked and has not called `exec`.
_PROCESS_DIRECTORY = Path("/proc/self")

# A hook of `os.register_at_fork` would miss a fork before the import, and one that C code makes.
_USABILITY_BY_PID: dict[int, bool] = {}
_DETECTION_LOCK = ForkSafeLock()


def can_use_polars_threads() -> bool:
    """Return False in a forked child of a process that had started Polars' threads.

    Call it only before a use of Polars, because children of this process will assume one.
    """
    pid = os.getpid()
    if pid not in _USABILITY_BY_PID:
        with _DETECTION_LOCK:
            _USABILITY_BY_PID[pid] = _detect_usable_threads()
    return _USABILITY_BY_PID[pid]


def check_polars_threads(action: str) -> None:
    """Raise RuntimeError if `action`, such as "Reading a.csv", would wait for absent threads."""
    if not can_use_polars_threads():
        raise RuntimeError(
            f"{action} requires Polars' threads, which the parent process started and which do "
            'not survive fork. Start this process with the "spawn" or "forkserver" method, or '
            "fork before the first use of Polars (in a web server, turn off preloading). "
            "Prediction from a data frame or an array works here."
        )


def call_with_polars[*Ts, T](function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Call `function` here or, if Polars' threads are absent, in a helper process.

    `function` must be importable, and neither `arguments` nor the result may hold a Polars series
    or frame, because pickling one uses the threads.
    """
    if can_use_polars_threads():
        return function(*arguments)
    return call_in_helper_process(function, *arguments)


def _detect_usable_threads() -> bool:
    if _USABILITY_BY_PID.keys() - {os.getpid()}:  # An ancestor asked, and went on to use Polars.
        return False
    try:
        status = (_PROCESS_DIRECTORY / "stat").read_bytes()
    except OSError:  # Without procfs, the application's own use of Polars cannot be detected.
        return True
    flags = int(status.rpartition(b")")[2].split()[6])
    if not flags & _PF_FORKNOEXEC or "polars" not in sys.modules:
        return True
    old_thread_ids = _read_thread_names().keys()
    pl.thread_pool_size()  # Starts the threads, unless this process or an ancestor already has.
    first_name = os.fsencode(os.environ.get("POLARS_THREAD_NAME", "polars") + "-0")[:15]
    deadline = time.monotonic() + THREAD_NAMING_TIMEOUT
    while True:
        names_by_id = _read_thread_names()
        if first_name in names_by_id.values():
            return True
        if names_by_id.keys() <= old_thread_ids or time.monotonic() > deadline:
            return False
        time.sleep(0.001)


def _read_thread_names() -> dict[str, bytes]:
    """Return the name of each thread of this process, truncated to 15 bytes, by thread ID."""
    names_by_id = {}
    for directory in (_PROCESS_DIRECTORY / "task").iterdir():
        with suppress(OSError):  # The thread has exited.
            names_by_id[directory.name] = (directory / "comm").read_bytes().rstrip(b"\n")
    return names_by_id
