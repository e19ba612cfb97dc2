"""Subtract the sky, find the target, take off the light of neighbours that touch it, and mask the rest."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.images.lights import Field
from fusion.morphometry.crowding import Crowding, grown, restore
from fusion.morphometry.deblending import Rules, isolate
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.separator import separate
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


@dataclass(frozen=True)
class Detection:
    """The islands of light in an image. ``image`` has lost the ``sky``, and ``smooth`` is in units of its ``noise``."""

    image: FloatArray
    usable: BoolArray
    sky: float
    noise: float
    smooth: FloatArray
    islands: IntArray
    detected: BoolArray

    def island_near(self, x: float, y: float) -> tuple[BoolArray, int, int]:
        """Return the island at or next to a point, and the row and column of its nearest pixel."""
        row, column = nearest_pixel(self.detected, x, y)
        return self.islands == self.islands[row, column], row, column


def segment(
    image: FloatArray, mask: BoolArray | None, x: float, y: float, *, stretched: bool, join: bool = False
) -> tuple[FloatArray, IntArray, BoolArray, Crowding | None]:
    """Return the image without sky and neighbours, a segmap of the source at (x, y), a mask, and what was taken off.

    With ``join``, neighbours are only masked, and not if bright light joins them to the source.
    """
    found = _detect(image, np.isfinite(image) if mask is None else np.isfinite(image) & ~mask, stretched)
    island, row, column = found.island_near(x, y)
    rules = Rules.for_picture(min(image.shape)) if stretched else Rules()
    crowding = None
    if not join:
        # Linear flux may be in any unit, however far from the range of single precision.
        unit = 1.0 if stretched else found.noise
        pixels, noise = (found.image / unit).astype(np.float32, copy=False), found.noise / unit
        start = (x, y) if island[int(y + 0.5), int(x + 0.5)] else (column, row)
        field = Field(pixels, found.smooth * noise, found.usable, noise, start, found.sky if stretched else None)
        crowding, restored = restore(field, separate(field), island, found.detected, rules.enlargement)
        if restored is not None:
            crowding = replace(crowding, observed=found.image)
            found = _detect(
                restored.astype(found.image.dtype) * unit + found.sky, found.usable | crowding.filled, stretched
            )
            island, row, column = found.island_near(x, y)
    target = isolate(found.smooth, island, row, column, rules, cut_stars=join)
    return found.image, target.view(np.uint8), (grown(found.detected & ~target) & ~target) | ~found.usable, crowding


def _detect(image: FloatArray, usable: BoolArray, stretched: bool) -> Detection:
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
    flat -= level * scale
    return Detection(flat, usable, rough + level * scale, noise * scale, significance, islands, real.take(islands))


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
