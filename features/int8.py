"""Integer matrix products for x86 CPUs, with a scale for each token and for each output channel."""

import torch
from torch import Tensor, nn

# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which saturate unless one factor has 7 bits.
# Using 7 everywhere gives the same embedding on every machine.
WEIGHT_LIMIT = 63


class Int8Linear(nn.Module):
    """A frozen linear layer. Scales are per token, so no output depends on the rest of the batch."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight_scale = weight.abs().amax(dim=1).clamp_min(1e-12) / WEIGHT_LIMIT
        rounded = (weight / self.weight_scale[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self.weight_zero = torch.zeros(len(weight), dtype=torch.long)
        self.offsets = torch.stack([rounded.sum(dim=1) * self.weight_scale, bias])

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        low = rows.amin(dim=1, keepdim=True)
        step = (rows.amax(dim=1, keepdim=True) - low).clamp_min_(1e-12) / 255
        # Through int16, because a direct cast from float to uint8 is not vectorised.
        levels = torch.addcmul(0.5 - low / step, rows, 1 / step).to(torch.int16).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            levels,
            1.0,
            0,
            self.packed,
            self.weight_scale,
            self.weight_zero,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        shift = torch.cat([low, torch.ones_like(low)], dim=1)
        return product.mul_(step).addmm_(shift, self.offsets).unflatten(0, tokens.shape[:-1])


def quantise(blocks: nn.Module) -> None:
    """Replace every linear layer under ``blocks`` with its integer form, in place."""
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Int8Linear(layer.weight.detach(), layer.bias.detach()))
