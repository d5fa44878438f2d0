"""Overlay of an anomaly map on its image."""

__lazy_modules__ = ["PIL", "PIL.Image"]

import numpy as np
from PIL import Image
from scipy import ndimage

from nearkin.core.array_types import FloatArray

# Scores as multiples of the threshold, and their RGBA colors. Normal regions stay as they are.
_COLOR_STOPS = {
    0.75: (255, 230, 60, 0),
    1.0: (255, 190, 20, 110),
    1.2: (240, 70, 20, 140),
    1.6: (190, 0, 50, 165),
}
_LEVEL_COUNT = 256
OUTLINE_COLOR = (0, 229, 255)  # It stands out on a yellow or red object, where a tint does not.
_PIXELS_PER_OUTLINE_WIDTH = 250


def render_heat_map(image: Image.Image, anomaly_map: FloatArray, threshold: float) -> Image.Image:
    """Tint an RGB `image` by `anomaly_map`, of shape (height, width), and outline `threshold`.

    The colors depend only on `threshold`, so the heat maps of one detector are comparable.
    """
    ratios = list(_COLOR_STOPS)
    level_ratios = np.linspace(0, ratios[-1], _LEVEL_COUNT)
    channels = np.array(list(_COLOR_STOPS.values())).T
    palette = np.column_stack([np.interp(level_ratios, ratios, channel) for channel in channels])
    max_score = max(threshold * ratios[-1], float(np.finfo(np.float32).smallest_normal))
    levels = np.minimum(anomaly_map, max_score) / max_score * (_LEVEL_COUNT - 1)
    overlay = Image.fromarray(levels.astype(np.uint8))
    overlay.putpalette(palette.round().astype(np.uint8).tobytes(), "RGBA")
    heat_map = Image.alpha_composite(image.convert("RGBA"), overlay.convert("RGBA")).convert("RGB")
    is_anomalous = anomaly_map > threshold
    outline_width = max(1, max(image.size) // _PIXELS_PER_OUTLINE_WIDTH)
    is_outline = ndimage.maximum_filter(is_anomalous, 2 * outline_width + 1) & ~is_anomalous
    heat_map.paste(OUTLINE_COLOR, mask=Image.fromarray(is_outline))
    return heat_map
