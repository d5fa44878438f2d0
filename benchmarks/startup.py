"""Whole processes that run one small job, with an empty kernel cache and then once more.

`python -m benchmarks.startup [JOB ...]` prints both times and their ratio, and checks that the two
runs print the same results.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_digits, load_wine

from benchmarks.timing import time_call

PREAMBLE = """
import hashlib, numpy as np, nearkin as nk
lazy import polars as pl
X, y = np.load("X.npy"), np.load("y.npy")
few = np.random.default_rng(0).standard_normal((100, 5))
"""
EXPRESSIONS = {
    "Index": "nk.Index(X).search(X, 5).distances",
    "KDTree": "nk.KDTree(X).query(X, 5)[0]",
    "KNeighborsClassifier": "nk.KNeighborsClassifier().fit(X, y).predict(X)",
    "KNeighborsRegressor": "nk.KNeighborsRegressor().fit(X, y).predict(X)",
    "KNeighborsClassifierCV": "nk.KNeighborsClassifierCV().fit(X, y).predict(X)",
    "RadiusNeighborsClassifier": "nk.RadiusNeighborsClassifier(25).fit(X, y).predict(X)",
    "CondensedClassifier": "nk.CondensedClassifier().fit(X, y).predict(X)",
    "LocalOutlierFactor": "nk.LocalOutlierFactor().fit(X).negative_outlier_factor_",
    "DBSCAN": "nk.DBSCAN(20).fit_predict(X)",
    "KNNN": "nk.KNNN().fit(few).score_samples(few)",
    "KNNNClassifier": "nk.KNNNClassifier().fit(few, y[:100] % 2).predict(few)",
    "AnomalyDetector": "nk.AnomalyDetector().fit(X).score_samples(X)",
    "AutoClassifier": "nk.AutoClassifier().fit(X, y).predict_proba(X)",
    "AutoRegressor": "nk.AutoRegressor().fit(X[:400], y[:400]).predict(X)",
    "NCA": "nk.NeighborhoodComponentsAnalysis(2, random_state=0).fit_transform(X[:400], y[:400])",
    "ProtoNNClassifier": "nk.ProtoNNClassifier().fit(X[:400], y[:400]).predict_proba(X)",
    "Recommender": "nk.Recommender().fit(pl.read_csv('pairs.csv')).recommend(1).scores",
}
COMMANDS = {
    "fit": "fit wine.csv --target cultivar -o out.nearkin",
    "fit-detector": "fit wine.csv --ignore cultivar -o out.nearkin",
    "predict": "predict wine.nearkin wine.csv",
    "evaluate": "evaluate wine.nearkin wine.csv",
    "outliers": "outliers wine.csv",
    "neighbors": "neighbors wine.csv",
    "cluster": "cluster wine.csv",
    "recommend": "recommend pairs.csv --user user --item item",
}
JOBS = {
    **{
        name: ["-c", f"{PREAMBLE}print(hashlib.sha256(np.array({code}).tobytes()).hexdigest())"]
        for name, code in EXPRESSIONS.items()
    },
    **{name: ["-m", "nearkin", *command.split()] for name, command in COMMANDS.items()},
    "demo": [str(Path(__file__).parents[1] / "examples" / "demo.py")],
}


def write_inputs(directory: Path) -> None:
    """Write scikit-learn's digits and wines, random interactions, and a model of the wines."""
    X, y = load_digits(return_X_y=True)
    np.save(directory / "X.npy", X)
    np.save(directory / "y.npy", y)
    pairs = np.random.default_rng(0).integers(0, 100, (2000, 2))
    pl.DataFrame(pairs, ["user", "item"]).write_csv(directory / "pairs.csv")
    wine = load_wine()
    wines = pl.DataFrame(wine.data, wine.feature_names, orient="row")
    wines.with_columns(cultivar=wine.target_names[wine.target]).write_csv(directory / "wine.csv")
    run_job("fit", directory, os.environ.get("NUMBA_CACHE_DIR", ""))
    (directory / "out.nearkin").rename(directory / "wine.nearkin")


def run_job(name: str, working_directory: Path, cache_directory: str) -> bytes:
    """Run a job in a new process, and return its standard output."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory, "NEARKIN_DEFER_COMPILATION": ""}
    command = [sys.executable, *JOBS[name]]
    process = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True)
    if process.returncode:
        raise RuntimeError(f"The job {name} failed:\n{process.stderr.decode()}")
    return process.stdout


def main() -> None:
    print("| Job | Empty cache, s | Second run, s | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        for name in sys.argv[1:] or JOBS:
            run = partial(run_job, name, Path(directory), tempfile.mkdtemp(dir=directory))
            first_seconds, first_output = time_call(run)
            second_seconds, second_output = time_call(run)
            if first_output != second_output:
                raise RuntimeError(f"The two runs of {name} printed different results.")
            ratio = first_seconds / second_seconds
            print(f"| {name} | {first_seconds:.1f} | {second_seconds:.1f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
