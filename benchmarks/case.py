"""The definition of a benchmark case, and case selection from the command line."""

import argparse
import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cases
from benchmarks.subprocess_peer import SubprocessPeer
from benchmarks.timing import TimedFunction

GROUPS = [module.name for module in pkgutil.iter_modules(cases.__path__)]

type Peers = Mapping[str, TimedFunction | SubprocessPeer]


@dataclass(frozen=True)
class Config:
    """The options that determine which cases exist."""

    data_directory: Path | None  # None omits the cases on real data.
    thread_count: int
    include_large: bool  # Whether to include the cases that take minutes.
    embeddings_directory: Path | None = None  # Written by `benchmarks.make_embeddings`.


@dataclass(frozen=True)
class Workload:
    """One task, as nearkin and its peers perform it."""

    run: TimedFunction
    build_peers: Callable[[], Peers]  # Not timed.
    # Takes the result of `run` and the peers' results by name. True if the former is correct.
    check_result: Callable[[Any, dict[str, Any]], bool]


@dataclass(frozen=True)
class Case:
    """A named workload that is built on demand."""

    name: str
    build_workload: Callable[[], Workload]  # Not timed, and called only if the case is selected.


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "groups",
        nargs="*",
        choices=GROUPS,
        metavar="GROUP",
        help=f"any of {', '.join(GROUPS)} (default: all)",
    )
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="regular expression to find in case names"
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIRECTORY", help="directory with adbench/ and tables/"
    )
    parser.add_argument(
        "--embeddings", type=Path, metavar="DIRECTORY", help="output of benchmarks.make_embeddings"
    )
    parser.add_argument("--threads", type=int, default=1, help="thread count (default: 1)")
    parser.add_argument("--large", action="store_true", help="include the cases that take minutes")


def select_cases(group: str, config: Config, pattern: str = "") -> list[Case]:
    """Return the cases of `group` whose names match the regular expression `pattern`."""
    with np.errstate():  # Importing emlearn makes every underflow in the process an error.
        module = importlib.import_module(f"{cases.__name__}.{group}")
    return [case for case in module.generate_cases(config) if re.search(pattern, case.name)]
