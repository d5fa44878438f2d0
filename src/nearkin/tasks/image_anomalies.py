"""Anomaly detection in image files and in the sampled frames of videos."""

__lazy_modules__ = ["PIL", "PIL.Image"]

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import polars as pl
from PIL import Image

from nearkin.core.column_types import EncoderName
from nearkin.core.errors import Parameter, ParameterError
from nearkin.core.progress import show_progress
from nearkin.estimators.image_anomaly import ImageAnomalyDetector
from nearkin.estimators.image_anomaly.explanation import ImageExplanation
from nearkin.preprocessing.pretrained.image import (
    DEFAULT_IMAGE_MODEL,
    ImageEncoder,
    resize_for_patches,
)
from nearkin.preprocessing.pretrained.image_loading import ImageLike
from nearkin.preprocessing.pretrained.media_files import format_path
from nearkin.tasks.image_locations import ImageLocation, iter_images
from nearkin.tasks.media_embeddings import FILE_COLUMN
from nearkin.tasks.media_layout import (
    MediaFiles,
    check_all_normal,
    format_file_name,
    format_stored_path,
)
from nearkin.tasks.predict import ANOMALY_LABELS

RANKING_FLAGGED_FRACTION = 0.1  # It sets the threshold of `rank_images`, for regions and heat maps.
SCORERS_BY_METHOD = {"auto": "nearest", "knn": "nearest", "knnn": "knnn"}
BATCH_SIZE = 16  # Decoded frames are held in memory for one batch.
MAX_DESCRIBED_DEFECTS = 3


@dataclass(frozen=True, eq=False)
class ScoredImage:
    """A detector's result for one image."""

    location: ImageLocation
    explanation: ImageExplanation


def fit_detector(
    files: MediaFiles,
    false_alarm_rate: float,
    encoder_model: EncoderName | None = None,
    frame_rate: float | None = None,
    method: str | None = None,
) -> tuple[ImageAnomalyDetector, list[ImageLocation]]:
    """Learn that `files` are normal. Return the detector, and the locations of its images."""
    if (scorer := SCORERS_BY_METHOD.get(method or "auto")) is None:
        raise ParameterError(
            Parameter("method", method),
            " does not detect anomalies in images. ",
            f"It must be one of: {', '.join(SCORERS_BY_METHOD)}.",
        )
    encoder = ImageEncoder(encoder_model or DEFAULT_IMAGE_MODEL)
    locations, images = _list_training_images(files, frame_rate, encoder)
    detector = ImageAnomalyDetector(false_alarm_rate, encoder=encoder, scorer=scorer)
    return detector.fit(images), locations


def extend_detector(
    detector: ImageAnomalyDetector, files: MediaFiles, frame_rate: float | None = None
) -> int:
    """Add `files` as normal images, and return the number of images."""
    check_all_normal(files)
    _, images = _list_training_images(files, frame_rate, detector.encoder_)
    detector.partial_fit(images)
    return len(images)


def rank_images(
    files: MediaFiles, encoder_model: EncoderName | None = None, frame_rate: float | None = None
) -> tuple[ImageAnomalyDetector, list[ScoredImage]]:
    """Score each image against the others. Return their detector, and the sorted results."""
    if len(files.paths) == 1 and not files.has_videos:
        raise ValueError(f"{format_path(files.paths[0])} is the only image, but ranking needs 2.")
    # A rate of 0.5 gives no warning about too few images.
    detector, locations = fit_detector(files, 0.5, encoder_model, frame_rate)
    # The threshold stays below the highest score, so that the heat map of that image shows why.
    min_rate = 2 / (max(3, len(detector.anomaly_scores_)) + 1)
    detector.set_params(false_alarm_rate=max(RANKING_FLAGGED_FRACTION, min_rate))
    return detector, rank_training_images(detector, locations)


def rank_training_images(
    detector: ImageAnomalyDetector, locations: Sequence[ImageLocation]
) -> list[ScoredImage]:
    """Score each training image against the others, and sort them by descending score."""
    return sort_by_score(
        list(map(ScoredImage, locations, detector.explain_training_images(), strict=True))
    )


def sort_by_score(results: Sequence[ScoredImage]) -> list[ScoredImage]:
    """Return `results`, the most anomalous first."""
    return sorted(results, key=lambda result: -result.explanation.score)


def iter_scored_images(
    detector: ImageAnomalyDetector, files: MediaFiles, frame_rate: float | None = None
) -> Iterator[tuple[ScoredImage, ImageLike]]:
    """Yield the results in order, each with its image, which is a path unless it is a frame."""
    file_numbers = {path: number for number, path in enumerate(files.paths, start=1)}
    with show_progress("Scoring") as set_progress:
        set_progress(0)
        for batch in batched(iter_images(files, frame_rate), BATCH_SIZE, strict=False):
            locations, images = zip(*batch, strict=True)
            results = map(ScoredImage, locations, detector.explain(list(images)), strict=True)
            yield from zip(results, images, strict=True)
            last = locations[-1]
            set_progress((file_numbers[last.path] - (last.time is not None)) / len(file_numbers))


def to_location_frame(results: Sequence[ScoredImage], has_videos: bool) -> pl.DataFrame:
    """Return the column `FILE_COLUMN` and, if `has_videos`, each frame's index and time."""
    locations = [result.location for result in results]
    columns = [pl.Series(FILE_COLUMN, [format_file_name(location.path) for location in locations])]
    if has_videos:
        columns += [
            pl.Series("frame", [location.frame_index for location in locations], pl.Int64),
            pl.Series("time", [location.time for location in locations], pl.Float64).round(3),
        ]
    return pl.DataFrame(columns)


def to_prediction_frame(results: Sequence[ScoredImage]) -> pl.DataFrame:
    """Return the columns prediction, anomaly_score and p_value."""
    explanations = [result.explanation for result in results]
    return pl.DataFrame(
        {
            "prediction": [ANOMALY_LABELS[explanation.flagged] for explanation in explanations],
            "anomaly_score": [explanation.score for explanation in explanations],
            "p_value": [explanation.p_value for explanation in explanations],
        }
    )


def describe_result(detector: ImageAnomalyDetector, result: ScoredImage) -> str:
    """Return the regions of an image's defects, and its most similar training image."""
    explanation = result.explanation
    clauses = [
        "anomaly at x {0}-{2}, y {1}-{3}".format(*defect.box)
        for defect in explanation.defects[:MAX_DESCRIBED_DEFECTS]
    ]
    index = explanation.nearest_image_index
    path = detector.image_paths_[index]
    name = f"training image {index}" if path is None else format_stored_path(path)
    return "; ".join([*clauses, f"most similar: {name}"])


def _list_training_images(
    files: MediaFiles, frame_rate: float | None, encoder: ImageEncoder
) -> tuple[list[ImageLocation], list[ImageLike]]:
    locations = []
    images: list[ImageLike] = []
    for location, image in iter_images(files, frame_rate):
        if isinstance(image, Image.Image):  # All frames are held at once, so each is shrunk first.
            image = resize_for_patches(encoder, image)
            image.info["source"] = str(replace(location, path=location.path.absolute()))
        locations.append(location)
        images.append(image)
    return locations, images
