from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_equal

from nearkin.kernels import disk_cache
from nearkin.search import compile_deferral
from nearkin.search.collectors import create_radius_collector, read_neighborhoods
from nearkin.search.compile_deferral import (
    CYCLES_PER_MILLISECOND,
    DEFERRAL_VARIABLE,
    MAX_DEBT_MILLISECONDS,
    defer_compilation,
)
from nearkin.search.request import SearchRequest
from tests.subprocesses import run_python

MAX_DEBT_CYCLES = MAX_DEBT_MILLISECONDS * CYCLES_PER_MILLISECOND
LOOP_SCRIPT = """
import numpy as np
from nearkin import Index
from nearkin.kernels.collectors import flush_pending
from nearkin.search import compile_deferral
from tests.search.reference_search import list_built_structures

compile_deferral._deadline = np.inf
points = np.random.default_rng(0).integers(0, 30, (1000, 2)).astype(float)
results = []
for iteration in range(21):
    index = Index(points, algorithm="kd_tree", n_jobs=1)
    results.append(index.search(None, 70))
    if iteration in (0, 20):
        print(list_built_structures(index)[0].__name__, len(flush_pending.signatures))
print(all(map(np.array_equal, results[0], results[-1])))
"""


@pytest.fixture(autouse=True)
def new_installation(tmp_path, monkeypatch):
    directories = disk_cache.CacheDirectories((tmp_path,), tmp_path)
    monkeypatch.setattr(disk_cache, "find_cache_directories", lambda: directories)
    monkeypatch.setattr(compile_deferral, "_debts", Counter())
    monkeypatch.setattr(compile_deferral, "_deadline", float("inf"))
    monkeypatch.delenv(DEFERRAL_VARIABLE, raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


def test_loop_starts_with_brute_force_and_then_compiles_with_same_results():
    lines = run_python("-c", LOOP_SCRIPT).stdout.splitlines()
    assert lines == ["BruteForce 0", "KDTreeStructure 1", "True"]


def test_deferred_sort_of_radius_search_gives_same_bits(monkeypatch):
    rng = np.random.default_rng(0)
    query_indices = rng.integers(0, 9, 100)  # The tenth query has no neighbors.
    collector = create_radius_collector(SearchRequest(np.zeros((10, 1)), None, np.ones(10)), 120)
    collector.query_indices[:100] = query_indices
    collector.pairs.distances[:100] = rng.integers(0, 4, 100)
    collector.pairs.row_ids[:100] = rng.permutation(100)
    collector.neighbor_counts[:] = [*np.bincount(query_indices, minlength=10), 100]
    deferred = read_neighborhoods(collector)
    assert 0 < compile_deferral._debts["fill_csr"] < MAX_DEBT_MILLISECONDS
    monkeypatch.setenv(DEFERRAL_VARIABLE, "0")
    assert_equal(deferred, read_neighborhoods(collector))


def test_debt_accumulates_over_processes_for_each_specialization():
    decisions = []
    for _ in range(5):
        compile_deferral._debts.clear()  # As in a new process.
        decisions.append(defer_compilation("scan", 0.3 * MAX_DEBT_CYCLES))
    assert decisions == [True, True, True, False, False]
    assert defer_compilation("tree", 0.3 * MAX_DEBT_CYCLES)


@pytest.mark.parametrize("cycles", [2 * MAX_DEBT_CYCLES, float("inf")])
def test_large_job_ends_deferral_for_small_ones(cycles):
    assert not defer_compilation("scan", cycles)
    compile_deferral._debts.clear()
    assert not defer_compilation("scan", 1)


def test_debt_accumulates_without_writable_directory(monkeypatch):
    directories = disk_cache.CacheDirectories((), None)
    monkeypatch.setattr(disk_cache, "find_cache_directories", lambda: directories)
    assert [defer_compilation("scan", 0.6 * MAX_DEBT_CYCLES) for _ in range(2)] == [True, False]


def test_long_running_process_does_not_defer(monkeypatch):
    monkeypatch.setattr(compile_deferral, "_deadline", float("-inf"))
    assert not defer_compilation("scan", 1)


def test_environment_variable_disables_deferral(monkeypatch):
    monkeypatch.setenv(DEFERRAL_VARIABLE, "no")
    with pytest.raises(ValueError, match=f"{DEFERRAL_VARIABLE} must be 0 or 1, got 'no'"):
        defer_compilation("scan", 1)
    monkeypatch.setenv(DEFERRAL_VARIABLE, "0")
    assert not defer_compilation("scan", 1)
