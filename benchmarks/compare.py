"""Detect regressions: time nearkin's side of each case under a baseline source tree and this one.

Each tree has one worker process. Both build a case and warm it up concurrently, and are then timed
in alternating rounds, so that machine noise affects them equally. The ratio is the current time
divided by the baseline time, so above 1 is slower. Cases over the threshold are measured again at
the end, in new processes. The exit status is 1 if a case is still over the threshold, raises an
exception, or returns different arrays in the two trees.
"""

import argparse
import math
import multiprocessing
import os
import re
import statistics
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import compare_worker
from benchmarks.case import GROUPS, Config, add_selection_arguments

CURRENT_SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "src"
MIN_ROUNDS = 2
MAX_ROUNDS = 8
CONFIRMATION_BUDGET_FACTOR = 3
NAME_WIDTH = 58


@dataclass(frozen=True)
class CaseId:
    group: str
    index: int
    name: str


@dataclass(frozen=True)
class Comparison:
    baseline_seconds: float
    current_seconds: float
    are_results_equal: bool | None  # None if neither result holds an array.

    @property
    def ratio(self) -> float:
        return self.current_seconds / self.baseline_seconds

    def __str__(self) -> str:
        equality = {True: "equal", False: "DIFFERENT", None: "-"}[self.are_results_equal]
        return (
            f"{self.ratio:6.3f}{self.baseline_seconds * 1000:13.4f}"
            f"{self.current_seconds * 1000:13.4f}  {equality}"
        )


class CaseSkippedError(Exception):
    """The case cannot be compared, for the reason in the message."""


@dataclass(frozen=True)
class WorkerPair:
    """The worker processes of the two source trees."""

    baseline: ProcessPoolExecutor
    current: ProcessPoolExecutor
    config: Config

    def call_concurrently(self, function: Callable, *args: object) -> tuple[Future, Future]:
        """Call `function` in both workers. Return the completed futures, the baseline's first."""
        futures = self.baseline.submit(function, *args), self.current.submit(function, *args)
        wait(futures)
        return futures

    def list_cases(self, group: str, pattern: str) -> list[CaseId]:
        _, current = self.call_concurrently(compare_worker.list_case_names, group, self.config)
        return [
            CaseId(group, index, name)
            for index, name in enumerate(current.result())
            if re.search(pattern, name)
        ]

    def activate_case(self, case: CaseId, max_seconds: float) -> bool | None:
        """Build `case` and warm it up in both workers. Return whether their results are equal."""
        baseline, current = self.call_concurrently(
            compare_worker.activate_case, case.group, case.index, self.config
        )
        current_seconds, current_hash = current.result()
        try:
            baseline_seconds, baseline_hash = baseline.result()
        except ImportError as error:
            raise CaseSkippedError(f"not in the baseline ({error})") from error
        are_results_equal = baseline_hash == current_hash if baseline_hash or current_hash else None

        if min(baseline_seconds, current_seconds) > max_seconds and are_results_equal is not False:
            # The first run may have compiled kernels, so a second one decides.
            futures = self.call_concurrently(
                compare_worker.time_active_case, 0, self.config.thread_count
            )
            comparison = Comparison(*(future.result() for future in futures), are_results_equal)
            if comparison.baseline_seconds > max_seconds:
                raise CaseSkippedError(f"over --max-seconds; one concurrent run: {comparison}")
        return are_results_equal

    def time_active_case(self, budget_seconds: float) -> tuple[float, float]:
        """Return the best baseline time and the best current time over alternating rounds."""
        workers = [self.baseline, self.current]
        best_seconds = dict.fromkeys(workers, math.inf)
        turn_seconds = budget_seconds / (2 * MAX_ROUNDS)
        deadline = time.perf_counter() + budget_seconds
        for round_index in range(MAX_ROUNDS):
            if round_index >= MIN_ROUNDS and time.perf_counter() > deadline:
                break
            for worker in workers:
                future = worker.submit(
                    compare_worker.time_active_case, turn_seconds, self.config.thread_count
                )
                best_seconds[worker] = min(best_seconds[worker], future.result())
            workers.reverse()  # Neither tree always runs first.
        return best_seconds[self.baseline], best_seconds[self.current]

    def compare_case(
        self, case: CaseId, budget_seconds: float, max_ratio: float, max_seconds: float = math.inf
    ) -> Comparison:
        are_results_equal = self.activate_case(case, max_seconds)
        baseline_seconds, current_seconds = self.time_active_case(budget_seconds)
        if current_seconds > max_ratio * baseline_seconds:
            # Most such ratios are noise, and more rounds cost less than building the case again.
            more_baseline_seconds, more_current_seconds = self.time_active_case(budget_seconds)
            baseline_seconds = min(baseline_seconds, more_baseline_seconds)
            current_seconds = min(current_seconds, more_current_seconds)
        return Comparison(baseline_seconds, current_seconds, are_results_equal)


