"""One added row teaches the model a new level."""

import numpy as np
import pandas as pd
import pytest

import nearkin


@pytest.mark.parametrize("row_count", [100, 400])
def test_one_row_of_a_new_level_is_learned(row_count, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"area": rng.uniform(30, 100, row_count), "town": rng.choice([*"abc"], row_count)}
    )
    y = 5 * X.area + 100 * (X.town == "b") + rng.normal(0, 5, row_count)
    model = nearkin.AutoRegressor().fit(X, y)
    model.partial_fit(pd.DataFrame({"area": [60], "town": ["z"]}), [2000])
    nearkin.save(model, tmp_path / "model")
    queries = pd.DataFrame({"area": [61, 61], "town": ["z", "a"]})
    assert nearkin.load(tmp_path / "model").predict(queries) == pytest.approx([2000, 305], rel=0.1)
    assert not len(model.duplicate_rows_)
