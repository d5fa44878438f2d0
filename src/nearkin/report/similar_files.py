"""The pages that show images or clips beside their neighbors: classes, searches and duplicates."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearkin import plot
from nearkin.core.array_types import IntegerArray
from nearkin.report.confusion import make_confusion_section
from nearkin.report.data import (
    MAX_LISTED_NEIGHBORS,
    MAX_PLOTTED_ROWS,
    describe_plot_sampling,
    sample_indices,
)
from nearkin.report.page import format_cell, render_page
from nearkin.report.sections import GallerySection, Section, make_plot_section
from nearkin.report.thumbnails import MAX_GALLERY_ROWS, ThumbnailSet, describe_gallery_limit
from nearkin.tasks.duplicates import DuplicateRows
from nearkin.tasks.image_locations import ImageLocation
from nearkin.tasks.media_classifier import ClassifiedFiles, MediaClassifier
from nearkin.tasks.media_layout import MediaFiles
from nearkin.tasks.neighbors import TableNeighbors
from nearkin.tasks.pipelines import get_final_estimator

MAX_SEARCH_ROWS = 24
MAX_ROW_LENGTH = 8


class _GalleryItem(NamedTuple):
    path: Path
    note: str = ""
    is_highlighted: bool = False


def render_classifier_page(
    model: MediaClassifier, classified: ClassifiedFiles, source_name: str
) -> str:
    """Return the HTML report of `fit` or `evaluate` on the class directories `source_name`."""
    estimator_name = type(get_final_estimator(model.table_model.estimator)).__name__
    name = format_cell(source_name)
    summary = f"{estimator_name}, measured on {name}."
    if classified.are_training_files:
        summary = f"{estimator_name}, learned from {name}, and measured on held-out files."
    title = f"Classifying {'clips' if model.is_video else 'images'}"
    return render_page(
        title, summary, classified.metrics, _iter_classifier_sections(model, classified)
    )


def render_neighbors_page(
    neighbors: TableNeighbors, files: MediaFiles, query_files: MediaFiles
) -> str:
    """Return the HTML report of a search of `files`."""
    query_count, k = neighbors.indices.shape
    rows = []
    for query_index in sample_indices(query_count, MAX_SEARCH_ROWS):
        pairs = zip(neighbors.indices[query_index], neighbors.distances[query_index], strict=True)
        items = [
            _GalleryItem(files.paths[index], f"distance {distance:.3g}")
            for index, distance in pairs
        ]
        rows.append(
            [_GalleryItem(query_files.paths[query_index], "query", True), *items][:MAX_ROW_LENGTH]
        )
    caption = "Each query is followed by its nearest files." + describe_gallery_limit(
        query_count, MAX_SEARCH_ROWS
    )
    metrics = {"files": len(files.paths), "queries": query_count, "k": k}
    summary = "Files are compared by their embeddings."
    return render_page(
        f"Similar files in {files.name}",
        summary,
        metrics,
        [_make_gallery("Neighbours", caption, rows)],
    )


def render_duplicates_page(groups: DuplicateRows, files: MediaFiles) -> str:
    """Return the HTML report of the near duplicates among `files`."""
    rows = []
    for group_number in range(1, min(groups.group_count, MAX_SEARCH_ROWS) + 1):
        indices = groups.indices[groups.group_numbers == group_number]
        note = f"group {group_number}, of {len(indices):,}"
        rows.append([_GalleryItem(files.paths[index], note) for index in indices[:MAX_ROW_LENGTH]])
    caption = f"Up to {MAX_ROW_LENGTH} files of each group." + describe_gallery_limit(
        groups.group_count, MAX_SEARCH_ROWS
    )
    metrics = {
        "files": len(files.paths),
        "groups": groups.group_count,
        "files_in_groups": len(groups.indices),
        "radius": groups.radius,
    }
    summary = "Each file of a group is within the radius of another."
    return render_page(
        f"Near duplicates in {files.name}",
        summary,
        metrics,
        [_make_gallery("Groups", caption, rows)],
    )


def _iter_classifier_sections(
    model: MediaClassifier, classified: ClassifiedFiles
) -> Iterator[Section | None]:
    file_count = len(classified.paths)
    if file_count < 2:
        return
    yield make_confusion_section(classified.y_true, classified.y_pred)
    plotted = sample_indices(file_count, MAX_PLOTTED_ROWS)
    yield make_plot_section(
        "Embeddings",
        f"Colour is the true class.{describe_plot_sampling(file_count)}",
        partial(plot.row_map, classified.embeddings[plotted], labels=classified.y_true[plotted]),
    )
    is_correct = classified.y_true == classified.y_pred
    for title, indices in [
        ("Errors", np.flatnonzero(~is_correct)),
        ("Correct predictions", np.flatnonzero(is_correct)),
    ]:
        if len(indices):
            caption = (
                "Each is followed by its most similar training files."
                + describe_gallery_limit(len(indices))
            )
            sample = indices[sample_indices(len(indices), MAX_GALLERY_ROWS)]
            yield _make_gallery(title, caption, _list_prediction_rows(model, classified, sample))


def _list_prediction_rows(
    model: MediaClassifier, classified: ClassifiedFiles, indices: IntegerArray
) -> list[list[_GalleryItem]]:
    neighbor_lists = model.find_similar_files(
        classified.embeddings[indices], MAX_LISTED_NEIGHBORS + 1
    )
    rows = []
    for index, neighbor_indices in zip(indices, neighbor_lists, strict=True):
        path = classified.paths[index]
        label = classified.y_true[index]
        is_error = label != classified.y_pred[index]
        note = f"{label}, predicted {classified.y_pred[index]}" if is_error else label
        neighbors = [
            _GalleryItem(Path(model.training_paths[neighbor]), model.training_labels[neighbor])
            for neighbor in neighbor_indices
            if not (
                classified.are_training_files
                and model.training_paths[neighbor] == str(path.absolute())
            )
        ]
        rows.append([_GalleryItem(path, note, is_error), *neighbors[:MAX_LISTED_NEIGHBORS]])
    return rows


def _make_gallery(
    title: str, caption: str, rows: Sequence[Sequence[_GalleryItem]]
) -> GallerySection | None:
    if not rows:
        return None
    thumbnails = ThumbnailSet(ImageLocation(item.path) for row in rows for item in row)
    thumbnail_rows = [
        [
            thumbnails.make_thumbnail(ImageLocation(path), note, is_highlighted)
            for path, note, is_highlighted in row
        ]
        for row in rows
    ]
    return GallerySection(title, caption, thumbnail_rows)
