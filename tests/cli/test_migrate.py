import pickle
from pathlib import Path

from tests.storage.model_fixtures import CLASSIFY, SAVED_DIRECTORY, assert_saved_results


def test_migrated_pickle_gives_saved_results(run_cli):
    (SAVED_DIRECTORY / "pickle-0.1.0" / "classifier.joblib").copy("old.joblib")
    assert run_cli("migrate old.joblib -o new.pickle").exit_code == 0
    model = pickle.loads(Path("new.pickle").read_bytes())
    assert_saved_results(model, CLASSIFY, SAVED_DIRECTORY / "format-1" / "classifier.json")


def test_other_file_is_rejected(run_cli):
    (SAVED_DIRECTORY / "format-1" / "classifier.nearkin").copy("model.nearkin")
    error = run_cli("migrate model.nearkin -o new.pickle").get_error()
    assert "model.nearkin cannot be unpickled" in error
    assert not Path("new.pickle").exists()
