"""Scatter plots: decision regions, one query's neighborhood, and a PCA projection."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, to_rgb
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.decomposition import PCA

from nearkin.core.array_types import Float64Array, MatrixLike
from nearkin.core.validation import validate_array
from nearkin.plot.grid import MeshGrid, label_axes, validate_planar_points
from nearkin.plot.style import (
    FOREGROUND,
    GRAY,
    RED,
    add_legend,
    assign_colors,
    clip_extremes,
    format_label,
    prepare_axes,
    scatter_by_class,
    scatter_points,
)
from nearkin.search.index import Index
from nearkin.search.metrics import Metric

# Anomalies often lie close together, so consecutive annotations get different offsets.
_ANNOTATION_OFFSETS = [(6, 6), (-6, -14), (6, -14), (-6, 6), (9, -4)]
_ANNOTATION_STYLE: dict[str, Any] = {
    "color": RED,
    "textcoords": "offset points",
    "bbox": {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.75},
}


def decision_regions(
    model: BaseEstimator, X: MatrixLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Color the plane by a model's predictions, and scatter labeled rows on it.

    Parameters
    ----------
    model : estimator
        A classifier or regressor that was fitted on two features.
    X : array-like or data frame of shape (n_samples, 2)
        The rows to scatter. Their bounding box sets the extent of the plot.
    y : array-like of shape (n_samples,)
        The rows' classes or target values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, with a legend for a classifier or a colorbar for a regressor.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifier, plot
    >>> X, y = [[0, 0], [1, 0], [4, 4], [5, 4]], ["ant", "ant", "bee", "bee"]
    >>> model = KNeighborsClassifier(1).fit(X, y)
    >>> ax = plot.decision_regions(model, X, y, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['ant', 'bee']
    """
    points = validate_planar_points(X)
    grid = MeshGrid.from_points(points)
    predictions = grid.reshape_values(model.predict(grid.to_input_like(X)))
    ax = prepare_axes(ax)
    image_layout: dict[str, Any] = {
        "extent": (grid.x.min(), grid.x.max(), grid.y.min(), grid.y.max()),
        "origin": "lower",
        "aspect": "auto",
    }
    if is_regressor(model):
        y = np.asarray(y)
        norm = Normalize(y.min(), y.max())
        ax.imshow(predictions, norm=norm, alpha=0.6, **image_layout)
        markers = scatter_points(ax, points, len(points), c=y, norm=norm)
        ax.figure.colorbar(markers, ax=ax)
    else:
        image = np.full((*predictions.shape, 3), to_rgb(GRAY))
        for label, color in assign_colors(y).items():
            image[predictions == label] = to_rgb(color)
        ax.imshow(image, alpha=0.22, **image_layout)
        add_legend(ax, scatter_by_class(ax, points, y, "y"))
    label_axes(ax, X)
    return ax


def neighborhood(
    X: MatrixLike,
    query: ArrayLike,
    k: int = 5,
    *,
    y: ArrayLike | None = None,
    radius: float | None = None,
    metric: Metric = "euclidean",
    ax: Axes | None = None,
) -> Axes:
    """Plot a query, lines to its neighbors, and the metric's ball around them.

    Parameters
    ----------
    X : array-like or data frame of shape (n_samples, 2)
        The rows to search and scatter.
    query : array-like of shape (2,)
        The query point.
    k : int, default=5
        The number of neighbors. It is ignored if `radius` is set.
    y : array-like of shape (n_samples,), optional
        The classes by which the rows are colored.
    radius : float, optional
        If set, the neighbors are all rows within this distance.
    metric : str, Minkowski, Mahalanobis or callable, default="euclidean"
        The distance metric, as for `Index`. The ball of "manhattan" is a diamond.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import plot
    >>> X, y = [[0, 0], [1, 0], [4, 4], [5, 4]], ["ant", "ant", "bee", "bee"]
    >>> ax = plot.neighborhood(X, [1, 1], k=2, y=y, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['ant', 'bee', 'query']
    """
    points = validate_planar_points(X)
    center = validate_planar_points(np.reshape(query, (1, -1)), "query")
    index = Index(points, metric=metric)
    if radius is None:
        result = index.search(center, k)
        neighbors = points[result.indices[0]]
        radius = result.distances[0, -1]
    else:
        neighbors = points[index.within(center, radius).indices]

    ax = prepare_axes(ax)
    entries = scatter_by_class(ax, points, y, "y")
    segments = [(center[0], neighbor) for neighbor in neighbors]
    ax.add_collection(LineCollection(segments, colors=FOREGROUND, linewidths=0.7, zorder=0.9))
    query_marker = ax.scatter(
        center[:, 0], center[:, 1], marker="*", s=220, color=RED, edgecolors="white", zorder=3
    )
    _draw_ball(ax, center, radius, metric, neighbors if len(neighbors) else points)
    ax.use_sticky_edges = False
    ax.update_datalim(points)
    ax.autoscale()
    ax.set_aspect("equal", adjustable="datalim")
    add_legend(ax, [*entries, (query_marker, "query")])
    label_axes(ax, X)
    return ax


