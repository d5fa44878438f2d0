import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nearkin

SEARCH_SCRIPT = """
import nearkin
from nearkin.kernels.brute_force import search_brute_force

result = nearkin.Index([[3.0]], "chebyshev").search([[1.0]], 1)
print(result.distances.item(), sum(search_brute_force.stats.cache_hits.values()))
"""
ESTIMATOR_CALLEE = """
from nearkin.kernels.jit import inline

@inline
def get_factor():
    return 2
"""
ESTIMATOR_KERNEL = """
from nearkin.estimators.toy.callee import get_factor
from nearkin.kernels.jit import kernel

@kernel
def scale_value(value):
    return get_factor() * value
"""
ESTIMATOR_SCRIPT = """
from nearkin.estimators.toy.kernels import scale_value

print(scale_value(1), sum(scale_value.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    """A copy of nearkin that a test may edit."""
    source = Path(nearkin.__file__).parent
    return shutil.copytree(source, tmp_path / "nearkin", ignore=shutil.ignore_patterns("__py*"))


def run_script(package, script):
    """Run `script` in a new process, and return its result and its number of cache hits."""
    environment = os.environ | {
        "PYTHONPATH": str(package.parent),
        "NUMBA_CACHE_DIR": str(package.parent / "cache"),
    }
    return subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    ).split()


def replace_text(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def test_cache_serves_later_process_until_callee_is_edited(package):
    assert run_script(package, SEARCH_SCRIPT) == ["2.0", "0"]
    assert run_script(package, SEARCH_SCRIPT) == ["2.0", "1"]
    replace_text(package / "kernels" / "distance.py", "return absolute(", "return 7 * absolute(")
    assert run_script(package, SEARCH_SCRIPT) == ["14.0", "0"]


def test_estimator_kernel_is_invalidated_only_by_its_imports(package):
    directory = package / "estimators" / "toy"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "callee.py").write_text(ESTIMATOR_CALLEE)
    (directory / "kernels.py").write_text(ESTIMATOR_KERNEL)
    assert run_script(package, ESTIMATOR_SCRIPT) == ["2", "0"]
    (directory / "unrelated.py").write_text("VALUE = 1")
    replace_text(package / "kernels" / "distance.py", "return absolute(", "return 7 * absolute(")
    assert run_script(package, ESTIMATOR_SCRIPT) == ["2", "1"]
    replace_text(directory / "callee.py", "return 2", "return 30")
    assert run_script(package, ESTIMATOR_SCRIPT) == ["30", "0"]
    assert len(list((package.parent / "cache").rglob("*.nbc"))) == 1


def test_damaged_cache_file_is_replaced(package):
    directory = package / "estimators" / "toy"
    directory.mkdir()
    (directory / "callee.py").write_text(ESTIMATOR_CALLEE)
    (directory / "kernels.py").write_text(ESTIMATOR_KERNEL)
    run_script(package, ESTIMATOR_SCRIPT)
    (path,) = (package.parent / "cache").rglob("*.nbc")
    content = path.read_bytes()
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 1
    for damaged_content in (content[: len(content) // 2], flipped):
        path.write_bytes(damaged_content)
        assert run_script(package, ESTIMATOR_SCRIPT) == ["2", "0"]
    assert run_script(package, ESTIMATOR_SCRIPT) == ["2", "1"]
