"""A progress bar on standard error, if that is a terminal."""

__lazy_modules__ = ["rich.console", "rich.progress"]

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

type ProgressCallback = Callable[[float | None], None]

# Unset outside `show_progress`, and None inside a call that shows no bar.
_display: ContextVar["Progress | None"] = ContextVar("display")


@contextmanager
def show_progress(description: str, streams_to_stdout: bool = False) -> Iterator[ProgressCallback]:
    """Yield a function that takes the completed fraction. Until then, the bar is indeterminate.

    There is no bar if it would be interleaved with rows that are streamed to the terminal. A nested
    call adds its bar below indeterminate ones, and otherwise shows nothing.
    """
    with _open_display(streams_to_stdout) as display:
        if display is None or any(task.total is not None for task in display.tasks):
            yield lambda fraction: None
            return
        task_id = display.add_task(description, total=None)

        def set_progress(fraction: float | None) -> None:
            display.update(task_id, total=None if fraction is None else 1, completed=fraction)

        try:
            yield set_progress
        finally:
            display.remove_task(task_id)


@contextmanager
def _open_display(streams_to_stdout: bool) -> Iterator["Progress | None"]:
    """Yield the display of the enclosing `show_progress`, or else a new one."""
    if _display in copy_context():
        yield _display.get()
        return
    display = None
    if sys.stderr.isatty() and not (streams_to_stdout and sys.stdout.isatty()):
        description = TextColumn("{task.description}", markup=False)
        columns = (description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        console = Console(stderr=True)
        display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        display.start()
    token = _display.set(display)
    try:
        yield display
    finally:
        _display.reset(token)
        if display is not None:
            display.stop()
