"""Replacement of a set of files, which either succeeds or leaves all the previous ones."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from nearkin.core.atomic import replace_atomically


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write the files whose content differs. On an exception, every file is as it was."""
    previous_contents = {path: _read_content(path) for path in contents}
    changed_paths = [path for path in contents if contents[path] != previous_contents[path]]
    try:
        # The renames run when the stack closes, after the last write that can fill the disk.
        with ExitStack() as stack:
            for path in changed_paths:
                _write_content(stack.enter_context(replace_atomically(path)), contents[path])
    except BaseException:
        for path in changed_paths:
            with suppress(OSError):  # The original exception gives the cause.
                _restore_content(path, previous_contents[path])
        raise


def _read_content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _write_content(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        if path.is_file():  # Some file systems report a full disk only when they are flushed.
            file.flush()
            os.fsync(file.fileno())


def _restore_content(path: Path, previous_content: bytes | None) -> None:
    """Undo the rename to `path`, if it ran before the failure."""
    if _read_content(path) == previous_content:
        return
    if previous_content is None:
        path.resolve().unlink()
    else:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(previous_content)
