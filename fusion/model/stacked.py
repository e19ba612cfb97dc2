"""A net whose linear probe is refined by a kernel fit to that probe's own outputs and to the tables.

What volunteers make of a disc depends on how large and bright it looks. A sum of an image's part and a table's part
cannot say that, and a kernel on the whole embedding needs far more galaxies than one on the probe's few outputs.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from fusion.model.modalities.registry import IMAGE, BranchSettings
from fusion.model.net import DroppedLinear, FusionNet, Scaled, Thinned

# So many training galaxies stand for the rest in the kernel, and fewer than so many are too few to refine a probe.
MOST_LANDMARKS, FEWEST_GALAXIES = 512, 200
# The kernel is exp(−Σ d² / REACH), where d is a distance in the tables or in one of `_parts`, over its scatter.
REACH = 9.0


def _parts(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs, and on its own the gap between the first two, as a tree's first question decides the most."""
    return logits, logits[:, :1] - logits[:, 1:2]


class StackedNet(FusionNet):
    """A `FusionNet` with a ``refiner`` in the place of the joint probe. It serves galaxies that have most values."""

    centre: Tensor
    units: Tensor
    landmarks: Tensor
    whitening: Tensor

    def __init__(
        self, widths: Mapping[str, int], branches: Mapping[str, BranchSettings], outputs: int, landmarks: int
    ) -> None:
        super().__init__(widths, branches, outputs, joint=False)
        self.register_buffer("centre", torch.zeros(outputs))
        self.register_buffer("units", torch.ones(2))
        width = outputs + 1 + sum(widths[name] for name in self.joining)
        self.register_buffer("landmarks", torch.zeros(landmarks, width))
        self.register_buffer("whitening", torch.zeros(landmarks, landmarks))
        self.refiner = DroppedLinear(outputs + landmarks, outputs, dropout=0)

    def _places(self, scaled: Scaled, logits: Tensor) -> Tensor:
        tables = self.beside(scaled)
        parts = [part / unit for part, unit in zip(_parts(logits - self.centre), self.units, strict=True)]
        return torch.cat([*parts, tables / math.sqrt(tables.shape[1])], dim=1) / math.sqrt(REACH)

    def _kernel(self, places: Tensor) -> Tensor:
        return (-torch.cdist(places.double(), self.landmarks.double()).square()).exp()

    def settle(self, scaled: Scaled, logits: Tensor) -> None:
        """Take some galaxies, with the probe's left-out logits, as the landmarks of Nyström's approximation."""
        # Outputs that hardly vary are noise, which must not be magnified.
        self.units = torch.stack([part.var(dim=0).sum() for part in _parts(logits)]).sqrt().clamp(min=0.5)
        self.centre = logits.mean(dim=0)
        self.landmarks = self._places(scaled, logits)
        spectrum, axes = torch.linalg.eigh(self._kernel(self.landmarks))
        self.whitening = (axes / (spectrum + 1e-3).sqrt()).float()

    def stacked(self, scaled: Scaled, logits: Tensor) -> Tensor:
        """Return what the refiner reads, given the probe's logits. The mean square of a value is about 1."""
        near = self._kernel(self._places(scaled, logits)).float() @ self.whitening
        return torch.cat([logits - self.centre, near], dim=1) * math.sqrt(len(self.landmarks))

    def switch_off(self) -> None:
        """Make the refiner return the probe's logits as they are."""
        weight = torch.eye(*self.refiner.weight.shape) / math.sqrt(len(self.landmarks))
        self.refiner.load_state_dict({"weight": weight, "bias": self.centre})

    def either(self, scaled: Scaled, joint: Tensor, alone: Tensor) -> Tensor:
        known = torch.cat([scaled[name][1] for name in self.joining], dim=1)
        return joint.where(2 * known.sum(dim=1, keepdim=True) > known.shape[1], alone)

    def probed(self, scaled: Scaled, thinned: Thinned | None = None) -> Tensor:
        assert self.probe is not None
        plain, passes = self.probe(scaled[IMAGE][0]), self.probe(scaled[IMAGE][0], thinned)
        return self.either(scaled, passes + self.refiner(self.stacked(scaled, plain)) - plain, passes)


def landmarks_for(widths: Mapping[str, int], branches: Mapping[str, BranchSettings], galaxies: int) -> int:
    """Return how many landmarks a net of these inputs should have, or 0 if it has no use for a refiner."""
    joins = IMAGE in widths and any(branches[name].joins_probe for name in widths)
    return min(MOST_LANDMARKS, galaxies // 2) if joins and galaxies >= FEWEST_GALAXIES else 0
