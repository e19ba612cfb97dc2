"""Networks from frames to embeddings. Extraction and fine-tuning use the same ones."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from fusion.data.errors import FusionError
from fusion.data.receipts import file_digest
from fusion.features.backbone import Backbone
from fusion.features.hub import WEIGHTS
from fusion.features.readout import IMAGENET_MEAN, IMAGENET_STD, ReadOut, cell_distances, gaussian_weights
from fusion.features.steadying import read_directions
from fusion.features.vit import Vit, VitShape, rename_checkpoint

# Patches with less than this share of the largest weight are attended to in the last block, but not updated.
NEGLIGIBLE_WEIGHT = 0.01


class Encoder(nn.Module):
    """Maps frames, as bytes shaped (n, size, size, channels), to embeddings. ``network`` holds all weights."""

    network: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        readout: ReadOut,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.network, self.readout = network, readout
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        # The permuted view is channels-last, which convolutions prefer.
        return self.encode(((frames - self.mean) / self.std).permute(0, 3, 1, 2))

    def encode(self, pixels: Tensor) -> Tensor:
        """Embed normalised pixels shaped (n, channels, size, size)."""
        return self.network(pixels)


class VitEncoder(Encoder):
    """DINOv2 on the patches that the read-out keeps."""

    patches: Tensor
    positions: Tensor
    weights: Tensor
    damped: Tensor

    def __init__(self, network: Vit, readout: ReadOut) -> None:
        super().__init__(network, readout)
        grid = readout.size // network.shape.patch
        distances = cell_distances(grid)
        patches = np.argsort(distances, kind="stable")[: readout.tokens]
        weights = np.zeros(0, np.float32)
        if readout.pooling == "centre":
            weights = gaussian_weights(distances[patches], readout.sigma)
            weights = weights[weights >= NEGLIGIBLE_WEIGHT * weights[0]]
        self.register_buffer("patches", torch.from_numpy(patches), persistent=False)
        self.register_buffer("positions", network.patch_positions(grid)[self.patches].detach(), persistent=False)
        self.register_buffer("weights", torch.from_numpy(weights / (weights.sum() or 1)), persistent=False)
        damped = read_directions(readout.steadying) if readout.steadying else np.zeros((0, network.shape.width))
        self.register_buffer("damped", torch.tensor(damped, dtype=torch.float32), persistent=False)

    def encode(self, pixels: Tensor) -> Tensor:
        tokens = self.network(pixels, self.patches, self.positions, len(self.weights), self.readout.mixed).float()
        if self.readout.pooling == "cls":
            return tokens[:, 0]
        with torch.autocast(tokens.device.type, enabled=False):
            pooled = self.weights @ tokens[:, 1:]
            return pooled - pooled @ self.damped.T @ self.damped


class TimmEncoder(Encoder):
    """Any timm model: its own pooled features, or its last feature map under the central Gaussian."""

    def encode(self, pixels: Tensor) -> Tensor:
        if self.readout.pooling == "cls":
            return self.network(pixels)
        cells = self.network.forward_features(pixels).float()
        if cells.ndim == 3:
            cells = cells[:, getattr(self.network, "num_prefix_tokens", 0) :]
        elif cells.shape[1] == self.network.num_features and cells.shape[2] == cells.shape[3]:
            cells = cells.flatten(2).mT
        else:
            cells = cells.flatten(1, 2)
        grid = round(cells.shape[1] ** 0.5)
        if grid**2 != cells.shape[1]:
            raise FusionError("this timm model has no square feature map to weight. Use --pooling cls.")
        weights = torch.from_numpy(gaussian_weights(cell_distances(grid), self.readout.sigma)).to(cells.device)
        return (cells * weights[:, None]).sum(dim=1)


def simple_cnn() -> nn.Module:
    """Return the baseline network: stages of 32, 64, 128 and 256 channels, 651k parameters in all."""
    layers: list[nn.Module] = []
    for narrow, wide in itertools.pairwise((3, 32, 64, 128, 256)):
        convolution = nn.Conv2d(narrow, wide, 3, stride=2 if narrow == 3 else 1, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(wide), nn.ReLU()]
    hidden = nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *hidden)


def build_encoder(
    family: str, config: Mapping[str, Any], readout: ReadOut, state: Mapping[str, Tensor] | None = None
) -> Encoder:
    """Build a network with the weights in ``state``, or with random ones."""
    if family == "dinov2":
        shape = VitShape.from_config(config)
        with torch.device("meta" if state else "cpu"):
            vit = Vit(shape, readout.blocks or shape.depth)
        if state:
            vit.load_state_dict(state, assign=True)
        return VitEncoder(vit, readout)
    encoder = Encoder(simple_cnn(), readout) if family == "simple-cnn" else _timm_encoder(config, readout)
    if state:
        encoder.network.load_state_dict(state)
    return encoder.to(memory_format=torch.channels_last)


def _timm_encoder(config: Mapping[str, Any], readout: ReadOut, folder: str | None = None) -> Encoder:
    import timm

    if folder is None:
        network = timm.create_model(config["architecture"], **{**config.get("model_args", {}), "num_classes": 0})
    else:
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    trained = config.get("pretrained_cfg", config)
    return TimmEncoder(network, readout, trained.get("mean", IMAGENET_MEAN), trained.get("std", IMAGENET_STD))


def load_encoder(backbone: Backbone, readout: ReadOut) -> Encoder:
    """Load a backbone's weights, as far as the read-out needs them."""
    published = backbone.readout is None
    try:
        if published and backbone.family == "timm":
            return _timm_encoder(backbone.config, readout, str(backbone.folder))
        state = load_file(backbone.folder / WEIGHTS)
        if published:
            shape = VitShape.from_config(backbone.config)
            state = rename_checkpoint(state, shape, readout.blocks or shape.depth)
        # A cluster's worker may load them hours after the command began.
        elif file_digest(backbone.folder / WEIGHTS) != backbone.weights_digest:
            raise FusionError(f"{backbone.folder} was replaced while this command ran. Run it again.")
        return build_encoder(backbone.family, backbone.config, readout, state)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise FusionError(
            f"{backbone.folder / WEIGHTS}: damaged, or not the model its configuration names: {error}"
        ) from error


def save_weights(module: nn.Module, path: Path) -> None:
    """Write a module's weights. safetensors' `save_file` would make a file that only its owner can read."""
    path.write_bytes(save({name: value.cpu().contiguous() for name, value in module.state_dict().items()}))


def save_encoder(encoder: Encoder, folder: Path) -> None:
    """Write the weights that `load_encoder` reads from a backbone trained here."""
    save_weights(encoder.network, folder / WEIGHTS)
