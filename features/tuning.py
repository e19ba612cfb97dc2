"""Which weights of an encoder train, and the classifier that sits on it while they do."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from fusion.data.arrays import FloatArray, IntArray
from fusion.features.encoders import Encoder
from fusion.features.vit import Vit

METHODS = ("last", "lora", "full")
LORA_RANK = 8
PROBE_STRENGTH = 0.01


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


def merge_updates(network: nn.Module) -> None:
    """Add any low-rank updates into their weights, leaving a plain network."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")


class Classifier(nn.Module):
    """An encoder, a fixed standardisation and a linear layer."""

    mean: Tensor
    scale: Tensor

    def __init__(self, encoder: Encoder, width: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.dropout, self.head = encoder, nn.Dropout(0.2), nn.Linear(width, classes)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.dropout((self.encoder(frames) - self.mean) / self.scale))

    def start_from_probe(self, embeddings: FloatArray, codes: IntArray) -> None:
        """Fit the head to frozen embeddings, so that the first gradients refine the encoder and do not wreck it."""
        from sklearn.linear_model import LogisticRegression

        mean, scale = embeddings.mean(axis=0), embeddings.std(axis=0) + 1e-6
        probe = LogisticRegression(C=PROBE_STRENGTH, class_weight="balanced", max_iter=1000)
        probe.fit((embeddings - mean) / scale, codes)
        weight, bias = probe.coef_, probe.intercept_
        if len(weight) == 1:
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        state = {"mean": mean, "scale": scale, "head.weight": weight, "head.bias": bias}
        self.load_state_dict({name: torch.tensor(value) for name, value in state.items()}, strict=False)
