"""The images and videos that paths name, and the meaning of a directory's subdirectories."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nearkin.core.errors import Parameter, ParameterError, warn_user
from nearkin.core.formatting import quote_value, quote_values
from nearkin.preprocessing.pretrained.media_files import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    format_path,
    is_image_path,
    is_video_path,
    scan_directory,
)

# Directory names are compared in lower case. Those of a split are in order of preference.
NORMAL_NAMES = ("good", "normal", "ok")
TRAINING_SPLIT = ("train", "training")
TEST_SPLIT = ("test", "testing", "val", "valid", "validation")
MASK_DIRECTORY = "ground_truth"
HEAT_MAP_SUFFIX = ".heatmap.png"
_SPLIT_NAMES = frozenset([*TRAINING_SPLIT, *TEST_SPLIT, MASK_DIRECTORY])


@dataclass(frozen=True)
class MediaFiles:
    """At least one image or video. `root` is a directory that contains them all."""

    root: Path
    paths: Sequence[Path]

    @property
    def name(self) -> str:
        """The root, for a message."""
        return format_path(format_stored_path(str(self.root)))

    @cached_property
    def has_videos(self) -> bool:
        return any(map(is_video_path, self.paths))

    def get_relative_path(self, path: Path) -> Path:
        """Return one of `paths` relative to `root`."""
        return Path(os.path.relpath(path, self.root))

    def list_labels(self) -> list[str] | None:
        """Return the subdirectory of `root` that has each file, or None if all are in `root`."""
        parts = [self.get_relative_path(path).parts for path in self.paths]
        labels = [format_file_name(names[0]) for names in parts if len(names) > 1]
        if 0 < len(labels) < len(parts):
            unlabeled_names = [names[0] for names in parts if len(names) == 1]
            raise ValueError(
                f"{self.name} is ambiguous: its subdirectories "
                f"({quote_values(sorted(set(labels)))}) name classes, but these files are in "
                f"none of them: {quote_values(unlabeled_names)}. Move them into a subdirectory."
            )
        return labels or None

    def select_medium(self, is_video: bool | None = None) -> MediaFiles:
        """Keep the videos or the images, by default the more numerous, and warn of the others."""
        videos = [path for path in self.paths if is_video_path(path)]
        images = [path for path in self.paths if not is_video_path(path)]
        if is_video is None:
            is_video = len(videos) > len(images)
        selected, skipped = (videos, images) if is_video else (images, videos)
        selected_name, skipped_name = ("videos", "images") if is_video else ("images", "videos")
        if not selected:
            raise ValueError(
                f"Expected {selected_name}, but got only {skipped_name}: {quote_values(skipped)}."
            )
        _warn_about_skipped(
            f"{skipped_name}, which cannot be compared with {selected_name}", skipped
        )
        return replace(self, paths=selected)


def is_media_path(path: Path) -> bool:
    """Return whether `path` is a directory, or has the suffix of an image or a video."""
    return is_image_path(path) or is_video_path(path) or path.is_dir()


def format_file_name(path: str | Path) -> str:
    """Return `path` as valid Unicode, with escapes for the bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def format_stored_path(path: str) -> str:
    """Format a model's absolute `path`, relative to the working directory if it is below that."""
    return format_file_name(path.removeprefix(f"{Path.cwd()}{os.sep}"))


def list_media(inputs: Sequence[Path], split_names: Sequence[str] = ()) -> MediaFiles:
    """List files and directories, recursively, with a warning for what is skipped.

    If the one input is a data set such as MVTec AD's, only its subdirectory with one of
    `split_names` is listed.
    """
    if split_names and len(inputs) == 1 and inputs[0].is_dir():
        inputs = [_select_split(inputs[0], split_names)]
    paths_by_location: dict[Path, Path] = {}
    for input_path in inputs:
        if not is_media_path(input_path):
            raise ValueError(
                f"{format_path(input_path)} is not a directory, an image or a video. Only those "
                "can be passed together."
            )
        for path in _list_directory(input_path) if input_path.is_dir() else [input_path]:
            paths_by_location.setdefault(_make_absolute(path), path)
    directories = [path if path.is_dir() else path.parent for path in inputs]
    root = directories[0]
    if len(set(directories)) > 1:
        root = Path(os.path.commonpath(map(_make_absolute, directories)))
    return MediaFiles(root, list(paths_by_location.values()))


def has_classes(files: MediaFiles) -> bool:
    """Return whether training `files` are in class directories, or else are all normal."""
    parent_names = {path.parent.name.lower() for path in files.paths}
    if _make_absolute(files.root).name.lower() in NORMAL_NAMES or parent_names <= set(NORMAL_NAMES):
        return False
    hint = (" To learn that every image is normal, pass ", Parameter("task", "anomaly"), ".")
    try:
        labels = set(files.list_labels() or ())
    except ValueError as error:
        raise ParameterError(str(error), *hint) from None
    if len(labels) != 1:
        return bool(labels)
    [label] = labels
    has_subdirectories = any(len(files.get_relative_path(path).parts) > 2 for path in files.paths)
    if has_subdirectories and label.lower() not in NORMAL_NAMES:
        raise ParameterError(
            f"{files.name} is ambiguous: its only subdirectory, {quote_value(label)}, has "
            f"subdirectories itself. If those are classes, pass {format_path(files.root / label)}.",
            *hint,
        )
    return False


