"""What `save` writes, and what `load` rejects."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from scipy import sparse
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import load, save
from nearkin.storage import load_with_info
from nearkin.storage.registry import MODEL_FILE_MODULES, PICKLE_MODULES, find_declaration
from nearkin.storage.sklearn_classes import SKLEARN_MODULES
from tests.storage.file_editing import edit_header, read_model_file, write_model_file
from tests.subprocesses import run_python

X = np.random.default_rng(0).normal(size=(1000, 3))


@pytest.fixture
def path(tmp_path):
    save(StandardScaler().fit(X), tmp_path / "model.nearkin")
    return tmp_path / "model.nearkin"


@pytest.mark.parametrize(
    "scaler", [name for name in SKLEARN_MODULES if hasattr(preprocessing, name)]
)
def test_loaded_pipeline_predicts_identical_bits(path, scaler):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    steps = getattr(preprocessing, scaler)(), "passthrough", PCA(2, whiten=True)
    model = make_pipeline(*steps, nearkin.KNeighborsRegressor(weights="distance"))
    save(model.fit(frame, X[:, 0]), path)
    assert np.array_equal(load(path).predict(frame + 0.1), model.predict(frame + 0.1))


def test_registry_lists_every_estimator_in_its_module():
    public = {name for name in nearkin.__all__ if hasattr(getattr(nearkin, name), "fit")}
    assert public <= MODEL_FILE_MODULES.keys()
    assert {
        name: find_declaration(name).cls.__module__ for name in PICKLE_MODULES
    } == PICKLE_MODULES


def test_loading_index_imports_no_estimator(path):
    save(nearkin.Index(X), path)
    script = "import sys, nearkin; nearkin.load(sys.argv[1]); print(*sys.modules)"
    modules = run_python("-c", script, path).stdout.split()
    assert "nearkin.search.index" in modules
    assert not {"sklearn", "nearkin.estimators", "polars"} & set(modules)


def test_unfitted_model_keeps_its_parameters(path):
    save(nearkin.KNeighborsClassifier(7, p=1), path)
    assert load(path).get_params() == nearkin.KNeighborsClassifier(7, p=1).get_params()


def test_saving_is_deterministic(path):
    before = path.read_bytes()
    save(load(path), path)
    assert path.read_bytes() == before
    assert load_with_info(path)[1] == (1, nearkin.__version__, len(before))


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot replace a mapped file")
def test_large_arrays_are_memory_mapped(path):
    model = load(path)
    model.large = np.arange(300_000.0).reshape(-1, 3)
    save(model, path)
    assert type(load(path).large) is np.ndarray
    mapped = load(path, mmap=True)
    assert (type(mapped.large), type(mapped.mean_)) == (np.memmap, np.ndarray)
    assert not mapped.large.flags.writeable
    save(mapped, path)
    assert np.array_equal(mapped.large, model.large)
    assert np.array_equal(load(path).large, model.large)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_full_disk_leaves_existing_file(path):
    before = path.read_bytes()
    script = (
        "import resource, sys, numpy, nearkin\n"
        "index, save = nearkin.Index(numpy.ones((9000, 9))), nearkin.save\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))\n"
        "try: save(index, sys.argv[1])\n"
        "except OSError as error: print(error)"
    )
    assert "too large" in run_python("-c", script, path).stdout
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_invalid_model_is_not_saved(path):
    before, model = path.read_bytes(), load(path)
    model.mean_ = model.mean_[:2]
    with pytest.raises(ValueError, match=r"Cannot save model\.steps\.0\.1: mean_"):
        save(make_pipeline(model), path)
    assert path.read_bytes() == before


def test_unsorted_classes_are_rejected(path):
    save(nearkin.KNeighborsClassifier().fit(X, X[:, 0] > 0), path)
    document, tensors = read_model_file(path)
    name = "model._labels.classes.0"
    write_model_file(path, document, tensors | {name: tensors[name][::-1]})
    with pytest.raises(ValueError, match="classes must be sorted"):
        load(path)


def test_invalid_arguments_raise(path):
    with pytest.raises(TypeError, match="model comes first"):
        save(path, StandardScaler())
    with pytest.raises(TypeError, match="not a dict"):
        save({}, path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("other"))


def test_every_truncation_and_changed_byte_is_rejected(path):
    content = path.read_bytes()
    for offset in range(len(content)):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="cut short" if offset > 8 else "not a nearkin model"):
            load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with pytest.raises(ValueError, match=path.name):
            load(path)


def test_other_file_types_are_rejected(path):
    for content in (pickle.dumps(StandardScaler()), b"a,b\n1,2\n" * 9):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a nearkin model"):
            load(path)
    save_file({"weights": X}, path)
    with pytest.raises(ValueError, match="a safetensors file, but not a nearkin model"):
        load(path)


def test_newer_format_asks_for_upgrade(path):
    write_model_file(path, {"format": 99}, {})
    with pytest.raises(ValueError, match=r"has format 99, .* Upgrade"):
        load(path)


@pytest.mark.parametrize(
    "entry", [{"shape": [10**9]}, {"shape": [-3, -1]}, {"dtype": "F32"}, {"data_offsets": [0, 9]}]
)
def test_tensor_size_must_match_its_shape(path, entry):
    edit_header(path, lambda header: header["model.mean_"].update(entry))
    with pytest.raises(ValueError, match=r"model\.mean_.* shape"):
        load(path)


def make_exponential_node(depth):
    """Return a list that would have 2 ** depth items if each reference were a copy."""
    levels = [[], *([{"type": "same", "as": index}] * 2 for index in range(depth))]
    return [{"type": "tuple", "id": index, "items": items} for index, items in enumerate(levels)]


def make_nested_list(depth):
    return [make_nested_list(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("name", "node", "message"),
    [
        ("value", {"type": "object", "class": "pathlib.Path", "state": {}}, "does not load"),
        ("value", {"type": "object", "class": "Ridge", "state": {}}, "does not load"),
        (
            "value",
            {"type": "object", "class": "Tree", "state": {"alpha": 1, "shape": "kd", "x": 1}},
            "Tree: The field 'x'",
        ),
        ("value", {"type": "object", "class": "Tree", "state": {"alpha": 1}}, "shape is missing"),
        ("value", {"type": "object", "class": "ParquetReader", "state": {}}, "does not load"),
        (
            "value",
            {
                "type": "object",
                "class": "NamedDistance",
                "state": {"name": 1, "params": {"type": "dict", "items": {}}},
            },
            "be str",
        ),
        ("value", {"type": "function"}, "unknown type"),
        ("value", {"type": "scalar", "dtype": "U999999999", "value": "a"}, "unknown type"),
        ("value", {"type": "array", "tensor": "model.mean_"}, "lacks the tensor"),
        ("value", {"type": "objects", "shape": [10**12], "items": []}, "reshape"),
        ("value", {"type": "same", "as": 1}, "malformed"),
        ("value", {"type": "set", "items": list(range(10_001))}, "more than 10,000"),
        ("value", make_exponential_node(40), "times its own size"),
        ("value", make_nested_list(200), "nested"),
        ("transform", 1, "cannot be an attribute"),
        ("__class__", 1, "cannot be an attribute"),
        ("with_mean", "maybe", "'with_mean' parameter"),
        ("n_features_in_", 4, r"StandardScaler: mean_ must have shape \(4,\)"),
    ],
)
def test_invalid_node_with_valid_checksum_is_rejected(path, name, node, message):
    document, tensors = read_model_file(path)
    document["model"]["state"][name] = node
    write_model_file(path, document, tensors)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        load(path)


@pytest.mark.parametrize(
    ("value", "tensor", "content", "message"),
    [
        (sparse.csr_array(np.eye(2)), "model.value.1", np.int32([0, 2]), "indices must be in"),
        (sparse.csr_array(np.eye(2)), "model.value.2", np.int32([0, 2, 1]), "must not decrease"),
        (np.array(["a"]), "model.value", np.uint32([[0x110000]]), "must be in"),
        (np.array([True]), "model.value", np.uint8([2]).view(bool), "other than 0 and 1"),
        (np.ones((1, 1)), "model.value", np.ones((10**11, 0)), "times its own size"),
    ],
)
def test_tensor_that_is_unsafe_for_kernels_is_rejected(path, value, tensor, content, message):
    model = load(path)
    model.value = value
    save(model, path)
    document, tensors = read_model_file(path)
    write_model_file(path, document, tensors | {tensor: content})
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize("mmap", [False, True])
def test_large_file_is_standard_safetensors_and_its_checksum_covers_every_block(path, mmap):
    points = np.random.default_rng(0).normal(size=(50_000, 8))
    nearkin.save(nearkin.Index(points), path)
    assert any(np.array_equal(tensor, points) for tensor in load_file(path).values())
    assert np.array_equal(nearkin.load(path, mmap=mmap).points, points)
    content = path.read_bytes()
    for offset in range(len(content) - 1, 100_000, -1_000_000):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with pytest.raises(ValueError, match="its checksum is wrong"):
            nearkin.load(path, mmap=mmap)
