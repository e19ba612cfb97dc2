"""A faster backward pass for depthwise convolutions on a CPU, where torch's takes half of EfficientNet's step."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from fusion.data.arrays import FloatArray

# The weights' gradient is summed in shares of this many images, so the number of threads does not change it.
IMAGES_PER_SHARE = 8


@numba.njit(cache=True, nogil=True, fastmath=True)
def _backward(
    above: FloatArray, given: FloatArray, weight: FloatArray, below: FloatArray, stride: int, padding: int, start: int
) -> FloatArray:
    """Fill a share of ``below`` with the input's gradient, and return the weights'. Channels come last throughout."""
    side, channels = len(weight), weight.shape[2]
    summed = np.zeros_like(weight)
    for n in range(start, min(start + IMAGES_PER_SHARE, len(given))):
        below[n] = 0
        for y in range(above.shape[1]):
            top = y * stride - padding
            for x in range(above.shape[2]):
                left = x * stride - padding
                for i in range(max(0, -top), min(side, given.shape[1] - top)):
                    for j in range(max(0, -left), min(side, given.shape[2] - left)):
                        for c in range(channels):
                            below[n, top + i, left + j, c] += above[n, y, x, c] * weight[i, j, c]
                        for c in range(channels):
                            summed[i, j, c] += above[n, y, x, c] * given[n, top + i, left + j, c]
    return summed


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        context.save_for_backward(given, weight)
        context.geometry = stride, padding
        return nn.functional.conv2d(given, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        given, weight = context.saved_tensors
        above, pixels = (each.detach().permute(0, 2, 3, 1).float().contiguous() for each in (gradients[0], given))
        kernel, below = weight.detach()[:, 0].permute(1, 2, 0).contiguous(), torch.empty_like(pixels)
        arguments: Any = (*(each.numpy() for each in (above, pixels, kernel, below)), *context.geometry)
        share = partial(_backward, *arguments)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            summed = torch.from_numpy(np.sum(list(pool.map(share, range(0, len(given), IMAGES_PER_SHARE))), axis=0))
        return below.permute(0, 3, 1, 2), summed.permute(2, 0, 1)[:, None], None, None


class DepthwiseConv(nn.Conv2d):
    """The same layer with the same weights. Only its gradient on a CPU is computed another way."""

    def __init__(self, layer: Any) -> None:
        # On the meta device no weights are drawn, so the random numbers that training sees are left alone.
        shape = layer.groups, layer.groups, layer.kernel_size, layer.stride, layer.padding
        super().__init__(*shape, groups=layer.groups, bias=False, device="meta")
        self.weight = layer.weight
        self.train(layer.training)

    def forward(self, given: Tensor) -> Tensor:
        if given.device.type != "cpu" or not torch.is_grad_enabled():
            return super().forward(given)
        return _Depthwise.apply(given, self.weight, self.stride[0], self.padding[0])


def _is_plain_depthwise(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or not layer.groups == layer.in_channels == layer.out_channels > 1:
        return False
    square = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.stride, layer.padding))
    return square and layer.bias is None and layer.dilation == (1, 1) and layer.padding_mode == "zeros"


def speed_up(network: nn.Module) -> None:
    """Replace every plain, square depthwise convolution without a bias. An optimiser's parameters stay the same."""
    for name, layer in list(network.named_modules()):
        if _is_plain_depthwise(layer):
            network.set_submodule(name, DepthwiseConv(layer))
