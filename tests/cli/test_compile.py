import json
from pathlib import Path

from nearkin.kernels.disk_cache import CacheDirectories
from tests.subprocesses import run_python

SINGLE_JOB_SCRIPT = """
from functools import partial
import nearkin, nearkin.cli, nearkin.tasks.compile
nearkin.tasks.compile.list_jobs = lambda: [partial(nearkin.Index, [[0.0]])]
nearkin.cli.main(["compile", "--json"])
"""


def test_compile_adds_missing_entries_and_removes_stale_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    summary = json.loads(run_python("-c", SINGLE_JOB_SCRIPT).stdout)
    directory = Path(summary["directory"])
    entries = list(directory.iterdir())
    assert directory.parent == tmp_path
    assert summary["compiled"] == summary["kernels"] == len(entries) > 0
    (directory / "scan.scan_tiles-23.py315.1234.nbc").touch()
    summary = json.loads(run_python("-c", SINGLE_JOB_SCRIPT).stdout)
    assert (summary["compiled"], summary["removed"]) == (0, 1)
    assert list(directory.iterdir()) == entries


def test_compile_reports_that_no_directory_is_writable(run_cli, monkeypatch):
    directories = CacheDirectories((Path("image"),), None)
    monkeypatch.setattr("nearkin.tasks.compile.find_cache_directories", lambda: directories)
    assert "writable: image. Set NUMBA_CACHE_DIR" in run_cli("compile").get_error()
