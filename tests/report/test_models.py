import polars as pl
import pytest

from nearkin.report import render_evaluation_page, render_fit_page
from nearkin.tasks.evaluate import evaluate_model
from nearkin.tasks.inputs import as_table
from tests.report.sample_pages import (
    FORMULA,
    OUTLIER_INDEX,
    OUTLIER_PRICE,
    SCRIPT,
    assert_no_active_content,
    fit_frame,
    make_normal_parcels,
    make_parcels,
    parse_sections,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_classifier_page_lists_errors_with_other_rows_as_neighbors(classifier_page):
    sections = parse_sections(classifier_page)
    assert list(sections) == [
        "Confusion matrix",
        "Quality against k",
        "Columns that matter",
        "Map of the rows",
        "The worst rows",
    ]
    assert sections["Confusion matrix"][0][1:] == [FORMULA, SCRIPT]
    _, worst_row, *following_rows = sections["The worst rows"]
    row_number, true_label, predicted_label, *_ = worst_row
    assert true_label != predicted_label
    assert row_number not in [neighbor[0] for neighbor in following_rows[:3]]
    assert_no_active_content(classifier_page)


@pytest.mark.parametrize("config", [{}, {"k": 3}])
def test_regressor_page_ranks_outlier_and_informative_column_first(config):
    model = fit_frame(make_normal_parcels(), target="price", **config).model
    table = as_table(make_parcels())
    page = render_evaluation_page(model, evaluate_model(model, table), "test.csv")
    sections = parse_sections(page)
    assert "Residuals" in sections
    assert sections["Columns that matter"][0][0] == "kg"
    header, worst_row, *following_rows = sections["The worst rows"]
    assert header[:4] == ["row", "price", "predicted", "kg"]
    assert worst_row[:2] == [str(table.row_numbers[OUTLIER_INDEX]), str(OUTLIER_PRICE)]
    assert all(70 < float(neighbor[1]) < 110 for neighbor in following_rows[:3])


@pytest.mark.parametrize("method", ["auto", "lof"])
def test_detector_pages_show_scores_and_detected_outlier(method):
    result = fit_frame(make_normal_parcels(), method=method, false_alarm_rate=0.02)
    sections = parse_sections(render_fit_page(result, "train.csv"))
    assert {"Anomaly scores", "The oddest rows"} <= sections.keys()
    table = as_table(make_parcels().with_columns(outlier=pl.col("price") == OUTLIER_PRICE))
    evaluation = evaluate_model(result.model, table, "outlier")
    sections = parse_sections(render_evaluation_page(result.model, evaluation, "test.csv"))
    assert sections["Confusion matrix"][1] == ["anomaly", "1", "·"]
    assert sections["The oddest rows"][1][0] == str(table.row_numbers[OUTLIER_INDEX])


def test_fit_page_renders_for_two_rows():
    frame = pl.DataFrame({"size": [1.0, 2.0], "category": ["a", "b"]})
    page = render_fit_page(fit_frame(frame, target="category"), "tiny.csv")
    assert "Map of the rows" in parse_sections(page)
