"""Pickles hold only stored names, and those of release 0.1.0 migrate."""

import copy
import io
import pickle
from operator import attrgetter

import joblib
import numpy as np
import polars as pl
import pytest

import nearkin
from tests.storage import user_code
from tests.storage.model_fixtures import (
    CLASSIFY,
    FIXTURES,
    LABELS,
    PREDICT,
    QUERIES,
    SAVED_DIRECTORY,
    SEARCH,
    X,
    assert_saved_results,
    compute_results,
    list_saved_files,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

PICKLE_DIRECTORY = SAVED_DIRECTORY / "pickle-0.1.0"
OLD_PICKLES = sorted(path for path in PICKLE_DIRECTORY.iterdir() if path.suffix != ".json")
# Models that hold code or refer to outside rows. The others have the results of their model files.
PICKLE_ONLY_CALLS = {
    "index-function": SEARCH,
    "index-reader": SEARCH,
    "index-mapped": SEARCH,
    "regressor-weights-function": PREDICT,
    "classifier-subclass": CLASSIFY | {"tag": attrgetter("tag_")},
}
ENTRY_POINTS = {("nearkin", "_create_object"), ("nearkin", "_restore_record")}


def load_and_list_package_globals(content):
    """Return the unpickled value, and the (module, name) pairs of nearkin that it refers to."""
    package_globals = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "nearkin":
                package_globals.add((module, name))
            return super().find_class(module, name)

    return RecordingUnpickler(io.BytesIO(content)).load(), package_globals


@pytest.mark.parametrize("path", OLD_PICKLES, ids=attrgetter("name"))
def test_migrated_pickle_gives_saved_results(path, tmp_path):
    name = path.name.partition(".")[0]
    nearkin.migrate_pickle(path, tmp_path / "migrated")
    model, package_globals = load_and_list_package_globals((tmp_path / "migrated").read_bytes())
    assert package_globals <= ENTRY_POINTS
    if name in PICKLE_ONLY_CALLS:
        assert_saved_results(model, PICKLE_ONLY_CALLS[name], path.with_suffix(".json"))
    else:
        results_path = SAVED_DIRECTORY / "format-1" / f"{name}.json"
        assert_saved_results(model, FIXTURES[name].calls, results_path)
        nearkin.save(model, tmp_path / "model")  # It validates every field.


@pytest.mark.parametrize("path", list_saved_files(), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_pickle_holds_only_stored_names(path):
    model = nearkin.load(path)
    calls = FIXTURES[path.stem].calls
    expected = compute_results(model, calls)  # First, so that any cache is filled.
    unpickled, package_globals = load_and_list_package_globals(pickle.dumps(model))
    assert package_globals
    assert package_globals <= ENTRY_POINTS
    assert compute_results(unpickled, calls) == expected
    assert compute_results(copy.deepcopy(model), calls) == expected


def test_pickle_of_parquet_index_holds_only_stored_names(tmp_path):
    pl.DataFrame(X, list("abcd"), orient="row").write_parquet(tmp_path / "rows.parquet")
    index = nearkin.Index(nearkin.ParquetReader(tmp_path / "rows.parquet"))
    unpickled, package_globals = load_and_list_package_globals(pickle.dumps(index))
    assert package_globals <= ENTRY_POINTS
    assert compute_results(unpickled, SEARCH) == compute_results(nearkin.Index(X), SEARCH)


def test_subclass_that_refers_to_itself_can_be_pickled():
    model = user_code.TaggedClassifier(3).fit(X, LABELS)
    model.bound_method = model.predict
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.bound_method.__self__ is unpickled
    np.testing.assert_array_equal(unpickled.predict(QUERIES), model.predict(QUERIES))


def test_file_can_be_migrated_in_place_and_twice(tmp_path):
    path = (PICKLE_DIRECTORY / "detector.joblib").copy_into(tmp_path)
    for _ in range(2):
        nearkin.migrate_pickle(path, path)
    results_path = SAVED_DIRECTORY / "format-1" / "detector.json"
    assert_saved_results(joblib.load(path), FIXTURES["detector"].calls, results_path)


@pytest.mark.parametrize("byte_count", [0, 1, 50, 1000, -1])
def test_truncated_pickle_is_rejected_and_left_unchanged(byte_count, tmp_path):
    content = (PICKLE_DIRECTORY / "knnn.pickle").read_bytes()[:byte_count]
    path = tmp_path / "model.pickle"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.pickle cannot be unpickled"):
        nearkin.migrate_pickle(path, path)
    assert path.read_bytes() == content


def test_pickle_of_later_release_asks_for_upgrade():
    with pytest.raises(ValueError, match=r"Tree has format 99, .* Upgrade"):
        nearkin._restore_record("Tree", 99, {})
    with pytest.raises(ValueError, match=r"no stored class 'Unknown'\. Upgrade"):
        nearkin._create_object("Unknown")
