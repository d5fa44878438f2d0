"""The colors, axes, legends and markers that all plots share."""

__lazy_modules__ = ["matplotlib.pyplot"]  # It loads a GUI backend, which reports do not need.

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from numpy.typing import ArrayLike

from nearkin.core.array_types import Float64Array
from nearkin.core.formatting import format_value

# The first six are from Okabe and Ito's palette, which color-blind readers can distinguish.
PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#6f4c9b",
    "#8c6d31",
    "#a3b82e",
    "#1b3a4b",
)
BLUE = PALETTE[0]
GRAY = "#a9b1ba"
RED = "#d1342f"
FOREGROUND = "#1f2933"

MAX_LABEL_LENGTH = 40
MAX_VECTOR_POINTS = 20_000  # Larger scatter plots are rasterized.
MAX_AXIS_VALUE = 1e300
MIN_LEGEND_MARKER_SIZE = 36

type LegendEntry = tuple[Artist, str]


def prepare_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure, without the top and right spines."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def format_label(value: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Format a user's value as one short line, in which dollar signs do not start mathtext."""
    return format_value(value, 4, missing="None", max_length=max_length).replace("$", r"\$")


def clip_extremes(values: ArrayLike, name: str) -> Float64Array:
    """Clip `values` to the range of those below `MAX_AXIS_VALUE` in magnitude.

    k-NNN may return the largest float as a score, which overflows an axis.
    """
    values = np.asarray(values, np.float64)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{name} must have one number for each row, got shape {values.shape}.")
    if np.isnan(values).any():
        row = np.isnan(values).argmax()
        raise ValueError(f"{name} contains NaN at row {row}. Remove the row or fill in the value.")
    in_range = values[abs(values) < MAX_AXIS_VALUE]
    return values.clip(in_range.min(), in_range.max()) if in_range.size else np.ones_like(values)


def add_legend(ax: Axes, entries: Sequence[LegendEntry], **placement: Any) -> None:
    """Add a legend, by default to the right of the axes.

    The entries are explicit because Matplotlib hides labels that start with an underscore.
    """
    handles, labels = zip(*entries, strict=True)
    placement = placement or {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = ax.legend(handles, labels, frameon=False, **placement)
    for handle in legend.legend_handles:
        # The markers of a dense plot are too small to show their color.
        if isinstance(handle, PathCollection):
            handle.set_sizes(np.maximum(handle.get_sizes(), MIN_LEGEND_MARKER_SIZE))


def assign_colors(labels: ArrayLike) -> dict[Hashable, str]:
    """Map the `len(PALETTE)` most frequent unmasked labels, in sorted order, to colors."""
    classes, class_counts = np.unique(np.ma.compressed(labels), return_counts=True)
    most_frequent = np.sort(np.argsort(-class_counts, kind="stable")[: len(PALETTE)])
    return dict(zip(classes[most_frequent].tolist(), PALETTE, strict=False))


def scatter_points(
    ax: Axes, points: Float64Array, total_point_count: int, **style: Any
) -> PathCollection:
    """Scatter `points`, with markers that shrink as the plot's `total_point_count` grows."""
    x, y = points.T
    marker_size = float(np.clip(9000 / total_point_count, 7, 28))
    if total_point_count > MAX_VECTOR_POINTS:
        # Edges are invisible here but take half the time, and a path per point inflates a PDF.
        return ax.scatter(x, y, s=marker_size / 2, linewidths=0, rasterized=True, **style)
    return ax.scatter(x, y, s=marker_size, edgecolors="white", linewidths=marker_size / 60, **style)


def scatter_by_class(
    ax: Axes, points: Float64Array, labels: ArrayLike | None, name: str
) -> list[LegendEntry]:
    """Scatter `points` colored by `labels`, which errors call `name`. Return legend entries."""
    point_count = len(points)
    if labels is None:
        scatter_points(ax, points, point_count, color=BLUE)
        return []
    labels = np.ma.asarray(labels)
    if labels.shape != (point_count,):
        raise ValueError(
            f"{name} must have one value for each of {point_count} rows, got shape {labels.shape}."
        )
    entries: list[LegendEntry] = []
    is_uncolored = np.ones(point_count, bool)
    for label, color in assign_colors(labels).items():
        class_mask = (labels == label).filled(False)
        is_uncolored &= ~class_mask
        markers = scatter_points(ax, points[class_mask], point_count, color=color)
        entries.append((markers, format_label(label)))
    if is_uncolored.any():
        markers = scatter_points(ax, points[is_uncolored], point_count, color=GRAY, zorder=0.9)
        entries.append((markers, "others"))
    return entries
