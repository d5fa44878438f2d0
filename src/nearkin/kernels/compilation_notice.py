"""The one line that tells a user at a terminal why a first run is slow."""

import sys
import time
from contextlib import suppress

from numba.core.event import Event, Listener

from nearkin.kernels.numba_target import CalleeDispatcher, KernelDispatcher

NOTICE_SECONDS = 1.0
NOTICE = "nearkin: compiling kernels. Later runs load them from the cache."


class CompilationNotice(Listener):
    """Prints `NOTICE` to a terminal once the process has spent `NOTICE_SECONDS` on compilation."""

    def __init__(self) -> None:
        self._depth = 0  # A function's callees are compiled during its own compilation.
        self._last_event_time = 0.0
        self._total_seconds = 0.0

    def on_start(self, event: Event) -> None:
        self._record_event(event, depth_change=1)

    def on_end(self, event: Event) -> None:
        self._record_event(event, depth_change=-1)

    def _record_event(self, event: Event, depth_change: int) -> None:
        if not isinstance(event.data["dispatcher"], CalleeDispatcher | KernelDispatcher):
            return
        now = time.monotonic()
        previous_total = self._total_seconds
        if self._depth:
            self._total_seconds += now - self._last_event_time
        self._depth += depth_change
        self._last_event_time = now
        if previous_total <= NOTICE_SECONDS < self._total_seconds:
            # Standard error may be None, closed, or an object with no `isatty`.
            with suppress(AttributeError, OSError, ValueError):
                if sys.stderr.isatty():
                    print(NOTICE, file=sys.stderr, flush=True)
