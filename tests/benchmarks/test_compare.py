"""`python -m benchmarks.compare`, with a stub package as the baseline."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from benchmarks.compare_worker import hash_result

REPOSITORY_ROOT = Path(__file__).parents[2]
# A baseline that returns at once, with incorrect results, and has no `Index`.
STUB_PACKAGE = """
import numpy as np

RESULT = np.zeros((1, 1)), np.zeros((1, 1), int)

class NearestNeighbors:
    def __init__(self, **params): pass
    def fit(self, X): return self
    def kneighbors(self, X, k): return RESULT
"""


def run_compare(baseline_directory, *arguments):
    command = [sys.executable, "-m", "benchmarks.compare", baseline_directory, *arguments]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.fixture
def stub_directory(tmp_path):
    (tmp_path / "nearkin").mkdir()
    (tmp_path / "nearkin/__init__.py").write_text(STUB_PACKAGE)
    (tmp_path / "nearkin/__main__.py").write_text("raise SystemExit('stub command line')")
    return tmp_path


def test_compare_reports_slower_different_skipped_and_failed_cases(stub_directory):
    groups = ["command_line", "prebuilt_index", "sklearn_estimators"]
    pattern = "--help|^kneighbors, 150 x 4|single query, 1,000 x 32"
    process = run_compare(stub_directory, *groups, f"--only={pattern}", "--budget", "0.05")
    assert process.returncode == 1
    assert "1 compared, 1 skipped, 1 failed, 1 with different results, 1 over 5%" in process.stdout
    assert "SLOWER     sklearn_estimators: kneighbors, 150 x 4" in process.stdout
    assert "stub command line" in process.stderr  # The baseline's subprocess used the baseline.


def test_compare_accepts_identical_source_tree():
    options = ["--only", "^kneighbors, 150 x 4", "--budget", "0.05", "--threshold", "10000"]
    process = run_compare(REPOSITORY_ROOT / "src", "sklearn_estimators", *options)
    assert process.returncode == 0, process.stderr
    assert " equal\n" in process.stdout


def test_compare_skips_case_over_max_seconds():
    options = ["--only=--help", "--max-seconds", "0"]
    process = run_compare(REPOSITORY_ROOT / "src", "command_line", *options)
    assert process.returncode == 0, process.stderr
    assert "0 compared, 1 skipped" in process.stdout


def test_compare_rejects_directory_without_package(tmp_path):
    process = run_compare(tmp_path)
    assert process.returncode == 2
    assert "has no nearkin/__init__.py" in process.stderr


@pytest.mark.parametrize(
    "wrap_array",
    [
        np.copy,
        np.ndarray.tobytes,
        lambda array: array.astype(str).astype(object),
        lambda array: np.array([array, array[:1]], dtype=object),
        lambda array: [(object(), array)],
        lambda array: sparse.csr_array(array[None]),
        pl.DataFrame,
    ],
)
def test_hash_result_depends_only_on_array_values(wrap_array):
    expected = hash_result(wrap_array(np.array([1.0, 2.0])))
    assert hash_result(wrap_array(np.array([1.0, 2.0]))) == expected
    assert hash_result(wrap_array(np.array([1.0, np.nextafter(2, 3)]))) != expected


def test_hash_result_returns_none_without_arrays():
    assert hash_result([object(), "text"]) is None
