"""What every container gives: a galaxy's pixels, and whatever comes with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images import stretch
from fusion.data.images.fits import nanomaggies_in_unit


@dataclass(frozen=True)
class Cutout:
    """One galaxy's image.

    Attributes
    ----------
    pixels
        Shaped (height, width, planes).
    linear
        True for floats proportional to flux, in FITS row order. False for 8-bit RGB display colours.
    bands
        For linear pixels, the name of each plane, or "".
    header
        The FITS header, if there was one.
    where
        Names the image in a message.
    format
        How the pixels were stored. The audit checks that this does not give the class away.
    wcs
        The celestial WCS of these pixels.
    position
        The galaxy's (x, y), counted from 0. None is the centre.
    weight, mask, segmap, psf
        In the row order of ``pixels``, and shaped (height, width) or with a plane for each of theirs.
    weight_kind
        "sigma", "variance" or "inverse-variance", where the file itself says what ``weight`` holds.
    """

    pixels: NDArray[Any]
    linear: bool = False
    bands: tuple[str, ...] = ()
    header: Any = None
    where: object = "the image"
    format: str = "array"
    wcs: Any = None
    position: tuple[float, float] | None = None
    weight: FloatArray | None = None
    weight_kind: str | None = None
    mask: NDArray[Any] | None = None
    segmap: NDArray[Any] | None = None
    psf: FloatArray | None = None

    @property
    def stretch(self) -> str:
        """The key in `stretch.STRETCHES` that describes how `rgb` shows these pixels."""
        if not self.linear:
            return "display"
        return "legacy" if stretch.legacy_planes(self.bands) else "noise-scaled"

    def rgb(self) -> ByteArray:
        """Return 8-bit RGB with the first row at the top."""
        if not self.linear:
            return self.pixels
        upright = self.pixels[::-1]
        if self.stretch == "noise-scaled":
            return stretch.noise_scaled_rgb(upright.mean(axis=-1))
        zrg = upright[..., stretch.legacy_planes(self.bands)]
        if (factor := nanomaggies_in_unit(self.header, self.where)) != 1:
            zrg *= factor
        colours = stretch.legacy_rgb(zrg)
        if np.median(colours) == 255:
            raise GalaxyError(
                f"{self.where}: the grz cube saturates the survey's stretch: it must be sky-subtracted nanomaggies"
            )
        return colours
