import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import TextEncoder

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = ["a much longer text than the others", "hi", "medium text", "hi"]
POOLINGS = {
    "pooling_mode_mean_tokens": lambda states: states.mean(axis=0),
    "pooling_mode_cls_token": lambda states: states[0],
    "pooling_mode_max_tokens": lambda states: states.max(axis=0),
    "pooling_mode_lasttoken": lambda states: states[-1],
}


def compute_token_states(directory, texts):
    """Encode each text alone, so without padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    module = transformers.AutoModel.from_pretrained(directory).eval()
    outputs = (module(**tokenizer(text, return_tensors="pt")) for text in texts)
    return [output.last_hidden_state[0].detach().numpy() for output in outputs]


def copy_with_json(source, directory, relative_path, content):
    shutil.copytree(source, directory)
    (directory / relative_path).parent.mkdir(exist_ok=True)
    (directory / relative_path).write_text(json.dumps(content))
    return directory


@pytest.mark.parametrize("flag", POOLINGS)
def test_pooling_follows_the_model(tiny_text_model, tmp_path, flag):
    flags = {name: name == flag for name in POOLINGS}
    directory = copy_with_json(tiny_text_model, tmp_path / "m", "1_Pooling/config.json", flags)
    expected = np.array([*map(POOLINGS[flag], compute_token_states(directory, TEXTS))])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert_allclose(TextEncoder(directory).transform(TEXTS), expected, atol=1e-5)


def test_long_text_is_averaged_over_its_windows(tiny_text_model, tmp_path):
    config = {"max_seq_length": 8}
    directory = copy_with_json(tiny_text_model, tmp_path / "m", "sentence_bert_config.json", config)
    windows = ["abc def"] * 10 + ["xy"]
    expected = np.vstack(compute_token_states(directory, windows)).mean(axis=0)
    actual = TextEncoder(directory).transform(["a", " ".join(windows)])[1]
    assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-5)


def test_missing_and_blank_texts_are_zeros(tiny_text_model):
    encoder = TextEncoder(tiny_text_model)
    embeddings = encoder.transform(
        pd.Series([None, "word", " \n", np.nan, pd.NA, "\ud800"], dtype=object)
    )
    assert_allclose(np.linalg.norm(embeddings, axis=1), [0, 1, 0, 0, 0, 1], atol=1e-6)
    assert_array_equal(encoder.transform([None]), np.zeros((1, 32)))
    assert_allclose(encoder.transform("word"), embeddings[1:2], atol=1e-6)


def test_invalid_inputs_and_models_are_named(tiny_text_model, tiny_image_model, tmp_path):
    with pytest.raises(TypeError, match="index 1 must be a string or a missing value, got int"):
        TextEncoder(tiny_text_model).transform(["a", 7])
    modules = [{"type": "sentence_transformers.models.Dense"}]
    directory = copy_with_json(tiny_text_model, tmp_path / "m", "modules.json", modules)
    with pytest.raises(ValueError, match="requires the module Dense"):
        TextEncoder(directory).transform(["a"])
    with pytest.raises(ValueError, match="Cannot load the tokenizer"):
        TextEncoder(tiny_image_model).transform(["a"])


def test_saved_encoder_gives_the_same_embeddings(tiny_text_model, tmp_path):
    encoder = TextEncoder(tiny_text_model).fit()
    nearkin.save(encoder, tmp_path / "encoder")
    assert_array_equal(
        nearkin.load(tmp_path / "encoder").transform(TEXTS), encoder.transform(TEXTS)
    )


@pytest.mark.pretrained
def test_default_model_relates_paraphrases():
    texts = ["My card was stolen", "A thief took my wallet", "What is the exchange rate?"]
    first, paraphrase, unrelated = TextEncoder().transform(texts)
    assert first @ paraphrase > first @ unrelated + 0.3
