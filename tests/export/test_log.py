"""Loaders, on-device learning, and the log as C and Python read it."""

import shutil
import struct
import subprocess
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNeighborsClassifier, KNeighborsRegressor, LocalOutlierFactor, export_c
from nearkin.export import read_log
from nearkin.export.log import compute_signature

RECORD_BYTES = 24
# The C runtime of release 0.1.0 wrote these logs. Never regenerate them.
SAVED_DIRECTORY = Path(__file__).parent / "saved"
SAVED_X = [[1.5, -2], [0.25, 1024], [-7, 8]]
SAVED_LABELS = ["rosé", "red", "rosé"]
SAVED_TARGETS = [[0.5, -1], [3, 4], [-0.125, 65536]]


@pytest.fixture
def model(tmp_path):
    model = KNeighborsClassifier(1).fit([[0, 0], [9, 9]], ["low", "up"])
    export_c(model, tmp_path, verbose=False)
    return model


def encode_record(*sample, class_names=("low", "up")):
    signature = compute_signature(len(sample) - 1, 1, list(class_names))
    body = struct.pack(f"<2I{len(sample)}f", signature, signature ^ 0xFFFFFFFF, *sample)
    return body + struct.pack("<I", zlib.crc32(body))


def generate_corrupt_logs(valid_log, log_count):
    rng = np.random.default_rng(0)
    for _ in range(log_count):
        log = bytearray(valid_log)
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(len(log) + 1)
            size = rng.choice([1, 4, RECORD_BYTES, 100])
            replacements = [rng.bytes(size), b"\0" * size, b"\xff" * size, b"", valid_log[:size]]
            replacement = replacements[rng.integers(5)]
            log[start : start + rng.choice([0, size, size, 999])] = replacement
        yield bytes(log)


def append_samples(executable, log_path, samples):
    """Run append_samples.c, and return the number of samples that it restored from the log."""
    process = subprocess.run(
        [executable, log_path],
        input=np.float32(samples).tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return int(process.stdout)


@pytest.mark.parametrize("flags", [[], ["-DNEARKIN_BATCH=1"]])
def test_loader_contract(flags, model, compile_c, tmp_path):
    assert subprocess.run([compile_c("loaders.c", flags=flags)], cwd=tmp_path).returncode == 0


@pytest.mark.filterwarnings("ignore:Left out 1 torn")
def test_power_failure_at_any_byte_loses_at_most_the_current_sample(model, compile_c):
    process = subprocess.run([compile_c("power_failure.c")], stdout=subprocess.PIPE, check=True)
    snapshots = list(struct.iter_unpack(f"3i{10 * RECORD_BYTES + 5}s", process.stdout))
    assert len(snapshots) == 3 * 2 * (4 * RECORD_BYTES + 1)
    for added_count, restored_count, length, storage in snapshots:
        X, labels = read_log(storage[:length], model)
        assert restored_count > added_count
        assert X[:, 0].tolist() == [*range(1, restored_count), -100]
        assert set(labels) == {"up"}


def test_on_device_learning_of_regressor_matches_partial_fit(make_blobs, compile_c, tmp_path):
    X, _, queries = make_blobs(n_samples=60)
    X[:, 1] = 5  # Learned samples may vary in a feature that is constant in the built-in ones.
    model = make_pipeline(StandardScaler(), KNeighborsRegressor(3)).fit(X, X[:, [0, 2]])
    export_c(model, tmp_path, number_type="float32", verbose=False)
    process = subprocess.run(
        compile_c("learn_targets.c"),
        input=np.float32(queries).tobytes(),
        capture_output=True,
        cwd=tmp_path,
    )
    logged_rows, targets = read_log(tmp_path / "log", model)
    assert_array_equal(logged_rows, queries[:30])
    assert_array_equal(targets, queries[:30, :2])
    model[-1].partial_fit(model[0].transform(logged_rows), targets)
    actual = np.frombuffer(process.stdout, np.float32).reshape(-1, 2)
    assert_allclose(actual, model.predict(queries[30:]), atol=1e-5)


@pytest.mark.parametrize(
    ("file_name", "estimator", "y"),
    [
        ("classifier-0.1.0.bin", KNeighborsClassifier(1), SAVED_LABELS),
        ("regressor-0.1.0.bin", KNeighborsRegressor(1), SAVED_TARGETS),
    ],
    ids=["classifier", "regressor"],
)
class TestReleasedLog:
    """Each saved log holds two samples, a record that was torn after 10 bytes, and a third."""

    def test_python_reads_it(self, file_name, estimator, y):
        with pytest.warns(UserWarning, match="1 torn"):
            actual_X, actual_y = read_log(SAVED_DIRECTORY / file_name, estimator.fit(SAVED_X, y))
        assert actual_X.tolist() == SAVED_X
        assert actual_y.tolist() == y

    def test_runtime_replays_it_and_appends_identical_records(
        self, file_name, estimator, y, compile_c, tmp_path
    ):
        export_c(estimator.fit(SAVED_X, y), tmp_path, verbose=False)
        executable = compile_c("append_samples.c")
        log_path = shutil.copy(SAVED_DIRECTORY / file_name, tmp_path / "log")
        targets = np.searchsorted(estimator.classes_, y) if y is SAVED_LABELS else y
        samples = np.column_stack([SAVED_X, targets])
        assert append_samples(executable, log_path, samples[:2]) == 3

        saved_log = (SAVED_DIRECTORY / file_name).read_bytes()
        assert log_path.read_bytes() == saved_log + saved_log[: len(saved_log) // 2]


def test_foreign_or_invalid_log_raises(model):
    for log, message in [
        (encode_record(1, 2, 0, class_names=["low", "high"]), "other features or classes"),
        (encode_record(1, 0), "other features or classes"),
        (b"size,kind\n" * 10, "not a device's log"),
        (encode_record(1, 2, 0) + encode_record(1, 2, 2), "Sample 1 .* class"),
        (encode_record(np.nan, 2, 0), "Sample 0 .* NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_log(log, model)
    with pytest.raises(ValueError, match="Only classifiers and regressors"):
        read_log(b"", LocalOutlierFactor(1).fit([[0], [1]]))


def test_fuzzed_log_yields_only_samples_that_were_written(model):
    valid_log = b"".join(encode_record(i, -i, i % 2) for i in range(20))
    rejected_count = 0
    sample_count = 0
    for log in generate_corrupt_logs(valid_log, 3000):
        try:
            with warnings.catch_warnings(action="ignore"):
                X, labels = read_log(log, model)
        except ValueError:
            rejected_count += 1
            continue
        sample_count += len(X)
        for row, label in zip(X, labels, strict=True):
            assert encode_record(*row + 0.0, label == "up") in log
    assert rejected_count > 0
    assert sample_count > 3000


def test_fuzzed_log_causes_no_undefined_behavior(model, compile_c):
    values = [np.nan, np.inf, 3e38, -1, 0, 1, 2, 0.5]
    intact_log = b"".join(encode_record(x, 1, label) for x in values for label in values)
    logs = [intact_log, *generate_corrupt_logs(intact_log, 3000)]
    stream = b"".join(struct.pack("I", len(log)) + log for log in logs)
    process = subprocess.run(
        [compile_c("replay_logs.c")], input=stream, stdout=subprocess.PIPE, check=True
    )
    statuses = list(map(int, process.stdout.split()))
    assert len(statuses) == len(logs)
    assert statuses[0] == 6 * 2  # The finite rows, of the classes 0 and 1.
