"""A lock that is safe across `fork`."""

import os
import threading


class ForkSafeLock:
    """A lock that a forked child finds released, whichever thread of its parent held it."""

    def __init__(self) -> None:
        self._locks_by_pid: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks_by_pid.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exception_info: object) -> None:
        self._locks_by_pid[os.getpid()].release()
