"""Steps: kernel calls that are bound to their arguments, so that a search can be replayed."""

from collections.abc import Callable, Iterable
from typing import Any

# A step may be run again after the values of its queries are overwritten.
type Step = Callable[[], object]


def run_steps(steps: Iterable[Step]) -> Any:
    """Run `steps` in order, and return the result of the last."""
    result = None
    for step in steps:
        result = step()
    return result
