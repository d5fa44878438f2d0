import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin.preprocessing.pretrained.image_loading import list_images, load_image

Image = pytest.importorskip("PIL.Image")

RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
GRAY = RGB[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
EXIF_ORIENTATION = 0x0112


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.fromarray(RGB), "a.PNG", RGB),
        (Image.fromarray(RGB).convert("RGBA"), "a.png", RGB),
        (Image.fromarray(RGB).convert("CMYK"), "a.tif", RGB),
        (Image.fromarray(GRAY).convert("P"), "a.gif", GRAY_AS_RGB),
        (Image.fromarray(GRAY), "a.bmp", GRAY_AS_RGB),
        (Image.fromarray(GRAY).convert("LA"), "a.png", GRAY_AS_RGB),
        (Image.fromarray(GRAY * np.uint16(257)), "a.png", GRAY_AS_RGB),
        (Image.fromarray(GRAY * np.uint16(257)), "a.pgm", GRAY_AS_RGB),
        (Image.fromarray((GRAY * np.uint16(257)).astype(">u2")), "a.tif", GRAY_AS_RGB),
        (Image.fromarray(GRAY.astype(np.int32)), "a.tif", GRAY_AS_RGB),
        (Image.fromarray(GRAY / np.float32(255)), "a.tif", GRAY_AS_RGB),
        (Image.fromarray(GRAY > 99), "a.png", 255 * (GRAY_AS_RGB > 99)),
    ],
)
def test_mode_does_not_change_pixels(tmp_path, image, name, expected):
    image.save(tmp_path / name)
    assert_array_equal(load_image(tmp_path / name), expected)
    assert_array_equal(load_image(image), expected)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB, RGB),
        (RGB / 255, RGB),
        (RGB.astype(np.int64), RGB),
        (RGB * np.uint16(257), RGB),
        (np.asfortranarray(RGB), RGB),
        (GRAY[..., None], GRAY_AS_RGB),
        (np.dstack([RGB, 0 * GRAY]), np.full_like(RGB, 255)),
    ],
)
def test_array_is_converted(array, expected):
    (image,) = list_images(array)
    assert_array_equal(load_image(image), expected)


def test_stacked_array_is_a_list_of_images():
    assert len(list_images(np.stack([RGB] * 5))) == len(list_images(np.stack([GRAY] * 5))) == 5


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, RGB[:, ::-1]), (3, np.rot90(RGB, 2)), (6, np.rot90(RGB)), (8, np.rot90(RGB, -1))],
)
def test_exif_orientation_is_applied_once(tmp_path, name, orientation, stored):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = orientation
    Image.fromarray(stored).save(tmp_path / name, exif=exif, lossless=True)
    assert_array_equal(load_image(load_image(tmp_path / name)), RGB)
    with Image.open(tmp_path / name) as image:
        assert_array_equal(load_image(image), RGB)


@pytest.mark.parametrize("name", ["part.png", "part.jpg", "part.tif", "part.bmp"])
@pytest.mark.parametrize("fraction", [0, 0.05, 0.8])
def test_truncated_file_is_named(tmp_path, name, fraction):
    path = tmp_path / name
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_huge_image_is_rejected_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.fromarray(GRAY).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"huge\.png has .* pixels, and the limit is 80,000,000"):
        load_image(path)


def test_further_pages_are_reported(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif", append_images=[Image.fromarray(GRAY)])
    with pytest.warns(UserWarning, match="Only the first"):
        assert_array_equal(load_image(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (RGB * 1.0, r"in \[0, 1\], got min=0, max=255"),
        (np.full((4, 4), np.nan), "min=nan"),
        (np.zeros((3, 8, 8)), r"got \(3, 8, 8\)"),
        (np.zeros((0, 8)), "is empty"),
        (None, "got NoneType"),
        ("missing.png", "missing.png"),
        (".", "not a regular file"),
    ],
)
def test_invalid_image_raises(image, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        load_image(image)
