"""Time each case against its peers. Print the speedup, peak memory and a check of the result."""

import argparse
import statistics
import sys

import llvmlite.binding

from benchmarks.case import GROUPS, Case, Config, add_selection_arguments, select_cases
from benchmarks.subprocess_peer import SubprocessPeer
from benchmarks.timing import Measurement, TimedFunction, measure_function

NAME_WIDTH = 58


def measure_peer(
    peer: TimedFunction | SubprocessPeer, thread_count: int, warm_up: bool
) -> Measurement:
    if isinstance(peer, SubprocessPeer):
        return peer.measure_operation(thread_count, warm_up)
    return measure_function(peer, thread_count, warm_up)


def format_measurement(measurement: Measurement) -> str:
    return f"{measurement.seconds * 1000:10.3f} ms {measurement.megabytes:6.0f} MB"


def run_case(case: Case, thread_count: int, warm_up_peers: bool) -> tuple[float, bool]:
    """Print one row. Return the speedup over the fastest peer, and whether the check passed."""
    workload = case.build_workload()
    peers = workload.build_peers()
    measurement = measure_function(workload.run, thread_count, warm_up=True)
    peer_measurements = {
        name: measure_peer(peer, thread_count, warm_up_peers) for name, peer in peers.items()
    }
    peer_results = {name: peer.result for name, peer in peer_measurements.items()}
    is_correct = bool(workload.check_result(measurement.result, peer_results))

    speedups = {
        name: peer.seconds / measurement.seconds for name, peer in peer_measurements.items()
    }
    fastest_peer = min(speedups, key=speedups.get)
    speedup = speedups.pop(fastest_peer)
    print(
        f"{case.name:<{NAME_WIDTH}}{speedup:7.2f}x {format_measurement(measurement)}",
        f"{fastest_peer:<14}{format_measurement(peer_measurements[fastest_peer])}",
        "ok" if is_correct else "INCORRECT",
        ", ".join(f"{name} {ratio:.2f}x" for name, ratio in speedups.items()),
        sep="  ",
        flush=True,
    )
    return speedup, is_correct


def allow_lazy_import(importing_module: str, *_: object) -> bool:
    """Import the peers eagerly: thread limits miss libraries that load inside a timed function."""
    return not importing_module.startswith(f"{__package__}.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_selection_arguments(parser)
    parser.add_argument("--quick", action="store_true", help="skip the peers' warm-up run")
    options = parser.parse_args()
    config = Config(options.data, options.threads, options.large, options.embeddings)
    sys.set_lazy_imports_filter(allow_lazy_import)

    print(f"processor {llvmlite.binding.get_host_cpu_name()}, {config.thread_count} thread(s)")
    all_correct = True
    for group in options.groups or GROUPS:
        print(f"\n{group:<{NAME_WIDTH}}{'ratio':>8}{'nearkin':>14}{'':12}fastest peer")
        speedups = []
        for case in select_cases(group, config, options.only):
            speedup, is_correct = run_case(case, config.thread_count, not options.quick)
            speedups.append(speedup)
            all_correct &= is_correct
        if speedups:
            print(f"{'geometric mean':<{NAME_WIDTH}}{statistics.geometric_mean(speedups):7.2f}x")
    sys.exit(0 if all_correct else 1)


if __name__ == "__main__":
    main()
