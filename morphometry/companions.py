"""A galaxy's weight map, mask, segmap, PSF and place in its image."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import Cutout, is_fits
from fusion.data.images.fits import image_names, read_fits
from fusion.data.images.galaxy import Galaxy

NOISE_EXTENSIONS = {
    **dict.fromkeys(("SIGMA", "ERR", "ERROR", "RMS"), "sigma"),
    **dict.fromkeys(("VARIANCE", "VAR"), "variance"),
    **dict.fromkeys(("IVAR", "INVVAR"), "inverse-variance"),
    **dict.fromkeys(("WHT", "WEIGHT"), None),
}
_POWERS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5}


@dataclass(frozen=True)
class Companions:
    """Arrays in the row order of their cutout. ``weight_kind`` is set where the file itself says it."""

    weight: FloatArray | None = None
    weight_kind: str | None = None
    mask: NDArray[Any] | None = None
    segmap: NDArray[Any] | None = None
    psf: FloatArray | None = None
    position: tuple[float, float] | None = None


def read_companions(galaxy: Galaxy, cutout: Cutout, plane: int) -> Companions:
    """Read what the catalogue names, for one plane of the cutout. A noise extension stands in for a weight file."""

    def read(path: Path | None, hdu: str | None = None, *, aligned: bool = True) -> NDArray[Any] | None:
        if path is None:
            return None
        planes = read_fits(path, hdu)[0] if is_fits(path) else _read_labels(path)
        if planes.shape[-1] not in (1, cutout.pixels.shape[-1]):
            raise GalaxyError(f"{path} has {planes.shape[-1]} planes but the image has {cutout.pixels.shape[-1]}")
        if aligned and planes.shape[:2] != cutout.pixels.shape[:2]:
            raise GalaxyError(f"{path} has shape {planes.shape[:2]} but the image has {cutout.pixels.shape[:2]}")
        # FITS rows run upwards and a picture's run downwards.
        return planes[:: 1 if is_fits(path) == cutout.linear else -1, :, min(plane, planes.shape[-1] - 1)]

    weight, kind = read(galaxy.weight), None
    if weight is None and galaxy.path is not None and cutout.header is not None:
        names = [name for name in image_names(galaxy.path) if name in NOISE_EXTENSIONS]
        if names:
            weight, kind = read(galaxy.path, names[0]), NOISE_EXTENSIONS[names[0]]
    position = _position(cutout.header, galaxy.ra, galaxy.dec)
    return Companions(weight, kind, read(galaxy.mask), read(galaxy.segmap), read(galaxy.psf, aligned=False), position)


def noise_map(weight: FloatArray, kind: str, sky_noise: float) -> FloatArray:
    """Return each pixel's standard deviation, NaN where the weight is not positive and finite."""
    usable = np.isfinite(weight) & (weight > 0)
    if not usable.any():
        raise GalaxyError("the weight map has no positive pixel")
    if kind == "auto":
        typical = math.log(np.median(weight[usable]))
        measured = math.log(sky_noise) if sky_noise > 0 else typical
        kind = min(_POWERS, key=lambda name: abs(_POWERS[name] * typical - measured))
    return np.where(usable, weight, np.nan) ** _POWERS[kind]


def _read_labels(path: Path) -> NDArray[Any]:
    """Read a picture as one whole number a colour, with black as 0."""
    picture = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if picture is None:
        raise GalaxyError(f"{path}: neither FITS nor a picture that can be decoded")
    channels = np.atleast_3d(picture).astype(np.int64)
    return (channels << 16 * np.arange(channels.shape[-1])).sum(axis=-1, keepdims=True)


def _position(header: Any, ra: float, dec: float) -> tuple[float, float] | None:
    if header is None or "CTYPE1" not in header or not math.isfinite(ra + dec):
        return None
    from astropy.coordinates import SkyCoord
    from astropy.utils.exceptions import AstropyWarning
    from astropy.wcs import WCS

    # Astropy announces each old keyword that it brings up to date.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        wcs = WCS(header, naxis=2)
    if not wcs.has_celestial:
        return None
    x, y = wcs.world_to_pixel(SkyCoord(ra, dec, unit="deg"))
    return float(x), float(y)
