"""Listing of the image and video files in a directory. It needs no optional library."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.core.errors import warn_user
from nearkin.core.formatting import escape_text, quote_values

type PathLike = str | os.PathLike[str]

# By Pillow's name. Its other formats are rare, and EPS would run an external program.
SUFFIXES_BY_IMAGE_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
}
IMAGE_SUFFIXES = frozenset().union(*SUFFIXES_BY_IMAGE_FORMAT.values())
VIDEO_SUFFIXES = frozenset(
    [".3gp", ".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"]
)
_SYSTEM_NAMES = frozenset(["thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir"])


class FileListing(NamedTuple):
    """The files with a requested suffix, and the other files that are not hidden."""

    paths: list[Path]
    skipped_paths: list[Path]


def is_image_path(path: PathLike) -> bool:
    """Return whether `path` has the suffix of an image, in any case."""
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def is_video_path(path: PathLike) -> bool:
    """Return whether `path` has the suffix of a video, in any case."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def is_hidden_name(name: str) -> bool:
    """Return whether a file or directory is hidden, or is an operating system's metadata."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def format_path(path: PathLike) -> str:
    """Return `path` for a message."""
    return escape_text(os.fspath(path))


def check_regular_file(path: PathLike) -> None:
    """Raise OSError unless `path` is a regular file. Reading a pipe could block forever."""
    if not Path(path).is_file():
        Path(path).stat()
        raise OSError(
            f"{format_path(path)} is not a regular file. Pass one directory, or a list of files."
        )


def scan_directory(directory: PathLike, suffixes: Collection[str] = IMAGE_SUFFIXES) -> FileListing:
    """List `directory` and its subdirectories in order of path, without hidden entries."""
    listing = FileListing([], [])
    for path in _walk_directory(Path(directory), frozenset()):
        (listing.paths if path.suffix.lower() in suffixes else listing.skipped_paths).append(path)
    return listing


def list_files(directory: PathLike, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the `paths` of `scan_directory`, and warn of the others. There must be one."""
    paths, skipped_paths = scan_directory(directory, suffixes)
    if not paths:
        raise ValueError(
            f"{format_path(directory)} has no file with a supported suffix: "
            f"{', '.join(sorted(suffixes))}."
        )
    if skipped_paths:
        names = quote_values([path.relative_to(directory) for path in skipped_paths])
        warn_user(f"Skipped the files in {format_path(directory)} with another suffix: {names}.")
    return paths


def list_inputs(X: Any, suffixes: Collection[str]) -> list[Any]:
    """Return the items of a directory, a file, an iterable, or a table with one column."""
    if isinstance(X, str | os.PathLike):
        return list_files(X, suffixes) if Path(X).is_dir() else [X]
    if len(getattr(X, "shape", ())) == 2:
        if X.shape[1] != 1:
            raise ValueError(f"A table of paths must have 1 column, got {X.shape[1]}.")
        X = np.asarray(X)[:, 0]
    if isinstance(X, bytes | dict) or not isinstance(X, Iterable):
        raise TypeError(f"X must be a directory, a path or a list, got {type(X).__name__}.")
    items = list(X)
    if not items:
        raise ValueError("X must have at least 1 item, got 0.")
    return items


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the files below `directory`. A symbolic link is followed, except to an ancestor."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return
    for name in sorted(path.name for path in directory.iterdir()):
        if is_hidden_name(name):
            continue
        if (path := directory / name).is_dir():
            yield from _walk_directory(path, ancestors | {resolved})
        else:
            yield path
