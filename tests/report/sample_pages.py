"""The table that the report tests use, and parsers for the resulting HTML."""

import base64
import re
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl

from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import as_table

# Users' text that must be displayed literally.
SCRIPT = "<script>document.title='ran'</script>"
MARKUP = '"><img src=x onerror=document.title=1>'
FORMULA = r"$\oops{$ {{ 7 * 7 }} 漢字"

OUTLIER_INDEX = 7
OUTLIER_PRICE = 500


def make_parcels(row_count=120, seed=0):
    """Return a table whose price and category depend on kg, with one outlier in price."""
    rng = np.random.default_rng(seed)
    row_indices = np.arange(row_count)
    kg = np.where(row_indices % 2, 9, 2) + rng.normal(0, 0.6, row_count).round(2)
    price = np.where(row_indices == OUTLIER_INDEX, OUTLIER_PRICE, 10 * kg).round(1)
    category = np.where(kg + rng.normal(0, 2.5, row_count) > 5.5, SCRIPT, FORMULA)
    noise = rng.normal(size=row_count)
    return pl.DataFrame({MARKUP: noise, "kg": kg, "price": price, "category": category})


def make_normal_parcels():
    return make_parcels(seed=1).filter(pl.col("price") < OUTLIER_PRICE)


def fit_frame(frame, **config):
    return fit_table(as_table(frame), FitConfig(**config))


def parse_sections(page):
    """Map each section's title to the rows of its table, as lists of cell texts."""
    return {
        title: [
            [unescape(cell) for cell in re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.S)]
            for row in re.findall(r"<tr.*?</tr>", body, re.S)
        ]
        for title, body in re.findall(r"<h2>(.*?)</h2>(.*?)</section>", page, re.S)
    }


def parse_elements(page):
    elements = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(page)
    return elements


def assert_no_active_content(page):
    """Assert that `page` runs no script and fetches no resource."""
    for tag, attributes in parse_elements(page):
        assert tag not in ("script", "link", "iframe", "object", "a", "svg")
        assert not any(name.startswith("on") for name in attributes)
        if tag == "img":
            svg = base64.b64decode(attributes["src"].removeprefix("data:image/svg+xml;base64,"))
            assert not any(node.tag.endswith("script") for node in ElementTree.XML(svg).iter())
