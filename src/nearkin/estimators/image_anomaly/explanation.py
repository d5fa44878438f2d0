"""The result for one image: its anomaly map, its defects, and the most similar normal patches."""

__lazy_modules__ = ["PIL", "PIL.Image", "scipy"]

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.estimators.image_anomaly.patch_bank import PatchMatches
from nearkin.estimators.image_anomaly.scoring import compute_image_score
from nearkin.estimators.image_anomaly.state import ImageAnomalyState
from nearkin.estimators.p_values import compute_p_values

type Box = tuple[int, int, int, int]


class Calibration(NamedTuple):
    """The sorted scores of normal images, and the score above which an image is flagged."""

    scores: Float64Array
    threshold: float


@dataclass(frozen=True)
class Defect:
    """A connected region of patches whose scores exceed the threshold.

    A box is (left, top, right, bottom) in pixels of the upright image, as PIL's `crop` takes it.

    Attributes
    ----------
    score : float
        The highest patch score in the region.
    box : tuple of int
        The bounds of the region.
    patch_box : tuple of int
        The patch with that score.
    reference_index : int
        The index of the training image that has the most similar patch.
    reference_path : str or None
        That image's path, if it came from a file.
    reference_box : tuple of int
        The most similar patch, in that image.

    Examples
    --------
    >>> from PIL import Image
    >>> from nearkin import ImageAnomalyDetector
    >>> good = [Image.effect_noise((224, 224), 8) for _ in range(9)]
    >>> image = Image.effect_noise((224, 224), 8)
    >>> image.paste(0, (70, 70, 98, 98))
    >>> (explanation,) = ImageAnomalyDetector(0.1).fit(good).explain(image)
    >>> left, top, right, bottom = explanation.defects[0].box
    >>> left <= 84 < right and top <= 84 < bottom
    True
    """

    score: float
    box: Box
    patch_box: Box
    reference_index: int
    reference_path: str | None
    reference_box: Box


@dataclass(frozen=True, eq=False)
class ImageExplanation:
    """Whether an image is anomalous, where, and compared with what.

    Attributes
    ----------
    score : float
        The anomaly score: the mean of the highest 1% of `patch_scores`.
    p_value : float
        The probability that a normal image scores at least as high.
    flagged : bool
        Whether `score` exceeds the detector's threshold.
    image_size : tuple of int
        The width and height of the upright image.
    patch_scores : ndarray of float32 of shape (n_rows, n_columns)
        The anomaly score of each patch.
    defects : tuple of Defect
        The regions above the threshold, highest score first. Empty unless `flagged`.
    nearest_image_index : int
        The index of the training image that has the nearest patch most often.

    Examples
    --------
    >>> from PIL import Image
    >>> from nearkin import ImageAnomalyDetector
    >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
    >>> (explanation,) = ImageAnomalyDetector(0.2).fit(good).explain(Image.radial_gradient("L"))
    >>> explanation.flagged, explanation.p_value, explanation.patch_scores.shape
    (True, 0.2, (16, 16))
    """

    score: float
    p_value: float
    flagged: bool
    image_size: tuple[int, int]
    patch_scores: Float32Array = field(repr=False)
    defects: tuple[Defect, ...]
    nearest_image_index: int

    def compute_anomaly_map(self) -> Float32Array:
        """Interpolate `patch_scores` to the size of the image.

        Returns
        -------
        ndarray of float32 of shape (height, width)
            The anomaly score of each pixel, on the scale of the detector's `threshold_`.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> ImageAnomalyDetector(0.2).fit(good).explain(good[0])[0].compute_anomaly_map().shape
        (48, 64)
        """
        scores = Image.fromarray(self.patch_scores)
        return np.array(scores.resize(self.image_size, Image.Resampling.BILINEAR))


def explain_image(
    state: ImageAnomalyState,
    matches: PatchMatches,
    image_size: tuple[int, int],
    calibration: Calibration,
) -> ImageExplanation:
    """Explain an image from its `matches`, whose arrays have shape (n_rows, n_columns)."""
    score = compute_image_score(matches.scores)
    is_flagged = score > calibration.threshold
    defects = _find_defects(state, matches, image_size, calibration.threshold) if is_flagged else []
    image_indices, _, _ = state.images.locate_patches(matches.reference_ids.ravel())
    return ImageExplanation(
        score=score,
        p_value=float(compute_p_values(calibration.scores, np.array(score))),
        flagged=is_flagged,
        image_size=image_size,
        patch_scores=matches.scores.copy(),
        defects=tuple(sorted(defects, key=lambda defect: -defect.score)),
        nearest_image_index=int(np.bincount(image_indices).argmax()),
    )


def _find_defects(
    state: ImageAnomalyState, matches: PatchMatches, image_size: tuple[int, int], threshold: float
) -> list[Defect]:
    images = state.images
    scores = matches.scores
    labels, _ = ndimage.label(scores > np.float64(threshold), np.ones((3, 3)))
    defects = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        row, column = ndimage.maximum_position(scores, labels, label)
        image_index, *cell = map(int, images.locate_patches(matches.reference_ids[row, column]))
        first_cell = rows.start, columns.start
        last_cell = rows.stop - 1, columns.stop - 1
        defect = Defect(
            score=float(scores[row, column]),
            box=_compute_box(first_cell, last_cell, scores.shape, image_size),
            patch_box=_compute_box((row, column), (row, column), scores.shape, image_size),
            reference_index=image_index,
            reference_path=state.image_paths[image_index],
            reference_box=_compute_box(
                cell, cell, images.grid_shapes[image_index], images.sizes[image_index]
            ),
        )
        defects.append(defect)
    return defects


def _compute_box(
    first_cell: ArrayLike, last_cell: ArrayLike, grid_shape: ArrayLike, image_size: ArrayLike
) -> Box:
    """Return the smallest box of pixels that covers a range of (row, column) cells."""
    image_shape = np.flip(image_size)
    top, left = np.multiply(first_cell, image_shape) // grid_shape
    bottom, right = -(-np.add(last_cell, 1) * image_shape // grid_shape)
    return int(left), int(top), int(right), int(bottom)
