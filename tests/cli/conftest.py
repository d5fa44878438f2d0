import io
import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin
from nearkin.cli import main


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    def parse_csv(self):
        assert self.exit_code == 0, self.stderr
        return pl.read_csv(io.StringIO(self.stdout), infer_schema=False)

    def parse_json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    def get_error(self):
        assert self.exit_code != 0
        return self.stderr


@dataclass(frozen=True)
class TrainTestSplit:
    train: pl.DataFrame
    test: pl.DataFrame


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """A function that runs a command line in this process."""

    def run_command(command_line, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def start_cli():
    """A function that starts a command line in a subprocess, with pipes by default."""
    source_directory = Path(nearkin.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": str(source_directory), "TERM": "xterm"}
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)

    def start_process(command_line, python_arguments=("-m", "nearkin"), **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        arguments = [sys.executable, *python_arguments, *shlex.split(command_line)]
        return subprocess.Popen(arguments, env=environment, preexec_fn=restore_sigint, **streams)

    return start_process


@pytest.fixture
def houses(tmp_path):
    """Writes train.csv and test.csv. Price depends on area and town, and category on area."""
    rng = np.random.default_rng(0)
    area = np.r_[rng.uniform(20, 60, 100), rng.uniform(100, 160, 100)].round(1)
    rng.shuffle(area)
    town = rng.choice(["Oslo", "Rome"], 200)
    frame = pl.DataFrame(
        {
            "id": [f"h{index}" for index in range(200)],
            "area": area,
            "town": town,
            "price": (area * np.where(town == "Oslo", 3, 2) + rng.normal(0, 2, 200)).round(2),
            # These labels look like a number and like a missing value.
            "category": np.where(area < 80, "007", "NA"),
        }
    )
    split = TrainTestSplit(frame[:160], frame[160:])
    split.train.write_csv(tmp_path / "train.csv")
    split.test.write_csv(tmp_path / "test.csv")
    return split


@pytest.fixture
def saved_classifier(run_cli, houses):
    """Writes the file "model", a 1-NN classifier of the houses' category."""
    assert run_cli("fit train.csv --target category --k 1 -o model").exit_code == 0


@pytest.fixture
def saved_estimator():
    """Writes the file "model" with `nearkin.save`: a classifier of "x" with integer classes."""
    estimator = nearkin.KNeighborsClassifier(1).fit(pl.DataFrame({"x": [0.0, 9.0]}), [5, 7])
    nearkin.save(estimator, "model")


@pytest.fixture(params=[["a", "b", "y"], ["y", "a", "b"], ["a", "y", "b"]], ids=",".join)
def saved_array_estimator(request):
    """Writes "model", fitted without column names, and table.csv, with "y" at each position."""
    estimator = nearkin.KNeighborsClassifier(1).fit([[0, 9], [9, 0]], ["ant", "bee"])
    nearkin.save(estimator, "model")
    frame = pl.DataFrame({"a": [1, 8, 7], "b": [8, 1, 2], "y": ["ant", "bee", "ant"]})
    frame[request.param].write_csv("table.csv")
