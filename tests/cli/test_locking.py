import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nearkin.cli import locking
from nearkin.core.atomic import replace_atomically


def raise_not_implemented(descriptor):
    raise OSError(errno.ENOSYS, "not implemented")


@pytest.mark.parametrize("has_native_locks", [True, False])
def test_concurrent_replacements_lose_no_update(monkeypatch, has_native_locks):
    if not has_native_locks:
        monkeypatch.setattr(locking, "lock_descriptor", raise_not_implemented)
    path = Path("counter")
    path.write_text("0")

    def increment_counter(_):
        with locking.lock_model_file(path), replace_atomically(path) as temporary:
            temporary.write_text(str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(40)))
    assert path.read_text() == "40"
