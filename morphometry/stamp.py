"""The part of an image that one galaxy is measured on, with everything that is not the galaxy or sky zeroed."""

import math
from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.kernels import Box, bounding_box, compiled

STAMP_EXTENT = 2.5
MIN_STAMP_SIZE = 48
SKY_BOX_SIZE = 32
PIXEL_VARIANCE = 1 / 12


@dataclass(frozen=True)
class Moments:
    """Total flux, centroid and second central moments of a region."""

    flux: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float

    @classmethod
    def of(cls, image: FloatArray, region: BoolArray) -> Moments:
        """Measure a region, which must have positive flux."""
        flux, sx, sy, sxx, sxy, syy = _raw_moments(image, region)
        if not flux > 0:
            raise UnmeasurableError(Flag.NO_FLUX)
        x, y = sx / flux, sy / flux
        return cls(flux, x, y, sxx / flux - x * x, sxy / flux - x * y, syy / flux - y * y)

    def ellipse_about(self, x: float, y: float) -> Ellipse:
        """Return the ellipse with the same second moments about a point."""
        dx, dy = self.x - x, self.y - y
        xx, xy, yy = self.xx + dx * dx, self.xy + dx * dy, self.yy + dy * dy
        # A line of pixels still has a pixel's width.
        while abs(xx * yy - xy * xy) < PIXEL_VARIANCE**2:
            xx, yy = xx + math.copysign(PIXEL_VARIANCE, xx), yy + math.copysign(PIXEL_VARIANCE, yy)
        mean, spread = abs(xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        return Ellipse(x, y, math.sqrt((mean + spread) / abs(mean - spread)), 0.5 * math.atan2(2 * xy, xx - yy))


@dataclass(frozen=True)
class Stamp:
    """Pixels around one source. ``pixels`` is zero wherever ``valid`` is false."""

    box: Box
    pixels: FloatArray
    valid: BoolArray
    source: BoolArray
    sky_box: Box | None

    @property
    def sky(self) -> FloatArray:
        """A square of pixels that holds no source."""
        if self.sky_box is None:
            raise UnmeasurableError(Flag.NO_SKY)
        return self.pixels[self.sky_box]

    def holds(self, x: float, y: float) -> bool:
        """Say whether a point lies on the stamp."""
        return 0 <= x < self.pixels.shape[1] and 0 <= y < self.pixels.shape[0]


def cut_stamp(
    image: FloatArray, segmap: IntArray, label: int, mask: BoolArray | None, sigma: FloatArray | None, outlier: float
) -> Stamp:
    """Copy out a square 2.5 times the source's size, hiding other sources, masked pixels and isolated spikes."""
    source = segmap == label
    rows, columns = bounding_box(source)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    reach = max(int(max(height, width) * STAMP_EXTENT / 2), MIN_STAMP_SIZE // 2)
    y, x = rows.start + height // 2, columns.start + width // 2
    box = slice(max(0, y - reach), y + reach), slice(max(0, x - reach), x + reach)

    source = np.ascontiguousarray(source[box])
    empty = segmap[box] == 0
    valid = empty | source
    if mask is not None:
        valid &= ~mask[box]
    empty &= valid
    padded = np.empty((valid.shape[0] + 2, valid.shape[1] + 2))
    padded[1:-1, 1:-1] = image[box]
    finite = np.isfinite(padded[1:-1, 1:-1])
    if not finite.all():
        padded[1:-1, 1:-1][~finite] = 0
        valid &= finite
    if sigma is not None:
        valid &= np.isfinite(sigma[box])
    padded[0], padded[-1] = padded[1], padded[-2]
    padded[:, 0], padded[:, -1] = padded[:, 1], padded[:, -2]
    valid = np.ascontiguousarray(valid)
    pixels = _zero_invalid(padded, valid, float(outlier))
    return Stamp(box, pixels, valid, source, find_sky_box(np.ascontiguousarray(empty)))


def find_sky_box(empty: BoolArray) -> Box | None:
    """Return the first empty square of the largest size that there is room for."""
    size = SKY_BOX_SIZE
    while size >= 2:
        row, column = _first_square(empty, size)
        if row >= 0:
            return slice(row, row + size), slice(column, column + size)
        size //= 2
    return None


@compiled
def _first_square(empty: BoolArray, size: int) -> tuple[int, int]:
    """Return the corner of the first empty square in reading order that avoids the last row and column."""
    heights = np.zeros(empty.shape[1], np.int64)
    for row in range(empty.shape[0] - 1):
        run = 0
        for column in range(empty.shape[1] - 1):
            heights[column] = (heights[column] + 1) * empty[row, column]
            run = (run + 1) * (heights[column] >= size)
            if run == size:
                return row - size + 1, column - size + 1
    return -1, -1


@compiled
def _zero_invalid(padded: FloatArray, valid: BoolArray, outlier: float) -> FloatArray:
    """Mark pixels over ``outlier`` deviations from their 8 neighbours invalid, and return the image without them."""
    pixels = np.empty(valid.shape, np.float64)
    for i in range(valid.shape[0]):
        for j in range(valid.shape[1]):
            value = padded[i + 1, j + 1]
            mean = square = 0.0
            for di in range(3):
                for dj in range(3):
                    difference = padded[i + di, j + dj] - value
                    mean += difference / 8
                    square += difference * difference / 8
            spike = (outlier > 0) & (mean * mean > outlier * outlier * (square - mean * mean))
            keep = valid[i, j] & (not spike)
            valid[i, j] = keep
            pixels[i, j] = value if keep else 0.0
    return pixels


@compiled
def _raw_moments(image: FloatArray, region: BoolArray) -> tuple[float, float, float, float, float, float]:
    flux = sx = sy = sxx = sxy = syy = 0.0
    for i in range(image.shape[0]):
        row = row_x = 0.0
        for j in range(image.shape[1]):
            value = image[i, j] * region[i, j]
            row += value
            row_x += value * j
            sxx += value * j * j
        flux, sx, sy, sxy, syy = flux + row, sx + row_x, sy + row * i, sxy + row_x * i, syy + row * i * i
    return flux, sx, sy, sxx, sxy, syy
