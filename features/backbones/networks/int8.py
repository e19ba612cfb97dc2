"""Integer matrix products for x86 CPUs, with a scale for each token and for each output channel."""

import torch
from torch import Tensor, nn

from fusion.data.compute.cluster import run_here

# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which saturate unless one factor has 7 bits.
WEIGHT_LIMIT, FINE_WEIGHT_LIMIT = 63, 127
ROWS_AT_ONCE = 128


def _levels(tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return bytes, and each token's low and step, such that a token is about low + step × bytes."""
    low = tokens.amin(dim=-1, keepdim=True)
    step = (tokens.amax(dim=-1, keepdim=True) - low).clamp_min_(1e-12) / 255
    # Through int16, because a direct cast from float to uint8 is not vectorised.
    return (tokens * (1 / step)).add_(0.5 - low / step).to(torch.int16).to(torch.uint8), low, step


class Int8Linear(nn.Module):
    """A frozen linear layer. Scales are per token, so no output depends on the rest of the batch.

    A ``fine`` one needs VNNI. Its weights have all 8 bits, and the class token, whose errors no pooling averages
    away, has 16: what rounding takes from it goes through the product as one more token.
    """

    def __init__(self, weight: Tensor, bias: Tensor, fine: bool) -> None:
        super().__init__()
        self.fine, self.offset = fine, bias
        scales, sums, levels = [], [], torch.empty(weight.shape, dtype=torch.int8)
        # A few rows at a time stay in the processor's cache.
        for rows, out in zip(weight.split(ROWS_AT_ONCE), levels.split(ROWS_AT_ONCE), strict=True):
            scales.append(rows.abs().amax(dim=1).clamp_min(1e-12) / (FINE_WEIGHT_LIMIT if fine else WEIGHT_LIMIT))
            rounded = (rows / scales[-1][:, None]).round_()
            sums.append(rounded.sum(dim=1))
            out.copy_(rounded.to(torch.int16))
        self.weight_scale, self.packed = torch.cat(scales), torch.ops.onednn.qlinear_prepack(levels, None)
        self.weight_zero = torch.zeros(len(weight), dtype=torch.long)
        self.weight_sums = torch.cat(sums) * self.weight_scale

    def forward(self, tokens: Tensor) -> Tensor:
        parts = _levels(tokens.float())
        if not self.fine:
            return self._product(*parts).add_(self.offset)
        levels, low, step = (part[:, :1] for part in parts)
        lost = _levels(tokens[:, :1] - low - step * levels)
        product = self._product(*(torch.cat(pair, dim=1) for pair in zip(parts, lost, strict=True)))
        product[:, 0] += product[:, -1]
        return product[:, :-1] + self.offset

    def _product(self, levels: Tensor, low: Tensor, step: Tensor) -> Tensor:
        weights = self.packed, self.weight_scale, self.weight_zero
        product = torch.ops.onednn.qlinear_pointwise(
            levels.flatten(0, 1), 1.0, 0, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(step.view(-1, 1)).addr_(low.flatten(), self.weight_sums).unflatten(0, levels.shape[:2])


def quantise(blocks: nn.Module, fine: bool) -> None:
    """Replace every linear layer under ``blocks`` with its integer form, in place."""
    layers = [(name, layer) for name, layer in blocks.named_modules() if isinstance(layer, nn.Linear)]

    def made(named: tuple[str, nn.Linear]) -> tuple[str, Int8Linear]:
        return named[0], Int8Linear(named[1].weight.detach(), named[1].bias.detach(), fine)

    for name, layer in run_here(made, layers):
        blocks.set_submodule(name, layer)
