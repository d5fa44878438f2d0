"""Exported ProtoNN classifiers against their estimators."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import ProtoNNClassifier


@pytest.mark.parametrize(
    ("transformers", "max_bytes"),
    [([], 2048), ([], 300), ([StandardScaler()], 2048), ([PCA(9)], 700)],
)
def test_probabilities_match_within_budget(
    transformers, max_bytes, predict_in_c, measure_array_bytes
):
    X, y = load_digits(return_X_y=True)
    queries = X[1::2]
    model = make_pipeline(*transformers, ProtoNNClassifier(max_bytes)).fit(X[::2], y[::2])
    actual = predict_in_c(model, queries)
    assert np.mean(actual.statuses == model.predict(queries)) >= 0.998
    is_close = np.isclose(actual.values, model.predict_proba(queries), atol=2e-3)
    assert is_close.all(axis=1).mean() > 0.98

    has_pca = any(isinstance(transformer, PCA) for transformer in transformers)
    pca_bytes = 4 * (64 * 10 + 9) if has_pca else 0
    compiled_bytes = measure_array_bytes()
    assert compiled_bytes <= actual.export.table_bytes <= max_bytes + pca_bytes
    assert actual.export.table_bytes - compiled_bytes <= 18
