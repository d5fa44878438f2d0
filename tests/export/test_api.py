"""What `export_c` reports, and the models and options that it rejects."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import eye_array
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from nearkin import (
    KNNN,
    AutoClassifier,
    KNeighborsClassifier,
    KNeighborsRegressor,
    ProtoNNClassifier,
    Tree,
    export_c,
)
from nearkin.core.errors import Parameter, ParameterError

DIGITS_X, DIGITS_Y = (array[::2] for array in load_digits(return_X_y=True))
SMALL_X = DIGITS_X[:200, 20:24] + np.random.default_rng(0).random((200, 4))
SMALL_Y = DIGITS_Y[:200]


def test_model_within_budget_is_not_distilled_and_its_costs_are_printed(tmp_path, capsys):
    model = KNeighborsClassifier().fit(DIGITS_X, DIGITS_Y)
    export = export_c(model, tmp_path, max_bytes=60_000)
    assert (export.method, export.number_type) == ("KNeighborsClassifier", "uint8")
    output = capsys.readouterr().out
    for expected in (f"{export.table_bytes:,}", str(export.ram_bytes), "100.00% of 899"):
        assert expected in output


def test_agreement_without_validation_is_leave_one_out(make_blobs, tmp_path):
    X, y, _ = make_blobs(n_samples=1000)
    X[0] = 300
    export = export_c(KNeighborsClassifier(1).fit(X, y), tmp_path, number_type="uint8")
    assert 0.6 < export.agreement < 0.95


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (KNeighborsClassifier(metric="hamming"), {}, "no metric 'hamming'.*max_bytes"),
        (KNeighborsRegressor(weights=np.ones_like), {"max_bytes": 9999}, "weights function"),
        (make_pipeline(Normalizer(), KNeighborsClassifier()), {}, 'metric="cosine"'),
        (ProtoNNClassifier(), {"max_bytes": 300}, r"fit ProtoNNClassifier\(max_bytes=300"),
        (GaussianNB(), {}, "no C runtime.*max_bytes"),
        (KNeighborsRegressor(), {"max_bytes": 500}, r"take 1,6\d\d bytes.*samples='file'"),
        (KNeighborsRegressor(), {"max_bytes": 1700}, r"agrees on only .* Allow 2,4\d\d bytes"),
        (KNeighborsClassifier(), {"max_bytes": 50}, r"Use max_bytes=\d+ or more"),
        (KNeighborsClassifier(201), {}, "only 200 rows"),
        (KNNN(), {"samples": "file"}, "cannot read its samples"),
        (ProtoNNClassifier(), {"tree": Tree()}, "has no samples"),
        (KNeighborsClassifier(), {"validation": DIGITS_X}, "has 64 columns"),
        (KNeighborsClassifier(), {"validation": [[np.nan] * 4]}, "validation contains NaN"),
        (KNeighborsClassifier(), {"name": "../up"}, "C identifier"),
        (KNeighborsClassifier(), {"name": "string"}, "my_string"),
        (KNeighborsClassifier(), {"number_type": "int4"}, "number_type must be"),
        (KNeighborsClassifier(), {"max_bytes": 0}, "above 0"),
        (KNeighborsClassifier(), {"samples": "ram"}, "samples must be"),
        (KNeighborsClassifier(), {"samples": "file", "tree": Tree()}, "Omit tree"),
    ],
)
def test_error_states_the_reason_and_no_file_is_written(model, options, message, tmp_path):
    with pytest.raises(ValueError, match=message) as error:
        export_c(model.fit(SMALL_X, SMALL_Y), tmp_path / "out", **options)
    assert "--" not in str(error.value)
    assert not (tmp_path / "out").exists()


def test_error_carries_the_parameter_of_its_remedy(tmp_path):
    with pytest.raises(ParameterError) as error:
        export_c(GaussianNB().fit(SMALL_X, SMALL_Y), tmp_path)
    assert Parameter("max_bytes") in error.value.args


@pytest.mark.parametrize("model", [KNeighborsClassifier(), ProtoNNClassifier(500)])
def test_data_beyond_float32_precision_or_range_raises(model, tmp_path):
    for X, message in [(SMALL_X + 1.7e9, "timestamp"), (SMALL_X * 1e200, "range of a C float")]:
        with pytest.raises(ValueError, match=message):
            export_c(model.fit(X, SMALL_Y), tmp_path)


def test_unfitted_model_raises(tmp_path):
    with pytest.raises(NotFittedError):
        export_c(KNeighborsClassifier(), tmp_path)


def test_unsupported_training_data_raises(tmp_path):
    frame = pd.DataFrame({"size": SMALL_X[:, 0], "color": ["red", "blue"] * 100})
    for model, message in [
        (KNeighborsRegressor().fit(eye_array(5000), np.ones(5000)), "at most 20,000,000 values"),
        (KNeighborsClassifier().fit(SMALL_X, SMALL_Y, sample_weight=SMALL_Y), "Sample weights"),
        (KNeighborsClassifier().fit(SMALL_X, np.c_[SMALL_Y, SMALL_Y]), "several outputs"),
        (KNeighborsClassifier(1).fit([[0], [1]], ["a\0b", "c"]), "NUL"),
        (AutoClassifier().fit(frame, SMALL_Y), '"color" is of kind categorical'),
    ]:
        with pytest.raises(ValueError, match=message):
            export_c(model, tmp_path)


@pytest.mark.parametrize(
    "model", [KNNN(), make_pipeline(StandardScaler(), KNeighborsRegressor())], ids=["knnn", "k-NN"]
)
def test_choice_among_equally_distant_samples_is_not_an_error(model, tmp_path):
    rng = np.random.default_rng(0)
    model.fit(rng.integers(1, 7, (300, 3)), rng.normal(size=300))
    with pytest.warns(UserWarning, match="equally distant neighbours"):
        assert export_c(model, tmp_path).agreement < 0.99
