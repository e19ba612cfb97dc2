"""What passes between morphometry and the step that tells whose light is whose. Neither imports the other."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.images.stretch import LEGACY_Q

CLASSES = ("target", "other galaxy", "star", "sky")
# Undoing the Legacy Survey's stretch leaves any other picture near enough to linear.
_DEPTH = math.sqrt(LEGACY_Q)


@dataclass(frozen=True)
class Field:
    """A sky-subtracted image, and the (x, y) at which its target is sought.

    ``smooth`` is the image under a Gaussian of 1.5 px, and ``noise`` is the scatter of its sky. ``grey`` is the level
    that the sky had in a picture whose white is 1, and None for linear flux.
    """

    image: FloatArray
    smooth: FloatArray
    usable: BoolArray
    noise: float
    position: tuple[float, float]
    grey: float | None = None

    def to_flux(self, values: FloatArray) -> FloatArray:
        """Return values that add as light does. Those near the sky keep their size."""
        if self.grey is None:
            return values
        sky = _DEPTH * self.grey
        # numpy vectorises exp and log, which makes these several times quicker than its sinh and arcsinh.
        rising = np.exp(_DEPTH * values + sky)
        return (rising - 1 / rising - 2 * math.sinh(sky)) * (0.5 / (_DEPTH * math.cosh(sky)))

    def from_flux(self, flux: FloatArray) -> FloatArray:
        """Undo `to_flux`."""
        if self.grey is None:
            return flux
        sky = _DEPTH * self.grey
        sinh = flux * (_DEPTH * math.cosh(sky)) + math.sinh(sky)
        return (np.copysign(np.log(np.abs(sinh) + np.sqrt(sinh * sinh + 1)), sinh) - sky) / _DEPTH


@dataclass(frozen=True)
class Window:
    """A box of an image, which may reach past its edges."""

    left: int
    top: int
    width: int
    height: int

    def overlap(self, shape: tuple[int, ...]) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        """Return the pixels that it shares with an image: in the image, and in itself."""
        top, bottom = max(self.top, 0), min(self.top + self.height, shape[0])
        left, right = max(self.left, 0), min(self.left + self.width, shape[1])
        inner = slice(top - self.top, bottom - self.top), slice(left - self.left, right - self.left)
        return (slice(top, bottom), slice(left, right)), inner

    def cells(self, part: FloatArray | BoolArray, shape: tuple[int, ...], side: int) -> FloatArray:
        """Resample the shared ``part`` of an image of that shape to ``side`` cells across, with 0 beyond its edges."""
        whole = np.zeros((self.height, self.width), np.float32)
        whole[self.overlap(shape)[1]] = part
        return _resized(whole, side, side)

    def pixels(self, cells: FloatArray, shape: tuple[int, ...]) -> FloatArray:
        """Undo `cells`."""
        return _resized(cells, self.width, self.height)[self.overlap(shape)[1]]


@dataclass(frozen=True)
class Lights:
    """Whose light is whose, in the cells of a window about the target's ``centre``. Light is in `Field.to_flux` units.

    ``probabilities`` has a plane for each of `CLASSES`. ``others`` is the neighbours' light and ``own`` the target's.
    ``hidden`` rises from 0, where the former can be subtracted, to 1 where the latter must stand in for the pixels.
    ``error`` is how far off the result is expected to be.
    """

    window: Window
    centre: tuple[float, float]
    probabilities: FloatArray
    others: FloatArray
    own: FloatArray
    hidden: FloatArray
    error: FloatArray


type Separator = Callable[[Field], Lights]


def _resized(image: FloatArray, width: int, height: int) -> FloatArray:
    method = cv2.INTER_AREA if width < image.shape[1] and height < image.shape[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method))
