"""Decoding of sampled video frames as upright RGB images."""

__lazy_modules__ = ["av", "PIL", "PIL.Image"]

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image

from nearkin.core.errors import Parameter, ParameterError
from nearkin.preprocessing.pretrained.extra import require_encoders_extra
from nearkin.preprocessing.pretrained.image_loading import MAX_IMAGE_PIXELS, check_pixel_count
from nearkin.preprocessing.pretrained.media_files import PathLike, check_regular_file, format_path

type PillowImage = Image.Image  # Unlike a field's annotation, an alias imports nothing.

# FFmpeg also reads playlists, which would open other files and addresses.
_CONTAINER_OPTIONS = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,asf,ogg,gif,m4v,h264,hevc",
}
_MIN_DURATION_FRACTION = 0.9  # Some headers only estimate the duration.
_DEFAULT_FRAME_RATE = 25  # FFmpeg's, for a stream with no timing.


@dataclass(frozen=True)
class Frame:
    """A decoded frame, its index among all frames, and its time in seconds after the first."""

    frame_index: int
    time: float
    image: PillowImage


def iter_frames(path: PathLike, frame_rate: float = 1.0) -> Iterator[Frame]:
    """Yield the first frame of each interval of `1 / frame_rate` seconds, decoding on demand."""
    if not 0 < frame_rate < math.inf:
        raise ParameterError(Parameter("frame_rate", frame_rate), " must be positive and finite.")
    _count_frames(path)  # A truncated file fails before its first frame is processed.
    previous_interval = None
    for frame_index, time, frame in _decode_frames(path):
        # Containers round timestamps to as little as a millisecond.
        interval = math.floor((time + 0.001) * frame_rate)
        if interval != previous_interval:
            previous_interval = interval
            yield Frame(frame_index, time, _convert_frame(frame))


def iter_frames_at(path: PathLike, times: Collection[float]) -> Iterator[tuple[float, Frame]]:
    """Yield each of `times`, in ascending order, with the first frame that is not before it."""
    pending_times = sorted(times, reverse=True)
    for frame_index, time, frame in _decode_frames(path):
        while pending_times and time + 0.0005 >= pending_times[-1]:  # To the nearest millisecond.
            yield pending_times.pop(), Frame(frame_index, time, _convert_frame(frame))
        if not pending_times:
            return


def sample_frames(path: PathLike, frame_count: int) -> Iterator[Frame]:
    """Yield the middle frames of `frame_count` equal segments, or all frames if there are fewer."""
    total_count = _count_frames(path)
    sample_count = min(frame_count, total_count)
    indices = {(2 * i + 1) * total_count // (2 * sample_count) for i in range(sample_count)}
    is_empty = True
    for frame_index, time, frame in _decode_frames(path):
        if frame_index in indices:
            is_empty = False
            yield Frame(frame_index, time, _convert_frame(frame))
    if is_empty:
        raise _make_decode_error(path, "most of its frames cannot be decoded")


def _count_frames(path: PathLike) -> int:
    """Count the frames without decoding them, and raise ValueError if the file is truncated."""
    frame_count = 0
    end_time = 0.0
    is_last_corrupt = False
    with _open_stream(path) as stream:
        declared_duration = (stream.container.duration or 0) / av.time_base
        for packet in stream.container.demux():  # The duration is that of the longest stream.
            if not packet.size:
                continue
            frame_count += packet.stream.index == stream.index and not packet.is_discard
            is_last_corrupt = packet.is_corrupt
            timestamp = packet.dts if packet.pts is None else packet.pts
            end = math.inf if timestamp is None else timestamp + (packet.duration or 0)
            end_time = max(end_time, end * float(packet.time_base))
    if is_last_corrupt or end_time < _MIN_DURATION_FRACTION * declared_duration - 1:
        raise _make_decode_error(path, "it is truncated")
    return frame_count


def _decode_frames(path: PathLike) -> Iterator[tuple[int, float, av.VideoFrame]]:
    """Yield the index and the time of each frame, and the frame."""
    with _open_stream(path) as stream:
        frame_rate = float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
        start_time = None
        for frame_index, frame in enumerate(stream.container.decode(stream)):
            time = frame_index / frame_rate if frame.time is None else frame.time
            if start_time is None:
                start_time = time
            yield frame_index, time - start_time, frame
    if start_time is None:
        raise _make_decode_error(path, "it has no frames")


@contextmanager
def _open_stream(path: PathLike) -> Iterator[av.VideoStream]:
    """Open the main video stream, and convert FFmpeg's errors to a ValueError with the path."""
    require_encoders_extra(["av", "PIL"])
    check_regular_file(path)
    try:
        # An absolute path cannot be mistaken for a URL.
        with av.open(str(Path(path).absolute()), container_options=_CONTAINER_OPTIONS) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise _make_decode_error(path, "it has no video stream in a supported codec")
            check_pixel_count(
                (stream.codec_context.width, stream.codec_context.height), format_path(path)
            )
            stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
            stream.codec_context.thread_type = "AUTO"
            yield stream
    except av.FFmpegError as error:
        if isinstance(error, PermissionError):
            raise
        raise _make_decode_error(path, error.strerror) from error


def _convert_frame(frame: av.VideoFrame) -> Image.Image:
    image = frame.to_image()
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def _make_decode_error(path: PathLike, reason: str | None) -> ValueError:
    return ValueError(
        f"{format_path(path)} is damaged or is not a video: {reason}. Replace or remove it."
    )
