from dataclasses import replace

import numpy as np
import pytest

from nearkin.report import render_outliers_page
from nearkin.tasks.inputs import as_table
from nearkin.tasks.outliers import rank_outliers
from tests.report.sample_pages import (
    OUTLIER_INDEX,
    SCRIPT,
    assert_no_active_content,
    make_parcels,
    parse_sections,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_outliers_page_lists_outlier_first_with_reason_and_is_reproducible():
    frame = make_parcels()
    first_row_number = 100
    table = replace(as_table(frame), row_numbers=first_row_number + np.arange(len(frame)))
    ranking = rank_outliers(table)
    page = render_outliers_page(ranking, SCRIPT)
    header, outlier, explanation, neighbor, *_ = parse_sections(page)["The oddest rows"]
    assert outlier[0] == str(first_row_number + OUTLIER_INDEX)
    assert explanation[1].startswith("price is 500")
    neighbor_index = int(neighbor[0]) - first_row_number
    assert float(neighbor[header.index("price")]) == frame["price"][neighbor_index]
    assert_no_active_content(page)
    assert page == render_outliers_page(ranking, SCRIPT)
