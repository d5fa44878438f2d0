"""The decision to serve a small job with a slow kernel, and not wait for a fast one to compile.

The slow kernel's estimated time is added to a debt, which is stored beside the kernel cache. Once
the debt of a specialization reaches `MAX_DEBT_MILLISECONDS`, it is never deferred again. So a large
job never defers, and all small ones together lose about as much time as the compilation takes.
"""

import math
import os
import time
from collections import Counter

from nearkin.kernels.disk_cache import DiskCounter

DEFERRAL_VARIABLE = "NEARKIN_DEFER_COMPILATION"
MAX_DEBT_MILLISECONDS = 1000
MAX_DEFERRAL_SECONDS = 15  # In a process that has run for longer, compilation is a small part.
CYCLES_PER_MILLISECOND = 3e6

_debts: Counter[str] = Counter()
_deadline = time.monotonic() + MAX_DEFERRAL_SECONDS


def _is_deferral_enabled() -> bool:
    setting = os.getenv(DEFERRAL_VARIABLE) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{DEFERRAL_VARIABLE} must be 0 or 1, got {setting!r}.")
    return setting == "1" and time.monotonic() < _deadline


def defer_compilation(specialization: str, slow_cycles: float) -> bool:
    """Charge `slow_cycles` to `specialization`, and return whether to use the slow kernel."""
    if _debts[specialization] >= MAX_DEBT_MILLISECONDS:
        return False
    counter = DiskCounter(specialization)
    debt = max(_debts[specialization], counter.read())
    if debt < MAX_DEBT_MILLISECONDS:
        charge = slow_cycles / CYCLES_PER_MILLISECOND
        if charge > MAX_DEBT_MILLISECONDS or not _is_deferral_enabled():
            charge = MAX_DEBT_MILLISECONDS
        counter.add(math.ceil(charge))
        debt += math.ceil(charge)
    _debts[specialization] = debt
    return debt < MAX_DEBT_MILLISECONDS