def start_worker(source_directory: Path) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        max_workers=1,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=compare_worker.select_source_tree,
        initargs=(source_directory,),
    )


@contextmanager
def start_workers(options: argparse.Namespace) -> Iterator[WorkerPair]:
    config = Config(options.data, options.threads, options.large, options.embeddings)
    with (
        start_worker(options.baseline.resolve()) as baseline,
        start_worker(CURRENT_SOURCE_DIRECTORY) as current,
    ):
        yield WorkerPair(baseline, current, config)


def print_header(title: str) -> None:
    print(f"\n{title:<{NAME_WIDTH}}{'ratio':>6}{'baseline ms':>13}{'current ms':>13}  results")


def print_row(name: str, value: object) -> None:
    print(f"{name:<{NAME_WIDTH}}{value}", flush=True)


def compare_groups(
    options: argparse.Namespace, max_ratio: float
) -> tuple[dict[CaseId, Comparison], Counter[str]]:
    """Print every selected case. Return the comparisons, and the skipped and failed counts."""
    comparisons = {}
    omitted_counts = Counter()
    with start_workers(options) as workers:
        for group in options.groups or GROUPS:
            print_header(group)
            for case in workers.list_cases(group, options.only):
                try:
                    comparisons[case] = workers.compare_case(
                        case, options.budget, max_ratio, options.max_seconds
                    )
                except CaseSkippedError as error:
                    omitted_counts["skipped"] += 1
                    print_row(case.name, f"skipped: {error}")
                except Exception as error:  # One broken case must not discard a long run.
                    omitted_counts["failed"] += 1
                    print_row(case.name, f"FAILED: {error!r}")
                    traceback.print_exception(error.__cause__ or error)
                else:
                    print_row(case.name, comparisons[case])
            ratios = [comparisons[case].ratio for case in comparisons if case.group == group]
            if ratios:
                print_row("geometric mean", f"{statistics.geometric_mean(ratios):6.3f}")
    return comparisons, omitted_counts


def confirm_regressions(
    cases: list[CaseId], options: argparse.Namespace, max_ratio: float
) -> dict[CaseId, Comparison]:
    """Measure `cases` again in new processes, and return those that still exceed `max_ratio`."""
    regressions = {}
    budget_seconds = CONFIRMATION_BUDGET_FACTOR * options.budget
    print_header("second measurement")
    with start_workers(options) as workers:
        for case in cases:
            comparison = workers.compare_case(case, budget_seconds, max_ratio)
            print_row(case.name, comparison)
            if comparison.ratio > max_ratio:
                regressions[case] = comparison
    return regressions


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "baseline", type=Path, metavar="BASELINE_SRC_DIRECTORY", help="the parent of nearkin/"
    )
    add_selection_arguments(parser)
    parser.add_argument(
        "--budget",
        type=float,
        default=0.5,
        metavar="SECONDS",
        help=f"timing budget per case for both trees, which get at least {MIN_ROUNDS} rounds "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--max-seconds",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="skip the timed rounds of a case if one baseline run takes longer",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=5,
        metavar="PERCENT",
        help="the slowdown that counts as a regression (default: %(default)s)",
    )
    options = parser.parse_intermixed_args()
    if not (options.baseline / "nearkin/__init__.py").is_file():
        parser.error(f"BASELINE_SRC_DIRECTORY={options.baseline} has no nearkin/__init__.py.")
    return options


def main() -> None:
    options = parse_arguments()
    max_ratio = 1 + options.threshold / 100
    os.environ.setdefault("PYTHONHASHSEED", "0")  # The same set order in both workers.
    for variable in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[variable] = str(options.threads)

    comparisons, omitted_counts = compare_groups(options, max_ratio)
    slower_cases = [case for case in comparisons if comparisons[case].ratio > max_ratio]
    regressions = confirm_regressions(slower_cases, options, max_ratio) if slower_cases else {}
    mismatches = [case for case in comparisons if comparisons[case].are_results_equal is False]

    print(
        f"\n{len(comparisons)} compared, {omitted_counts['skipped']} skipped, "
        f"{omitted_counts['failed']} failed, {len(mismatches)} with different results, "
        f"{len(regressions)} over {options.threshold:g}% slower in both measurements"
    )
    for case in mismatches:
        print(f"DIFFERENT  {case.group}: {case.name}")
    for case, comparison in regressions.items():
        ratios = f"{comparisons[case].ratio:.3f}, then {comparison.ratio:.3f}"
        print(f"SLOWER     {case.group}: {case.name} ({ratios})")
    sys.exit(1 if regressions or mismatches or omitted_counts["failed"] else 0)


if __name__ == "__main__":
    main()
