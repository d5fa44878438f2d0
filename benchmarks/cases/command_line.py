"""Each command in its own process, against an equivalent script of `reference_scripts`.

`python -m benchmarks.cases.command_line` prints the time and memory of the commands at two sizes.
"""

import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import nearkin
from benchmarks import reference_scripts
from benchmarks.case import Case, Config, Peers, Workload
from benchmarks.csv_files import get_temporary_path, write_interactions_csv, write_labeled_csv
from benchmarks.timing import parse_megabytes, time_call

TARGET_OPTIONS = ("--target", "label")
FIXED_K_OPTIONS = (*TARGET_OPTIONS, "--k", 10)
# The child reports its own peak memory, since getrusage never reports less than the parent's.
PEAK_MEMORY_SCRIPT = """
import atexit, sys, nearkin.cli
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
nearkin.cli.main()
"""


def run_python(*arguments: object) -> bytes:
    command = [sys.executable, *map(str, arguments)]
    try:
        return subprocess.check_output(command, stderr=subprocess.PIPE)
    except subprocess.CalledProcessError as error:
        error.add_note(error.stderr.decode(errors="replace"))
        raise


def run_nearkin(*arguments: object) -> bytes:
    return run_python("-m", "nearkin", *arguments)


def run_nearkin_json(*arguments: object) -> dict:
    return json.loads(run_nearkin(*arguments, "--json"))


def run_script(*arguments: object) -> bytes:
    return run_python(reference_scripts.__file__, *arguments)


def build_script_peer(*arguments: object) -> Peers:
    return {"script": partial(run_script, *arguments)}


def read_column(csv: bytes, name: str) -> pl.Series:
    return pl.read_csv(io.BytesIO(csv))[name]


def has_same_column(name: str, output: bytes, peer_outputs: dict[str, bytes]) -> bool:
    """Allow 0.1% to differ: the peer's dot-product form of the distance reorders near ties."""
    return (read_column(output, name) == read_column(peer_outputs["script"], name)).mean() > 0.999


@cache
def fit_model(n_samples: int, n_features: int) -> Path:
    path = get_temporary_path(f"{n_samples}x{n_features}.nearkin")
    run_nearkin("fit", write_labeled_csv(n_samples, n_features), *FIXED_K_OPTIONS, "-o", path)
    return path


@cache
def fit_peer_model(n_samples: int, n_features: int) -> Path:
    path = get_temporary_path(f"{n_samples}x{n_features}.joblib")
    run_script("refit_classifier", path, write_labeled_csv(n_samples, n_features))
    return path


def build_help_workload() -> Workload:
    return Workload(
        lambda: run_nearkin("--help").decode(),
        lambda: {"import typer": partial(run_python, "-c", "import typer")},
        lambda output, _: "predict" in output,
    )


def build_fit_and_predict_workload(n_samples: int, n_queries: int, n_features: int) -> Workload:
    """Compare two commands with one script, which starts once, and neither validates nor saves."""
    train_path = write_labeled_csv(n_samples, n_features)
    query_path = write_labeled_csv(n_queries, n_features, seed=1)
    model_path = get_temporary_path("model")

    def fit_and_predict() -> bytes:
        run_nearkin("fit", train_path, *FIXED_K_OPTIONS, "-o", model_path)
        return run_nearkin("predict", model_path, query_path)

    return Workload(
        fit_and_predict,
        partial(build_script_peer, "fit_and_predict", train_path, query_path),
        partial(has_same_column, "prediction"),
    )


def build_fit_workload(script: str, options: tuple, n_samples: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_samples, n_features)
    return Workload(
        partial(run_nearkin_json, "fit", path, *options, "-o", get_temporary_path("model")),
        partial(build_script_peer, script, path, get_temporary_path("peer")),
        lambda summary, peers: summary["accuracy"] > float(peers["script"]) - 0.03,
    )


