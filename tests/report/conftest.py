import pytest

from nearkin.report import render_fit_page
from tests.report.sample_pages import MARKUP, fit_frame, make_parcels


@pytest.fixture(scope="session")
def classifier_page():
    return render_fit_page(fit_frame(make_parcels(), target="category"), MARKUP)
