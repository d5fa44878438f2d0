"""Rendering of a page from its metrics and sections."""

from collections.abc import Iterable
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

import nearkin
from nearkin.core.formatting import format_value
from nearkin.report.sections import Section
from nearkin.tasks.evaluate import format_metric_name
from nearkin.tasks.model import Metrics

MAX_CELL_LENGTH = 120
MIN_GROUPED_FLOAT = 1e6  # Grouping rounds to an integer, which would drop digits below this.


def render_page(
    title: str, summary: str, metrics: Metrics, sections: Iterable[Section | None]
) -> str:
    """Return the HTML of a page.

    Each scalar in `metrics` becomes a tile, with its value in ``metrics["baseline"]`` below it.
    Items of `sections` that are None are skipped.
    """
    environment = Environment(
        loader=PackageLoader("nearkin.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_cell"] = format_cell
    environment.filters["format_metric"] = partial(
        format_value, digits=4, group_thousands=True, max_length=MAX_CELL_LENGTH
    )
    baseline = metrics.get("baseline", {})
    tiles = [
        (format_metric_name(name), value, baseline.get(name))
        for name, value in metrics.items()
        if not isinstance(value, dict | list | None)
    ]
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        tiles=tiles,
        baseline_prediction=baseline.get("always_guessing"),
        sections=[(type(section).__name__, section) for section in sections if section is not None],
        version=nearkin.__version__,
    )


def format_cell(value: object) -> str:
    """Format a user's value as one short line. The template escapes it."""
    is_large = isinstance(value, float) and abs(value) >= MIN_GROUPED_FLOAT
    return format_value(value, group_thousands=is_large, max_length=MAX_CELL_LENGTH)