def build_fit_detector_workload(n_samples: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_samples, n_features)
    model_path = get_temporary_path("model")

    def check_false_alarm_rate(*_) -> bool:
        predictions = nearkin.load(model_path).predict(write_labeled_csv(2000, n_features, seed=1))
        return 0 < np.mean(predictions != "normal") < 0.03

    return Workload(
        lambda: run_nearkin("fit", path, "--ignore", "label", "-o", model_path).decode(),
        partial(build_script_peer, "fit_detector", path, get_temporary_path("peer")),
        check_false_alarm_rate,
    )


def build_predict_workload(n_samples: int, n_queries: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_queries, n_features, seed=1)
    return Workload(
        partial(run_nearkin, "predict", fit_model(n_samples, n_features), path),
        lambda: build_script_peer("predict_labels", fit_peer_model(n_samples, n_features), path),
        partial(has_same_column, "prediction"),
    )


def build_evaluate_workload(n_samples: int, n_queries: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_queries, n_features, seed=1)

    def check_accuracy(summary: dict, peer_outputs: dict[str, bytes]) -> bool:
        return abs(summary["accuracy"] - json.loads(peer_outputs["script"])["accuracy"]) < 0.001

    return Workload(
        partial(run_nearkin_json, "evaluate", fit_model(n_samples, n_features), path),
        lambda: build_script_peer("evaluate_model", fit_peer_model(n_samples, n_features), path),
        check_accuracy,
    )


def build_outliers_workload(n_samples: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_samples, n_features)

    def check_overlap(output: bytes, peer_outputs: dict[str, bytes]) -> bool:
        peer_values = read_column(peer_outputs["script"], "x0").to_list()
        return read_column(output, "x0").is_in(peer_values).mean() > 0.3

    return Workload(
        partial(run_nearkin, "outliers", path, "--ignore", "label"),
        partial(build_script_peer, "find_outliers", path),
        check_overlap,
    )


def build_neighbors_workload(n_samples: int, n_features: int) -> Workload:
    path = write_labeled_csv(n_samples, n_features)
    return Workload(
        partial(run_nearkin, "neighbors", path, "--ignore", "label"),
        partial(build_script_peer, "find_neighbors", path),
        partial(has_same_column, "x0"),
    )


def build_cluster_workload(n_samples: int, n_features: int, radius: float) -> Workload:
    path = write_labeled_csv(n_samples, n_features)
    options = ("--ignore", "label", "--radius", radius, "--min-samples", 10)
    return Workload(
        partial(run_nearkin, "cluster", path, *options),
        partial(build_script_peer, "cluster_rows", path, radius),
        partial(has_same_column, "cluster"),
    )


def build_recommend_workload(n_users: int, n_items: int, items_per_user: int) -> Workload:
    path = write_interactions_csv(n_users, n_items, items_per_user)

    def has_ten_new_items_per_user(output: bytes, _) -> bool:
        recommendations = pl.read_csv(io.BytesIO(output))
        new_items = recommendations.join(pl.read_csv(path), on=["user", "item"], how="anti")
        return new_items.height == 10 * n_users

    return Workload(
        partial(run_nearkin, "recommend", path),
        partial(build_script_peer, "recommend_items", path),
        has_ten_new_items_per_user,
    )


def build_add_workload(n_samples: int, n_added: int, n_features: int) -> Workload:
    model_path = fit_model(n_samples, n_features)
    train_path = write_labeled_csv(n_samples, n_features)
    added_path = write_labeled_csv(n_added, n_features, seed=1)
    peer_path = get_temporary_path("peer")

    def add_rows() -> dict:
        copy_path = shutil.copy(model_path, get_temporary_path("model"))
        return run_nearkin_json("add", copy_path, added_path)

    return Workload(
        add_rows,
        partial(build_script_peer, "refit_classifier", peer_path, train_path, added_path),
        lambda summary, _: summary["rows"] == n_samples + n_added,
    )


