"""Take the neighbours' light off a galaxy, fill what they or a mask hid, and judge the result."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.images.lights import Field, Lights
from fusion.morphometry.flags import Caution, Flag, UnmeasurableError
from fusion.morphometry.stamp import find_sky_box

Point = tuple[float, float]

# About 1.5 Petrosian radii, as a share of the window's width.
APERTURE = 0.27
# These are shares of the target's light in the aperture.
MIN_NEIGHBOUR_SHARE, BLENDED_SHARE = 0.02, 10.0
OUTER_WEIGHT, MAX_PEAK_RATIO = 0.1, 20
CROWDED_ERROR, BLENDED_ERROR = 0.008, 0.6
# A hole is filled where the target is this many times the smoothed sky's noise.
FILL_SIGMA = 2.5
MASKED_PROBABILITY = 0.2
# Subtraction starts to give way where a neighbour is half of the target's light plus 15 times that noise.
GLARE_SIGMA, GLARE_START = 15, 0.5
# Lengths are for images that are not enlarged.
NUCLEUS_PX, MAX_OFFSET_PX = 4.0, 7.0
MAX_OFFSET_RP = 0.5
_GROWTH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


@dataclass(frozen=True)
class Crowding:
    """What was done about a target's neighbours.

    ``share`` is the light that was taken off and ``error`` is how far off the rest may be, both within the aperture and
    over the target's light. ``filled`` marks bad pixels that were given values. If any pixel was changed, ``observed``
    is the sky-subtracted image as it was.
    """

    lights: Lights
    share: float
    error: float
    filled: BoolArray
    enlargement: float
    observed: FloatArray | None = None

    @property
    def is_hopeless(self) -> bool:
        """Whether too little is known of the target to measure it."""
        return self.share > BLENDED_SHARE or (self.share > 0 and self.error > BLENDED_ERROR)

    def probabilities(self) -> FloatArray:
        """Return a plane of the image's shape for each of the U-Net's classes. All are 0 beyond its window."""
        shape, window = self.filled.shape, self.lights.window
        planes = np.zeros((len(self.lights.probabilities), *shape), np.float32)
        planes[:, *window.overlap(shape)[0]] = [window.pixels(each, shape) for each in self.lights.probabilities]
        return planes

    def changed(self) -> BoolArray:
        """Return the pixels that were filled, or that had much of a neighbour's light taken off."""
        return self.filled | (self.share > 0) & (self.probabilities()[1:3].sum(axis=0) > MASKED_PROBABILITY)

    def judge(self, position: Point, centre: Point, radius: float) -> set[Caution]:
        """Return the cautions for a measured centre and Petrosian radius, or refuse them as a neighbour's."""
        if math.dist(centre, self.lights.centre) > max(MAX_OFFSET_PX * self.enlargement, MAX_OFFSET_RP * radius):
            raise UnmeasurableError(Flag.BLENDED)
        applies = {
            Caution.OFF_TARGET: math.dist(position, centre) > NUCLEUS_PX * self.enlargement,
            Caution.CROWDED: self.error > CROWDED_ERROR,
        }
        return {caution for caution, true in applies.items() if true}


def restore(
    field: Field, lights: Lights, island: BoolArray, detected: BoolArray, enlargement: float
) -> tuple[Crowding, FloatArray | None]:
    """Return what is done to a field and, if anything is, its image without the others on the target's ``island``."""
    shape, window, side = field.image.shape, lights.window, len(lights.own)
    box, _ = window.overlap(shape)
    # Sources apart from the target are masked later, which needs no guess at their light.
    reach = ~grown(detected[box] & ~island[box]) | island[box]
    steps = np.linspace(-0.5, 0.5, side)
    aperture = np.hypot(steps, steps[:, None]) < APERTURE
    on_island = window.cells(island[box], shape, side)
    flux = max(float(lights.own[aperture].sum()), 1e-30)
    # A hot pixel or a small star can hold any amount of light and yet hide little.
    capped = np.minimum(lights.others, MAX_PEAK_RATIO * lights.own.max())
    share, error = (float((each * on_island)[aperture].sum()) / flux for each in (capped, lights.error))
    # A bright neighbour beyond the aperture would still pull the centroid.
    share = max(share, OUTER_WEIGHT * float((capped * on_island).sum()) / flux)

    filled = np.zeros(shape, np.bool_)
    if not field.usable[box].all():
        filled[box] = ~field.usable[box] & (window.pixels(lights.own, shape) > FILL_SIGMA * field.noise)
    if share < MIN_NEIGHBOUR_SHARE:
        share, reach = 0.0, np.zeros_like(reach)
    crowding = Crowding(lights, share, error, filled, enlargement)
    if not (share or filled.any()):
        return crowding, None

    # A star may be sharper than a cell, and then subtracting it would leave a ring.
    glare = lights.others / (np.maximum(lights.own, 0) + GLARE_SIGMA * field.noise)
    hidden = np.maximum(lights.hidden, np.clip(cv2.GaussianBlur(glare, (3, 3), 0) - GLARE_START, 0, 1))
    others, own, hidden = (window.pixels(each, shape) for each in (lights.others, lights.own, hidden))
    kept = (1 - hidden * reach) * ~filled[box]
    light = kept * (field.to_flux(field.image[box]) - others * reach) + (1 - kept) * own
    if filled.any():
        # The light opposite a hole is a better guess than the U-Net's, where it was observed.
        x, y = lights.centre[0] - box[1].start, lights.centre[1] - box[0].start
        turn = np.array([[-1, 0, 2 * x], [0, -1, 2 * y]])
        planes = cv2.GaussianBlur(light, (3, 3), 0), field.usable[box].astype(np.float32)
        opposite, seen = (cv2.warpAffine(each, turn, light.shape[::-1]) for each in planes)
        light += filled[box] * seen * (opposite - light)
    # Asymmetry and smoothness subtract what the sky's noise adds to them, so no pixel may be left without it.
    light += np.sqrt(np.maximum(1 - kept**2, 0)) * _noise(field, detected, light.shape)
    restored = field.image.copy()
    restored[box] = field.from_flux(light)
    return crowding, restored


def grown(region: BoolArray) -> BoolArray:
    """Return a region with a margin of two pixels."""
    return cv2.dilate(region.view(np.uint8), _GROWTH).view(np.bool_)


def _noise(field: Field, detected: BoolArray, shape: tuple[int, ...]) -> FloatArray:
    """Tile a patch of the image's own sky, whose noise is as correlated as the galaxy's."""
    if (box := find_sky_box(field.usable & ~grown(detected))) is None:
        return np.zeros(shape, np.float32)
    patch = field.to_flux(field.image[box])
    return np.tile(patch - patch.mean(), [math.ceil(each / len(patch)) for each in shape])[: shape[0], : shape[1]]
