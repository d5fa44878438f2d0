from datetime import datetime

import polars as pl
import pytest

from nearkin.report import render_cluster_page
from nearkin.tasks.cluster import cluster_table
from nearkin.tasks.inputs import as_table
from tests.report.sample_pages import (
    OUTLIER_PRICE,
    SCRIPT,
    assert_no_active_content,
    make_parcels,
    parse_sections,
)

pytestmark = pytest.mark.filterwarnings("error")


def cluster_and_render(frame, radius, metric="euclidean"):
    clustering = cluster_table(as_table(frame), radius=radius, min_samples=4, metric=metric)
    return render_cluster_page(clustering, SCRIPT)


def test_cluster_page_lists_both_clusters_and_noise_point():
    page = cluster_and_render(make_parcels().select("kg", "price"), 0.4)
    sections = parse_sections(page)
    assert [row[1] for row in sections["The clusters"]] == ["rows", "60", "59"]
    assert sections["Columns that set the clusters apart"][0][2] == "97%"
    noise_point = sections["Rows in no cluster"][1]
    assert noise_point[1] == "none"
    assert str(OUTLIER_PRICE) in noise_point
    assert_no_active_content(page)


def test_typical_value_is_median_or_mode_by_column_type():
    frame = pl.DataFrame(
        {
            "kg": [1.0, 2.0, 3.0, 4.0, 50.0],
            "sent": [datetime(2024, 1, day) for day in (1, 2, 3, 4, 30)],
            "town": ["Rome", "Oslo", "Rome", "Rome", "Oslo"],
            "insured": [True, True, False, True, False],
        }
    )
    _, cluster = parse_sections(cluster_and_render(frame, 100))["The clusters"]
    assert cluster == ["0", "5", "3", "2024-01-03", "Rome", "True"]


def test_page_without_clusters_omits_cluster_sections():
    sections = parse_sections(cluster_and_render(make_parcels(9), 1e-9, "cosine"))
    assert list(sections) == ["Map of the rows", "Choosing the radius", "Rows in no cluster"]
