import os
import sys
import tempfile
from pathlib import Path

import pytest

from nearkin.kernels import array_ops, disk_cache
from nearkin.kernels.disk_cache import (
    DiskCounter,
    KernelStore,
    find_cache_directories,
    remove_stale_entries,
)

KERNEL_NAME = "nearkin.kernels.array_ops.is_all_finite"
SOURCE_PATH = Path(array_ops.__file__)


@pytest.fixture(autouse=True)
def restrict_writes(tmp_path, monkeypatch):
    """A function that makes directories read-only. Permission bits would not stop root."""
    monkeypatch.setattr(disk_cache, "get_configured_cache_directory", lambda: tmp_path / "image")
    monkeypatch.setattr(disk_cache, "get_user_cache_directory", lambda: tmp_path / "user")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    create_file = tempfile.TemporaryFile

    def set_read_only(*names):
        def create_file_if_writable(dir):
            if dir.parent.name in names:
                raise PermissionError(dir)
            return create_file(dir=dir)

        monkeypatch.setattr(tempfile, "TemporaryFile", create_file_if_writable)
        find_cache_directories.cache_clear()

    find_cache_directories.cache_clear()
    yield set_read_only
    find_cache_directories.cache_clear()


def test_read_only_cache_is_read_and_new_entries_go_to_user_directory(tmp_path, restrict_writes):
    store = KernelStore(KERNEL_NAME, SOURCE_PATH)
    store.save("old", b"1")
    DiskCounter("debt").add(2)
    restrict_writes("image")
    store.save("new", b"2")
    DiskCounter("debt").add(3)
    assert [store.load(key) for key in ("old", "new", "missing")] == [b"1", b"2", None]
    assert DiskCounter("debt").read() == 5
    assert sorted(path.parents[1].name for path in tmp_path.rglob("*.nbc")) == ["image", "user"]


@pytest.mark.skipif(sys.platform == "win32", reason="Each user has a writable directory there.")
def test_temporary_directory_is_used_only_if_private(tmp_path, restrict_writes):
    private_directory = tmp_path / f"nearkin-{os.geteuid()}"
    restrict_writes("image", "user")
    assert find_cache_directories().writable.parent == private_directory
    private_directory.chmod(0o777)
    restrict_writes("image", "user")
    assert [path.parent.name for path in find_cache_directories().readable] == ["image", "user"]
    store = KernelStore(KERNEL_NAME, SOURCE_PATH)
    store.save("key", b"1")
    assert store.load("key") is None


def test_only_stale_entries_are_removed(monkeypatch):
    directory = find_cache_directories().writable
    with monkeypatch.context() as patch:
        patch.setattr(disk_cache, "COMPILER_VERSION", "numba 0.1")
        KernelStore("nearkin.kernels.array_ops.add_matrix_product", SOURCE_PATH).save("key", b"")
        DiskCounter("debt").add(1)
    KernelStore("nearkin.kernels.deleted.scale", SOURCE_PATH).save("key", b"")
    (directory / "scan.scan_tiles-23.py315.1234.nbc").touch()
    stale_paths = set(directory.iterdir())
    KernelStore(KERNEL_NAME, SOURCE_PATH).save("key", b"")
    DiskCounter("debt").add(1)
    (directory / "jit.cpython-315.pyc").touch()
    expected = set(directory.iterdir()) - stale_paths
    assert remove_stale_entries(directory) == 4
    assert set(directory.iterdir()) == expected
    assert len(expected) == 3
