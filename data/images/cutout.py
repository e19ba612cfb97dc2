"""What every container gives: a galaxy's pixels, and whatever comes with them."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images import stretch
from fusion.data.images.fits import nanomaggies_in_unit
from fusion.data.images.tiles import Box

CUT_FORMAT = "mosaic"
# A cutout that reaches past one edge of its image has lost a quarter of its border.
LOST_BORDER = 0.1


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
        The celestial WCS of the whole image, in which the cutout starts at `origin`.
    position
        The galaxy's (x, y), counted from 0. None is the centre.
    weight, mask, segmap, psf
        In the row order of ``pixels``, and shaped (height, width) or with a plane for each of theirs.
    weight_kind
        "sigma", "variance" or "inverse-variance", where the file itself says what ``weight`` holds.
    box
        For FITS, the part of the file's image that the cutout is.
    plane
        If only the measured band was read, its place among the image's bands, and their number.
    originals
        By plane, each resampled band as it is stored, and the factor from its noise to that of the plane's pixels.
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
    box: Box | None = None
    plane: tuple[int, int] | None = None
    originals: Mapping[int, tuple[FloatArray, float]] = field(default_factory=dict)

    @property
    def is_cut(self) -> bool:
        """Whether it was cut out of a larger image, with the galaxy's position at its centre."""
        return self.format.startswith(CUT_FORMAT)

    @property
    def origin(self) -> tuple[int, int]:
        """The (x, y) of the first pixel in the whole image."""
        return (self.box.left, self.box.bottom) if self.box else (0, 0)

    @property
    def arcsec_per_pixel(self) -> float:
        """The side of a square as large as a pixel, by the WCS, or NaN."""
        return math.nan if self.wcs is None else 3600 * math.sqrt(abs(np.linalg.det(self.wcs.pixel_scale_matrix)))

    @property
    def at_edge(self) -> bool:
        """Whether a band is missing, or the cutout was cut where a band's image or its data end."""
        if not self.linear:
            return False
        border = np.concatenate([self.pixels[0], self.pixels[-1], self.pixels[:, 0], self.pixels[:, -1]])
        if not self.is_cut:
            return bool(np.isnan(border).all(axis=0).any() and np.isnan(self.pixels).all(axis=(0, 1)).any())
        # Zeros fill the margins of many mosaics. Where the rest has no noise below zero, they are the sky.
        lost = np.isnan(border) | ((border == 0) & (border < 0).any(axis=0) & (border != np.rint(border)).any(axis=0))
        return bool(lost.mean(axis=0).max() > LOST_BORDER)

    def rgb(self, *, colour: bool = True) -> ByteArray:
        """Return 8-bit RGB with the first row at the top, as `shown` does."""
        return self.shown(colour=colour)[1]

    def shown(self, *, colour: bool = True) -> tuple[str, ByteArray]:
        """Return the key in `stretch.STRETCHES` of the rule that suits these pixels, and the picture that it gives.

        Without ``colour``, bands that are not shown in the Legacy Survey's colours are averaged to grey.
        """
        if not self.linear:
            return "display", self.pixels
        upright = self.pixels[::-1]
        if planes := stretch.legacy_planes(self.bands):
            with suppress(GalaxyError):
                zrg = upright[..., planes] * nanomaggies_in_unit(self.header, self.where)
                if not stretch.saturates_legacy(zrg) and (not colour or stretch.is_legacy_depth(zrg, self.bands)):
                    return "legacy", stretch.legacy_rgb(zrg)
        if colour and len(self.bands) > 1:
            return "bands", stretch.bands_rgb(upright, self.bands, self.originals)
        has_data = np.isfinite(upright).any(axis=(0, 1))
        return "noise-scaled", stretch.noise_scaled_rgb(upright[..., has_data].mean(axis=-1))