def _draw_ball(
    ax: Axes, center: Float64Array, radius: float, metric: Metric, neighbors: Float64Array
) -> None:
    """Draw the points within `radius` of `center`, shape (1, 2), as a filled contour."""
    if metric in ("euclidean", "manhattan", "chebyshev"):
        half_extent = radius
    else:
        # Twice the farthest neighbor's offset contains the ball, and keeps the grid fine.
        half_extent = 2 * abs(neighbors - center).max()
    grid = MeshGrid.from_points(center + np.array([[-half_extent], [half_extent]]))
    distances = grid.reshape_values(Index(center, metric=metric).search(grid.points, 1).distances)
    if distances.min() < radius < distances.max():
        ax.contourf(grid.x, grid.y, distances, [-1, radius], colors=[RED], alpha=0.07, zorder=0)
        ax.contour(grid.x, grid.y, distances, [radius], colors=[RED], linewidths=1.2)


def row_map(
    X: MatrixLike,
    *,
    labels: ArrayLike | None = None,
    values: ArrayLike | None = None,
    marked: Mapping[int, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scatter rows on their first two principal components.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows, with any number of features.
    labels : array-like of shape (n_samples,), optional
        The classes by which the rows are colored. Masked labels, and all but the 10 most
        frequent, are gray.
    values : array-like of shape (n_samples,), optional
        The numbers by which the rows are colored, instead of by `labels`.
    marked : dict of int to object, optional
        The indices of the rows to circle, and their annotations.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, whose labels give the explained variance ratios.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import plot
    >>> X = [[0, 0, 0], [1, 1, 1], [2, 2, 2], [9, 9, 9]]
    >>> plot.row_map(X, marked={3: "outlier"}, ax=Figure().subplots()).get_xlabel()
    'direction 1 (100% of the spread)'
    """
    X = validate_array(np.asarray(X), "X").astype(np.float64)
    points, variance_ratios = _project_to_plane(X)
    ax = prepare_axes(ax)
    if values is not None:
        values = clip_extremes(values, "values")
        # Without the quantiles, a few extremes would leave all other rows one color.
        norm = Normalize(*np.quantile(values, [0.01, 0.99]))
        markers = scatter_points(ax, points, len(points), c=values, norm=norm, cmap="viridis_r")
        ax.figure.colorbar(markers, ax=ax, aspect=30).outline.set_visible(False)
    elif entries := scatter_by_class(ax, points, labels, "labels"):
        add_legend(ax, entries)
    _annotate_rows(ax, points, marked or {})
    x_label, y_label = (
        f"direction {component} ({ratio:.0%} of the spread)"
        for component, ratio in enumerate(variance_ratios, start=1)
    )
    ax.set(xticks=[], yticks=[], xlabel=x_label, ylabel=y_label)
    return ax


def _annotate_rows(ax: Axes, points: Float64Array, annotations: Mapping[int, object]) -> None:
    for (row, text), offset in zip(annotations.items(), cycle(_ANNOTATION_OFFSETS)):
        x, y = points[row]
        ax.scatter(x, y, s=110, facecolors="none", edgecolors=RED, linewidths=1.2)
        alignment = "left" if offset[0] > 0 else "right"
        ax.annotate(format_label(text), (x, y), offset, ha=alignment, **_ANNOTATION_STYLE)


def _project_to_plane(X: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the first two principal components, shape (n_samples, 2), and variance ratios."""
    points = np.zeros((len(X), 2))
    variance_ratios = np.zeros(2)
    shifted = X - X[0]
    if shifted.any():
        n_components = min(2, *X.shape)
        pca = PCA(n_components, random_state=0)
        # Squares of 1e±200 would overflow or underflow.
        points[:, :n_components] = pca.fit_transform(shifted / abs(shifted).max())
        variance_ratios[:n_components] = pca.explained_variance_ratio_
    return points, variance_ratios
