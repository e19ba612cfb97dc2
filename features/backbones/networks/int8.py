"""Integer matrix products for x86 CPUs, with a scale for each token and for each output channel."""

import torch
from torch import Tensor, nn

# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which saturate unless one factor has 7 bits.
WEIGHT_LIMIT, FINE_WEIGHT_LIMIT = 63, 127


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
        self.weight_scale = weight.abs().amax(dim=1).clamp_min(1e-12) / (FINE_WEIGHT_LIMIT if fine else WEIGHT_LIMIT)
        rounded = (weight / self.weight_scale[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int16).to(torch.int8), None)
        self.weight_zero = torch.zeros(len(weight), dtype=torch.long)
        self.weight_sums = rounded.sum(dim=1) * self.weight_scale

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
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Int8Linear(layer.weight.detach(), layer.bias.detach(), fine))
