"""A failed export leaves the previous files unchanged."""

import errno
import itertools
import os
from pathlib import Path

import pytest

from nearkin import KNeighborsClassifier, KNeighborsRegressor, export_c


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture
def export_regressor(tmp_path):
    """Export a classifier, and return a function that exports another model over it."""
    export_c(KNeighborsClassifier(1).fit([[0], [1]], ["a", "b"]), tmp_path)
    regressor = KNeighborsRegressor(1).fit([[0, 1], [1, 2]], [5, 6])
    return lambda: export_c(regressor, tmp_path, samples="file", validation=[[0, 1]])


@pytest.mark.parametrize(("owner", "function_name"), [(os, "fsync"), (Path, "replace")])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_failure_of_any_step_preserves_every_file(
    owner, function_name, error, export_regressor, tmp_path, monkeypatch
):
    expected = read_files(tmp_path)
    function = getattr(owner, function_name)

    def inject_failure(call_index):
        call_indices = itertools.count()

        def call_or_fail(*args):
            if next(call_indices) == call_index:
                raise error
            return function(*args)

        monkeypatch.setattr(owner, function_name, call_or_fail)

    for call_index in itertools.count():
        inject_failure(call_index)
        try:
            export_regressor()
            break
        except type(error):
            assert read_files(tmp_path) == expected
    assert call_index >= 3
    assert b"model_score" in read_files(tmp_path)["model.c"]


def test_unwritable_last_path_preserves_every_file(export_regressor, tmp_path):
    expected = read_files(tmp_path)
    (tmp_path / "model.samples").mkdir()
    with pytest.raises(IsADirectoryError):
        export_regressor()
    assert read_files(tmp_path) == expected
