"""Diagnostic plots: the validation curve of k, the k-distance curve, residuals and scores."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from nearkin.core.array_types import MatrixLike
from nearkin.estimators.cluster.parameter_heuristics import compute_k_distance_curve
from nearkin.plot.style import (
    BLUE,
    FOREGROUND,
    MAX_AXIS_VALUE,
    PALETTE,
    RED,
    LegendEntry,
    add_legend,
    clip_extremes,
    format_label,
    prepare_axes,
    scatter_points,
)
from nearkin.search.metrics import Metric

BIN_COUNT = 50
MAX_LINEAR_RATIO = 100  # Positive scores whose max / min exceeds this get a logarithmic axis.


def k_curve(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out score of each k that an estimator evaluated.

    Parameters
    ----------
    model : estimator
        A fitted `KNeighborsClassifierCV`, `KNeighborsRegressorCV`, `AutoClassifier` or
        `AutoRegressor`, or a pipeline that ends in one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, with one line for each weighting and a circle at the selected k.

    Raises
    ------
    TypeError
        If `model` has no ``cv_results_``.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from nearkin import KNeighborsClassifierCV, plot
    >>> model = KNeighborsClassifierCV(3).fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
    >>> plot.k_curve(model, ax=Figure().subplots()).get_ylabel()
    'held-out accuracy'
    """
    if isinstance(model, Pipeline):
        model = model[-1]
    if not hasattr(model, "cv_results_"):
        raise TypeError(
            "model must be a fitted estimator that selects k, such as KNeighborsClassifierCV, "
            f"but this {type(model).__name__} has no cv_results_."
        )
    k_values = model.cv_results_["n_neighbors"]
    weightings = model.cv_results_["weights"]
    scores = model.cv_results_["score"]

    ax = prepare_axes(ax)
    entries: list[LegendEntry] = []
    for weighting, color in zip(dict.fromkeys(weightings), PALETTE, strict=False):
        mask = np.array([candidate == weighting for candidate in weightings])
        (line,) = ax.plot(k_values[mask], scores[mask], color=color, marker=".", markersize=5)
        entries.append((line, f"{format_label(weighting)} weights"))
    best_k = model.n_neighbors_
    best_score = np.fmax.reduce(scores[k_values == best_k], initial=np.nan)
    marker = ax.scatter(best_k, best_score, s=120, facecolors="none", edgecolors=RED, zorder=3)
    add_legend(ax, [*entries, (marker, f"chosen: k = {best_k}")], loc="best")
    ax.set(xlabel="neighbours, k", ylabel=f"held-out {_get_score_name(model)}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def _get_score_name(model: BaseEstimator) -> str:
    scoring = getattr(model, "scoring", None)
    if not scoring:
        return "accuracy" if is_classifier(model) else "R²"
    return scoring if isinstance(scoring, str) else "score"


def k_distances(
    X: MatrixLike,
    k: int = 5,
    *,
    radius: float | None = None,
    metric: Metric = "euclidean",
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows' distances to their k-th nearest neighbor, in ascending order.

    With ``k = min_samples``, the rows below the line at `radius` are DBSCAN's core points.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows. The curve is computed for a sample of at most 5,000.
    k : int, default=5
        The rank of the neighbor. Each row is its own first neighbor.
    radius : float, optional
        The distance at which to draw a horizontal line.
    metric : str, Minkowski, Mahalanobis or callable, default="euclidean"
        The distance metric, as for `Index`.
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
    >>> ax = plot.k_distances([[0], [1], [3], [7]], k=2, ax=Figure().subplots())
    >>> ax.lines[0].get_ydata().tolist()
    [1.0, 1.0, 2.0, 4.0]
    """
    distances = compute_k_distance_curve(np.asarray(X), k, metric)
    ax = prepare_axes(ax)
    ax.plot(np.linspace(0, 100, len(distances)), distances, color=BLUE)
    if radius is not None:
        line = ax.axhline(radius, color=RED, linestyle="--", linewidth=1)
        add_legend(ax, [(line, f"radius {radius:.3g}")], loc="upper left")
    ax.set(xlabel="share of rows (%)", ylabel=f"distance that holds {k} rows", ylim=(0, None))
    return ax


def residuals(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot each row's residual, true minus predicted, against its prediction.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true values.
    predicted : array-like of shape (n_samples,)
        The predictions.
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
    >>> ax = plot.residuals([5, 1], [3, 2], ax=Figure().subplots())
    >>> ax.collections[0].get_offsets().tolist()
    [[3.0, 2.0], [2.0, -1.0]]
    """
    y_true = np.asarray(y, float)
    y_pred = np.asarray(predicted, float)
    if y_true.ndim != 1 or y_true.shape != y_pred.shape or not y_true.size:
        raise ValueError(
            "y and predicted must have one number for each row, "
            f"got shapes {y_true.shape} and {y_pred.shape}."
        )
    ax = prepare_axes(ax)
    ax.axhline(0, color=FOREGROUND, linewidth=0.8)
    points = np.column_stack([y_pred, y_true - y_pred])
    scatter_points(ax, points, len(points), color=BLUE, alpha=0.7)
    ax.set(xlabel="predicted", ylabel="true − predicted")
    return ax


def score_histogram(
    scores: ArrayLike,
    *,
    threshold: float | None = None,
    labels: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a histogram of anomaly scores, with logarithmic counts so that rare scores show.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        The anomaly scores. An infinite score is counted with the largest finite one.
    threshold : float, optional
        The score at which to draw a vertical line.
    labels : array-like of shape (n_samples,), optional
        A class for each row. Each of the 10 most frequent classes gets its own histogram.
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
    >>> ax = plot.score_histogram([1, 2, 2, 900], threshold=5, ax=Figure().subplots())
    >>> ax.get_xscale()
    'log'
    """
    scores = clip_extremes(scores, "scores")
    min_score = scores.min()
    max_score = scores.max()
    is_logarithmic = 0 < MAX_LINEAR_RATIO * min_score < max_score
    if is_logarithmic:
        bin_edges = np.geomspace(min_score, max_score, BIN_COUNT)
    else:
        score_range = max_score - min_score or abs(min_score) or 1
        bin_edges = min_score + np.linspace(0, 1, BIN_COUNT + 1) * score_range
    bin_edges[-1] = max(bin_edges[-1], max_score)  # Rounding must not exclude the largest score.

    ax = prepare_axes(ax)
    entries: list[LegendEntry] = []
    row_labels = np.zeros(len(scores)) if labels is None else np.asarray(labels)
    classes, class_counts = np.unique(row_labels, return_counts=True)
    classes_by_frequency = classes[np.argsort(-class_counts, kind="stable")]
    for label, color in zip(classes_by_frequency, PALETTE, strict=False):
        bin_counts, _ = np.histogram(scores[row_labels == label], bin_edges)
        histogram = ax.stairs(bin_counts, bin_edges, fill=True, color=color, alpha=0.65)
        if labels is not None:
            entries.append((histogram, format_label(label)))
    if threshold is not None and threshold < MAX_AXIS_VALUE:
        line = ax.axvline(threshold, color=RED, linestyle="--", linewidth=1)
        entries.append((line, "threshold"))
    if entries:
        add_legend(ax, entries, loc="upper right")
    ax.set(xscale="log" if is_logarithmic else "linear", yscale="log", ylim=(0.6, None))
    ax.set(xlabel="anomaly score", ylabel="count")
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    return ax
