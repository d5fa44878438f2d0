"""The fitted state of `ImageAnomalyDetector`, and how images extend and calibrate it."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.stored_fields import Stored
from nearkin.core.validation import check_indices
from nearkin.estimators.base import FittedState
from nearkin.estimators.image_anomaly.near_duplicates import (
    compute_descriptor,
    group_near_duplicates,
)
from nearkin.estimators.image_anomaly.patch_bank import PatchBank, PatchMatches
from nearkin.estimators.image_anomaly.scoring import (
    compute_held_out_knnn_scores,
    compute_image_score,
    compute_knnn_scores,
    fit_knnn,
    match_held_out_patches,
)
from nearkin.estimators.image_anomaly.training_images import TrainingImages
from nearkin.estimators.knnn import KNNN
from nearkin.preprocessing.pretrained.image import EncodedImage, ImageEncoder, iter_patches
from nearkin.preprocessing.pretrained.image_loading import ImageLike, get_image_path

# Calibration searches the whole bank, so `partial_fit` repeats it only after this much growth.
RECALIBRATION_GROWTH_FACTOR = 1.1
_CORESET_GROWTH_FACTOR = 1.1  # During a fit, the bank may exceed `max_patches` by this factor.
_MIN_PATCHES_PER_CALIBRATION_IMAGE = 8
_SINGLE_IMAGE_MARGIN = 1.1  # Two images differ by more than the quadrants of one do.


class BankParams(NamedTuple):
    """The parameters of the detector that a fit needs."""

    scorer: str
    max_patches: int
    n_jobs: int | None


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageAnomalyState(FittedState):
    """The bank, a record of each training image, and the calibration scores."""

    encoder: Annotated[ImageEncoder, Stored("encoder_")]
    bank: Annotated[PatchBank, Stored("bank_")]
    knnn: Annotated[KNNN | None, Stored("knnn_", optional=True)] = None
    images: Annotated[TrainingImages, Stored("images_")]
    # Sorted, with one score per group of near duplicates among the first `calibrated_count` images.
    anomaly_scores: Annotated[Float64Array, Stored("anomaly_scores_", shape=(None,))]
    calibrated_count: Annotated[int, Stored("calibrated_count_")]

    @property
    def n_images(self) -> int:
        return len(self.images)

    @property
    def n_patches(self) -> int:
        return self.bank.row_count

    @property
    def scorer(self) -> str:
        return "nearest" if self.knnn is None else "knnn"

    @cached_property
    def image_paths(self) -> tuple[str | None, ...]:
        return tuple(source or None for source in self.images.sources)

    def iter_matches(
        self, images: Sequence[ImageLike]
    ) -> Iterator[tuple[PatchMatches, tuple[int, int]]]:
        """Yield each image's matches, in arrays of shape (n_rows, n_columns), and its size."""
        for grid, size in _iter_patches(self.encoder, images, self.bank.index.n_jobs):
            patches = grid.reshape(-1, grid.shape[-1])
            matches = self.bank.match_patches(patches)
            if self.knnn is not None:
                matches = matches._replace(scores=compute_knnn_scores(self.knnn, patches))
            yield matches.reshape_to_grid(grid.shape[:2]), size

    def check_consistency(self) -> None:
        check_indices(self.bank.patch_ids, "patch_ids", self.images.patch_count, shape=None)
        if not len(self.anomaly_scores) or (np.diff(self.anomaly_scores) < 0).any():
            raise ValueError("anomaly_scores_ must be sorted, and must not be empty.")


