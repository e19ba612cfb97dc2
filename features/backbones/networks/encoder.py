"""A network from frames to embeddings. Extraction and training use the same one."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError
from fusion.features.backbones.settings import IMAGENET_MEAN, IMAGENET_STD, EncoderSettings


def cell_distances(grid: int) -> FloatArray:
    """Return each cell's distance from the centre of a square grid, in row order, as a share of the side."""
    axis = (np.arange(grid) - (grid - 1) / 2) / grid
    return np.sqrt(axis[:, None] ** 2 + axis[None, :] ** 2).ravel()


def gaussian_weights(distances: FloatArray, sigma: float) -> FloatArray:
    """Return weights that fall off with distance and sum to 1."""
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    return (weights / weights.sum()).astype(np.float32)


class Encoder(nn.Module):
    """Maps frames, as bytes shaped (n, size, size, channels), to embeddings. ``network`` holds all weights.

    ``embed`` takes the encoder and normalised pixels. Without it, the network's output is the embedding. With
    one ``mean`` the network has one channel, and sees the mean of a frame's colours.
    """

    network: Any

    def __init__(
        self,
        network: nn.Module,
        settings: EncoderSettings,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        embed: Callable[[Any, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.embed = network, settings, embed
        self.mean = nn.Buffer(255 * torch.tensor(mean), persistent=False)
        self.std = nn.Buffer(255 * torch.tensor(std), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        if len(self.mean) < frames.shape[-1]:
            frames = frames.float().mean(dim=-1, keepdim=True)
        # The permuted view is channels-last, which convolutions prefer.
        pixels = ((frames - self.mean) / self.std).permute(0, 3, 1, 2)
        return self.embed(self, pixels) if self.embed else self.network(pixels)

    def holding(self, state: Mapping[str, Tensor] | None) -> Self:
        """Take the weights in ``state``, if there are any, and lay all out channels-last."""
        if state:
            self.network.load_state_dict(state)
        return self.to(memory_format=torch.channels_last)

    def pool_centre(self, cells: Tensor) -> Tensor:
        """Average a square feature map, shaped (n, cells in row order, channels), under the central Gaussian."""
        grid = math.isqrt(cells.shape[1])
        if grid**2 != cells.shape[1]:
            raise FusionError("this backbone has no square feature map to weight. Use --pooling cls.")
        weights = torch.from_numpy(gaussian_weights(cell_distances(grid), self.settings.sigma)).to(cells.device)
        return (cells.float() * weights[:, None]).sum(dim=1)

    def measure_width(self) -> int:
        """Return the length of an embedding, by making one. This leaves the encoder in evaluation mode."""
        with torch.no_grad():
            return self.eval()(torch.zeros(1, self.settings.size, self.settings.size, len(self.mean))).shape[1]

    def quantised(self, fine: bool) -> Encoder:
        """Return a copy that computes in int8, for a family that offers it."""
        raise NotImplementedError


def save_weights(module: nn.Module, path: Path) -> None:
    """Write a module's weights. safetensors' `save_file` would make a file that only its owner can read."""
    path.write_bytes(save({name: value.cpu().contiguous() for name, value in module.state_dict().items()}))
