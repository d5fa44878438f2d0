"""Fixtures that compile exported models for the host, with sanitizers."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from benchmarks.devices import STRICT_FLAGS, run_command
from nearkin import export_c
from nearkin.export import Export

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"
SANITIZER_FLAGS = [
    "-fsanitize=address,undefined,float-cast-overflow,float-divide-by-zero",
    "-fno-sanitize-recover=all",
]


@dataclass(frozen=True)
class HostPredictions:
    export: Export
    statuses: np.ndarray  # For a classifier, the class indices.
    values: np.ndarray  # Probabilities or scores.


@pytest.fixture
def compile_c(tmp_path):
    """Link the C files in `tmp_path` with other sources, and return the executable's path."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")

    def compile_c(*sources, flags=()):
        paths = [*(PROGRAM_DIRECTORY / source for source in sources), *tmp_path.glob("*.c")]
        executable = tmp_path / "program"
        all_flags = [*STRICT_FLAGS, *SANITIZER_FLAGS, *flags, f"-I{tmp_path}"]
        run_command(["gcc", *all_flags, *paths, "-lm", "-o", executable])
        return executable

    return compile_c


@pytest.fixture
def predict_in_c(tmp_path, compile_c):
    """Export a model, and return the compiled code's predictions for `queries`."""

    def predict_in_c(model, queries, flags=(), **options):
        export = export_c(model, tmp_path, verbose=False, **options)
        if options.get("samples") == "file":
            flags = [*flags, "-DUSE_SAMPLE_FILE"]
        process = subprocess.run(
            [compile_c("predict.c", flags=flags)],
            input=np.asarray(queries, np.float32).tobytes(),
            stdout=subprocess.PIPE,
            cwd=tmp_path,
            check=True,
        )
        output = np.frombuffer(process.stdout, np.float32).reshape(len(queries), -1)
        return HostPredictions(export, output[:, 0].astype(int), output[:, 1:])

    return predict_in_c


@pytest.fixture
def measure_array_bytes(tmp_path, compile_c):
    """Return the size of the exported constant arrays in the compiled object file."""

    def measure_array_bytes():
        object_path = tmp_path / "model.o"
        run_command(["gcc", *STRICT_FLAGS, "-c", tmp_path / "model.c", "-o", object_path])
        symbols = [line.split() for line in run_command(["nm", "-S", object_path]).splitlines()]
        return sum(int(symbol[1], 16) for symbol in symbols if symbol[-2] in "rRdD")

    return measure_array_bytes


@pytest.fixture
def make_blobs():
    """Return X, y and queries. The features differ in scale, and are exact in float32."""

    def make_blobs(n_features=5, n_samples=300):
        rng = np.random.default_rng(n_features)
        class_indices = rng.integers(3, size=2 * n_samples)
        noise = rng.normal(size=(2 * n_samples, n_features))
        centers = rng.normal(size=(3, n_features))
        scales = rng.uniform(0.5, 3, n_features)
        rows = ((noise + centers[class_indices]) * scales + 2).astype(np.float32).astype(float)
        y = np.array(["ant", "bee", "cat"])[class_indices[:n_samples]]
        return rows[:n_samples], y, rows[n_samples:]

    return make_blobs
