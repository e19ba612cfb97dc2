"""The side of a cutout that follows its galaxy."""

import math
from typing import Any

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.images.tiles import Box, Tile

SMALLEST_SIDE, LARGEST_SIDE, SIDE_STEP = 96, 3072, 16
# Morphometry needs sky beyond 1.5 Petrosian radii, and the backbone's frame needs room for a companion.
SIDE_IN_RADII = 6
CELLS = SMALLEST_SIDE // 2
# The galaxy ends where it falls to this many times the noise. An image without noise ends at a share of the centre.
OUTLINE_SIGMA, FAINTEST_SHARE = 1.25, 1e-4
_RADII = np.hypot(*np.indices((CELLS, CELLS)) - (CELLS - 1) / 2)
_CORE = slice(CELLS // 2 - 2, CELLS // 2 + 2)


def side_for(tile: Tile, plane: int, x: float, y: float) -> int:
    """Return the side in pixels for the galaxy at a point: `SIDE_IN_RADII` times the reach of its symmetric light."""
    import cv2

    side, noise = SMALLEST_SIDE, 0.0
    while True:
        pixels = Box.around(tile, x, y, side).flux()[..., plane].astype(np.float32)
        cells: Any = cv2.resize(pixels, (CELLS, CELLS), interpolation=cv2.INTER_AREA)
        # The first look sets the isophote. Wider cells have less noise, and would follow a star's halo for ever.
        noise = noise or _noise(cells)
        needed = SIDE_IN_RADII * _reach(cells, noise) * side / CELLS
        # Light that comes near the border has raised the sky, so the galaxy is larger than it seems.
        if needed <= 1.5 * side or side >= LARGEST_SIDE:
            return min(max(SIDE_STEP * math.ceil(needed / SIDE_STEP), SMALLEST_SIDE), LARGEST_SIDE)
        side *= 2


def _known(values: FloatArray) -> FloatArray:
    """Sort the values, less those that are missing or padding unless there are no others."""
    finite = values[np.isfinite(values)]
    return np.sort(data if (data := finite[finite != 0]).size else np.append(finite, 0))


def _noise(cells: FloatArray) -> float:
    bends = _known(np.abs(cells[::2, :-4] - 2 * cells[::2, 2:-2] + cells[::2, 4:]))
    return float(bends[bends.size // 2]) / (0.6745 * math.sqrt(6))


def _reach(cells: FloatArray, noise: float) -> float:
    """Return in cells how far light is joined to the centre, on both sides of it."""
    import cv2

    values = _known(cells)
    sky = float(values[int(0.45 * values.size)])
    # The lesser of each cell and its opposite leaves out neighbours. Where one has no data the other decides.
    light = np.fmin(cells, cells[::-1, ::-1])
    core = float(np.fmax.reduce(light[_CORE, _CORE], None, initial=sky))
    marks = (light > sky + max(OUTLINE_SIGMA * noise, FAINTEST_SHARE * (core - sky))).view(np.uint8)
    marks[_CORE, _CORE] = 1
    cv2.floodFill(marks, None, (CELLS // 2, CELLS // 2), (2,))
    return float(_RADII[marks == 2].max())
