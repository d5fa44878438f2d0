"""Small JPEG copies of images, frames and clips, for a page to embed."""

__lazy_modules__ = ["PIL", "PIL.Image"]

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from PIL import Image

from nearkin.core.formatting import escape_text
from nearkin.preprocessing.pretrained.image_loading import load_image
from nearkin.preprocessing.pretrained.media_files import is_video_path
from nearkin.preprocessing.pretrained.video_loading import sample_frames
from nearkin.report.sections import Thumbnail
from nearkin.tasks.image_locations import ImageLocation, iter_located_images
from nearkin.tasks.media_layout import format_file_name

MAX_GALLERY_ROWS = 12
THUMBNAIL_PIXELS = 224
JPEG_QUALITY = 80
MAX_NAME_LENGTH = 60


class ThumbnailSet:
    """The reduced images at `locations`. A training file may be gone, and is then left out."""

    def __init__(self, locations: Iterable[ImageLocation | None]) -> None:
        self.images: dict[ImageLocation, Image.Image] = {}
        self.scales: dict[ImageLocation, float] = {}
        by_path = sorted(set(filter(None, locations)), key=lambda location: location.path)
        for _, file_locations in groupby(by_path, lambda location: location.path):
            with suppress(OSError, ValueError):
                self._read_file(file_locations)

    def make_thumbnail(
        self, location: ImageLocation, note: str = "", is_highlighted: bool = False
    ) -> Thumbnail:
        """Return the image at `location`, with its name."""
        image = self.images.get(location)
        return Thumbnail(
            encode_image(image) if image else None, format_location(location), note, is_highlighted
        )

    def _read_file(self, locations: Iterable[ImageLocation]) -> None:
        for location, source in iter_located_images(locations):
            if isinstance(source, Path) and is_video_path(source):
                source = next(sample_frames(source, 1)).image
            image = load_image(source)
            original_width = image.width
            image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
            self.images[location] = image
            self.scales[location] = image.width / original_width


def encode_image(image: Image.Image) -> str:
    """Return `image` as a data URI. It has none of the file's metadata."""
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=JPEG_QUALITY, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def format_location(location: ImageLocation) -> str:
    """Return a file's directory and name, and a frame's time, as one short line."""
    name = format_file_name(Path(*location.path.parts[-2:]))
    if len(name) > MAX_NAME_LENGTH:
        name = f"...{name[-MAX_NAME_LENGTH:]}"
    return escape_text(name) + ("" if location.time is None else f" at {location.time:g} s")


def describe_gallery_limit(row_count: int, max_row_count: int = MAX_GALLERY_ROWS) -> str:
    """Return the suffix of a gallery's caption, which is empty if all rows are shown."""
    return f" These are {max_row_count} of {row_count:,}." if row_count > max_row_count else ""
