"""The pages of an image anomaly detector: thumbnails, heat maps and similar training images."""

__lazy_modules__ = ["PIL", "PIL.ImageDraw"]

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import ImageDraw

from nearkin.estimators.image_anomaly import ImageAnomalyDetector
from nearkin.report.anomalies import make_histogram_section
from nearkin.report.confusion import make_confusion_section
from nearkin.report.page import format_cell, render_page
from nearkin.report.sections import (
    GallerySection,
    RowGroup,
    Section,
    TableRow,
    TableSection,
    Thumbnail,
)
from nearkin.report.thumbnails import (
    MAX_GALLERY_ROWS,
    ThumbnailSet,
    describe_gallery_limit,
    encode_image,
)
from nearkin.tasks.evaluate import format_metric_name
from nearkin.tasks.heat_maps import OUTLINE_COLOR, render_heat_map
from nearkin.tasks.image_anomalies import ScoredImage, sort_by_score
from nearkin.tasks.image_evaluation import ImageEvaluation
from nearkin.tasks.image_locations import ImageLocation
from nearkin.tasks.model import Metrics
from nearkin.tasks.predict import ANOMALY_LABELS

MAX_DEFECT_TYPES = 30
GALLERY_CAPTION = "Each image is followed by its heat map and the most similar {reference}."


def render_ranking_page(
    detector: ImageAnomalyDetector,
    ranking: Sequence[ScoredImage],
    source_name: str,
    *,
    is_fit: bool = False,
) -> str:
    """Return the HTML report of `fit` or `outliers`, for the sorted results of training images."""
    scores = np.array([result.explanation.score for result in ranking])
    metrics: Metrics = {
        "images": len(ranking),
        "usual_score": np.median(scores),
        "highest_score": scores.max(),
    }
    if is_fit:
        title = "What is normal"
        summary = (
            f"{type(detector).__name__}, learned from {format_cell(source_name)}. Check that its "
            "most unusual images are good: a defect among them is learned as normal."
        )
        metrics |= {"threshold": detector.threshold_, "false_alarm_rate": detector.false_alarm_rate}
    else:
        title = f"Unusual images in {source_name}"
        summary = "An image scores high if parts of it are unlike every other image."
    caption = GALLERY_CAPTION.format(reference="other image")
    sections = [
        _make_gallery("The most unusual images", caption, detector, ranking, shows_flags=is_fit),
        make_histogram_section(
            "Each image's score against the other images.",
            scores,
            detector.threshold_ if is_fit else None,
        ),
    ]
    return render_page(title, summary, metrics, sections)


def render_detector_page(
    detector: ImageAnomalyDetector, evaluation: ImageEvaluation, source_name: str
) -> str:
    """Return the HTML report of an `evaluation` on the images called `source_name`."""
    summary = f"{type(detector).__name__}, measured on {format_cell(source_name)}."
    sections = _iter_evaluation_sections(detector, evaluation)
    metrics = dict(evaluation.metrics)
    if evaluation.is_anomaly is not None:  # The confusion matrix has these.
        del metrics["flagged"], metrics["share_flagged"]
    return render_page("Detecting defects", summary, metrics, sections)


def _iter_evaluation_sections(
    detector: ImageAnomalyDetector, evaluation: ImageEvaluation
) -> Iterator[Section | None]:
    results = evaluation.results
    scores = np.array([result.explanation.score for result in results])
    caption = GALLERY_CAPTION.format(reference="good image")
    if (is_anomaly := evaluation.is_anomaly) is None:
        yield _make_gallery("The highest scores", caption, detector, sort_by_score(results))
        yield make_histogram_section("Anomalies lie to the right.", scores, detector.threshold_)
        return

    is_flagged = np.array([result.explanation.flagged for result in results])
    y_true = np.take(ANOMALY_LABELS, is_anomaly)
    yield make_confusion_section(y_true, np.take(ANOMALY_LABELS, is_flagged))
    yield make_histogram_section(
        "Anomalies should lie to the right.", scores, detector.threshold_, y_true
    )
    yield _make_defect_table(evaluation.metrics.get("defects", []))
    for title, is_listed in [
        ("Defects that were found", is_anomaly & is_flagged),
        ("Defects that were missed", is_anomaly & ~is_flagged),
        ("False alarms", ~is_anomaly & is_flagged),
    ]:
        listed = sort_by_score([results[index] for index in np.flatnonzero(is_listed)])
        # An even sample of the scores shows more than the highest few do.
        indices = np.linspace(0, len(listed) - 1, min(len(listed), MAX_GALLERY_ROWS)).round()
        sample = [listed[int(index)] for index in indices]
        yield _make_gallery(title, caption + describe_gallery_limit(len(listed)), detector, sample)


