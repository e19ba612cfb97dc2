"""Smoothness, S = (Σ max(I − I_boxcar, 0) − sky term) / ΣI between 0.25 and 1.5 Petrosian radii."""

import cv2
import numpy as np

from fusion.data.arrays import FloatArray
from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.kernels import box_around
from fusion.morphometry.radii import PETROSIAN_EXTENT
from fusion.morphometry.stamp import Stamp

BOXCAR_FRACTION = 0.25


def clumps(image: FloatArray, petrosian: float) -> FloatArray:
    """Return the light above a boxcar mean 0.25 Petrosian radii wide."""
    width = int(BOXCAR_FRACTION * petrosian)
    # A boxcar of one pixel leaves no residual, which would pass for a perfectly smooth galaxy.
    if width < 2:
        raise UnmeasurableError(Flag.TOO_SMALL)
    residual = cv2.blur(image, (width, width), borderType=cv2.BORDER_REFLECT).astype(np.float64, copy=False)
    np.subtract(image, residual, out=residual)
    return np.maximum(residual, 0, out=residual)


def smoothness(stamp: Stamp, centre: Ellipse, petrosian: float) -> float:
    """Return S about a centre (Lotz et al. 2004, without Conselice's factor of 10)."""
    inner, outer = BOXCAR_FRACTION * petrosian, PETROSIAN_EXTENT * petrosian
    box = box_around(centre.x, centre.y, outer + inner / 2 + 2)
    residual = clumps(stamp.pixels[box], petrosian)
    in_box = Ellipse(centre.x - box[1].start, centre.y - box[0].start)
    excess = in_box.ring_sum(residual, np.ones(residual.shape, np.bool_), inner, outer)[0]
    flux = centre.ring_sum(stamp.pixels, stamp.valid, inner, outer)[0]
    if not flux > 0:
        raise UnmeasurableError(Flag.NO_FLUX)
    return (excess - (centre.area(outer) - centre.area(inner)) * float(clumps(stamp.sky, petrosian).mean())) / flux
