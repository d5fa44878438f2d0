"""Real forks. A child that hangs is ended by its own alarm, and fails the test."""

import datetime as dt
import os
import pickle
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.core import helper_process
from nearkin.tables.readers import read_table
from nearkin.tasks.fit import ESTIMATOR_NAMES, FitConfig, fit_table

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Requires fork and procfs."),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::nearkin.core.errors.ParameterWarning"),
]

TIMEOUT_SECONDS = 60
ROW_COUNT = 150
TARGETS = {"class": "label", "number": "price", "anomaly": None}


def run_in_child(function):
    """Return `function()` from a forked child, or raise its exception."""
    read_fd, write_fd = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(TIMEOUT_SECONDS)
            try:
                result = function()
            except Exception as error:
                result = error
            with os.fdopen(write_fd, "wb") as pipe:
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        message = pipe.read()
    assert os.waitpid(pid, 0)[1] == 0, "The child timed out."
    if isinstance(result := pickle.loads(message), Exception):
        raise result
    return result


def generate_frame(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.normal(size=ROW_COUNT),
            "rooms": pd.array(rng.integers(1, 6, ROW_COUNT), "Int64"),
            "town": rng.choice(["Oslo", "Bergen", "7"], ROW_COUNT),
            "member": pd.array(rng.random(ROW_COUNT) < 0.5, "boolean"),
            "day": pd.to_datetime(rng.integers(19_000, 19_900, ROW_COUNT), unit="D"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.05)


def fit_model(frame, task="number", method="knn"):
    signals = frame["area"].fillna(0) + (frame.iloc[:, -1].rank().fillna(0) / ROW_COUNT)
    targets = {"label": np.where(signals > 0.5, "high", "low"), "price": signals}
    target = TARGETS[task]
    table = frame if target is None else frame.assign(**{target: targets[target]})
    return fit_table(table, FitConfig(target=target, method=method, false_alarm_rate=0.2)).model


def record_outcome(model, table):
    """Return the predictions or the error message, and the warning messages."""
    with warnings.catch_warnings(record=True, action="always") as records:
        try:
            outcome = model.predict(table).tolist()
        except ValueError as error:
            outcome = str(error)
    return outcome, [str(record.message) for record in records]


@pytest.mark.parametrize(
    ("task", "method"),
    [(task, method) for task, methods in ESTIMATOR_NAMES.items() for method in methods],
)
def test_typed_input_gives_the_same_predictions_without_a_helper_process(task, method):
    queries = generate_frame(1).fillna({"town": "Oslo"})
    numbers = queries[["area", "rooms"]].dropna().astype(float)
    mixed_model = fit_model(generate_frame(0), task, method)
    numeric_model = fit_model(numbers[:100], task, method)
    polars_queries = pl.from_pandas(queries)
    cases = [
        (mixed_model, queries),
        (mixed_model, queries[:1]),
        (mixed_model, queries.astype({"town": "category"}).rename(columns=str.upper)),
        (mixed_model, queries.assign(day=queries["day"].dt.tz_localize("Asia/Tokyo"))),
        (mixed_model, polars_queries),
        (mixed_model, polars_queries.cast({"town": pl.Categorical, "day": pl.Date})),
        (numeric_model, numbers),
        (numeric_model, numbers.to_numpy(np.float32)),
        (numeric_model, [[1, 2]]),
    ]

    def predict_all():
        predictions = [model.predict(table) for model, table in cases]
        return predictions, os.getpid() in helper_process._HELPERS_BY_PID

    expected, _ = predict_all()
    actual, has_helper = run_in_child(predict_all)
    assert not has_helper
    for actual_values, expected_values in zip(actual, expected, strict=True):
        assert_array_equal(actual_values, expected_values, strict=True)


def test_text_gives_the_same_predictions_warnings_and_errors():
    queries = generate_frame(1)
    texts = queries.assign(
        area=queries["area"].map("{:.2f}".format).str.replace(".", ","),
        member=queries["member"].map({True: "TRUE", False: "false"}),
        day=queries["day"].dt.strftime("%d %B %Y"),
    )
    mixed_model = fit_model(generate_frame(0))
    numeric_model = fit_model(queries[["area"]].dropna())
    zoned_days = pl.col("day").dt.replace_time_zone("Asia/Tokyo")
    cases = [
        (mixed_model, queries),
        (mixed_model, queries.to_numpy(object)),
        (mixed_model, texts),
        (mixed_model, pl.from_pandas(texts).cast({"town": pl.Categorical})),
        (mixed_model, pl.from_pandas(queries).with_columns(zoned_days, town=pl.lit(7))),
        (mixed_model, queries.assign(town=" OSLO")),
        (mixed_model, queries.assign(town="Rome")),
        (mixed_model, queries.assign(area="large")),
        (mixed_model, queries.assign(area=np.inf)),
        (mixed_model, queries.assign(area=None, day=dt.date(2024, 1, 31))),
        (mixed_model, queries.drop(columns="town")),
        (mixed_model, [["1", "2", "Oslo", "true", "2024-01-31"]]),
        (numeric_model, [[np.nan]]),
        (numeric_model, [["1.5"], ["-1"]]),
        (numeric_model, [0.5, 1]),
        (numeric_model, np.zeros((2, 5))),
    ]
    times = pd.DataFrame(
        {
            "opened": [dt.time(index % 24, 30) for index in range(ROW_COUNT)],
            "elapsed": pd.to_timedelta(queries["rooms"], unit="h"),
            "area": queries["area"],
        }
    )
    time_model = fit_model(times)
    cases[:0] = [(time_model, times), (time_model, pl.from_pandas(times))]
    expected = [record_outcome(*case) for case in cases]
    assert [isinstance(outcome, list) for outcome, _ in expected[:9]] == [True] * 9
    assert run_in_child(lambda: [record_outcome(*case) for case in cases]) == expected


@pytest.mark.parametrize("estimator_name", ["AutoClassifier", "AutoRegressor", "AnomalyDetector"])
def test_estimator_predicts_from_frames(estimator_name):
    frame = generate_frame(0)
    frame["opened"] = frame["day"].dt.strftime("%d %B %Y")
    estimator = getattr(nearkin, estimator_name)().fit(frame, np.arange(ROW_COUNT) % 2)
    zoned_days = pl.col("day").dt.replace_time_zone("UTC")
    polars_frame = pl.from_pandas(frame).with_columns(zoned_days)
    tables = [frame, frame[:2], polars_frame, polars_frame[:2]]
    expected = [estimator.predict(table).tolist() for table in tables]
    assert run_in_child(lambda: [estimator.predict(t).tolist() for t in tables]) == expected


def test_reading_and_fitting_raise_with_the_remedy(tmp_path):
    frame = generate_frame(0)[["area"]].dropna()
    path = tmp_path / "rows.parquet"
    frame.to_parquet(path, index=False)
    model = fit_model(frame)
    index = nearkin.Index(nearkin.ParquetReader(path))
    index.search([[0.0]], 1)
    for function in [
        lambda: model.predict(path),
        lambda: model.partial_fit(frame.assign(price=1.0)),
        lambda: read_table(path),
        lambda: index.search([[1.0]], 1),
        lambda: nearkin.ParquetReader(path),
        lambda: run_in_child(lambda: model.predict(path)),
    ]:
        with pytest.raises(RuntimeError, match=r'do not survive fork.*"spawn"'):
            run_in_child(function)


def test_helper_process_is_replaced_after_it_exits():
    def call_around_exit():
        with pytest.raises(RuntimeError, match="helper process"):
            helper_process.call_in_helper_process(os._exit, 1)
        return helper_process.call_in_helper_process(abs, -3)

    assert run_in_child(call_around_exit) == 3


def test_child_reads_files_only_if_its_parent_has_not_started_the_threads(tmp_path):
    path = tmp_path / "rows.parquet"
    pl.DataFrame({"x": [0.0, 5.0]}).write_parquet(path)
    script = f"""
import os, signal, sys
sys.path = {sys.path!r}
import polars as pl

def search_in_child():
    if os.fork() == 0:
        signal.alarm({TIMEOUT_SECONDS})
        import nearkin
        try:
            print(nearkin.ParquetReader({str(path)!r})(1, 1).item(), flush=True)
        except RuntimeError:
            print("raised", flush=True)
        os._exit(0)
    os.wait()

search_in_child()
pl.DataFrame([[1]]).select(pl.all() + 1)  # Before nearkin is imported.
search_in_child()
"""
    output = subprocess.check_output([sys.executable, "-c", script], timeout=3 * TIMEOUT_SECONDS)
    assert output.split() == [b"5.0", b"raised"]
