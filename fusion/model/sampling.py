"""Monte Carlo passes: thinned copies of a net with BatchNorm frozen, each with a draw from the probes' posterior."""

import torch
from torch import Tensor

from fusion.data.arrays import FloatArray
from fusion.data.errors import require_range
from fusion.model.fitting import tensors
from fusion.model.net import FusionNet
from fusion.model.rows import Stored, blocks

PASSES, PASSES_RANGE = 30, (2, 1000)
# Galaxies × passes evaluated at once; the activations of so many stay in the CPU's cache.
BLOCK = 8192


def _masks(passes: int, width: int, rate: float, generator: torch.Generator) -> Tensor:
    """Drop each unit in the same number of passes, so that the passes' mean carries no sampling noise of its own."""
    dropped = min(max(round(rate * passes), 1), passes - 1)
    kept = torch.rand(passes, 1, width, generator=generator).argsort(dim=0) >= dropped
    return kept * (passes / (passes - dropped))


def _draws(passes: int, outputs: int, generator: torch.Generator) -> Tensor:
    """Return normal draws in opposite pairs, with a variance of exactly 1 and as little correlation as can be."""
    left, _, right = torch.linalg.svd(torch.randn(passes // 2, outputs, generator=generator), full_matrices=False)
    draws = torch.cat([left @ right, -left @ right, torch.zeros(passes % 2, outputs)])
    return draws / draws.square().mean(dim=0).sqrt()


def sample_logits(net: FusionNet, inputs: Stored, passes: int = PASSES, seed: int = 0) -> FloatArray:
    """Return logits shaped (passes, galaxies, outputs).

    A pass has one mask and one draw for all galaxies, so a galaxy's result does not depend on which others are with it.
    """
    require_range("passes", passes, *PASSES_RANGE)
    net.eval()
    generator = torch.Generator().manual_seed(seed)
    thinned = net.thinned(lambda width, rate: _masks(passes, width, rate, generator))
    draws, count = _draws(passes, net.outputs, generator), len(next(iter(inputs.values())))
    logits = torch.empty(passes, count, net.outputs)
    with torch.no_grad():
        for rows in blocks(count, max(1, BLOCK // passes)):
            logits[:, rows] = net(tensors({name: inputs[name][rows] for name in net.widths}), thinned, draws)
    return logits.numpy()
