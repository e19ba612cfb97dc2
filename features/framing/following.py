"""Frames that follow the galaxy: centred on it, a fixed multiple of its size across, with cautions where that fails."""

import enum
import math

import numpy as np

from fusion.data.arrays import ByteArray
from fusion.features.framing.bicubic import resize
from fusion.features.framing.locate import Target

# The frame is widened to take in this share of the light that is joined to the galaxy, but by no more than `WIDEST`.
LIGHT_SHARE, WIDEST = 0.9, 1.6
# A cutout's middle is taken to be the galaxy's within half its size, or this share of the side.
CENTRED = 0.04
CLOSE_RIVAL = 0.7


class Caution(enum.IntFlag):
    """Reasons to look at a cutout before trusting its embedding."""

    OFF_CENTRE = 1
    RIVAL = 2
    CUT = 4
    COMPANION = 8
    EDGE = 16

    @property
    def words(self) -> str:
        """Each reason, for a reader."""
        return "; ".join(_WORDS[each] for each in self)


_WORDS = {
    Caution.OFF_CENTRE: "off centre, and followed there",
    Caution.RIVAL: "another source could be the target",
    Caution.CUT: "runs off the cutout",
    Caution.COMPANION: "touches light beyond the frame",
    Caution.EDGE: "at the edge of its image, or lacks a band",
}


def reach(target: Target) -> float:
    """Return the galaxy's size in pixels, raised to hold a companion or a tail."""
    return min(max(target.light_radius(LIGHT_SHARE), target.size), WIDEST * target.size)


def cut_around(rgb: ByteArray, target: Target, side: float, size: int) -> ByteArray:
    """Resample a square of ``side`` pixels about the target to ``size``. Beyond the cutout lies plain sky."""
    scale, left, top = side / size, target.x - side / 2, target.y - side / 2
    height, width = rgb.shape[:2]
    x0, y0 = (max(0, math.ceil(-edge / scale)) for edge in (left, top))
    x1, y1 = (min(size, math.floor((end - edge) / scale)) for end, edge in ((width, left), (height, top)))
    box = (
        max(left + x0 * scale, 0),
        max(top + y0 * scale, 0),
        min(left + x1 * scale, width),
        min(top + y1 * scale, height),
    )
    frame = np.empty((size, size, 3), np.uint8)
    frame[0] = target.sky
    frame[1:] = frame[0]
    if x1 > x0 and y1 > y0:
        frame[y0:y1, x0:x1] = resize(rgb, x1 - x0, y1 - y0, box)
    return frame


def cautions(rgb: ByteArray, target: Target, radius: float) -> Caution:
    """Say what is amiss when a network sees ``radius`` pixels about the target."""
    height, width = rgb.shape[:2]
    offset = math.hypot(target.x - width / 2, target.y - height / 2)
    tests = {
        Caution.OFF_CENTRE: offset > max(target.size / 2, CENTRED * min(height, width)),
        Caution.RIVAL: target.rival > CLOSE_RIVAL,
        Caution.CUT: min(target.x, target.y, width - target.x, height - target.y) < target.size,
        Caution.COMPANION: target.light_radius(LIGHT_SHARE) > radius,
    }
    return Caution(sum(caution for caution, holds in tests.items() if holds))
