"""The kinds of section that a page consists of. Each has a macro in page.html."""

import base64
import io
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nearkin.plot.style import FOREGROUND

MAX_BARS = 15
FIGURE_SIZE_INCHES = (6.4, 4.3)
_RC_PARAMS = {
    "font.size": 10,
    "svg.fonttype": "none",  # The browser has fonts for every script.
    "svg.hashsalt": "nearkin",  # Otherwise element ids are random, and pages not reproducible.
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], FOREGROUND),
}


@dataclass(frozen=True)
class PlotSection:
    """A plot as an SVG image."""

    title: str
    caption: str
    data_uri: str


@dataclass(frozen=True)
class BarSection:
    """A bar for each column name and fraction, largest first."""

    title: str
    caption: str
    fractions: list[tuple[str, float]]


@dataclass(frozen=True)
class ConfusionSection:
    """A confusion matrix, indexed by true class and then by predicted class."""

    title: str
    caption: str
    labels: list[object]
    matrix: list[list[int]]


@dataclass(frozen=True)
class TableRow:
    """One row of an HTML table, and the indices of its highlighted cells."""

    cells: Sequence[object]
    highlighted: Collection[int] = ()


@dataclass(frozen=True)
class RowGroup:
    """A row, with its explanation and the neighbors that it is compared with."""

    row: TableRow
    neighbors: Sequence[TableRow] = ()
    explanation: str = ""


@dataclass(frozen=True)
class TableSection:
    """An HTML table with at least one row group."""

    title: str
    caption: str
    header: list[str]
    groups: list[RowGroup]


@dataclass(frozen=True)
class Thumbnail:
    """An image with two lines of text. `data_uri` is None if its file cannot be read."""

    data_uri: str | None
    name: str
    note: str = ""
    is_highlighted: bool = False


@dataclass(frozen=True)
class GallerySection:
    """Rows of thumbnails, each of which is kept together."""

    title: str
    caption: str
    rows: list[list[Thumbnail]]


type Section = PlotSection | BarSection | ConfusionSection | TableSection | GallerySection


class PlotCall(Protocol):
    """A function of `nearkin.plot` with every argument but `ax` bound."""

    def __call__(self, *, ax: Axes) -> object: ...


def make_plot_section(title: str, caption: str, draw_plot: PlotCall) -> PlotSection:
    """Render `draw_plot` to SVG. In an ``<img>`` element, an SVG can run no script."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        # Matplotlib's fonts only measure the text; the browser renders it.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
        draw_plot(ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    encoded_svg = base64.b64encode(svg.getvalue()).decode()
    return PlotSection(title, caption, f"data:image/svg+xml;base64,{encoded_svg}")


def make_bar_section(title: str, caption: str, fractions: Mapping[str, float]) -> BarSection | None:
    """Return a section for the `MAX_BARS` largest `fractions`, or None if none is positive."""
    ranked = [(name, fractions[name]) for name in rank_columns(fractions)]
    if not ranked or not ranked[0][1] > 0:
        return None
    if len(ranked) > MAX_BARS:
        caption += f" These are the first {MAX_BARS} of {len(ranked):,}."
    return BarSection(title, caption, ranked[:MAX_BARS])


def rank_columns(fractions: Mapping[str, float]) -> list[str]:
    """Return the column names in descending order of their `fractions`."""
    return sorted(fractions, key=lambda name: -fractions[name])
