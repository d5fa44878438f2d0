"""Conversion of files, Pillow images and arrays to upright 8-bit RGB images."""

__lazy_modules__ = ["PIL", "PIL.Image", "PIL.ImageCms", "PIL.ImageOps"]

import io
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps

from nearkin.core.array_types import DataFrameLike, NumericArray
from nearkin.core.errors import warn_user
from nearkin.core.locks import ForkSafeLock
from nearkin.preprocessing.pretrained.extra import require_encoders_extra
from nearkin.preprocessing.pretrained.media_files import (
    IMAGE_SUFFIXES,
    SUFFIXES_BY_IMAGE_FORMAT,
    PathLike,
    check_regular_file,
    format_path,
    list_inputs,
)

type ImageLike = PathLike | Image.Image | NumericArray
type ImagesLike = ImageLike | Iterable[ImageLike] | DataFrameLike

MAX_IMAGE_PIXELS = 80_000_000  # Decoding takes up to 12 bytes per pixel.
_MAX_CHANNELS = 4
_WARNING_FILTER_LOCK = ForkSafeLock()  # `catch_warnings` is not thread-safe.


def list_images(X: ImagesLike) -> Sequence[ImageLike]:
    """Return the images of a directory, an iterable or a stacked array, or one image as a list.

    An array is one image if it has 2 axes, or 3 axes with at most 4 channels in the last.
    """
    require_encoders_extra(["PIL"])
    if isinstance(X, Image.Image) or (_is_pixel_array(X) and _has_image_shape(np.asarray(X))):
        return [X]  # type: ignore[list-item]
    return list_inputs(X, IMAGE_SUFFIXES)


def get_image_path(image: ImageLike) -> str | None:
    """Return the absolute path of an image's file, or a PIL image's `info["source"]`, or None."""
    if isinstance(image, Image.Image):
        if isinstance(source := image.info.get("source"), str):
            return source
        image = os.fsdecode(getattr(image, "filename", ""))
    is_path = isinstance(image, str | os.PathLike) and os.fspath(image)
    return str(Path(image).absolute()) if is_path else None  # type: ignore[arg-type]


def check_pixel_count(size: tuple[int, int], name: str) -> None:
    """Raise ValueError unless an image of `size` has between 1 and `MAX_IMAGE_PIXELS` pixels."""
    width, height = size
    if width * height == 0:
        raise ValueError(f"{name} is empty: it has {width} × {height} pixels.")
    if width * height > MAX_IMAGE_PIXELS:
        raise _make_size_error(name, f"{width:,} × {height:,}")


def load_image(image: ImageLike, name: str = "The image") -> Image.Image:
    """Return `image` in 8-bit RGB, rotated as its EXIF data says, with transparency on white.

    Errors mention a file by its path, and any other image as `name`.
    """
    require_encoders_extra(["PIL"])
    if isinstance(image, str | os.PathLike):
        return _read_file(image)
    if isinstance(image, Image.Image):
        filename = getattr(image, "filename", "")
        return _decode_image(image, format_path(os.fsdecode(filename)) if filename else name)
    if not _is_pixel_array(image):
        raise TypeError(
            f"{name} must be a path, a PIL image or a numeric array, got {type(image).__name__}."
        )
    return _convert_to_rgb(_convert_array(np.asarray(image), name), name)


def _is_pixel_array(value: object) -> bool:
    is_array = hasattr(value, "__array__") and not hasattr(value, "columns")
    return is_array and np.asarray(value).dtype.kind in "biuf"


def _has_image_shape(array: NumericArray) -> bool:
    return array.ndim == 2 or (array.ndim == 3 and 0 < array.shape[2] <= _MAX_CHANNELS)


def _read_file(path: PathLike) -> Image.Image:
    name = format_path(path)
    check_regular_file(path)
    with Path(path).open("rb") as file:
        try:
            # Pillow's limit is higher than ours, which is checked before decoding.
            with (
                _WARNING_FILTER_LOCK,
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            ):
                image = Image.open(file, formats=list(SUFFIXES_BY_IMAGE_FORMAT))
            # The further frames of an MPO file, which cameras write, are previews.
            has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        except Image.DecompressionBombError:
            raise _make_size_error(name, "too many") from None
        except Image.UnidentifiedImageError:
            raise _make_decode_error(name, "its format is not recognized") from None
        except Exception as error:
            raise _make_decode_error(name, error) from error
        if has_frames:
            warn_user(f"{name} has several frames or pages. Only the first is used.")
        return _decode_image(image, name)


def _decode_image(image: Image.Image, name: str) -> Image.Image:
    check_pixel_count(image.size, name)
    try:
        image.load()
        image = ImageOps.exif_transpose(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types.
        raise _make_decode_error(name, error) from error
    return _convert_to_rgb(image, name)


def _convert_to_rgb(image: Image.Image, name: str) -> Image.Image:
    # Pillow's own conversion clips these modes at 255.
    if image.mode == "F":
        image = _convert_array(np.asarray(image), name)
    elif image.mode.startswith("I"):
        values = np.asarray(image)
        # Mode "I" holds both 16-bit files and 8-bit values in a wider integer type.
        is_8_bit = image.mode == "I" and values.max() <= 255
        image = Image.fromarray(_scale_to_uint8(values, 255 if is_8_bit else 65535, name))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[assignment]
        except ImageCms.PyCMSError:
            warn_user(f"{name} has an invalid CMYK color profile, which is not used.")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    foreground = image.convert("RGBA")
    background = Image.new("RGB", image.size, "white")
    background.paste(foreground, mask=foreground)
    return background


def _convert_array(array: NumericArray, name: str) -> Image.Image:
    if not _has_image_shape(array):
        raise ValueError(
            f"{name} must have shape (height, width) or (height, width, channels) with 1 to "
            f"{_MAX_CHANNELS} channels, got {array.shape}."
        )
    check_pixel_count((array.shape[1], array.shape[0]), name)
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if array.dtype != np.uint8:
        is_uint16 = array.dtype.type is np.uint16
        maximum = 1 if array.dtype.kind in "bf" else 65535 if is_uint16 else 255
        array = _scale_to_uint8(array, maximum, name)
    return Image.fromarray(array)


def _scale_to_uint8(values: NumericArray, maximum: int, name: str) -> NumericArray:
    if not (values.min() >= 0 and values.max() <= maximum):
        raise ValueError(
            f"{name} has dtype {values.dtype.name}, so its values must be in [0, {maximum}], got "
            f"min={values.min():.6g}, max={values.max():.6g}. Scale them, or convert them to uint8."
        )
    scaled = np.multiply(values, 255 / maximum, dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(np.uint8)


def _make_size_error(name: str, pixel_count: str) -> ValueError:
    return ValueError(
        f"{name} has {pixel_count} pixels, and the limit is {MAX_IMAGE_PIXELS:,}. "
        "Resize it, or split it into tiles."
    )


def _make_decode_error(name: str, reason: object) -> ValueError:
    return ValueError(f"{name} is damaged or is not an image: {reason}. Replace or remove it.")
