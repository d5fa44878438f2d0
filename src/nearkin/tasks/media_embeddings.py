"""One embedding for each image or clip, as a table that the table commands take."""

__lazy_modules__ = [
    "PIL",
    "PIL.Image",
    "nearkin.preprocessing.pretrained.image",
    "nearkin.preprocessing.pretrained.video",
]

from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from nearkin.core.array_types import Float32Array
from nearkin.core.column_types import EncoderName
from nearkin.core.parallel import map_in_threads, resolve_thread_count
from nearkin.core.progress import show_progress
from nearkin.preprocessing.pretrained.image import DEFAULT_IMAGE_MODEL, ImageEncoder
from nearkin.preprocessing.pretrained.image_loading import load_image
from nearkin.preprocessing.pretrained.video import VideoEncoder
from nearkin.tables.table import SourceMetadata, Table
from nearkin.tasks.media_layout import MediaFiles, format_file_name

FILE_COLUMN = "file"
THUMBNAIL_SIZE = 16
# Resizing and recompression move an image's normalized thumbnail by less than this.
THUMBNAIL_NOISE_RADIUS = 0.05
_THUMBNAIL_BATCH_SIZE = 64

type MediaEncoder = ImageEncoder | VideoEncoder


def create_encoder(files: MediaFiles, model: EncoderName | None = None) -> MediaEncoder:
    """Return a fitted encoder for `files`, which are all images or all videos."""
    encoder_class = VideoEncoder if files.has_videos else ImageEncoder
    return encoder_class(model or DEFAULT_IMAGE_MODEL).fit()


def make_media_table(files: MediaFiles, frame: pl.DataFrame) -> Table:
    """Return a table whose `frame` has one row for each of `files`."""
    return Table(frame, np.arange(frame.height), SourceMetadata(files.name))


def list_file_names(files: MediaFiles) -> pl.DataFrame:
    """Return the column `FILE_COLUMN`, with the paths as they were given."""
    return pl.DataFrame({FILE_COLUMN: list(map(format_file_name, files.paths))})


def embed_files(files: MediaFiles, encoder: MediaEncoder | None) -> Table:
    """Return a table of `FILE_COLUMN` and embeddings. Without `encoder`, those are thumbnails.

    Thumbnails tell copies from similar images. To a network, a recompressed copy may be as far
    from an image as another photograph of its subject is.
    """
    embeddings = _embed_thumbnails(files) if encoder is None else encoder.transform(files.paths)
    return make_media_table(
        files, list_file_names(files).with_columns(pl.Series("embedding", embeddings))
    )


def _embed_thumbnails(files: MediaFiles) -> Float32Array:
    embeddings: list[Float32Array] = []
    with show_progress("Reading") as set_progress:
        for paths in batched(files.paths, _THUMBNAIL_BATCH_SIZE, strict=False):
            embeddings += map_in_threads(_embed_thumbnail, paths, resolve_thread_count(None))
            set_progress(len(embeddings) / len(files.paths))
    return np.stack(embeddings)


def _embed_thumbnail(path: Path) -> Float32Array:
    """Return a unit vector that hardly depends on the image's size, brightness or contrast."""
    thumbnail = load_image(path).resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BILINEAR)
    pixels = np.asarray(thumbnail, np.float32).ravel()
    mean = pixels.mean()
    # Two small terms tell uniform images apart by their brightness, and rule out a zero vector.
    vector = np.append(pixels - mean, np.array([mean / 4 - 32, 16], np.float32))
    return np.divide(vector, np.linalg.norm(vector), dtype=np.float32)
