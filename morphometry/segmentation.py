"""Subtract the sky, find the target and mask its neighbours."""

from dataclasses import replace

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.morphometry.blending import Relief
from fusion.morphometry.deblending import Rules, isolate
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.sky import away_from, level_and_noise, roughness, sample

TARGET = 1
SMOOTHING_PX = 1.5
# Thresholds are in units of the smoothed sky's noise.
OUTLINE_SIGMA = 2.5
DETECTION_SIGMA = 5.0
MAX_NOISE_OVER_ROUGHNESS = 1.5
# As fractions of the peak. A simulation may have no noise at all, and a picture's sky may be plain black.
MIN_LINEAR_NOISE = 1e-6
MIN_STRETCHED_NOISE = 1e-3
SEARCH_FRACTION, MAX_SEARCH_PX = 0.15, 40
_GROWTH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


def segment(
    image: FloatArray, mask: BoolArray | None, x: float, y: float, *, stretched: bool, join: bool = False
) -> tuple[FloatArray, IntArray, BoolArray, Relief]:
    """Return the sky-subtracted image, a segmap of the source at (x, y), a mask of all else, and its relief."""
    usable = np.isfinite(image) if mask is None else np.isfinite(image) & ~mask
    if not usable.any():
        raise UnmeasurableError(Flag.NO_SOURCE)
    values = sample(image, usable)
    rough = float(values[values.size // 2])
    flat = np.subtract(image, rough, dtype=np.result_type(image.dtype, np.float32), order="C")
    flat[~usable] = 0
    scale = float(max(flat.max(), -flat.min()))
    if scale == 0:
        raise UnmeasurableError(Flag.NO_SOURCE)
    smooth = _smooth((flat / scale).astype(np.float32, copy=False), usable)

    # Where a galaxy fills the frame, the spread of the pixels is its profile and not the noise.
    most = MAX_NOISE_OVER_ROUGHNESS * roughness(smooth, usable)
    level, noise = level_and_noise(sample(smooth, usable), most)
    sky = away_from(smooth > level + DETECTION_SIGMA * noise, usable)
    level, noise = level_and_noise(sample(smooth, sky), most, stretched)
    noise = max(noise, MIN_STRETCHED_NOISE if stretched else MIN_LINEAR_NOISE)
    significance = (smooth - level) / noise

    count, labelled = cv2.connectedComponents((significance > OUTLINE_SIGMA).view(np.uint8), connectivity=8)
    islands = np.asarray(labelled, np.int32)
    real = np.zeros(count, np.bool_)
    real[islands[(significance > DETECTION_SIGMA) & usable]] = True
    detected = real.take(islands)
    row, column = nearest_pixel(detected, x, y)
    rules = Rules.for_picture(min(image.shape), noise * scale) if stretched else Rules()
    target, relief = isolate(significance, islands == islands[row, column], row, column, replace(rules, join=join))

    neighbours = cv2.dilate((detected & ~target).view(np.uint8), _GROWTH).view(np.bool_) & ~target
    flat -= level * scale
    return flat, target.view(np.uint8), neighbours | ~usable, relief


def nearest_pixel(region: BoolArray, x: float, y: float) -> tuple[int, int]:
    """Return the row and column of the region's pixel nearest a point, if it is near enough to be the target."""
    row, column = int(y + 0.5), int(x + 0.5)
    if region[row, column]:
        return row, column
    rows, columns = np.nonzero(region)
    distances = np.hypot(rows - y, columns - x)
    if not rows.size or distances.min() > min(SEARCH_FRACTION * min(region.shape), MAX_SEARCH_PX):
        raise UnmeasurableError(Flag.NO_SOURCE)
    return int(rows[distances.argmin()]), int(columns[distances.argmin()])


def label_near(segmap: IntArray, x: float, y: float) -> int:
    """Return the label of the source at or next to a point."""
    return int(segmap[nearest_pixel(segmap > 0, x, y)])


def _smooth(image: FloatArray, usable: BoolArray) -> FloatArray:
    smooth = cv2.GaussianBlur(image, (9, 9), SMOOTHING_PX).astype(np.float32, copy=False)
    if usable.all():
        return smooth
    # Dividing by the smoothed coverage bridges a bad column, which would otherwise cut a galaxy in two.
    return smooth / np.maximum(cv2.GaussianBlur(usable.astype(np.float32), (9, 9), SMOOTHING_PX), 0.2)