def check_all_normal(files: MediaFiles) -> None:
    """Raise ValueError if `files` are in a directory of normal images and in others beside it."""
    labels = {files.get_relative_path(path).parent.parts[:1] for path in files.paths}
    names = sorted(name for label in labels for name in label)
    normal_names = [name for name in names if name.lower() in NORMAL_NAMES]
    if 0 < len(normal_names) < len(names):
        raise ValueError(
            f"{files.name} has the subdirectories {quote_values(names)}, but a detector learns "
            f"only normal images. Pass {format_path(files.root / normal_names[0])}."
        )


def find_mask_paths(files: MediaFiles) -> dict[Path, Path] | None:
    """Map test files to their masks in MVTec AD's layout. None if there is no mask directory."""
    directory = _make_absolute(files.root).parent / MASK_DIRECTORY
    if not directory.is_dir():
        return None
    masks_by_stem = {
        str(path.relative_to(directory).with_suffix("")): path
        for path in scan_directory(directory).paths
    }
    stems = {path: str(files.get_relative_path(path).with_suffix("")) for path in files.paths}
    return {
        path: mask_path
        for path, stem in stems.items()
        if (mask_path := masks_by_stem.get(f"{stem}_mask", masks_by_stem.get(stem)))
    }


def _make_absolute(path: Path) -> Path:
    """Unlike `resolve`, keep symbolic links, whose names are the layout that the user sees."""
    return Path(os.path.normpath(path.absolute()))


def _select_split(directory: Path, split_names: Sequence[str]) -> Path:
    """Return the subdirectory with one of `split_names` if `directory` has splits, or itself."""
    listing = scan_directory(directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    parts = [path.relative_to(directory).parts for path in listing.paths]
    names = sorted({path_parts[0] for path_parts in parts if len(path_parts) > 1})
    other_names = [name for name in names if name.lower() not in _SPLIT_NAMES]
    if not _has_splits(names):
        _check_single_data_set(directory, parts)
        return directory
    if other_names:
        raise ValueError(
            f"{format_path(directory)} is ambiguous: it has the splits of a data set, and also "
            f"{quote_values(other_names)}. Pass one of its subdirectories."
        )
    names_by_key = {name.lower(): name for name in names}
    selected_name = next(filter(None, map(names_by_key.get, split_names)), None)
    if selected_name is None:
        raise ValueError(
            f"{format_path(directory)} has the splits {quote_values(names)}, but no "
            f"{quote_value(split_names[0])}. Pass the subdirectory to use."
        )
    expected_names = {selected_name, *([MASK_DIRECTORY] if split_names == TEST_SPLIT else [])}
    if unused_names := sorted({path_parts[0] for path_parts in parts} - expected_names):
        warn_user(
            f"Reading {format_path(directory / selected_name)}, and not "
            f"{quote_values(unused_names)}."
        )
    return directory / selected_name


def _has_splits(names: Collection[str]) -> bool:
    """Return whether directories are splits. One alone, such as "train", may be a class."""
    split_count = sum(name.lower() in _SPLIT_NAMES for name in names)
    return split_count > 1 or split_count == len(names) == 1


def _check_single_data_set(directory: Path, parts: Iterable[tuple[str, ...]]) -> None:
    children_by_name: dict[str, set[str]] = {}
    for path_parts in parts:
        if len(path_parts) > 2:
            children_by_name.setdefault(path_parts[0], set()).add(path_parts[1])
    if names := [name for name, children in children_by_name.items() if _has_splits(children)]:
        raise ValueError(
            f"The subdirectories of {format_path(directory)} are data sets with their own splits: "
            f"{quote_values(names)}. Pass one, such as {format_path(directory / names[0])}."
        )


def _list_directory(directory: Path) -> list[Path]:
    all_paths, other_paths = scan_directory(directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    paths: list[Path] = []
    derived_paths: list[Path] = []
    for path in all_paths:
        is_mask = MASK_DIRECTORY in path.parts[len(directory.parts) :]
        (derived_paths if is_mask or path.name.endswith(HEAT_MAP_SUFFIX) else paths).append(path)
    _warn_about_skipped("files that are not images or videos", other_paths)
    _warn_about_skipped("masks and heat maps", derived_paths)
    if not paths:
        raise ValueError(
            f"{format_path(directory)} is a directory with no image or video. Their suffixes are "
            f"{', '.join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))}."
        )
    return paths


def _warn_about_skipped(description: str, paths: Sequence[Path]) -> None:
    if paths:
        warn_user(f"Skipped the {description}: {quote_values([path.name for path in paths])}.")
