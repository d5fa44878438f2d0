"""Atomic replacement of a file, so that a crash or a full disk leaves the old file intact."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"
_RETAINED_ATTRIBUTE_PREFIXES = (_ACL_ATTRIBUTE, "security.selinux", "user.")


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    A symbolic link is followed, and an existing file keeps its permissions, ACL, group and owner,
    as far as the process may set them. A device or a pipe cannot be replaced, so its own path is
    yielded.
    """
    path = Path(path)
    if path.is_dir():
        raise _make_os_error(errno.EISDIR, path)
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    target_exists = target.exists()
    if target_exists and not os.access(target, os.W_OK):
        raise _make_os_error(errno.EACCES, path)
    # The suffix is retained for writers that select a format by it.
    temporary = target.with_name(f".{secrets.token_hex(8)}.{target.name[-50:]}")
    try:
        temporary.touch(0o600 if target_exists else 0o666, exist_ok=False)
        status = (target if target_exists else temporary).stat()
        attributes = _read_attributes(target) if target_exists else None
        yield temporary
        with temporary.open("r+b") as file:
            if os.name == "posix":
                _restore_access(file.fileno(), status, attributes)
            os.fsync(file.fileno())
        temporary.replace(target)
        _sync_directory(target.parent)
    except OSError as error:
        if error.errno and error.filename in (temporary, str(temporary)):
            raise _make_os_error(error.errno, path) from None
        raise
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def _read_attributes(path: Path) -> dict[str, bytes] | None:
    """Return the extended attributes to retain, or None if they cannot be read."""
    if not hasattr(os, "listxattr"):
        return None
    try:
        names = [
            name for name in os.listxattr(path) if name.startswith(_RETAINED_ATTRIBUTE_PREFIXES)
        ]
        return {name: os.getxattr(path, name) for name in names}
    except OSError:
        return None


def _restore_access(
    descriptor: int, status: os.stat_result, attributes: dict[str, bytes] | None
) -> None:
    """Give an open file the group, mode and owner of `status`, and the extended `attributes`."""
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError):  # Only root and the group's members may set it.
        os.fchown(descriptor, -1, status.st_gid)
    if os.fstat(descriptor).st_gid != status.st_gid:
        # The old group's permissions must not pass to another group.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if attributes is not None:
        with suppress(OSError):  # The file may have inherited an ACL from its directory.
            os.removexattr(descriptor, _ACL_ATTRIBUTE)
        for name, value in attributes.items():
            with suppress(OSError):
                os.setxattr(descriptor, name, value)
    os.fchmod(descriptor, mode)
    with suppress(OSError):  # Only root may set another owner.
        os.fchown(descriptor, status.st_uid, -1)


def _sync_directory(directory: Path) -> None:
    """Flush a rename to the disk, where the platform, permissions and file system allow it."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # On Windows, or in a write-only directory.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def _make_os_error(error_code: int, path: Path) -> OSError:
    return OSError(error_code, os.strerror(error_code), str(path))
