"""Embeddings of whole images and of their patches, from any vision backbone in Transformers."""

__lazy_modules__ = ["torch", "torch.nn", "transformers.utils"]

import inspect
import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch.nn import functional
from transformers.utils import ModelOutput

from nearkin.core.array_types import Float32Array, NumericArray
from nearkin.preprocessing.pretrained.checkpoint import Checkpoint
from nearkin.preprocessing.pretrained.media_files import format_path
from nearkin.preprocessing.pretrained.network import Network
from nearkin.preprocessing.pretrained.sketch import sketch_features

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
# As fractions of a transformer's depth. The early layer sees fine texture, and the others shape.
_LAYER_DEPTHS = (0.25, 0.75, 1)
_MAX_PATCH_FEATURES = 384
_HIERARCHICAL_STRIDE = 16  # Of the last stage but one, in ResNet, ConvNeXt and Swin.
_FINAL_NORM_NAMES = ("layernorm", "post_layernorm", "norm")


def embed_images(network: Network, images: Sequence[NumericArray]) -> Float32Array:
    """Return the class token, or else the mean feature, of each image, scaled to unit length."""
    backbone = _get_backbone(network)
    features = _run_backbone(network, images).last_hidden_state
    if features.ndim == 4:
        embeddings = features.mean(dim=(2, 3))
    else:
        has_class_token = features.shape[1] ** 0.5 % 1 > 0
        embeddings = features[:, 0] if has_class_token else features.mean(dim=1)
        if hasattr(backbone, "post_layernorm") and has_class_token:  # CLIP applies it to no other.
            embeddings = backbone.post_layernorm(embeddings)
    return functional.normalize(embeddings, dim=-1).cpu().numpy()


def get_patch_size(checkpoint: Checkpoint) -> int:
    """Return the number of pixels on a side of the patches that `embed_patches` describes."""
    config = checkpoint.read_json("config.json")
    config = config.get("vision_config", config)
    is_hierarchical = "depths" in config or not isinstance(config.get("patch_size"), int)
    return _HIERARCHICAL_STRIDE if is_hierarchical else config["patch_size"]


def embed_patches(network: Network, images: Sequence[NumericArray]) -> list[Float32Array]:
    """Return each image's patch features, shape (n_rows, n_columns, n_features)."""
    return [
        features
        for _, batch in groupby(images, np.shape)
        for features in _embed_patch_batch(network, list(batch))
    ]


def _embed_patch_batch(network: Network, images: Sequence[NumericArray]) -> Float32Array:
    """Embed the patches of `images` of one shape, as vectors of about unit length."""
    outputs = _run_backbone(network, images, output_hidden_states=True)
    states = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
    if states[-1].ndim == 4:
        # As in PatchCore: the last stage is too specific to the classes of its training set.
        maps = [functional.avg_pool2d(state, 3, 1, 1) for state in states[-3:-1]]
        grid_shape = maps[-1].shape[2:]
        layers = [functional.adaptive_avg_pool2d(m, grid_shape).permute(0, 2, 3, 1) for m in maps]
    else:
        backbone = _get_backbone(network)
        norms = (getattr(backbone, name, None) for name in _FINAL_NORM_NAMES)
        final_norm = next(filter(None, norms), torch.nn.Identity())
        grid_shape = [side // get_patch_size(network.checkpoint) for side in images[0].shape[:2]]
        depth = len(states) - 1
        # Class and register tokens precede the patches.
        layers = [
            final_norm(states[layer][:, -math.prod(grid_shape) :]).unflatten(1, grid_shape)
            for layer in (math.ceil(fraction * depth) for fraction in _LAYER_DEPTHS)
        ]
    features = torch.cat([functional.normalize(layer, dim=-1) for layer in layers], dim=-1)
    features = functional.normalize(features, dim=-1).contiguous().cpu().numpy()
    return sketch_features(features, _MAX_PATCH_FEATURES)


def _get_backbone(network: Network) -> torch.nn.Module:
    backbone = getattr(network.module, "vision_model", network.module)
    if "pixel_values" not in inspect.signature(backbone.forward).parameters:
        raise ValueError(
            f"The encoder {format_path(network.checkpoint.name)} is a "
            f"{type(backbone).__name__}, which takes no images. Choose a vision model."
        )
    return backbone


def _run_backbone(network: Network, images: Sequence[NumericArray], **options: bool) -> ModelOutput:
    """Run the backbone on uint8 `images`, all of one shape (height, width, 3)."""
    backbone = _get_backbone(network)
    if "interpolate_pos_encoding" in inspect.signature(backbone.forward).parameters:
        options["interpolate_pos_encoding"] = True
    config = network.checkpoint.read_json("preprocessor_config.json")
    mean = torch.tensor(config.get("image_mean", _IMAGENET_MEAN), device=network.device)
    std = torch.tensor(config.get("image_std", _IMAGENET_STD), device=network.device)
    pixels = torch.from_numpy(np.stack(images)).to(network.device)
    return backbone(pixel_values=((pixels / 255 - mean) / std).permute(0, 3, 1, 2), **options)
