"""DINOv2 as an encoder: the patches that it sees, their pooling, the damped directions, and which weights train."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError
from fusion.features.backbones.networks.encoder import Encoder, cell_distances, gaussian_weights
from fusion.features.backbones.networks.int8 import quantise
from fusion.features.backbones.networks.vit import Vit
from fusion.features.backbones.settings import EncoderSettings

# Patches with less than this share of the largest weight are attended to in the last block, but not updated.
NEGLIGIBLE_WEIGHT = 0.01
LORA_RANK = 8


def damped_directions(name: str) -> FloatArray:
    """Return D, shaped (directions, width), such that the damped embedding is x − x Dᵀ D.

    DINOv2 reports a galaxy's angle, its noise and the stars beside it as well as its form. The directions in which
    those move the embedding are much the same in any survey, so ``benchmarks/damping.py`` measured them once, on
    simulated galaxies and without labels. Stored features name their file, so a file is never changed or removed.
    """
    files = {path.stem: path for path in Path(__file__).parent.glob("*.npy")}
    if name not in files:
        raise FusionError(f"the damped directions {name!r} are from a newer release. Upgrade galaxy-fusion.")
    return np.load(files[name]).astype(np.float32)


class VitEncoder(Encoder):
    """DINOv2 on the patches that the settings keep."""

    def __init__(self, network: Vit, settings: EncoderSettings) -> None:
        super().__init__(network, settings, embed=VitEncoder._embed)
        grid = settings.size // network.shape.patch
        distances = cell_distances(grid)
        patches = np.argsort(distances, kind="stable")[: settings.tokens]
        weights = np.zeros(0, np.float32)
        if settings.pooling == "centre":
            weights = gaussian_weights(distances[patches], settings.sigma)
            weights = weights[weights >= NEGLIGIBLE_WEIGHT * weights[0]]
        damped = damped_directions(settings.damping) if settings.damping else np.zeros((0, network.shape.width))
        self.patches = nn.Buffer(torch.from_numpy(patches), persistent=False)
        self.positions = nn.Buffer(network.patch_positions(grid)[self.patches].detach(), persistent=False)
        self.weights = nn.Buffer(torch.from_numpy(weights / (weights.sum() or 1)), persistent=False)
        self.damped = nn.Buffer(torch.tensor(damped, dtype=torch.float32), persistent=False)

    def _embed(self, pixels: Tensor) -> Tensor:
        tokens = self.network(pixels, self.patches, self.positions, len(self.weights), self.settings.mixed).float()
        if self.settings.pooling == "cls":
            return tokens[:, 0]
        with torch.autocast(tokens.device.type, enabled=False):
            pooled = self.weights @ tokens[:, 1:]
            return pooled - pooled @ self.damped.T @ self.damped

    def quantised(self, fine: bool) -> Encoder:
        # The copy shares the weights, and only its layers are replaced.
        other = copy.deepcopy(self, {id(weight): weight for weight in self.parameters()})
        quantise(other.network.blocks, fine)
        return other


class LowRank(nn.Module):
    """A trainable update of small rank to a frozen weight matrix, starting at zero (Hu et al. 2021)."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(rows, LORA_RANK))
        self.down = nn.Parameter(torch.randn(LORA_RANK, columns) / columns**0.5)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.addmm(weight, self.up, self.down)


def unfreeze(vit: Vit, method: str, blocks: int) -> None:
    """Let all of a transformer train ("full"), its ``blocks`` last blocks ("last"), or low-rank updates ("lora")."""
    vit.requires_grad_(method == "full")
    # The encoder holds the position embeddings already resampled to its frame.
    vit.positions.requires_grad_(False)
    if method == "last":
        vit.blocks[-blocks:].requires_grad_(True)
    if method == "lora":
        for layer in (layer for block in vit.blocks for layer in (block.qkv, block.out)):
            assert isinstance(layer, nn.Linear)
            parametrize.register_parametrization(layer, "weight", LowRank(*layer.weight.shape))