def _make_defect_table(records: Sequence[Metrics]) -> TableSection | None:
    if len(records) < 2:
        return None
    groups = [
        RowGroup(
            TableRow(
                [
                    round(value, 3) if isinstance(value, float) else value
                    for value in record.values()
                ]
            )
        )
        for record in records[:MAX_DEFECT_TYPES]
    ]
    caption = "Each type is compared with the good images." + describe_gallery_limit(
        len(records), MAX_DEFECT_TYPES
    )
    return TableSection(
        "Types of defect", caption, list(map(format_metric_name, records[0])), groups
    )


def _make_gallery(
    title: str,
    caption: str,
    detector: ImageAnomalyDetector,
    results: Sequence[ScoredImage],
    shows_flags: bool = True,
) -> GallerySection | None:
    """Show the first of `results`, each with its heat map and its most similar training image."""
    if not results:
        return None
    caption += describe_gallery_limit(len(results))
    results = results[:MAX_GALLERY_ROWS]
    references = [_locate_reference(detector, result) for result in results]
    thumbnails = ThumbnailSet([*(result.location for result in results), *references])
    rows = []
    for result, reference in zip(results, references, strict=True):
        explanation = result.explanation
        is_highlighted = shows_flags and explanation.flagged
        original = thumbnails.make_thumbnail(
            result.location, f"score {explanation.score:.3g}", is_highlighted
        )
        heat_map = _make_heat_map(thumbnails, result, detector.threshold_)
        rows.append([original, heat_map, _make_reference_thumbnail(thumbnails, result, reference)])
    if any(result.explanation.defects for result in results):
        caption += " A box marks the best match of the worst patch."
    return GallerySection(title, caption, rows)


def _locate_reference(detector: ImageAnomalyDetector, result: ScoredImage) -> ImageLocation | None:
    """Return the training image that has the patch most like the worst defect, if there is one."""
    explanation = result.explanation
    defects = explanation.defects
    path = detector.image_paths_[
        defects[0].reference_index if defects else explanation.nearest_image_index
    ]
    return None if path is None else ImageLocation.from_stored_path(path)


def _make_heat_map(thumbnails: ThumbnailSet, result: ScoredImage, threshold: float) -> Thumbnail:
    data_uri = None
    if image := thumbnails.images.get(result.location):
        anomaly_map = replace(result.explanation, image_size=image.size).compute_anomaly_map()
        data_uri = encode_image(render_heat_map(image, anomaly_map, threshold))
    return Thumbnail(data_uri, "", "heat map")


def _make_reference_thumbnail(
    thumbnails: ThumbnailSet, result: ScoredImage, reference: ImageLocation | None
) -> Thumbnail:
    note = "most similar"
    if reference is None:
        return Thumbnail(None, "an image with no file", note)
    thumbnail = thumbnails.make_thumbnail(reference, note)
    # A frame was resized for training, so its boxes are in other coordinates.
    if not (result.explanation.defects and thumbnail.data_uri and reference.time is None):
        return thumbnail
    image = thumbnails.images[reference].copy()
    box = np.multiply(result.explanation.defects[0].reference_box, thumbnails.scales[reference])
    ImageDraw.Draw(image).rectangle(box.tolist(), outline=OUTLINE_COLOR, width=2)
    return replace(thumbnail, data_uri=encode_image(image))
