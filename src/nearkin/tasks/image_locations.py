"""The images in a set of files: each image file, and the sampled frames of each video."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nearkin.core.errors import Parameter, ParameterError
from nearkin.preprocessing.pretrained.image_loading import ImageLike
from nearkin.preprocessing.pretrained.media_files import is_video_path
from nearkin.preprocessing.pretrained.video_loading import iter_frames, iter_frames_at
from nearkin.tasks.media_layout import MediaFiles

DEFAULT_FRAME_RATE = 1.0
FRAME_SEPARATOR = "#t="  # Between a video's path and a frame's time, as in a media fragment URI.


@dataclass(frozen=True)
class ImageLocation:
    """An image file, or a frame of a video file."""

    path: Path
    frame_index: int | None = None
    time: float | None = None

    def __str__(self) -> str:
        return os.fspath(self.path) + (
            "" if self.time is None else f"{FRAME_SEPARATOR}{self.time:.3f}"
        )

    @classmethod
    def from_stored_path(cls, stored_path: str) -> ImageLocation:
        """Parse an item of a detector's `image_paths_`."""
        video_path, _, time = stored_path.rpartition(FRAME_SEPARATOR)
        if is_video_path(video_path) and time.replace(".", "", 1).isdecimal():
            return cls(Path(video_path), time=float(time))
        return cls(Path(stored_path))


def iter_images(
    files: MediaFiles, frame_rate: float | None = None
) -> Iterator[tuple[ImageLocation, ImageLike]]:
    """Yield each image's path, and `frame_rate` decoded frames for each second of each video."""
    if frame_rate is not None and not files.has_videos:
        raise ParameterError(Parameter("frame_rate"), " applies only to videos. Omit it.")
    for path in files.paths:
        if not is_video_path(path):
            yield ImageLocation(path), path
            continue
        for frame in iter_frames(path, frame_rate or DEFAULT_FRAME_RATE):
            yield ImageLocation(path, frame.frame_index, frame.time), frame.image


def iter_located_images(
    locations: Iterable[ImageLocation],
) -> Iterator[tuple[ImageLocation, ImageLike]]:
    """Yield each location with its path or decoded frame, in the order that reads a video once."""
    frames_by_path: dict[Path, dict[float, list[ImageLocation]]] = {}
    for location in locations:
        if location.time is None:
            yield location, location.path
        else:
            frames_by_path.setdefault(location.path, {}).setdefault(location.time, []).append(
                location
            )
    for path, locations_by_time in frames_by_path.items():
        for time, frame in iter_frames_at(path, locations_by_time):
            yield from ((location, frame.image) for location in locations_by_time[time])
