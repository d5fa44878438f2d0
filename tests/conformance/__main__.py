"""Run the installed scikit-learn's tests against nearkin's classes: `python -m tests.conformance`.

Arguments are passed to pytest. The run fails if a case that `differences.py` does not list fails,
or if a listed case passes.
"""

import os
import sys
from pathlib import Path

import pytest
import sklearn

SKLEARN_DIRECTORY = Path(sklearn.__file__).parent
ESTIMATOR_SUITES = ["neighbors", "graph", "lof", "nca", "neighbors_pipeline"]
TREE_SUITES = ["neighbors_tree", "kd_tree", "ball_tree"]
TEST_PATHS = [
    *(
        SKLEARN_DIRECTORY / "neighbors" / "tests" / f"test_{suite}.py"
        for suite in ESTIMATOR_SUITES + TREE_SUITES
    ),
    SKLEARN_DIRECTORY / "cluster" / "tests" / "test_dbscan.py",
]

if __name__ == "__main__":
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    configuration = ["-c", os.devnull, f"--rootdir={SKLEARN_DIRECTORY}"]
    reporting = ["-q", "--disable-warnings", "--tb=short"]
    plugins = ["-p", "no:cacheprovider", "-p", "tests.conformance.plugin"]
    paths = map(str, TEST_PATHS)
    sys.exit(pytest.main([*configuration, *reporting, *plugins, *paths, *sys.argv[1:]]))
