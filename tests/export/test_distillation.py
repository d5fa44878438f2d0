"""Distillation of classifiers that exceed `max_bytes` or have no C runtime."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import AutoClassifier, KNeighborsClassifier, KNNNClassifier, export_c


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(metric="canberra"),
        make_pipeline(StandardScaler(), PCA(20), KNeighborsClassifier()),
        KNNNClassifier(),
        AutoClassifier(),
    ],
    ids=["metric", "pca", "knnn", "auto"],
)
@pytest.mark.filterwarnings("ignore:The small model")
def test_any_classifier_is_distilled_within_budget(model, predict_in_c, measure_array_bytes):
    X, y = load_digits(return_X_y=True)
    queries = X[1::2]
    class_names = np.array([f"digit {9 - label}" for label in range(10)])
    model.fit(X[::2], class_names[y[::2]])
    actual = predict_in_c(model, queries, max_bytes=2048, validation=queries)
    agreement = np.mean(model.classes_[actual.statuses] == model.predict(queries))
    assert measure_array_bytes() <= 2048
    assert "imitates" in actual.export.method
    assert agreement > (0.75 if isinstance(model, KNNNClassifier) else 0.9)
    assert actual.export.agreement == pytest.approx(agreement, abs=0.003)


def test_classifier_without_training_rows_is_distilled_on_validation_rows(
    make_blobs, predict_in_c, tmp_path
):
    X, y, queries = make_blobs()
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="as validation"):
        export_c(model, tmp_path, max_bytes=400)
    actual = predict_in_c(model, queries, max_bytes=400, validation=X)
    assert np.mean(model.classes_[actual.statuses] == model.predict(queries)) > 0.95
    assert actual.export.checked_rows == 60
    assert actual.export.checked_on.endswith("trial fit")


def test_nearest_neighbor_classifier_is_distilled_without_validation_rows(make_blobs, tmp_path):
    X, y, _ = make_blobs()
    export = export_c(KNeighborsClassifier(15).fit(X, y), tmp_path, max_bytes=400)
    assert export.method == "ProtoNNClassifier that imitates the KNeighborsClassifier"
    assert export.checked_on == "training rows, held out of a trial fit"


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()])
def test_nan_euclidean_classifier_is_distilled(
    scaler, missing_fraction, make_blobs, predict_in_c, tmp_path
):
    X, y, queries = make_blobs()
    X[np.random.default_rng(0).random(X.shape) < missing_fraction] = np.nan
    model = make_pipeline(scaler, KNeighborsClassifier(15, metric="nan_euclidean")).fit(X, y)
    with pytest.raises(ValueError, match=r"nan_euclidean.*max_bytes"):
        export_c(model, tmp_path)
    actual = predict_in_c(model, queries, max_bytes=600)
    agreement = np.mean(model.classes_[actual.statuses] == model.predict(queries))
    assert agreement > 0.88
    assert actual.export.agreement == pytest.approx(agreement, abs=0.08)
