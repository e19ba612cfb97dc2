"""Pillow's antialiased bicubic resampling, to the last bit, in loops that the compiler can vectorise.

Stored embeddings were made from Pillow's frames, so this keeps its order of passes and its fixed-point rounding.
"""

import cv2
import numba
import numpy as np

from fusion.data.arrays import ByteArray

FRACTION_BITS = 22


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _mix_rows(rows: ByteArray, first: int, start: float, step: float, out: ByteArray) -> None:
    """Fill ``out`` with rows ``step`` apart from ``start`` on, where ``rows`` begins at an image's row ``first``."""
    widening = max(step, 1.0)
    weights, sums = np.empty(int(4 * widening) + 3), np.empty(out.shape[1], np.int32)
    for place in range(len(out)):
        centre = start + (place + 0.5) * step
        low = max(int(centre - 2 * widening + 0.5), first)
        high = min(int(centre + 2 * widening + 0.5), first + len(rows))
        total = 0.0
        for row in range(low, high):
            x = abs((row - centre + 0.5) * (1 / widening))
            weights[row - low] = (1.5 * x - 2.5) * x * x + 1 if x < 1 else -0.5 * (((x - 5) * x + 8) * x - 4) * (x < 2)
            total += weights[row - low]
        for column in range(len(sums)):
            sums[column] = 1 << (FRACTION_BITS - 1)
        for row in range(low, high):
            share = weights[row - low] / total * (1 << FRACTION_BITS)
            weight, line = np.int32(share - 0.5 if share < 0 else share + 0.5), rows[row - first]
            for column in range(len(sums)):
                sums[column] += weight * line[column]
        line = out[place]
        for column in range(len(sums)):
            line[column] = min(max(np.int32(sums[column] >> FRACTION_BITS), np.int32(0)), np.int32(255))


def _down(image: ByteArray, first: int, start: float, step: float, count: int) -> ByteArray:
    out = np.empty((count, *image.shape[1:]), np.uint8)
    rows = np.require(image, requirements=("C", "W")).reshape(len(image), -1)
    _mix_rows(rows, first, float(start), step, out.reshape(count, -1))
    return out


def _turned(image: ByteArray) -> ByteArray:
    return np.asarray(cv2.transpose(image))


def resize(rgb: ByteArray, width: int, height: int, box: tuple[float, ...]) -> ByteArray:
    """Resample the part of an image within ``box``, which is (left, top, right, bottom) in fractions of pixels."""
    left, top, right, bottom = corners = np.array(box, np.float32)
    across, down = float(right - left) / width, float(bottom - top) / height
    margin = 2 * max(across, down, 1) + 1
    x0, y0, x1, y1 = (max(0, int(edge + side * margin)) for edge, side in zip(corners, (-1, -1, 1, 1), strict=True))
    part = rgb[y0:y1, x0:x1]
    # Each pass rounds, so their order shows. Pillow starts with the rows only where they shrink much the most.
    if rgb.shape[0] - height > max(0, 2 * (rgb.shape[1] - width)):
        return _turned(_down(_turned(_down(part, y0, top, down, height)), x0, left, across, width))
    return _down(_turned(_down(_turned(part), x0, left, across, width)), y0, top, down, height)
