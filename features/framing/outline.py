"""The shapes of a galaxy's isophotes in a picture. A network sees an axis ratio only roughly, and this measures it."""

from typing import Any

import cv2
import numpy as np

from fusion.data.arrays import ByteArray, FloatArray
from fusion.features.framing.following import cut_around
from fusion.features.framing.locate import joined, locate

# Isophotes lie at these shares of the peak above the sky.
LEVELS = (0.08, 0.15, 0.3, 0.5, 0.75)
COLUMNS = tuple(f"{name}_{round(100 * level)}" for name in ("log_axis_ratio", "log_length") for level in LEVELS)
# The galaxy is resampled to so many pixels, which span so many times its size.
SIDE, SPAN = 81, 3.6
SMOOTHING = 1.0


def outline(rgb: ByteArray, *, centred: bool = False) -> FloatArray:
    """Return the `COLUMNS`: each isophote's axis ratio, and its length against the galaxy's size.

    None of them depends on the pixel scale or the angle, and the axis ratios hardly depend on the stretch.
    """
    target = locate(rgb, centred=centred)
    frame = cut_around(rgb, target, SPAN * target.size, SIDE).mean(axis=2, dtype=np.float32) - np.mean(target.sky)
    light: Any = cv2.GaussianBlur(frame, (0, 0), SMOOTHING)
    # The lesser of each pixel and its opposite leaves out stars and neighbours.
    light, middle = np.minimum(light, light[::-1, ::-1]), SIDE // 2
    peak, axes = light[middle - 2 : middle + 3, middle - 2 : middle + 3].max(), []
    for level in LEVELS:
        offsets = np.array(joined(light > level * peak, middle, middle))
        # A pixel's own width keeps the smallest isophote finite.
        axes.append(np.log(np.linalg.eigvalsh(offsets @ offsets.T / offsets.shape[1]) + 1 / 12) / 2)
    minor, major = np.transpose(axes)
    return np.concatenate([minor - major, major - np.log(SIDE / SPAN / 2)])
