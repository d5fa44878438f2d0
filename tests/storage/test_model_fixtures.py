"""Every model survives a file, earlier releases' files open, and mutated files are safe."""

import os

import pytest

import nearkin
from nearkin.core.stored_fields import list_declarations
from nearkin.storage.container import LATEST_FORMAT
from nearkin.storage.registry import MODEL_FILE_MODULES, find_declaration
from nearkin.storage.sklearn_classes import SKLEARN_MODULES
from tests.storage.file_editing import read_model_file
from tests.storage.model_fixtures import (
    FIXTURES,
    assert_saved_results,
    compute_results,
    list_saved_files,
)
from tests.subprocesses import run_python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize("name", FIXTURES)
def test_loaded_model_gives_identical_results(name, tmp_path):
    build, calls = FIXTURES[name]
    model = build()
    nearkin.save(model, tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert compute_results(loaded, calls) == compute_results(model, calls)


@pytest.mark.parametrize("path", list_saved_files(), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_saved_file_gives_saved_results_also_after_saving_again(path, tmp_path):
    calls = FIXTURES[path.stem].calls
    nearkin.save(nearkin.load(path), tmp_path / "model")
    assert_saved_results(nearkin.load(path), calls, path.with_suffix(".json"))
    assert_saved_results(nearkin.load(tmp_path / "model"), calls, path.with_suffix(".json"))


def iter_object_nodes(node):
    if isinstance(node, dict) and node.get("type") == "object":
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iter_object_nodes(child)


@pytest.fixture(scope="module")
def saved_fields():
    """The (format version, field name) pairs that the saved files hold, by stored class name."""
    fields = {}
    for path in list_saved_files():
        document, _ = read_model_file(path)
        for node in iter_object_nodes(document["model"]):
            pairs = {(document["format"], name) for name in node["state"]}
            fields.setdefault(node["class"], set()).update(pairs)
    return fields


def test_every_fixture_and_stored_class_has_saved_file(saved_fields):
    assert {path.stem for path in list_saved_files()} == FIXTURES.keys()
    assert saved_fields.keys() == MODEL_FILE_MODULES.keys() | SKLEARN_MODULES.keys()


@pytest.mark.parametrize("name", MODEL_FILE_MODULES)
def test_every_declared_field_is_in_saved_file_of_current_format(name, saved_fields):
    declaration = find_declaration(name)
    assert declaration.version <= LATEST_FORMAT
    cls = getattr(declaration.cls, "_state_class", declaration.cls)
    declared = {field.stored.name for field in list_declarations(cls) if not field.stored.optional}
    saved = {field for version, field in saved_fields[name] if version >= declaration.version}
    assert saved
    assert declared <= saved


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_no_mutated_file_crashes_or_hangs_process():
    process = run_python("-m", "tests.storage.fuzz", "--rounds", "12", check=False)
    lines = process.stdout.splitlines()
    assert [line for line in lines if "FAILURE" in line] == []
    assert process.returncode == 0, f"{lines[-1:]}\n{process.stderr}"
    assert {line.rpartition(" -> ")[2] for line in lines} == {"rejected", "accepted"}
