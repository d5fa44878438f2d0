"""Contour plots of the anomaly scores of k-NN and k-NNN, side by side."""

__lazy_modules__ = ["matplotlib.pyplot"]  # It loads a GUI backend, which reports do not need.

from collections.abc import Callable, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from nearkin.core.array_types import BoolArray, Float64Array, MatrixLike
from nearkin.estimators.knnn import KNNN
from nearkin.plot.grid import MeshGrid, label_axes, validate_planar_points
from nearkin.plot.style import BLUE, FOREGROUND, MAX_VECTOR_POINTS, RED, LegendEntry, add_legend
from nearkin.search.index import Index

MIN_SAMPLES = 12
# In multiples of the threshold, so the first band is the normal region.
CONTOUR_LEVELS = [0, 1, 1.5, 2.25, 3.4, 5, 7.5]
_ANOMALY_COLORMAP = LinearSegmentedColormap.from_list("anomaly", ["#fffaf2", "#f6d5b5"])
BAND_COLORS = ["#cfe6f5", *_ANOMALY_COLORMAP(np.linspace(0, 1, 6))]


def anomaly_contours(
    X: MatrixLike,
    queries: MatrixLike | None = None,
    *,
    k: int = 3,
    false_alarm_rate: float = 0.02,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Plot the anomaly scores of k-NN and of k-NNN around normal rows, on two axes.

    Both detectors are fitted on three quarters of `X`. The blue region ends at the score that
    `false_alarm_rate` of the held-out quarter exceed.

    Parameters
    ----------
    X : array-like or data frame of shape (n_samples, 2)
        The normal rows: at least 12, and at least ``2 * k``.
    queries : array-like or data frame of shape (n_queries, 2), optional
        Rows to mark as flagged or passed.
    k : int, default=3
        The number of neighbors of both detectors.
    false_alarm_rate : float, default=0.02
        The fraction of held-out rows above the threshold, in [0, 1).
    axes : sequence of two matplotlib.axes.Axes, optional
        The axes for k-NN and for k-NNN. By default, those of a new figure.

    Returns
    -------
    sequence of two matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from nearkin import plot
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> axes = plot.anomaly_contours(X, [[9, 9]], axes=Figure().subplots(1, 2))
    >>> [ax.get_title() for ax in axes]
    ['k-NN', 'k-NNN']
    """
    points = validate_planar_points(X)
    n_samples = len(points)
    min_samples = max(MIN_SAMPLES, 2 * k)
    if n_samples < min_samples:
        raise ValueError(
            f"anomaly_contours requires n_samples >= {min_samples}, got n_samples={n_samples}."
        )
    if not 0 <= false_alarm_rate < 1:
        raise ValueError(f"false_alarm_rate must be in [0, 1), got {false_alarm_rate}.")
    query_points = points[:0] if queries is None else validate_planar_points(queries, "queries")

    shuffled_points = np.random.default_rng(0).permutation(points)
    held_out_points, training_points = np.split(shuffled_points, [n_samples // 4])
    index = Index(training_points)
    scorers: dict[str, Callable[[Float64Array], Float64Array]] = {
        "k-NN": lambda rows: index.search(rows, k).distances.mean(axis=1),
        "k-NNN": KNNN(k, distance_function="euclidean").fit(training_points).predict,
    }

    if axes is None:
        _, axes = plt.subplots(1, 2, figsize=(10, 4.6), sharey=True, layout="constrained")
    grid = MeshGrid.from_points(np.vstack([points, query_points]))
    for ax, (title, compute_scores) in zip(axes, scorers.items(), strict=True):
        threshold = np.quantile(compute_scores(held_out_points), 1 - false_alarm_rate)
        _draw_contours(ax, grid, grid.reshape_values(compute_scores(grid.points)), threshold)
        markers = ax.scatter(points[:, 0], points[:, 1], s=4, color=FOREGROUND, linewidths=0)
        markers.set_rasterized(n_samples > MAX_VECTOR_POINTS)
        if len(query_points):
            is_flagged = compute_scores(query_points) > threshold
            add_legend(
                ax,
                [(markers, "normal rows"), *_scatter_queries(ax, query_points, is_flagged)],
                loc="upper center",
                bbox_to_anchor=(0.5, -0.1),
                ncols=3,
                columnspacing=1,
                handletextpad=0.1,
            )
        ax.set_title(title)
        label_axes(ax, X)
    return axes


def _draw_contours(ax: Axes, grid: MeshGrid, scores: Float64Array, threshold: float) -> None:
    # Duplicate rows can make the threshold zero, and a constant feature can make a score overflow.
    scale = threshold or np.quantile(scores, 0.01)
    with np.errstate(over="ignore"):
        ratios = np.minimum(scores / scale, 2 * CONTOUR_LEVELS[-1])
    ax.contourf(grid.x, grid.y, ratios, CONTOUR_LEVELS, colors=BAND_COLORS, extend="max")
    if ratios.min() < 1 < ratios.max():
        ax.contour(grid.x, grid.y, ratios, [1], colors=[BLUE], linewidths=1)


def _scatter_queries(ax: Axes, queries: Float64Array, is_flagged: BoolArray) -> list[LegendEntry]:
    x, y = queries.T
    is_passed = ~is_flagged
    flagged = ax.scatter(
        x[is_flagged], y[is_flagged], s=70, marker="X", color=RED, edgecolors="white"
    )
    passed = ax.scatter(x[is_passed], y[is_passed], s=45, color="white", edgecolors=FOREGROUND)
    return [(flagged, f"flagged: {is_flagged.sum()}"), (passed, f"passed: {is_passed.sum()}")]
