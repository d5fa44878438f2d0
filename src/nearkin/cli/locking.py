"""An exclusive lock on a model file, for the duration of a read-modify-write."""

__lazy_modules__ = ["filelock"]

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, lock_descriptor


@contextmanager
def lock_model_file(path: Path) -> Iterator[None]:
    """Wait for the lock on `path`. The block may replace the file once, as its last step.

    The file itself is locked, so that every user who may write it may also lock it. Where that is
    impossible, as on Windows, the lock is on a sibling file.
    """
    while os.name == "posix":
        with path.open("r+b", buffering=0) as file:  # NFS locks only a file that is writable.
            if not _acquire_advisory_lock(file.fileno(), path):
                break
            # Otherwise the previous holder has replaced the file, and the new one must be locked.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return
    resolved_path = path.resolve()
    with FileLock(resolved_path.with_name(f".{resolved_path.name}.lock")):
        yield


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file is written or replaced."""
    # Opening the file makes NFS revalidate its cached attributes.
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _acquire_advisory_lock(descriptor: int, path: Path) -> bool:
    """Return False if the file system has no locks, or if they block reads, as those of SMB do."""
    try:
        lock_descriptor(descriptor)
        with path.open("rb", buffering=0) as file:
            file.read(1)
    except OSError:
        return False
    return True
