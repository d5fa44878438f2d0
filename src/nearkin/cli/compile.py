"""The `nearkin compile` command."""

__lazy_modules__ = ["nearkin.tasks.compile"]

from typing import Annotated

import typer

from nearkin.cli.options import JsonOption
from nearkin.cli.output import print_summary
from nearkin.core.progress import show_progress
from nearkin.tasks.compile import fill_kernel_cache


def run_compile(
    n_jobs: Annotated[
        int | None,
        typer.Option("--jobs", metavar="N", min=1, help="Processes. By default, one per core."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compile the kernels of all ordinary jobs now, and remove stale ones.

    Otherwise each is compiled on first use. The cache is beside the package, or in NUMBA_CACHE_DIR.
    It may then be made read-only, as in a container.

    \b
    Example:
      nearkin compile --jobs 4
    """
    with show_progress("Compiling") as set_progress:
        summary = fill_kernel_cache(n_jobs, set_progress)
    print_summary(
        {
            "directory": str(summary.directory),
            "kernels": summary.entry_count,
            "compiled": summary.added_count,
            "removed": summary.removed_count,
        },
        as_json,
    )
