"""Validation of a command's paths, so that no output overwrites an input."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from nearkin.tables.source import Source

# The device and inode of a regular file, or the resolved path of one that does not exist yet.
type FileIdentity = tuple[int, int] | Path


def is_standard_output(path: Path | None) -> bool:
    """Return whether an output option is absent or "-"."""
    return path is None or str(path) == "-"


def check_paths(
    inputs: Iterable[Path | Source | None], outputs: Iterable[Path | None] = ()
) -> None:
    """Check a command's paths before any slow work. Items that are None are skipped.

    Raises
    ------
    OSError
        If an input does not exist.
    ValueError
        If an output has no parent directory, or is the same file as an input or another output.
    """
    roles: dict[FileIdentity | None, str] = {}
    for item in filter(None, inputs):
        source = item if isinstance(item, Source) else Source(item)
        roles[_identify_source(source)] = f"the input {source.name}"

    named_outputs = [("Standard output", _identify_stream(sys.stdout))]
    for path in filter(None, outputs):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written: name a file in an existing directory.")
        if not is_standard_output(path):
            named_outputs.append((str(path), identify_path(path)))
    for name, identity in named_outputs:
        if identity is not None and identity in roles:
            raise ValueError(f"{name} is also {roles[identity]}. Write to another file.")
        roles[identity] = "another output"


def identify_path(path: Path) -> FileIdentity | None:
    """Return what all links to a regular file share, whether or not it exists yet."""
    return _identify_file(path.stat()) if path.exists() else path.resolve()


def _identify_source(source: Source) -> FileIdentity | None:
    if source.is_standard_input:
        return _identify_stream(sys.stdin)
    return _identify_file(source.path.stat())


def _identify_stream(stream: TextIO) -> FileIdentity | None:
    try:
        return _identify_file(os.fstat(stream.fileno()))
    except OSError, ValueError:  # It has no file descriptor.
        return None


def _identify_file(status: os.stat_result) -> FileIdentity | None:
    """Return what all links to a regular file share, or None for a pipe or a device."""
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
