"""Pixels that are stored as an array, as they are in memory."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.container import Container, Request, array_key
from fusion.data.images.cutout import Cutout
from fusion.data.limits import MAX_PLANES, MIN_SIDE, check_size

# Values that stay below this share of their range are on another scale, as 12 bits in 16 are, and show as black.
DARKEST_SHARE = 1 / 16


@dataclass(frozen=True, eq=False)
class Array(Container):
    """An image in memory, which messages call ``name``."""

    pixels: NDArray[Any] = field(repr=False)
    name: str = "the image"
    path: None = None

    def read(self, request: Request) -> Cutout:
        """Take the array as `from_array` does."""
        return from_array(self.pixels, self.name)

    def key(self) -> str:
        """Hash the array."""
        return array_key(channels_last(self.pixels))


def plane_axis(shape: tuple[int, ...]) -> int | None:
    """Return which end of an image's three axes counts its bands or colours, or None if neither or both could."""
    for most in (MIN_SIDE - 1, MAX_PLANES):
        if len(ends := [axis for axis in (0, 2) if shape[axis] <= most]) == 1:
            return ends[0]
    return None


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """Return an image with its planes on the last axis, if they are on the first."""
    return np.moveaxis(array, 0, -1) if array.ndim == 3 and plane_axis(array.shape) == 0 else array


def from_array(array: NDArray[Any], where: object) -> Cutout:
    """Integers and three-channel floats are display colours; one plane of floats is linear flux.

    So is any other number of planes if it has values below zero, as a subtracted sky does and RGBA does not.
    """
    pixels = array[..., None] if array.ndim == 2 else np.ascontiguousarray(channels_last(array))
    if pixels.ndim == 3 and pixels.shape[-1] != 3 and pixels.dtype.kind == "f" and (pixels < 0).any():
        check_size(where, *pixels.shape)
        return Cutout(pixels.astype(np.float64), True, ("",) * pixels.shape[-1], where=where)
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3):
        raise GalaxyError(f"{where}: shaped {array.shape}, not (height, width) or (height, width, 3)")
    check_size(where, *pixels.shape)
    if pixels.dtype.kind == "f" and pixels.shape[-1] == 1:
        return Cutout(pixels.astype(np.float64), True, ("",), where=where)
    if pixels.dtype != np.uint8:
        top = 65535 if pixels.dtype == np.uint16 else 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 255
        if not (pixels.min() >= 0 and pixels.max() <= top):
            raise GalaxyError(f"{where}: display colours must lie in 0–1 or 0–255. Store linear flux as FITS")
        check_brightness(where, float(pixels.max()), top)
        pixels = np.rint(pixels * (255 / top)).astype(np.uint8)
    return Cutout(np.repeat(pixels, 3, axis=-1) if pixels.shape[-1] == 1 else pixels, where=where)


def check_brightness(where: object, brightest: float, top: int) -> None:
    """Refuse display colours that use so little of their range that they show as black."""
    if 0 < brightest < DARKEST_SHARE * top:
        raise GalaxyError(
            f"{where}: its values reach at most {brightest:g} of {top:,}, so it shows as black. "
            "Scale it to the full range (for floats, within 0–1), or store linear flux as FITS"
        )
