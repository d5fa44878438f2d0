"""Evaluation of an image anomaly detector on directories of good and of defective images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from nearkin.core.array_types import BoolArray
from nearkin.core.errors import Parameter, ParameterError, warn_user
from nearkin.core.formatting import quote_values
from nearkin.estimators.image_anomaly import ImageAnomalyDetector
from nearkin.tasks.evaluate import compute_detection_metrics
from nearkin.tasks.image_anomalies import ScoredImage, iter_scored_images, to_prediction_frame
from nearkin.tasks.media_layout import MASK_DIRECTORY, NORMAL_NAMES, MediaFiles, find_mask_paths
from nearkin.tasks.model import Metrics
from nearkin.tasks.pixel_metrics import PixelHistogram, read_mask


@dataclass(frozen=True, eq=False)
class ImageEvaluation:
    """A detector's metrics, and the results that they were computed from."""

    metrics: Metrics
    results: list[ScoredImage]
    labels: list[str] | None = None  # Each result's directory, unless there are none.
    is_anomaly: BoolArray | None = None


def evaluate_detector(
    detector: ImageAnomalyDetector,
    files: MediaFiles,
    anomaly_label: str | None = None,
    frame_rate: float | None = None,
) -> ImageEvaluation:
    """Evaluate `detector`. Without subdirectories, only the flagged images are counted.

    Every subdirectory but the normal one is a type of defect, unless `anomaly_label` names one.
    """
    file_labels = files.list_labels()
    defect_names = _list_defect_names(files, file_labels or [], anomaly_label)
    results = [result for result, _ in iter_scored_images(detector, files, frame_rate)]
    predictions = to_prediction_frame(results)
    metrics: Metrics = {"images": len(results)}
    if file_labels is None:
        return ImageEvaluation(metrics | compute_detection_metrics(predictions, None), results)

    labels_by_path = dict(zip(files.paths, file_labels, strict=True))
    labels = [labels_by_path[result.location.path] for result in results]
    is_anomaly = np.isin(labels, defect_names)
    metrics |= compute_detection_metrics(predictions, is_anomaly)
    if defect_names and (mask_paths := find_mask_paths(files)) is not None:
        metrics["pixel_auroc"] = _compute_pixel_auroc(results, is_anomaly, mask_paths)
    if defect_names:
        metrics["defects"] = [
            _evaluate_defect_type(name, predictions, np.equal(labels, name), is_anomaly)
            for name in defect_names
        ]
    return ImageEvaluation(metrics, results, labels, is_anomaly)


def _list_defect_names(
    files: MediaFiles, labels: Sequence[str], anomaly_label: str | None
) -> list[str]:
    names = sorted(set(labels))
    if anomaly_label is not None:
        if anomaly_label not in names:
            raise ParameterError(
                Parameter("anomaly_label", anomaly_label),
                f" must name a subdirectory of {files.name}, which has "
                f"{quote_values(names) or 'none'}.",
            )
        return [anomaly_label]
    defect_names = [name for name in names if name.lower() not in NORMAL_NAMES]
    if names and defect_names == names:
        raise ParameterError(
            f"{files.name} is ambiguous: none of its subdirectories ({quote_values(names)}) has a "
            f"name of normal images ({quote_values(NORMAL_NAMES)}). Rename one, or name the "
            "subdirectory of anomalies with ",
            Parameter("anomaly_label"),
            ".",
        )
    return defect_names


def _compute_pixel_auroc(
    results: Sequence[ScoredImage], is_anomaly: BoolArray, mask_paths: Mapping[Path, Path]
) -> float | None:
    histogram = PixelHistogram()
    unmasked_paths = set()
    for result, is_defective in zip(results, is_anomaly, strict=True):
        explanation = result.explanation
        mask_path = mask_paths.get(result.location.path)
        if not is_defective:
            histogram.add_map(explanation.compute_anomaly_map())
        elif mask_path is None:
            unmasked_paths.add(result.location.path)
        else:
            mask = read_mask(mask_path, explanation.image_size)
            histogram.add_map(explanation.compute_anomaly_map(), mask)
    if unmasked_paths:
        warn_user(
            f"The pixel AUROC omits the defective files that have no mask in {MASK_DIRECTORY}: "
            f"{quote_values([path.name for path in sorted(unmasked_paths)])}."
        )
    return histogram.compute_auroc()


def _evaluate_defect_type(
    name: str, predictions: pl.DataFrame, has_defect: BoolArray, is_anomaly: BoolArray
) -> Metrics:
    """Compare the images of one type of defect with the normal images."""
    is_compared = has_defect | ~is_anomaly
    metrics = compute_detection_metrics(predictions.filter(is_compared), has_defect[is_compared])
    return {
        "defect": name,
        "images": metrics["anomalies"],
        "share_caught": metrics["share_caught"],
        "auroc": metrics.get("auroc"),
    }
