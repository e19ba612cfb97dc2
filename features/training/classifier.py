"""The classifier that sits on an encoder while it is fine-tuned."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from fusion.data.arrays import FloatArray, IntArray
from fusion.features.backbones.networks.encoder import Encoder

PROBE_PENALTY = 100


def merge_updates(network: nn.Module) -> None:
    """Add any low-rank updates into their weights, leaving a plain network."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")


class Classifier(nn.Module):
    """An encoder, a fixed standardisation and a linear layer."""

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        width = encoder.measure_width()
        self.encoder, self.dropout, self.head = encoder, nn.Dropout(0.2), nn.Linear(width, classes)
        self.mean, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.dropout((self.encoder(frames) - self.mean) / self.scale))

    def start_from_probe(self, embeddings: FloatArray, codes: IntArray) -> None:
        """Fit the head to frozen embeddings, so that the first gradients refine the encoder and do not wreck it.

        Its logits are for equally common classes, until `expect` is called.
        """
        from sklearn.linear_model import LogisticRegression

        mean, scale = embeddings.mean(axis=0), embeddings.std(axis=0) + 1e-6
        probe = LogisticRegression(alpha=PROBE_PENALTY, class_weight="balanced", max_iter=1000)
        probe.fit((embeddings - mean) / scale, codes)
        weight, bias = probe.coef_, probe.intercept_
        if len(weight) == 1:
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        state = {"mean": mean, "scale": scale, "head.weight": weight, "head.bias": bias}
        self.load_state_dict({name: torch.tensor(value) for name, value in state.items()}, strict=False)

    @torch.no_grad()
    def expect(self, codes: IntArray) -> None:
        """Make the head expect the classes as often as they are among these."""
        self.head.bias.add_(torch.from_numpy(np.log(np.bincount(codes) / len(codes))).to(self.head.bias))
