"""An exported detector flags the rows that its table model flags."""

import re

import numpy as np
import polars as pl
import pytest

from nearkin import KNNN, export_c
from nearkin.tasks.fit import FitConfig, fit_table


@pytest.mark.parametrize(
    ("method", "false_alarm_rate", "is_discrete"),
    [("lof", 0.02, False), ("lof", 0.3, True), ("knnn", 0.001, False), ("knnn", 0.3, False)],
)
def test_c_flags_match_predict(method, false_alarm_rate, is_discrete, predict_in_c, tmp_path):
    rows = np.random.default_rng(0).normal(size=(2400, 3)).astype(np.float32).astype(float)
    X, queries = np.split((2 * rows).round() if is_discrete else rows, [400])
    config = FitConfig(method=method, false_alarm_rate=false_alarm_rate)
    model = fit_table(pl.DataFrame(X, schema=list("abc")), config).model
    actual = predict_in_c(model, queries, validation=queries)
    threshold = re.search(r"MODEL_THRESHOLD (\S+)f", (tmp_path / "model.h").read_text())[1]
    is_equal = (actual.values[:, 0] > np.float32(threshold)) == (
        model.predict(queries) == "anomaly"
    )
    assert is_equal.mean() >= (0.98 if is_discrete else 0.995)
    assert is_equal.mean() >= actual.export.agreement - 0.005


def test_uncalibrated_knnn_has_no_threshold(make_blobs, tmp_path):
    export_c(KNNN().fit(make_blobs()[0]), tmp_path)
    assert "THRESHOLD" not in (tmp_path / "model.h").read_text()
