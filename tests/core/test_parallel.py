import joblib
import pytest
from threadpoolctl import threadpool_limits

from nearkin.core.parallel import map_slices, resolve_thread_count


def test_default_thread_count_respects_every_limit(monkeypatch):
    with threadpool_limits(1):
        assert resolve_thread_count(None) == 1
        assert resolve_thread_count(3) == 3
    with joblib.parallel_config(n_jobs=1):
        assert resolve_thread_count(None) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert resolve_thread_count(None) == 1


def test_negative_n_jobs_matches_joblib():
    assert resolve_thread_count(-1) == joblib.cpu_count()
    assert resolve_thread_count(-1000) == 1


@pytest.mark.parametrize(
    ("item_count", "min_chunk_size", "max_chunk_size"),
    [(1, 1, 9), (1000, 10, 64), (7, 1, 1), (99, 100, 50)],
)
def test_slices_cover_all_items_in_order(item_count, min_chunk_size, max_chunk_size):
    chunks = map_slices(
        lambda chunk: list(range(item_count)[chunk]), item_count, 3, min_chunk_size, max_chunk_size
    )
    assert [item for chunk in chunks for item in chunk] == list(range(item_count))
    assert all(1 <= len(chunk) <= max_chunk_size for chunk in chunks)
