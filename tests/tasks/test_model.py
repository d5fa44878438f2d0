import dataclasses
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.core.errors import ParameterError
from nearkin.storage import load_with_info
from nearkin.tasks.fit import FitConfig, fit_table
from nearkin.tasks.inputs import parse_features
from nearkin.tasks.model import as_table_model
from nearkin.tasks.predict import PredictOptions, compute_predictions
from nearkin.tasks.scaled_encoder import ScaledEncoder

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "storage" / "saved" / "format-1"
FRAME = pl.DataFrame(
    {
        "x": np.arange(40.0) ** 1.5,
        "member": [True, False] * 20,
        "day": ["31/01/2024", "01/02/2024"] * 20,
        "color": ["red"] * 10 + ["blue"] * 30,
    }
)


def test_format_1_text_columns_load_as_categorical_and_save_as_format_2(tmp_path):
    model, file_info = load_with_info(FORMAT_1_DIRECTORY / "table-classifier.nearkin")
    assert file_info.format == 1
    expected_types = ["number", "number", "categorical", "date"]
    assert [column.column_type for column in model.columns] == expected_types
    assert [column.kind for column in model.estimator[0].encoder_.columns_] == expected_types
    assert model.target_column.column_type == "categorical"
    nearkin.save(model, tmp_path / "model")
    reloaded, file_info = load_with_info(tmp_path / "model")
    assert file_info.format == 2
    assert reloaded.columns == model.columns
    assert reloaded.estimator[0].encoder_.columns_ == model.estimator[0].encoder_.columns_


def test_pickle_holds_no_module_path():
    model = fit_table(FRAME, FitConfig(target="color", k=1)).model
    pickled = pickle.dumps(model)
    assert not re.search(rb"nearkin\.(preprocessing|tables|tasks)", pickled)
    assert_array_equal(pickle.loads(pickled).predict(FRAME), model.predict(FRAME))


def test_unfitted_scaled_encoder_can_be_saved_and_fitted(tmp_path):
    nearkin.save(make_pipeline(ScaledEncoder(), nearkin.KNeighborsRegressor(1)), tmp_path / "model")
    pipeline = pickle.loads(pickle.dumps(clone(nearkin.load(tmp_path / "model"))))
    assert_array_equal(pipeline.fit(FRAME, FRAME["x"]).predict(FRAME), FRAME["x"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "ranking"}, "task must be one of"),
        ({"estimator": "knn"}, "estimator must be"),
        ({"training_column_names": ("x",)}, 'headings must include the column "member"'),
        ({"calibration_scores": np.zeros(3)}, "false_alarm_rate must be float"),
    ],
)
def test_inconsistent_model_is_not_saved(tmp_path, changes, message):
    model = fit_table(FRAME, FitConfig(target="color", k=1)).model
    with pytest.raises(ValueError, match=message):
        nearkin.save(dataclasses.replace(model, **changes), tmp_path / "model")


@pytest.mark.filterwarnings("ignore:.*ambiguous dates are read day-first")
def test_wrapped_estimator_parses_a_file_with_its_column_types(tmp_path):
    estimator = make_pipeline(ScaledEncoder(), nearkin.KNeighborsRegressor(3))
    estimator.fit(FRAME.rows(), FRAME["x"])
    model = as_table_model(estimator)
    column_types = [column.column_type for column in model.columns]
    assert column_types == ["number", "boolean", "date", "categorical"]
    FRAME[1].write_csv(tmp_path / "queries.csv")
    assert_array_equal(model.predict(tmp_path / "queries.csv"), estimator.predict(FRAME[1].rows()))


@pytest.mark.parametrize("estimator", [nearkin.NearestNeighbors(), nearkin.LocalOutlierFactor()])
def test_estimator_that_does_not_predict_is_rejected(estimator):
    with pytest.raises(ValueError, match="does not predict"):
        as_table_model(estimator.fit(FRAME.select("x")))


@pytest.mark.parametrize(
    ("detector", "expected_columns", "expected_dtype"),
    [
        (nearkin.AnomalyDetector(0.1), ["prediction", "anomaly_score", "p_value"], pl.String),
        (nearkin.LocalOutlierFactor(novelty=True), ["prediction", "anomaly_score"], pl.String),
        (nearkin.KNNN(), ["prediction", "anomaly_score"], pl.Float64),
    ],
)
def test_wrapped_detector_gives_the_columns_it_supports(detector, expected_columns, expected_dtype):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = as_table_model(detector.fit(X))
    features = parse_features(model, X[:3])
    predictions = compute_predictions(model, features)
    assert predictions.columns == expected_columns
    assert predictions["prediction"].dtype == expected_dtype
    with pytest.raises(ParameterError, match="probabilities does not apply"):
        compute_predictions(model, features, PredictOptions(probabilities=True))


def test_reading_and_encoding_a_table_does_not_import_scikit_learn(tmp_path):
    FRAME.write_csv(tmp_path / "table.csv")
    script = f"""
import sys
sys.path = {sys.path!r}
from nearkin.tables.readers import read_table
from nearkin.tasks.feature_matrix import encode_table
encode_table(read_table({str(tmp_path / "table.csv")!r}), (), (), "euclidean", None)
print("sklearn" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
