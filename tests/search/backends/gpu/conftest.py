import pytest

from nearkin import config_context
from nearkin.search.backends.gpu import backend, selection


@pytest.fixture(autouse=True, scope="module")
def route_small_jobs_to_gpu():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(selection, "_is_faster", lambda *_: True)
        with config_context(device="cpu"):
            yield


@pytest.fixture
def blocks(monkeypatch):
    """The row ids of each block that is uploaded during the test, apart from the self-test's."""
    uploaded = []
    create_block = backend.RowBlock

    def record_block(metric, rows, row_ids, *arguments):
        uploaded.append(row_ids)
        return create_block(metric, rows, row_ids, *arguments)

    monkeypatch.setattr(backend, "RowBlock", record_block)
    monkeypatch.setattr(selection, "is_self_test_correct", lambda *_: True)
    return uploaded
