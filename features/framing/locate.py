"""Find the galaxy in a cutout and measure its size, from the pixels alone."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, ByteArray, FloatArray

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


@dataclass(frozen=True)
class Target:
    """A galaxy's centre and ``size`` in pixels, and the ``sky``'s colour. Pixel (0, 0) spans 0 to 1.

    ``size`` is the semi-major axis of the part that is symmetric about the centre. ``light`` holds the x, y and
    brightness of every binned pixel that is joined to the galaxy, and so those of any companion that touches it.
    ``rival`` is the claim of the next source to be the target, from 0 to 1.
    """

    x: float
    y: float
    size: float
    sky: tuple[int, ...]
    light: FloatArray
    rival: float

    def light_radius(self, share: float) -> float:
        """Return the radius that holds a share of ``light``."""
        x, y, brightness = self.light
        enclosed = np.bincount(np.ceil(np.hypot(x - self.x, y - self.y)).astype(int), brightness).cumsum()
        return float(np.searchsorted(enclosed, share * enclosed[-1]))


def locate(rgb: ByteArray, *, centred: bool = False) -> Target:
    """Return the source that is brightest for its distance from the middle, or if ``centred`` the one there."""
    step = -(-min(rgb.shape[:2]) // WORKING_SIDE)
    height, width = rgb.shape[0] // step, rgb.shape[1] // step
    binned: Any = cv2.resize(rgb[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)
    grey: Any = cv2.transform(binned, np.full((1, 3), 1 / 3))
    fine: Any = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), FINE)
    level, colour = _sky(binned, grey, fine)
    fine -= level
    peaks = _middle_peak(fine) if centred else _peaks(fine)
    column, row = map(int, peaks[:2, 0])
    threshold = ISOPHOTE * float(fine[max(row - 3, 0) : row + 4, max(column - 3, 0) : column + 4].max())
    # The lesser of each pixel and its opposite leaves out stars and neighbours. Beyond the edge nothing is known.
    turn = np.array([[-1.0, 0, 2 * column], [0, -1, 2 * row]])
    opposite = cv2.warpAffine(fine, turn, (width, height), flags=cv2.INTER_NEAREST, borderValue=255)
    rows, columns = np.nonzero(_joined(np.minimum(fine, opposite) > threshold, column, row))
    offsets = np.stack([columns - column, rows - row]).astype(float)
    size = 2 * np.linalg.eigvalsh(offsets @ offsets.T / len(rows))[-1] ** 0.5
    rows, columns = np.nonzero(_joined(fine > threshold, column, row))
    light = np.stack([step * (columns + 0.5), step * (rows + 0.5), fine[rows, columns].clip(1e-3)])
    apart = np.hypot(peaks[0] - column, peaks[1] - row) > size
    rival = peaks[2, apart].max(initial=0) / max(peaks[2, 0], 1e-6)
    return Target(step * (column + 0.5), step * (row + 0.5), step * max(size, SMALLEST), colour, light, rival)


def _sky(rgb: ByteArray, grey: ByteArray, fine: FloatArray) -> tuple[float, tuple[int, ...]]:
    """Return the sky's smoothed level and its colour. Padding, which has no noise, is not sky."""
    noisy = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    # Eroded, because smoothing mixes the padding into the sky beside it.
    real = cv2.erode(noisy, np.ones((9, 9), np.uint8))[::4, ::4] > 0
    real |= real.mean() < 0.02
    values = fine[::4, ::4][real]
    level = float(np.percentile(values, SKY_PERCENTILE))
    dark = values <= np.median(values)
    return level, tuple(rgb[::4, ::4][real][dark].mean(axis=0).round().astype(int).tolist())


def _peaks(fine: FloatArray) -> FloatArray:
    """Return the columns and rows of the peaks, and their claims to be the target, with the strongest first."""
    height, width = fine.shape
    coarse = cv2.GaussianBlur(fine, (0, 0), (COARSE**2 - FINE**2) ** 0.5)
    rows, columns = np.nonzero(coarse >= cv2.dilate(coarse, np.ones((3, 3), np.uint8)))
    distances = np.hypot(columns - (width - 1) / 2, rows - (height - 1) / 2) / min(height, width)
    claims = coarse[rows, columns] / np.sqrt(MIDDLE + distances)
    return np.stack([columns, rows, claims])[:, np.argsort(-claims, kind="stable")]


def _middle_peak(fine: FloatArray) -> FloatArray:
    """Return as `_peaks` does the brightest of the nine pixels in the middle."""
    top, left = (side // 2 - 1 for side in fine.shape)
    row, column = divmod(int(fine[top : top + 3, left : left + 3].argmax()), 3)
    return np.array([[left + column], [top + row], [1.0]])


def _joined(bright: BoolArray, column: int, row: int) -> BoolArray:
    """Return the bright pixels that are joined to one pixel, which counts as bright."""
    marks = bright.astype(np.uint8)
    marks[row, column] = 1
    cv2.floodFill(marks, None, (column, row), (2,))
    return marks == 2
