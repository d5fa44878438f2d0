"""The `nearkin` command. It parses arguments and prints; `nearkin.tasks` does the work.

Each command's module lists its slow imports in `__lazy_modules__`, so that `--help` is fast.
Typer evaluates a command's annotations, so those must name no lazy import.
"""

__lazy_modules__ = ["traceback"]

import atexit
import gc
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import nearkin
from nearkin.cli.add import run_add
from nearkin.cli.cluster import run_cluster
from nearkin.cli.compile import run_compile
from nearkin.cli.evaluate import run_evaluate
from nearkin.cli.export import run_export
from nearkin.cli.fit import run_fit
from nearkin.cli.flags import format_message
from nearkin.cli.info import run_info
from nearkin.cli.migrate import run_migrate
from nearkin.cli.neighbors import run_neighbors
from nearkin.cli.outliers import run_outliers
from nearkin.cli.output import print_message
from nearkin.cli.predict import run_predict
from nearkin.cli.recommend import run_recommend

# In the order of `nearkin --help`.
COMMANDS: dict[str, Callable[..., None]] = {
    "fit": run_fit,
    "predict": run_predict,
    "evaluate": run_evaluate,
    "outliers": run_outliers,
    "neighbors": run_neighbors,
    "cluster": run_cluster,
    "recommend": run_recommend,
    "add": run_add,
    "export": run_export,
    "info": run_info,
    "migrate": run_migrate,
    "compile": run_compile,
}

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"nearkin {nearkin.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Nearest-neighbor learning on tables, images and videos.

    A TABLE is CSV, TSV, Excel, Parquet or .npy, or - for standard input.

    \b
    Example:
      nearkin fit houses.csv --target price -o prices.nearkin
      nearkin predict prices.nearkin new-houses.csv
      nearkin fit good/ -o parts.nearkin
    """


def _skip_final_collection() -> None:
    # Triton, which Transformers imports, prints a report of leaks unless its objects are collected.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit. Typer handles usage errors, Ctrl-C and a closed pipe.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command and its arguments. By default ``sys.argv[1:]``, in which case the process is
        assumed to do nothing else, and garbage collection is reduced.
    """
    if arguments is None:
        # Imports create half a million long-lived objects. The collector would traverse them
        # repeatedly, and again at exit, which takes a fifth of a small job's time.
        gc.set_threshold(1_000_000)
        atexit.register(_skip_final_collection)
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            app(arguments, prog_name="nearkin")
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            print_message(f"Error: {_format_error(error)}")
            sys.exit(1)
        except Exception:
            if arguments is not None:
                raise
            print_message(traceback.format_exc().rstrip())  # It may quote a cell or a column name.
            sys.exit(1)


def _print_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
    print_message(f"Note: {format_message(message)}")


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory for this command. Use fewer rows or columns."
    return format_message(error)
