"""Tiny networks with random weights, which need no download, and generated images and videos."""

__lazy_modules__ = ["av", "PIL", "torch", "transformers"]

import string

import av
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TINY_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_tiny_model(directory, config_name, seed=0, **options):
    """Save a model with the Transformers configuration `config_name`, and return `directory`."""
    for module_name in ("torch", "transformers", "PIL", "av"):
        pytest.importorskip(module_name)
    torch.manual_seed(seed)
    config = getattr(transformers, config_name)(**options)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return directory


def save_tiny_image_model(directory, seed=0):
    """Save a DINOv2 whose patch features depend mostly on the patch's own pixels."""
    options = {"image_size": 224, "patch_size": 14, "mlp_ratio": 2, **TINY_TRANSFORMER}
    return save_tiny_model(directory, "Dinov2Config", seed, **options)


def save_tiny_text_model(directory, seed=0):
    """Save a BERT with a tokenizer of single characters."""
    characters = string.ascii_lowercase + string.digits
    tokens = [*SPECIAL_TOKENS, *characters, *(f"##{character}" for character in characters)]
    options = {"vocab_size": len(tokens), "intermediate_size": 64, **TINY_TRANSFORMER}
    save_tiny_model(directory, "BertConfig", seed, **options)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=512).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_image_model(tmp_path_factory):
    return save_tiny_image_model(tmp_path_factory.mktemp("tiny_image_model"))


@pytest.fixture(scope="session")
def tiny_text_model(tmp_path_factory):
    return save_tiny_text_model(tmp_path_factory.mktemp("tiny_text_model"))


def get_defect_box(size=(128, 96)):
    """Return the left, top, right and bottom of the defect that `draw_part` draws."""
    width, height = size
    return width * 5 // 8, height * 2 // 8, width * 6 // 8, height * 3 // 8


def draw_part(seed, defect=False, size=(128, 96)):
    """Return an image of a noisy blue disc. A defect is a red rectangle on it."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, (200, 200, 190))
    draw = ImageDraw.Draw(image)
    corners = (np.array([0.1, 0.1, 0.9, 0.9]) + rng.uniform(-0.02, 0.02, 4)) * (*size, *size)
    draw.ellipse(corners.tolist(), fill=(40, 70, 150))
    if defect:
        draw.rectangle(get_defect_box(size), fill=(230, 30, 20))
    pixels = np.asarray(image) + rng.normal(0, 5, (size[1], size[0], 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_video(path, images, frame_rate=10, rotation=0):
    """Write `images` as a video that players rotate counterclockwise by `rotation` degrees."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=frame_rate)
        stream.codec_context.width, stream.codec_context.height = images[0].size
        stream.codec_context.bit_rate = 5_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return path
