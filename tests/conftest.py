import os

import pytest
from hypothesis import HealthCheck, settings

from tests.pretrained_models import tiny_image_model, tiny_text_model  # noqa: F401

# The examples in these modules and pages download a model.
PRETRAINED_EXAMPLES = (
    "src/nearkin/preprocessing/pretrained/",
    "src/nearkin/estimators/image_anomaly/",
    "tests/test_docs.py::test_examples_run[images.md]",
)

# Otherwise a text column would download the default model, in subprocesses too.
os.environ["NEARKIN_TEXT_ENCODER"] = "ngrams"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# The structure that a test exercises must not depend on the state of the kernel cache.
os.environ["NEARKIN_DEFER_COMPILATION"] = "0"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(PRETRAINED_EXAMPLES):
            item.add_marker("pretrained")
