import shutil
import subprocess

import pytest
from matplotlib.image import imread

from nearkin.report.page import format_cell
from tests.report.sample_pages import assert_no_active_content, parse_sections

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--window-size=1250,1400",
]
PLOT_ORANGE = [230, 159, 0]  # The style sheet does not use this color.

pytestmark = pytest.mark.filterwarnings("error")


def run_chromium(page_path, profile_directory, action_flag):
    command = [CHROMIUM, *CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}", action_flag]
    process = subprocess.run([*command, page_path.as_uri()], capture_output=True, check=True)
    return process.stdout.decode()


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2024.0, "2024"), (1234567.8, "1,234,568"), (1234567, "1234567"), (None, "")],
)
def test_only_large_floats_in_cells_have_thousands_separators(value, expected):
    assert format_cell(value) == expected


@pytest.mark.skipif(CHROMIUM is None, reason="requires chromium")
def test_chromium_renders_plots_and_runs_no_script(classifier_page, tmp_path):
    page_path = tmp_path / "page.html"
    page_path.write_text(classifier_page, encoding="utf-8")
    document = run_chromium(page_path, tmp_path / "dom-profile", "--dump-dom")
    assert "<title>Predicting category</title>" in document
    assert parse_sections(document) == parse_sections(classifier_page)
    assert_no_active_content(document)

    screenshot_path = tmp_path / "page.png"
    run_chromium(page_path, tmp_path / "screenshot-profile", f"--screenshot={screenshot_path}")
    pixels = imread(screenshot_path)[..., :3] * 255
    assert (abs(pixels - PLOT_ORANGE).max(axis=2) < 8).sum() > 100
