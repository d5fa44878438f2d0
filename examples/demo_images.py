"""From a directory of good parts to heat maps of the defective ones, on the command line.

The parts are generated steel washers. The first run downloads DINOv2's weights, 88 MB.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter

IMAGE_SIZE = 320
GOOD_IMAGE_COUNT = 24
DEFECTS = ("none", "scratch", "chip", "rust")


def draw_defect(defect: str, center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of a defect on a washer at `center`, with values in [0, 1]."""
    angle = rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), np.sin(angle)])
    mask = Image.new("L", (IMAGE_SIZE, IMAGE_SIZE))
    if defect == "scratch":
        steps = np.linspace(-26, 26, 6)[:, None] * [np.cos(angle + 0.9), np.sin(angle + 0.9)]
        points = center + 92 * direction + steps + rng.normal(0, 1.2, (6, 2))
        ImageDraw.Draw(mask).line(points.ravel().tolist(), fill=255, width=2)
    elif defect != "none":
        angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
        outline = rng.uniform(7, 16, (9, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        points = center + (130 if defect == "chip" else 92) * direction + outline
        ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=255)
    return np.asarray(mask.filter(ImageFilter.GaussianBlur(2 if defect == "rust" else 0.6))) / 255


def draw_washer(rng: np.random.Generator, defect: str = "none") -> Image.Image:
    """Return a turned washer on a dark belt, with its own position, lighting and tool marks."""
    shape = (IMAGE_SIZE, IMAGE_SIZE)
    center = IMAGE_SIZE / 2 + rng.uniform(-10, 10, 2)
    y, x = np.indices(shape) - center[::-1, None, None]
    radii = np.hypot(x, y)
    tool_marks = np.interp(radii, np.arange(IMAGE_SIZE), rng.normal(0, 6, IMAGE_SIZE))
    reflection = 28 * np.cos(2 * np.arctan2(y, x) + rng.uniform(0, 2 * np.pi))
    steel = (rng.uniform(155, 180) + tool_marks + reflection)[..., None] * [0.97, 1, 1.04]
    belt = (48 + gaussian_filter(rng.normal(0, 22, shape), 1.5))[..., None] * [0.8, 1, 1]
    coverage = np.clip(np.minimum(radii - 54, 130 - radii), 0, 1)[..., None]
    mask = draw_defect(defect, center, rng)[..., None]
    if defect == "chip":
        coverage *= 1 - mask
    else:
        steel += 0.75 * mask * ((np.array([140, 80, 40]) if defect == "rust" else 70) - steel)
    pixels = coverage * steel + (1 - coverage) * belt + rng.normal(0, 2, (*shape, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_images(directory: Path) -> None:
    """Write good washers to `good`, and one washer with each of `DEFECTS` to `new`."""
    rng = np.random.default_rng(0)
    for name in ("good", "new"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    for index in range(GOOD_IMAGE_COUNT):
        draw_washer(rng).save(directory / "good" / f"{index:02}.png")
    for defect in DEFECTS:
        draw_washer(rng, defect).save(directory / "new" / f"{defect}.png")


def run_nearkin(arguments: str, working_directory: Path) -> None:
    print(f"$ nearkin {arguments}", flush=True)
    command = [sys.executable, "-m", "nearkin", *arguments.split()]
    subprocess.run(command, cwd=working_directory, check=True)


def write_overview(directory: Path) -> Path:
    """Join the new images, above their heat maps, in one picture."""
    rows = [
        np.hstack([Image.open(directory / pattern.format(defect)) for defect in DEFECTS])
        for pattern in ("new/{}.png", "heat_maps/{}.png.heatmap.png")
    ]
    path = directory / "overview.jpg"
    Image.fromarray(np.vstack(rows)).save(path, quality=85)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default="build/demo-images")
    directory = parser.parse_args().output_directory
    write_images(directory)
    run_nearkin("fit good --false-alarm-rate 0.05 -o washers.nearkin", directory)
    run_nearkin("predict washers.nearkin new --heat-maps heat_maps", directory)
    print(f"The images and their heat maps are in {write_overview(directory)}")


if __name__ == "__main__":
    main()
