"""Find the galaxy in a cutout and measure its size, from the pixels alone."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, ByteArray, FloatArray, IntArray

# Larger cutouts are binned to no more than this many pixels on the shorter side.
WORKING_SIDE = 256
# In binned pixels: the smoothing for sizes, and the heavier one under which a galaxy outshines a star.
FINE, COARSE = 2.0, 5.0
SKY_PERCENTILE = 30
# The galaxy ends where it falls to this share of its peak above the sky.
ISOPHOTE = 0.15
# Beyond this share of the side, a source four times as far from the middle must be twice as bright to be the target.
MIDDLE = 0.008
SMALLEST = 4.0
_MEAN = np.full((1, 3), 1 / 3)
_SQUARES = {side: np.ones((side, side), np.uint8) for side in (3, 5, 9)}


@dataclass(frozen=True)
class Target:
    """A galaxy's centre and ``size`` in pixels, and the ``sky``'s colour. Pixel (0, 0) spans 0 to 1.

    ``size`` is the semi-major axis of the part that is symmetric about the centre. ``enclosed`` holds, for each
    whole radius, the light within it that is joined to the galaxy, and so that of any companion that touches it.
    ``rival`` is the claim of the next source to be the target, from 0 to 1.
    """

    x: float
    y: float
    size: float
    sky: tuple[int, ...]
    enclosed: FloatArray
    rival: float

    def light_radius(self, share: float) -> float:
        """Return the radius that holds a share of the joined light."""
        return float(self.enclosed.searchsorted(share * self.enclosed[-1]))


def locate(rgb: ByteArray, *, centred: bool = False) -> Target:
    """Return the source that is brightest for its distance from the middle, or if ``centred`` the one there."""
    step = -(-min(rgb.shape[:2]) // WORKING_SIDE)
    height, width = rgb.shape[0] // step, rgb.shape[1] // step
    binned: Any = cv2.resize(rgb[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)
    grey: Any = cv2.transform(binned, _MEAN)
    fine: Any = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), FINE)
    level, colour = _sky(binned, grey, fine)
    fine -= level
    peaks = _middle_peak(fine) if centred else _peaks(fine)
    column, row = map(int, peaks[:2, 0])
    threshold = ISOPHOTE * float(fine[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4].max())
    across, down = joined(fine > threshold, column, row)
    radii = np.ceil(step * np.sqrt(across * across + down * down)).astype(int)
    enclosed = np.bincount(radii, np.maximum(fine.take((row + down) * width + column + across), 1e-3)).cumsum()
    size = _symmetric_size(fine, threshold, column, row)
    apart = np.hypot(peaks[0] - column, peaks[1] - row) > size
    rival = peaks[2, apart].max(initial=0) / max(peaks[2, 0], 1e-6)
    return Target(step * (column + 0.5), step * (row + 0.5), step * max(size, SMALLEST), colour, enclosed, rival)


def _symmetric_size(fine: FloatArray, threshold: float, column: int, row: int) -> float:
    """Return the semi-major axis of the light about a pixel that also lies opposite, as stars and neighbours do not."""
    bright = fine > threshold
    height, width = bright.shape
    # Beyond the edge nothing is known, so only a box that is centred on the pixel has opposites.
    rows = slice(max(0, 2 * row - height + 1), 2 * row + 1)
    columns = slice(max(0, 2 * column - width + 1), 2 * column + 1)
    bright[rows, columns] &= cv2.flip(bright[rows, columns].view(np.uint8), -1).view(bool)
    across, down = joined(bright, column, row)
    xx, yy, xy = int(across @ across), int(down @ down), int(across @ down)
    return 2 * math.sqrt((xx + yy + math.hypot(xx - yy, 2 * xy)) / 2 / len(across))


def _sky(rgb: ByteArray, grey: ByteArray, fine: FloatArray) -> tuple[float, tuple[int, ...]]:
    """Return the sky's smoothed level and its colour. Padding, which has no noise, is not sky."""
    noisy = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _SQUARES[5])
    # Eroded, because smoothing mixes the padding into the sky beside it.
    real = cv2.erode(noisy, _SQUARES[9])[::4, ::4] > 0
    real |= np.count_nonzero(real) < 0.02 * real.size
    sampled = fine[::4, ::4]
    values = np.sort(sampled[real])
    below, share = divmod((len(values) - 1) * SKY_PERCENTILE / 100, 1)
    low, high = values[int(below)], values[math.ceil(below + share)]
    dark = real & (sampled <= values[(len(values) - 1) // 2])
    colour: Any = cv2.mean(np.ascontiguousarray(rgb[::4, ::4]), dark.view(np.uint8))
    return float(low + (high - low) * share), tuple(map(round, colour[:3]))


def _peaks(fine: FloatArray) -> FloatArray:
    """Return the columns and rows of the peaks, and their claims to be the target, with the strongest first."""
    height, width = fine.shape
    coarse = cv2.GaussianBlur(fine, (0, 0), (COARSE**2 - FINE**2) ** 0.5)
    rows, columns = np.divmod(np.flatnonzero(coarse >= cv2.dilate(coarse, _SQUARES[3])), width)
    distances = np.hypot(columns - (width - 1) / 2, rows - (height - 1) / 2) / min(height, width)
    claims = coarse[rows, columns] / np.sqrt(MIDDLE + distances)
    return np.array([columns, rows, claims])[:, np.argsort(-claims, kind="stable")]


def _middle_peak(fine: FloatArray) -> FloatArray:
    """Return as `_peaks` does the brightest of the nine pixels in the middle."""
    top, left = (side // 2 - 1 for side in fine.shape)
    row, column = divmod(int(fine[top : top + 3, left : left + 3].argmax()), 3)
    return np.array([[left + column], [top + row], [1.0]])


def joined(bright: BoolArray, column: int, row: int) -> tuple[IntArray, IntArray]:
    """Return the offsets in x and y of the bright pixels that are joined to one pixel, which counts as bright."""
    marks = bright.astype(np.uint8)
    marks[row, column] = 1
    left, top, width, height = cv2.floodFill(marks, None, (column, row), (2,))[3]
    down, across = np.divmod(np.flatnonzero(marks[top : top + height, left : left + width] == 2), width)
    return across + (left - column), down + (top - row)
