"""Centre and scale the U-Net's window on the target, before its neighbours are known."""

import math

import cv2
import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.images.lights import Field, Window

Point = tuple[float, float]

# Smoothing makes the radius here a fifth larger than the one that is measured.
WIDTH_RP, MIN_WIDTH_PX = 4.9, 24
ETA = 0.2
NUCLEUS_PX, SLOPE_PX, PATCH_PX = 2.5, 2.0, 10
MIN_NUCLEUS_SIGMA = 2.0
# In units of the smoothed sky's noise, and as a share of the light.
MAX_LONE_EXCESS, MAX_LONE_EXCESS_SHARE = 3.0, 0.15
# The lesser of two draws of the noise is this far below their mean.
MINIMUM_BIAS = 1 / math.sqrt(math.pi)
_ANGLES = np.linspace(0, 2 * math.pi, 48, endpoint=False, dtype=np.float32)


def find_centre(field: Field) -> Point:
    """Return the peak that the position leads up to if that is the target's, and otherwise the position itself."""
    smooth, (x, y) = field.smooth, field.position
    # Taking off a wider blur keeps a neighbour's slope from moving the peak.
    left, top = int(x + 0.5) - PATCH_PX, int(y + 0.5) - PATCH_PX
    patch = cv2.getRectSubPix(smooth, (2 * PATCH_PX + 1,) * 2, (left + PATCH_PX, top + PATCH_PX))
    sharp = patch - cv2.GaussianBlur(patch, (0, 0), SLOPE_PX)
    peak = _climb(sharp, (PATCH_PX, PATCH_PX))
    nucleus, height = (left + peak[0], top + peak[1]), sharp[round(peak[1]), round(peak[0])]
    if math.dist(nucleus, field.position) < NUCLEUS_PX and height > MIN_NUCLEUS_SIGMA * field.noise:
        return nucleus
    summit = _climb(smooth, field.position)
    # A lone galaxy in a badly centred cutout has no more light at the position than opposite it.
    here, opposite = (
        float(cv2.getRectSubPix(smooth, (1, 1), each)[0, 0])
        for each in ((x, y), (2 * summit[0] - x, 2 * summit[1] - y))
    )
    return summit if here - opposite < MAX_LONE_EXCESS * field.noise + MAX_LONE_EXCESS_SHARE * here else field.position


def find_window(field: Field, centre: Point) -> Window:
    """Return a box about six Petrosian radii wide."""
    half = max(WIDTH_RP * _petrosian_radius(field, centre), MIN_WIDTH_PX) / 2
    left, top = (round(each + 0.5 - half) for each in centre)
    return Window(left, top, round(2 * (centre[0] + 0.5 - left)), round(2 * (centre[1] + 0.5 - top)))


def _petrosian_radius(field: Field, centre: Point) -> float:
    """Measure the fainter of each two opposite points, as a neighbour seldom covers both."""
    edges = np.geomspace(1, max(min(field.image.shape) / 2, 8), 48, dtype=np.float32)
    radii = (edges - np.diff(edges, prepend=np.float32(0)) / 2)[:, None]
    x, y = centre[0] + radii * np.cos(_ANGLES), centre[1] + radii * np.sin(_ANGLES)
    rings = cv2.remap(field.smooth, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    profile = np.minimum(*np.hsplit(rings, 2)).mean(axis=1) + MINIMUM_BIAS * field.noise
    mean = np.cumsum(profile * np.diff(edges**2, prepend=0)) / edges**2
    eta = np.divide(profile, mean, out=np.ones_like(mean), where=mean > 0)
    return float(radii[np.argmax(eta <= max(ETA, eta.min())), 0])


def _climb(image: FloatArray, start: Point) -> Point:
    """Return the peak that a point leads up to."""
    row, column = int(start[1] + 0.5), int(start[0] + 0.5)
    while True:
        top, left = max(row - 1, 0), max(column - 1, 0)
        around = image[top : row + 2, left : column + 2]
        if not around.max() > image[row, column]:
            return column + _vertex(image[row, left : column + 2]), row + _vertex(image[top : row + 2, column])
        down, across = divmod(int(around.argmax()), around.shape[1])
        row, column = top + down, left + across


def _vertex(three: FloatArray) -> float:
    """Return where a parabola through a peak and its two neighbours is highest."""
    if len(three) < 3 or not (bend := float(2 * three[1] - three[0] - three[2])) > 0:
        return 0.0
    return float(three[2] - three[0]) / (2 * bend)