def build_export_workload(n_samples: int, n_features: int) -> Workload:
    model_path = fit_model(n_samples, n_features)
    header_path = get_temporary_path("peer.h")
    return Workload(
        partial(run_nearkin_json, "export", model_path, "-o", get_temporary_path("firmware")),
        lambda: build_script_peer(
            "export_model", fit_peer_model(n_samples, n_features), header_path
        ),
        lambda summary, _: summary["agreement"] > 0.99,
    )


def build_info_workload(n_samples: int, n_features: int) -> Workload:
    return Workload(
        partial(run_nearkin_json, "info", fit_model(n_samples, n_features)),
        lambda: build_script_peer("describe_model", fit_peer_model(n_samples, n_features)),
        lambda summary, _: summary["rows"] == n_samples,
    )


# (n_samples, n_queries, n_features)
PREDICTION_SIZES = [(5000, 2000, 10), (20_000, 1_000_000, 4), (100_000, 50_000, 32)]
# The workload builder of each command, and the argument tuples to call it with.
COMMANDS: dict[str, tuple[Callable[..., Workload], list[tuple]]] = {
    "fit and predict": (build_fit_and_predict_workload, PREDICTION_SIZES),
    "fit --k": (
        partial(build_fit_workload, "fit_classifier", FIXED_K_OPTIONS),
        [(5000, 10), (1_000_000, 4), (100_000, 32)],
    ),
    "fit --target": (
        partial(build_fit_workload, "tune_classifier", TARGET_OPTIONS),
        [(2000, 10), (50_000, 20)],
    ),
    "fit without target": (build_fit_detector_workload, [(2000, 10), (50_000, 20)]),
    "predict": (build_predict_workload, PREDICTION_SIZES),
    "evaluate": (build_evaluate_workload, PREDICTION_SIZES),
    "outliers": (build_outliers_workload, [(2000, 10), (50_000, 20)]),
    "neighbors": (build_neighbors_workload, [(2000, 10), (300_000, 4), (50_000, 20)]),
    "cluster": (build_cluster_workload, [(2000, 3, 0.4), (300_000, 3, 0.15)]),
    "recommend": (build_recommend_workload, [(500, 1000, 30), (20_000, 5000, 50)]),
    "add": (build_add_workload, [(5000, 2000, 10), (1_000_000, 2000, 4)]),
    "export": (build_export_workload, [(500, 10), (20_000, 4)]),
    "info": (build_info_workload, [(5000, 10), (1_000_000, 4)]),
}


def generate_cases(config: Config) -> Iterator[Case]:
    for variable in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):  # The subprocesses inherit them.
        os.environ[variable] = str(config.thread_count)
    yield Case("--help", build_help_workload)
    for title, (builder, sizes) in COMMANDS.items():
        for size in sizes:
            yield Case(f"{title}: {', '.join(map(str, size))}", partial(builder, *size))


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak resident megabytes of a nearkin command. Requires Linux."""
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    seconds, process = time_call(
        lambda: subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
    )
    return seconds, parse_megabytes(process.stderr.decode(), "VmHWM")


def main() -> None:
    model_path = fit_model(20_000, 4)
    report_options = ["--report", get_temporary_path("report.html")]
    for title, base_n_samples, command, options in [
        ("predict", 1_000_000, ["predict", model_path], []),
        ("fit", 200_000, ["fit"], [*FIXED_K_OPTIONS, "-o", get_temporary_path("model")]),
        ("evaluate --report", 100_000, ["evaluate", model_path], report_options),
        ("outliers --report", 30_000, ["outliers"], report_options),
        ("neighbors", 100_000, ["neighbors"], []),
        ("cluster", 100_000, ["cluster"], []),
    ]:
        for n_samples in (base_n_samples, 10 * base_n_samples):
            path = write_labeled_csv(n_samples, 4, seed=1)
            seconds, megabytes = measure_command(*command, path, *options)
            print(
                f"{title:<20}{n_samples:12,} rows {seconds:6.1f} s {megabytes:6.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
