"""The size of a cutout's central source and the level of its sky, and the limits of both in a training set.

An embedding tells neither well: to it a star is a small round galaxy, and one survey's galaxy much like another's.
"""

import cv2
import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.fingerprint import SIDE, thumbnail

MEASURES = ("radius", "side", "sky_at_least", "sky_at_most")
DIRECTIONS, STEPS, SKY_CELLS = 24, 160, 12
# A source ends where it has fallen to this share of its central brightness.
EDGE_LEVEL = 0.15
# A star is smaller than all but this share of the training galaxies, and under half their median size.
COMPACT_ALARMS = 0.02
# However large those are, a source is no star if its radius exceeds both so many pixels and this share of the side.
LARGEST_STAR_PIXELS, LARGEST_STAR_SHARE = 12, 0.045
# Grey levels by which the sky may always stray from its usual range.
SKY_MARGIN = 3
# No limit cuts off much more than this share of any class, so that a rare class is not novel for being rare.
CLASS_ALARMS = 0.1


def _look(grey: FloatArray, side: float) -> tuple[float, float, float, float]:
    polar = cv2.warpPolar(grey, (STEPS, DIRECTIONS), ((SIDE - 1) / 2,) * 2, (SIDE - 2) / 2, cv2.INTER_LINEAR)
    outskirts = float(np.median(polar[:, STEPS * 2 // 3 :: 4]))
    # The fainter of two opposite directions ignores a neighbour, and the brightest such pair is the major axis.
    profile = np.minimum.accumulate(np.minimum(*np.split(polar - outskirts, 2)).max(axis=0))
    edge = np.interp(-EDGE_LEVEL * profile[0], -profile, np.arange(STEPS)) if profile[0] > 0 else 0
    cells = cv2.resize(grey, (SKY_CELLS, SKY_CELLS), interpolation=cv2.INTER_AREA)
    darkest = float(np.sort(cells, axis=None)[cells.size // 10])
    # In a tight crop the galaxy brightens even the darkest cells. The faster its light still falls, the more it may.
    return max(float(edge), 1) / STEPS * side / 2, side, darkest - 2 * max(outskirts - darkest, 0), darkest


def looks(roster: pd.DataFrame) -> FloatArray:
    """Return the `MEASURES` of each cutout of a roster, in pixels and grey levels, or NaN if it has no image."""
    measured = [
        _look(thumbnail(record), side) if record else [np.nan] * len(MEASURES)
        for record, side in zip(roster["fingerprint"], roster[["height", "width"]].min(axis=1), strict=True)
    ]
    return np.array(measured).reshape(-1, len(MEASURES))


def class_ceiling(values: FloatArray, codes: IntArray) -> float:
    """Return the least value that all but `CLASS_ALARMS` of every class stay within."""
    return float(pd.Series(values).groupby(codes).quantile(1 - CLASS_ALARMS, interpolation="lower").max())


def _least(sizes: FloatArray, codes: IntArray) -> float:
    """Return the size below which a source is compact: a conformal limit, or far less if the sample has none."""
    if rank := int(COMPACT_ALARMS * (len(sizes) + 1)):
        return float(min(np.sort(sizes)[rank - 1], np.median(sizes) / 2, -class_ceiling(-sizes, codes)))
    return float(min(sizes.min(), np.median(sizes) / 2.7) / (1 + 5 / len(sizes)))


def usual_limits(usual: FloatArray, codes: IntArray) -> FloatArray:
    """Return from `looks` the least radius in pixels and in half sides, and the sky's middle and tolerance."""
    if not (known := np.isfinite(usual).all(axis=1)).any():
        return np.full(4, np.nan)
    (radius, side, at_least, at_most), codes = usual[known].T, codes[known]
    low, middle, high = np.quantile(at_most, [0.02, 0.5, 0.98])
    low, high = min(low, -class_ceiling(-at_most, codes)), max(high, class_ceiling(at_most, codes))
    # A few galaxies show only part of the range.
    widening = 1 + 10 / len(radius)
    low = min(middle - widening * (middle - low), np.quantile(at_least, 0.75)) - SKY_MARGIN
    high = middle + widening * (high - middle) + SKY_MARGIN
    return np.array([_least(radius, codes), _least(2 * radius / side, codes), (low + high) / 2, (high - low) / 2])


def beyond(limits: FloatArray, seen: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return how compact each source is and how odd its sky, each above 1 if it is beyond the `usual_limits`."""
    (pixels, share, middle, tolerance), (radius, side, at_least, at_most) = limits, seen.T
    # A wider field leaves a galaxy's size in pixels alone, and resampling leaves its share of the side.
    usual, star = np.minimum(pixels, share * side / 2), np.maximum(LARGEST_STAR_PIXELS, LARGEST_STAR_SHARE * side)
    return np.minimum(usual, star) / radius, np.maximum(middle - at_most, at_least - middle) / tolerance


def filling(seen: FloatArray) -> FloatArray:
    """Return each central source's diameter as a share of its cutout's side, or 0 if that is unknown."""
    return np.nan_to_num(2 * seen[:, 0] / seen[:, 1])
