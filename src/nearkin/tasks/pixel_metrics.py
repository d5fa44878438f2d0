"""The AUROC of anomaly maps against masks, in memory that does not grow with the images."""

__lazy_modules__ = ["sklearn.metrics"]

from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from nearkin.core.array_types import BoolArray, FloatArray
from nearkin.preprocessing.pretrained.image_loading import load_image
from nearkin.preprocessing.pretrained.media_files import format_path

# The bits of a nonnegative float32 sort as it does. Those that remain resolve 1 part in 1,024.
_DISCARDED_BITS = 13
_BIN_COUNT = 1 << (31 - _DISCARDED_BITS)
_MID_GRAY = 127


class PixelHistogram:
    """The counts of normal and of defective pixels at each anomaly score."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, _BIN_COUNT), np.int64)

    def add_map(self, anomaly_map: FloatArray, mask: BoolArray | None = None) -> None:
        """Count the pixels of one image. Without `mask`, all are normal."""
        bins = np.abs(anomaly_map, dtype=np.float32).view(np.uint32) >> _DISCARDED_BITS
        if mask is not None:
            bins[mask] += _BIN_COUNT
        self._counts += np.bincount(bins.ravel(), minlength=self._counts.size).reshape(2, -1)

    def compute_auroc(self) -> float | None:
        """Return the AUROC over all pixels, or None unless there are both kinds."""
        if not self._counts.any(axis=1).all():
            return None
        is_defective, bins = self._counts.nonzero()
        weights = self._counts[is_defective, bins]
        return float(roc_auc_score(is_defective, bins, sample_weight=weights))


def read_mask(path: Path, image_size: tuple[int, int]) -> BoolArray:
    """Read a mask whose defects are white, or are small class numbers, on black."""
    mask = load_image(path)
    if mask.size != image_size:
        raise ValueError(
            f"{format_path(path)} has {mask.width} × {mask.height} pixels, but its image has "
            f"{image_size[0]} × {image_size[1]}. A mask must have the size of its image."
        )
    values = np.asarray(mask).max(axis=2)
    return values > (_MID_GRAY if values.max() > _MID_GRAY else 0)
