"""The small residual network of the fast backbone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Block(nn.Module):
    """Two convolutions, added to their input. A block that widens the image's cells also halves their grid."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, cells: Tensor) -> Tensor:
        return self.second(self.first(cells).relu_()).add_(self.shortcut(cells)).relu_()


class FastNet(nn.Module):
    """The stem of ResNet-18, a block for each of ``widths``, and two layers on the mean of the last cells.

    It was trained with BatchNorm, which has been folded into the convolutions. Dense 3 × 3 convolutions do more
    arithmetic than depthwise ones, but a CPU runs them near its peak, in training too.
    """

    def __init__(self, widths: Sequence[int], hidden: int, outputs: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, widths[0], 7, 2, 3), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))
        self.blocks = nn.Sequential(*map(Block, (widths[0], *widths), widths, strict=False))
        self.widen = nn.Sequential(nn.Conv2d(widths[-1], outputs, 1), nn.ReLU(inplace=True))
        self.head = nn.Sequential(nn.Linear(outputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))

    def forward(self, pixels: Tensor) -> Tensor:
        cells = self.widen(self.blocks(self.stem(pixels)))
        # An embedding's mean is larger than its spread, and bf16 would round the spread away.
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head(cells.mean(dim=(2, 3), dtype=torch.float32))
