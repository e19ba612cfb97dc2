"""Exact sums over circles and ellipses, with geometry computed on the rim alone.

By Green's theorem, the area that an ellipse shares with a pixel is the length of the pixel's upper edge inside the
ellipse plus an integral along the arcs that cross the pixel. So an aperture is one run of whole pixels a row and a
short list of signed corrections. Pixel centres are at whole coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.morphometry.kernels import compiled


class Ellipse(NamedTuple):
    """A family of concentric apertures: a centre, the ratio of the axes, and the major axis's angle from +x."""

    x: float
    y: float
    elongation: float = 1.0
    angle: float = 0.0

    def sum(self, image: FloatArray, valid: BoolArray, radius: float) -> tuple[float, float]:
        """Return the flux and the valid area within a semi-major axis. Invalid pixels must hold zero."""
        return _aperture_sum(image, valid, self.x, self.y, radius, radius / self.elongation, self.angle)

    def ring_sum(self, image: FloatArray, valid: BoolArray, inner: float, outer: float) -> tuple[float, float]:
        """Return the flux and the valid area between two semi-major axes."""
        flux_out, area_out = self.sum(image, valid, outer)
        flux_in, area_in = self.sum(image, valid, inner)
        return flux_out - flux_in, area_out - area_in

    def area(self, radius: float) -> float:
        """Return the geometric area within a semi-major axis."""
        return math.pi * radius * radius / self.elongation


@compiled
def cover(x: float, y: float, a: float, b: float, angle: float, ny: int, nx: int) -> tuple[IntArray, FloatArray, int]:
    """Describe an ellipse on a grid as ``cells``, ``weights`` and the number of runs.

    The first rows of ``cells`` are runs of whole pixels (row, first column, stop column). The rest are single pixels
    (row, column, unused) whose ``weights`` are to be added.
    """
    x, y = x + 0.5, y + 0.5
    cos, sin = math.cos(angle), math.sin(angle)
    xx, yy = (a * cos) ** 2 + (b * sin) ** 2, (a * sin) ** 2 + (b * cos) ** 2
    xy, ab = (a * a - b * b) * cos * sin, a * b
    width, height = math.sqrt(xx), math.sqrt(yy)
    first_row = max(0, math.floor(y - height))
    runs = max(0, min(ny, math.floor(y + height)) - first_row)
    capacity = 3 * runs + 4 * int(width + height) + 24
    cells, weights = np.empty((capacity, 3), np.int64), np.empty(capacity, np.float64)

    count = runs
    for run in range(runs):
        row = first_row + run
        dy = row + 1 - y
        middle, half = x + xy / yy * dy, ab / yy * math.sqrt(max(yy - dy * dy, 0.0))
        left, right = min(max(middle - half, 0.0), float(nx)), min(max(middle + half, 0.0), float(nx))
        start, stop = min(int(left), nx - 1), min(int(right), nx - 1)
        cells[run, 0], cells[run, 1], cells[run, 2] = row, start, stop
        cells[count, 0], cells[count, 1], weights[count] = row, start, start - left
        cells[count + 1, 0], cells[count + 1, 1], weights[count + 1] = row, stop, right - stop
        count += 2

    # Between its extreme points the rim is monotonic in x and y, so it can be followed from pixel to pixel.
    x0, y0 = x + width, y + xy / width
    row, column = math.floor(y0), math.floor(x0)
    for quarter in range(4):
        step_x, step_y = (-1 if quarter < 2 else 1), (1 if quarter == 0 or quarter == 3 else -1)
        if quarter % 2 == 0:
            end_x, end_y = x + step_y * xy / height, y + step_y * height
        else:
            end_x, end_y = x + step_x * width, y + step_x * xy / width
        columns_left, rows_left = step_x * (math.floor(end_x) - column), step_y * (math.floor(end_y) - row)
        while True:
            i, j = row, column
            x1, y1 = float(column + (step_x > 0)), float(row + (step_y > 0))
            crossing = y + xy / xx * (x1 - x) - step_x * ab / xx * math.sqrt(max(xx - (x1 - x) ** 2, 0.0))
            finished = columns_left <= 0 and rows_left <= 0
            if finished:
                x1, y1 = end_x, end_y
            elif columns_left > 0 and (rows_left <= 0 or step_y * (crossing - y1) < 0):
                y1, column, columns_left = crossing, column + step_x, columns_left - 1
            else:
                x1 = x + xy / yy * (y1 - y) + step_y * ab / yy * math.sqrt(max(yy - (y1 - y) ** 2, 0.0))
                row, rows_left = row + step_y, rows_left - 1
            if i >= 0 and i < ny and j >= 0 and j < nx:
                dx, dy = x1 - x0, y1 - y0
                # h is half the chord once the ellipse is mapped to the unit circle; the series spares an arcsine.
                h2 = min(max((yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (4 * ab * ab), 0.0), 1.0)
                h = math.sqrt(h2)
                if h < 0.1:
                    segment = h * h2 * (2 / 3 + h2 * (1 / 5 + h2 * (3 / 28 + h2 * 5 / 72)))
                else:
                    segment = math.asin(h) - h * math.sqrt(1 - h2)
                cells[count, 0], cells[count, 1], weights[count] = i, j, ab * segment - (0.5 * (y0 + y1) - i) * dx
                count += 1
            x0, y0 = x1, y1
            if finished:
                break
    return cells, weights[:count], runs


@compiled
def _aperture_sum(
    image: FloatArray, valid: BoolArray, x: float, y: float, a: float, b: float, angle: float
) -> tuple[float, float]:
    if not b > 0:
        return 0.0, 0.0
    cells, weights, runs = cover(x, y, a, b, angle, image.shape[0], image.shape[1])
    flux = area = 0.0
    whole = 0
    for run in range(runs):
        row = cells[run, 0]
        # Unsigned indices cannot wrap around, which lets the loop vectorise.
        for column in range(np.uint64(cells[run, 1]), np.uint64(cells[run, 2])):
            flux += image[row, column]
            whole += valid[row, column]
    for k in range(runs, weights.size):
        flux += weights[k] * image[cells[k, 0], cells[k, 1]]
        area += weights[k] * valid[cells[k, 0], cells[k, 1]]
    return flux, area + whole
