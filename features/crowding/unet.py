"""The shipped U-Net, which `benchmarks/shipped/unet_train.py` defines and trains.

It runs on numpy: one galaxy takes a few milliseconds, and importing torch would take each worker seconds.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided
from safetensors.numpy import load_file

from fusion.data.arrays import FloatArray

WEIGHTS = Path(__file__).with_name("unet-1.safetensors")
STEPS = 4


def run_unet(x: FloatArray) -> FloatArray:
    """Map input planes to output planes, both shaped (row, column, plane)."""
    x, skips = _relu(_layer("first", x)), []
    for step in range(STEPS):
        skips.append(x)
        x = _relu(_layer(f"down.{step}", _to_depth(_both_ways(x))))
        x += _relu(_layer(f"mix.{step}", _both_ways(_relu(_layer(f"encode.{step}", x)))))
    for step in reversed(range(STEPS)):
        side = len(x)
        x = _layer(f"up.{step}", x).reshape(side, side, 2, -1).swapaxes(1, 2).reshape(2 * side, 2 * side, -1)
        x = _relu(_layer(f"decode.{step}", x + skips.pop()))
        x += _relu(_layer(f"refine.{step}", x))
    return _layer("last", x)


def _both_ways(x: FloatArray) -> FloatArray:
    """Return the planes, and then the same turned by 180°."""
    return np.concatenate([x, x[::-1, ::-1]], axis=-1)


def _to_depth(x: FloatArray) -> FloatArray:
    """Stack the planes of each 2×2 block."""
    side = len(x) // 2
    return x.reshape(side, 2, side, -1).swapaxes(1, 2).reshape(side, side, -1)


@cache
def _weights() -> dict[str, FloatArray]:
    return {name: matrix.astype(np.float32) for name, matrix in load_file(WEIGHTS).items()}


def _layer(name: str, x: FloatArray) -> FloatArray:
    """Convolve over 1 or 3×3 cells, as the layer's matrix says. Its last row is the bias."""
    matrix, (side, _, planes) = _weights()[name], x.shape
    if len(matrix) - 1 > planes:
        padded = np.zeros((side + 2, side + 2, planes), np.float32)
        padded[1:-1, 1:-1] = x
        row, column, plane = padded.strides
        x = as_strided(padded, (side, side, 3, 3 * planes), (row, column, row, plane))
    out = x.reshape(side * side, -1) @ matrix[:-1]
    out += matrix[-1]
    return out.reshape(side, side, -1)


def _relu(x: FloatArray) -> FloatArray:
    return np.maximum(x, 0, out=x)
