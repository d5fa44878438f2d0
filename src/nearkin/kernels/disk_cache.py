"""The files of the kernel cache: their directories, their names and their removal.

An entry is named `<module>.<kernel>-<interpreter>-<build hash>-<key hash>.nbc`. The build hash
covers the source that the kernel can call and the compiler's version, and the key covers the
argument types and the CPU. There is no index file, so concurrent processes need no lock. A file
starts with a checksum. A truncated or corrupt file is a cache miss, and is replaced.
"""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nearkin.kernels.numba_compat import (
    COMPILER_VERSION,
    get_configured_cache_directory,
    get_user_cache_directory,
)
from nearkin.kernels.source_hash import PACKAGE_DIRECTORY, hash_dependencies

_CHECKSUM_SIZE = 32
_ENTRY_PATTERN = re.compile(r"(?P<module>[\w.]+)\.\w+-(?P<tag>.+)-(?P<build>\w{16})-\w{16}\.nbc")
# Every search kernel is recompiled when this file's imports change, so counters then start again.
_COUNTER_SOURCE = PACKAGE_DIRECTORY / "kernels" / "brute_force.py"


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    """Hash a cache file's payload with its name, so that no other kernel's payload matches."""
    return hashlib.sha256(file_name.encode() + payload).digest()


def _compute_build_hash(source_path: Path) -> str:
    return _hash_text(COMPILER_VERSION + hash_dependencies(source_path))


def _ensure_writable(directory: Path) -> bool:
    """Create `directory` if it is missing, and return whether files can be created in it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


def _list_candidate_directories() -> Iterator[Path]:
    """Yield the cache directories in order of preference. Each belongs to one installation."""
    name = f"nearkin_{_hash_text(str(PACKAGE_DIRECTORY.resolve()))}"
    configured = get_configured_cache_directory()
    yield configured / name if configured else PACKAGE_DIRECTORY / "kernels" / "__pycache__"
    if (user_directory := get_user_cache_directory()).is_absolute():
        yield user_directory / name
    # A container's user may have no home. Entries are code, so no other user may write here.
    if sys.platform != "win32":
        with suppress(OSError):
            private_directory = Path(tempfile.gettempdir(), f"nearkin-{os.geteuid()}")
            private_directory.mkdir(mode=0o700, exist_ok=True)
            status = private_directory.lstat()
            if status.st_uid == os.geteuid() and not status.st_mode & 0o077:
                yield private_directory / name


@dataclass(frozen=True)
class CacheDirectories:
    """The directories that entries are read from, and the one that new entries are written to."""

    readable: tuple[Path, ...]
    writable: Path | None


@cache
def find_cache_directories() -> CacheDirectories:
    """Return the candidate directories up to the first one that is writable."""
    readable = []
    for directory in _list_candidate_directories():
        readable.append(directory)
        if _ensure_writable(directory):
            return CacheDirectories(tuple(readable), directory)
    return CacheDirectories(tuple(readable), None)


class KernelStore:
    """The cache entries of one kernel, one for each key."""

    def __init__(self, kernel_name: str, source_path: Path) -> None:
        self._kernel_prefix = f"{kernel_name}-{sys.implementation.cache_tag}-"
        # Hashed on import: the files may be edited before the kernel's first call.
        self._build_prefix = f"{self._kernel_prefix}{_compute_build_hash(source_path)}-"

    def _get_file_name(self, key: str) -> str:
        return f"{self._build_prefix}{_hash_text(key)}.nbc"

    def load(self, key: str) -> bytes | None:
        """Return the payload that was saved for `key`, or None."""
        file_name = self._get_file_name(key)
        for directory in find_cache_directories().readable:
            with suppress(OSError):
                content = (directory / file_name).read_bytes()
                payload = content[_CHECKSUM_SIZE:]
                if content[:_CHECKSUM_SIZE] == _compute_checksum(file_name, payload):
                    return payload
        return None

    def save(self, key: str, payload: bytes) -> None:
        """Save `payload` for `key`, and remove the entries of other builds of the kernel."""
        if (directory := find_cache_directories().writable) is None:
            return
        file_name = self._get_file_name(key)
        temporary_path = directory / f"{file_name}.{os.urandom(4).hex()}.tmp"
        with suppress(OSError):  # A full disk only costs a recompilation.
            try:
                temporary_path.write_bytes(_compute_checksum(file_name, payload) + payload)
                temporary_path.replace(directory / file_name)
            finally:
                temporary_path.unlink(missing_ok=True)
            for path in directory.glob(f"{self._kernel_prefix}*"):
                if not path.name.startswith(self._build_prefix):
                    path.unlink(missing_ok=True)


class DiskCounter:
    """A small number that lasts as long as the cache. It is a file's size, so it needs no lock."""

    def __init__(self, name: str) -> None:
        self._file_name = f"{name}-{_compute_build_hash(_COUNTER_SOURCE)}.count"

    def read(self) -> int:
        """Return the sum of all that was added, by any process."""
        total = 0
        for directory in find_cache_directories().readable:
            with suppress(OSError):
                total += (directory / self._file_name).stat().st_size
        return total

    def add(self, amount: int) -> None:
        """Add `amount`, if any cache directory is writable."""
        if directory := find_cache_directories().writable:
            with suppress(OSError), (directory / self._file_name).open("ab") as file:
                file.write(bytes(amount))


def _is_stale(file_name: str) -> bool:
    """Return whether this installation can no longer load the file. Bytecode is never stale."""
    if file_name.endswith(".count"):
        return _compute_build_hash(_COUNTER_SOURCE) not in file_name
    if not (match := _ENTRY_PATTERN.fullmatch(file_name)):
        return ".nbc" in file_name  # An earlier release's entry, or an interrupted write.
    source_path = PACKAGE_DIRECTORY.parent.joinpath(*match["module"].split(".")).with_suffix(".py")
    return not (
        match["tag"] == sys.implementation.cache_tag
        and source_path.is_file()
        and match["build"] == _compute_build_hash(source_path)
    )


def remove_stale_entries(directory: Path) -> int:
    """Remove the entries of other versions of nearkin, Numba or Python, and return their count."""
    stale_paths = [path for path in directory.iterdir() if _is_stale(path.name)]
    for path in stale_paths:
        path.unlink(missing_ok=True)
    return len(stale_paths)
