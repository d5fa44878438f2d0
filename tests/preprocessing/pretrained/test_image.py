import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import ImageEncoder, KNeighborsClassifier
from nearkin.preprocessing.pretrained import base
from nearkin.preprocessing.pretrained.cache import CACHE_FILE_NAME, use_embedding_cache
from nearkin.preprocessing.pretrained.image import iter_patches
from tests.pretrained_models import (
    TINY_TRANSFORMER,
    draw_part,
    save_tiny_image_model,
    save_tiny_model,
)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
huggingface_hub = pytest.importorskip("huggingface_hub")

IMAGES = [draw_part(seed, defect=seed % 2, size=(60 + 9 * seed, 70)) for seed in range(5)]
VIT = {"intermediate_size": 32, "patch_size": 16, **TINY_TRANSFORMER}


@pytest.fixture
def model_copy(tiny_image_model, tmp_path):
    return shutil.copytree(tiny_image_model, tmp_path / "encoder")


def test_embedding_matches_transformers(tiny_image_model):
    pixels = np.stack([image.resize((224, 224)) for image in IMAGES]) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    module = transformers.AutoModel.from_pretrained(tiny_image_model)
    expected = module(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output.detach()
    actual = ImageEncoder(tiny_image_model, batch_size=2).transform(IMAGES)
    assert actual.dtype == np.float32
    assert_allclose(actual, expected / expected.norm(dim=1, keepdim=True), atol=1e-5)


def test_directory_paths_and_arrays_give_the_same_rows(tiny_image_model, tmp_path):
    for index, image in enumerate(IMAGES):
        image.save(tmp_path / f"{index}.png")
    encoder = ImageEncoder(tiny_image_model)
    expected = encoder.transform(IMAGES)
    for X in (tmp_path, sorted(map(str, tmp_path.iterdir())), map(np.asarray, IMAGES)):
        assert_array_equal(encoder.transform(X), expected)


@pytest.mark.parametrize(
    ("config_name", "options", "feature_count"),
    [
        ("ViTConfig", VIT, 32),
        ("CLIPConfig", {"vision_config": VIT, "text_config": TINY_TRANSFORMER}, 32),
        ("ResNetConfig", {"hidden_sizes": [8, 8, 16, 24], "depths": [1] * 4}, 24),
    ],
)
def test_other_backbones(tmp_path, config_name, options, feature_count):
    encoder = ImageEncoder(save_tiny_model(tmp_path, config_name, **options), image_size=96)
    embeddings = encoder.fit_transform(IMAGES)
    assert embeddings.shape == (5, feature_count) == (5, len(encoder.get_feature_names_out()))
    assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    images = [np.zeros(shape, np.uint8) for shape in [(50, 50), (20, 80), (5000, 1)]]
    grid_shapes = [patches.shape[:2] for patches, _ in iter_patches(encoder, images)]
    assert grid_shapes == [(6, 6), (3, 12), (24, 2)]


def test_pipeline_survives_clone_pickle_and_save(model_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encoder = ImageEncoder("encoder", cache_directory=tmp_path / "cache")
    model = clone(make_pipeline(encoder, KNeighborsClassifier(1))).fit(IMAGES, range(5))
    assert pickle.loads(pickle.dumps(model))[0].get_params() == encoder.get_params()
    nearkin.save(model, tmp_path / "model")
    monkeypatch.chdir(model_copy)
    loaded = nearkin.load(tmp_path / "model")
    assert loaded[0].cache_directory is None
    assert_array_equal(loaded.predict(IMAGES), range(5))


def test_saved_model_rejects_other_weights(model_copy, tiny_image_model, tmp_path):
    encoder = ImageEncoder(model_copy).fit()
    expected = encoder.transform(IMAGES)
    nearkin.save(encoder, tmp_path / "model")
    save_tiny_image_model(model_copy, seed=1)
    loaded = nearkin.load(tmp_path / "model")
    with pytest.raises(ValueError, match=f"fitted with {encoder.weights_hash_[:12]}"):
        loaded.transform(IMAGES)
    assert_array_equal(loaded.set_params(model=tiny_image_model).transform(IMAGES), expected)


def test_loading_a_model_file_imports_no_optional_library(tiny_image_model, tmp_path):
    nearkin.save(ImageEncoder(tiny_image_model).fit(), tmp_path / "model")
    script = (
        "import sys, nearkin; print(nearkin.load(sys.argv[1]));"
        "assert not {'torch', 'transformers', 'PIL', 'av'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_cache_is_keyed_by_pixels_and_weights(model_copy, tmp_path, monkeypatch):
    expected = ImageEncoder(model_copy).transform(IMAGES)
    encoder = ImageEncoder(model_copy, cache_directory=tmp_path / "cache")
    encoder.transform(IMAGES[1:3])
    assert_allclose(encoder.transform(IMAGES * 2), np.tile(expected, (2, 1)), atol=1e-5)
    with monkeypatch.context() as patch, use_embedding_cache(tmp_path / "cache"):
        patch.delattr(base, "use_network")
        assert_allclose(ImageEncoder(model_copy).transform(IMAGES), expected, atol=1e-5)
    save_tiny_image_model(model_copy, seed=1)
    assert not np.allclose(encoder.transform(IMAGES), expected, atol=0.1)


def test_unused_cache_is_reported(tmp_path):
    with (
        pytest.warns(UserWarning, match="cache_directory is not used"),
        use_embedding_cache(tmp_path),
    ):
        pass


def test_damaged_cache_is_named(tiny_image_model, tmp_path):
    (tmp_path / CACHE_FILE_NAME).write_text("not a database" * 100)
    with pytest.raises(OSError, match=f"{CACHE_FILE_NAME}: .* Delete that file"):
        ImageEncoder(tiny_image_model, cache_directory=tmp_path).transform(IMAGES)


def test_pickled_weights_are_refused(model_copy):
    (model_copy / "model.safetensors").rename(model_copy / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"must have config\.json and model\.safetensors"):
        ImageEncoder(model_copy).fit()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {
                "model_type": "custom",
                "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"},
            },
            "own code is never run",
        ),
        ({"transformers_weights": "adapter_model.bin"}, "refers to the weights"),
        ({"num_hidden_layers": 3, "out_features": None, "out_indices": None}, "lacks 18 of the"),
    ],
)
def test_invalid_configuration_is_rejected(model_copy, changes, message):
    path = model_copy / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    (model_copy / "custom.py").write_text("raise SystemExit")
    with pytest.raises(ValueError, match=message):
        ImageEncoder(model_copy).transform(IMAGES)


def test_text_model_is_rejected(tiny_text_model):
    with pytest.raises(ValueError, match="takes no images"):
        ImageEncoder(tiny_text_model).transform(IMAGES)


def test_unreachable_hub_gives_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConnectionError, match="hf download facebook/dinov2-small --local-dir"):
        ImageEncoder().fit()


def test_missing_directory_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent is neither a directory nor a model"):
        ImageEncoder(tmp_path / "absent").fit()


def test_missing_extra_gives_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[encoders\]"'):
        ImageEncoder().transform(IMAGES)


def test_absent_device_raises(tiny_image_model):
    with nearkin.config_context(device="cuda:99"), pytest.raises(ValueError, match="cuda:99"):
        ImageEncoder(tiny_image_model).transform(IMAGES)


@pytest.mark.parametrize(
    "params", [{"batch_size": 0}, {"image_size": 8}, {"image_size": 1.5}, {"model": None}]
)
def test_invalid_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        ImageEncoder(**params).fit()
