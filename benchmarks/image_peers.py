"""AnomalyDINO's rule and PatchCore, written plainly in PyTorch.

Damm and others (2025), without their masking and rotations, and Roth and others (2022), on
ResNet-50. Both resize an image to a square, with no crop.
"""

import math
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch.nn import functional
from transformers import AutoModel

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MAP_SIGMA = 4  # In pixels of the network's input.


class PatchPeer:
    """Patch features have shape (n_patches, n_features), and the patches form a square."""

    model_name: str
    image_size: int

    def __init__(self) -> None:
        self.network = AutoModel.from_pretrained(self.model_name).eval().requires_grad_(False)

    def read_pixels(self, path: Path) -> torch.Tensor:
        image = Image.open(path).convert("RGB").resize((self.image_size, self.image_size))
        pixels = (np.asarray(image) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        return torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()

    def compute_map(self, patch_scores: torch.Tensor, size: tuple[int, int]) -> NDArray:
        grid = patch_scores.view(math.isqrt(len(patch_scores)), -1).numpy()
        upsampled = Image.fromarray(grid).resize((self.image_size,) * 2, Image.Resampling.BILINEAR)
        smoothed = gaussian_filter(np.asarray(upsampled), MAP_SIGMA)
        return np.asarray(Image.fromarray(smoothed).resize(size, Image.Resampling.BILINEAR))


class AnomalyDINO(PatchPeer):
    model_name = "facebook/dinov2-small"
    image_size = 448

    def encode_image(self, path: Path) -> torch.Tensor:
        tokens = self.network(self.read_pixels(path)).last_hidden_state
        return functional.normalize(tokens[0, 1:], dim=1)

    def build_bank(self, features: list[torch.Tensor]) -> torch.Tensor:
        return torch.cat(features)

    def score_patches(self, patches: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
        similarities = [(patches @ block.T).amax(dim=1) for block in bank.split(1024)]
        return (1 - torch.stack(similarities).amax(dim=0)).clamp(min=0)

    def score_image(self, patch_scores: torch.Tensor) -> float:
        return float(patch_scores.topk(len(patch_scores) // 100).values.mean())


class PatchCore(PatchPeer):
    model_name = "microsoft/resnet-50"
    image_size = 224
    coreset_fraction = 0.1
    projection_size = 128

    def encode_image(self, path: Path) -> torch.Tensor:
        states = self.network(self.read_pixels(path), output_hidden_states=True).hidden_states
        fine, coarse = (functional.avg_pool2d(state, 3, 1, 1) for state in states[2:4])
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], dim=1)[0].flatten(1).T.contiguous()

    def build_bank(self, features: list[torch.Tensor]) -> torch.Tensor:
        patches = torch.cat(features)
        generator = torch.Generator().manual_seed(0)
        points = patches @ torch.randn(patches.shape[1], self.projection_size, generator=generator)
        norms = points.square().sum(dim=1)
        distances = torch.full_like(norms, math.inf)
        rows = [0]
        while len(rows) < self.coreset_fraction * len(points):
            last = rows[-1]
            distances = distances.minimum(norms + norms[last] - 2 * (points @ points[last]))
            rows.append(int(distances.argmax()))
        return patches[rows]

    def score_patches(self, patches: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
        return torch.cdist(patches, bank).amin(dim=1)

    def score_image(self, patch_scores: torch.Tensor) -> float:
        return float(patch_scores.max())
