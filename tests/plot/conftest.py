import io

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """New axes, which are rendered after the test because many errors appear only then."""
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=40)
