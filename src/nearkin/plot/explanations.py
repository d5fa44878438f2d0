"""A bar chart of one row's explanation."""

__lazy_modules__ = ["nearkin.estimators.anomaly.explanation", "nearkin.estimators.auto.explanation"]

import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from nearkin.estimators.anomaly.explanation import AnomalyExplanation
from nearkin.estimators.auto.explanation import PredictionExplanation
from nearkin.plot.style import BLUE, GRAY, RED, format_label, prepare_axes

MAX_REASON_LENGTH = 70
REASON_LINE_LENGTH = 26


@dataclass(frozen=True)
class _Bar:
    label: str
    length: float
    color: str


def explanation(why: AnomalyExplanation | PredictionExplanation, *, ax: Axes | None = None) -> Axes:
    """Plot one item of ``model.explain(X)`` as horizontal bars.

    Parameters
    ----------
    why : AnomalyExplanation or PredictionExplanation
        From `AnomalyDetector`, the bars are the columns' fractions of the anomaly score. From
        `AutoClassifier` or `AutoRegressor`, they are the weights of the training rows.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `why` is not a single explanation.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from nearkin import AnomalyDetector, plot
    >>> detector = AnomalyDetector().fit(np.random.default_rng(0).normal(size=(200, 2)))
    >>> (explanation,) = detector.explain([[0, 50]])
    >>> plot.explanation(explanation, ax=Figure().subplots()).get_xlabel()
    'share of the score'
    """
    match why:
        case AnomalyExplanation():
            bars = _make_reason_bars(why)
            title = f"anomaly score {why.score:.3g}"
            axis_label = "share of the score"
        case PredictionExplanation():
            bars = _make_neighbor_bars(why)
            title = f"prediction: {format_label(why.prediction)}"
            axis_label = "weight"
        case _:
            raise TypeError(
                "why must be one item of the list that explain returns for AnomalyDetector, "
                f"AutoClassifier or AutoRegressor, got {type(why).__name__}."
            )
    ax = prepare_axes(ax)
    for position, bar in enumerate(bars):
        ax.barh(position, bar.length, 0.6, color=bar.color)
    ax.set_yticks(range(len(bars)), [bar.label for bar in bars])
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(title=title, xlabel=axis_label)
    return ax


def _make_reason_bars(explanation: AnomalyExplanation) -> list[_Bar]:
    bars = []
    for reason in explanation.reasons:
        label = textwrap.fill(format_label(reason, MAX_REASON_LENGTH), REASON_LINE_LENGTH)
        bars.append(_Bar(label, reason.share, RED))
    return bars


def _make_neighbor_bars(explanation: PredictionExplanation) -> list[_Bar]:
    """Return a bar for each listed neighbor, and one for the total weight of the others."""
    bars = [
        _Bar(f"row {neighbor.row}: {format_label(neighbor.target)}", neighbor.weight, BLUE)
        for neighbor in explanation.neighbors
    ]
    remaining_weights = explanation.weights[len(bars) :]
    if len(remaining_weights):
        bars.append(_Bar(f"{len(remaining_weights):,} more", remaining_weights.sum(), GRAY))
    return bars