def add_images(
    state: ImageAnomalyState | None,
    encoder: ImageEncoder,
    images: Sequence[ImageLike],
    params: BankParams,
) -> ImageAnomalyState:
    """Return the state that has the images of `state`, if any, and then `images`."""
    bank = None if state is None else state.bank
    records = [] if state is None else [state.images]
    first_id = 0 if state is None else state.images.patch_count
    # No variable holds the iterator, so an exception closes it, and with it the progress bar.
    for index, (grid, size) in enumerate(_iter_patches(encoder, images, params.n_jobs)):
        patches = grid.reshape(-1, grid.shape[-1])
        _check_max_patches(params.max_patches, len(patches))
        if bank is None:
            bank = PatchBank.from_patches(patches, params.n_jobs)
            matches = PatchMatches(bank.insertion_distances, bank.patch_ids)
        else:
            matches = bank.match_patches(patches)
            bank = bank.append_patches(patches, first_id, matches.scores)
        if bank.row_count > _CORESET_GROWTH_FACTOR * params.max_patches:
            bank = bank.select_coreset(params.max_patches)
        first_id += len(patches)
        record = TrainingImages(
            sources=np.array([get_image_path(images[index]) or ""], object),
            sizes=np.array([size]),
            grid_shapes=np.array([grid.shape[:2]]),
            descriptors=compute_descriptor(grid)[None],
            patch_scores=matches.scores,
            reference_ids=matches.reference_ids,
        )
        records.append(record)
    assert bank is not None
    bank = bank.select_coreset(params.max_patches)
    state = ImageAnomalyState(
        encoder=encoder,
        bank=bank,
        images=TrainingImages.concatenate(records),
        anomaly_scores=np.empty(0) if state is None else state.anomaly_scores,
        calibrated_count=0 if state is None else state.calibrated_count,
    )
    is_due = state.n_images >= RECALIBRATION_GROWTH_FACTOR * state.calibrated_count
    return _calibrate_state(state, params) if is_due or params.scorer == "knnn" else state


def _iter_patches(
    encoder: ImageEncoder, images: Sequence[ImageLike], n_jobs: int | None
) -> Iterator[EncodedImage]:
    """Encode `images` on the detector's `n_jobs` threads, unless the encoder has its own."""
    if encoder.n_jobs is None:
        encoder = copy(encoder).set_params(n_jobs=n_jobs)
    return iter_patches(encoder, images)


def _calibrate_state(state: ImageAnomalyState, params: BankParams) -> ImageAnomalyState:
    """Score each training image against the bank without that image and its near duplicates."""
    bank = state.bank
    images = state.images
    groups = group_near_duplicates(images.descriptors, params.n_jobs)
    image_indices, rows, columns = images.locate_patches(bank.patch_ids)
    group_ids = groups.group_ids[image_indices]
    if np.ptp(group_ids) == 0:  # With no other image, each quadrant is scored against the others.
        n_rows, n_columns = images.grid_shapes[image_indices].T
        group_ids = 2 * (2 * rows // n_rows) + 2 * columns // n_columns
    knnn = None
    scores = images.patch_scores.copy()
    reference_ids = images.reference_ids.copy()
    scores[bank.patch_ids], reference_ids[bank.patch_ids] = match_held_out_patches(bank, group_ids)
    if params.scorer == "knnn":
        knnn = fit_knnn(bank.index.points, params.n_jobs)
        scores[:] = 0  # A dropped patch has no k-NNN score.
        scores[bank.patch_ids] = compute_held_out_knnn_scores(bank, group_ids)
    else:
        _match_dropped_patches(scores, images, bank, groups.group_ids)
    images = replace(images, patch_scores=scores, reference_ids=reference_ids)
    # The recorded matches of older images refer to patches that have since been dropped.
    max_score_count = max(2, params.max_patches // _MIN_PATCHES_PER_CALIBRATION_IMAGE)
    matches = map(images.get_matches, np.sort(groups.representatives)[-max_score_count:])
    image_scores = np.sort([compute_image_score(match.scores) for match in matches])
    return replace(
        state,
        knnn=knnn,
        images=images,
        anomaly_scores=image_scores * _SINGLE_IMAGE_MARGIN
        if len(image_scores) == 1
        else image_scores,
        calibrated_count=len(images),
    )


def _match_dropped_patches(
    scores: Float32Array, images: TrainingImages, bank: PatchBank, group_ids: Int64Array
) -> None:
    """Lower each retained patch's score to the distance of the first patch that it displaced.

    Had its image been held out, that patch would be in the bank instead.
    """
    patch_groups = group_ids.repeat(np.diff(images.offsets))
    is_retained = np.zeros(images.patch_count, bool)
    is_retained[bank.patch_ids] = True
    references = images.reference_ids
    is_displaced = ~is_retained & is_retained[references]
    is_displaced &= patch_groups != patch_groups[references]
    patch_ids, first_indices = np.unique(references[is_displaced], return_index=True)
    scores[patch_ids] = np.minimum(scores[patch_ids], scores[is_displaced][first_indices])


def _check_max_patches(max_patches: int, patch_count: int) -> None:
    if max_patches < 2 * patch_count:
        raise ParameterError(
            Parameter("max_patches", max_patches),
            f" must be at least {2 * patch_count:,}, the patches of two images.",
        )
