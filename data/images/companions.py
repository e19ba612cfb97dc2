"""Add to a cutout what the catalogue says of it: its weight map, mask, segmap, PSF and position."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.images.fits import read_fits
from fusion.data.images.galaxy import COMPANIONS, Galaxy
from fusion.data.images.stamps import is_fits


def with_companions(cutout: Cutout, galaxy: Galaxy) -> Cutout:
    """Return the cutout with the galaxy's position and files, which take the place of the container's own."""
    if galaxy.weight:
        cutout = replace(cutout, weight_kind=None)
    for role in COMPANIONS:
        if path := getattr(galaxy, role):
            planes: Any = read_fits(path)[0] if is_fits(path) else _read_labels(path)
            # FITS rows run upwards and a picture's run downwards.
            cutout = replace(cutout, **{role: planes[:: 1 if is_fits(path) == cutout.linear else -1]})
        if (planes := getattr(cutout, role)) is not None:
            _check_shape(np.atleast_3d(planes), cutout, path or cutout.where, aligned=role != "psf")
    if cutout.position is None and cutout.wcs is not None and math.isfinite(galaxy.ra + galaxy.dec):
        from astropy.coordinates import SkyCoord

        x, y = cutout.wcs.world_to_pixel(SkyCoord(galaxy.ra, galaxy.dec, unit="deg"))
        cutout = replace(cutout, position=(float(x), float(y)))
    return cutout


def _check_shape(planes: NDArray[Any], cutout: Cutout, where: object, *, aligned: bool) -> None:
    if planes.shape[-1] not in (1, cutout.pixels.shape[-1]):
        raise GalaxyError(f"{where} has {planes.shape[-1]} planes but the image has {cutout.pixels.shape[-1]}")
    if aligned and planes.shape[:2] != cutout.pixels.shape[:2]:
        raise GalaxyError(f"{where} has shape {planes.shape[:2]} but the image has {cutout.pixels.shape[:2]}")


def _read_labels(path: Path) -> NDArray[Any]:
    """Read a picture as one whole number a colour, with black as 0."""
    import cv2

    picture = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if picture is None:
        raise GalaxyError(f"{path}: neither FITS nor a picture that can be decoded")
    channels = np.atleast_3d(picture).astype(np.int64)
    return (channels << 16 * np.arange(channels.shape[-1])).sum(axis=-1, keepdims=True)
