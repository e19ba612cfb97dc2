"""Add to a cutout what the catalogue says of it: its weight map, mask, segmap, PSF and position."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.bands import measured_band
from fusion.data.images.cutout import Cutout
from fusion.data.images.galaxy import COMPANIONS, Galaxy
from fusion.data.images.mosaics import is_fits
from fusion.data.images.tiles import Box, Tile, furthest_in, open_tiles
from fusion.data.limits import check_size
from fusion.data.storage.receipts import file_state


def with_companions(cutout: Cutout, galaxy: Galaxy, band: str | None) -> Cutout:
    """Return the cutout with the galaxy's position and its files for the measured band.

    A weight map takes the place of the container's own, and a mask is added to its own.
    """
    plane = measured_band(cutout.bands, None if cutout.plane else band) if cutout.linear else 0
    name = cutout.bands[plane].lower() if cutout.linear else ""
    found: dict[str, Any] = {}
    for role in COMPANIONS:
        named = getattr(galaxy, role)
        if path := named.get(name) or named.get("") if isinstance(named, Mapping) else named:
            planes = _read(path, cutout, role)
            found[role] = _one_plane(planes, cutout.plane or (plane, cutout.pixels.shape[-1]), path)
            if role == "weight":
                found["weight_kind"] = None
    if "mask" in found and cutout.mask is not None:
        found["mask"] = (found["mask"] != 0) | (_one_plane(np.atleast_3d(cutout.mask), (plane, 0), "") != 0)
    if cutout.position is None and cutout.wcs is not None and math.isfinite(galaxy.ra + galaxy.dec):
        from astropy.coordinates import SkyCoord

        found["position"] = tuple(map(float, cutout.wcs.world_to_pixel(SkyCoord(galaxy.ra, galaxy.dec, unit="deg"))))
    return replace(cutout, **found)


def _one_plane(planes: NDArray[Any], wanted: tuple[int, int], where: object) -> NDArray[Any]:
    plane, count = wanted
    if count and planes.shape[-1] not in (1, count):
        raise GalaxyError(f"{where} has {planes.shape[-1]} planes but the image has {count}")
    return planes[..., min(plane, planes.shape[-1] - 1)]


def _read(path: Path, cutout: Cutout, role: str) -> NDArray[Any]:
    """Return a companion's planes on the cutout's pixels."""
    box, fill = cutout.box, np.nan if role == "weight" else 0
    whole = box.tile.shape if box else cutout.pixels.shape[:2]
    if not is_fits(path):
        # A picture's rows run downwards and those of FITS run upwards.
        labels = _kept_labels(path, file_state(path)) if cutout.is_cut else _read_labels(path)
        planes = labels[:: -1 if cutout.linear else 1]
        if role == "psf":
            return planes
        _require_shape(path, planes.shape[:2], whole)
        return box.padded(planes[box.inside].astype(np.float64), fill) if box else planes
    tiles = open_tiles(path, shared=cutout.is_cut)
    tile, matrix = tiles[0], None
    if role == "psf" or box is None:
        check_size(path, *tile.shape)
        _require_shape(path, tile.shape, tile.shape if role == "psf" else whole)
        return tile.image.values()[:: 1 if cutout.linear else -1]
    # Tools copy a field's header to the mask of a cutout unchanged, so there the same shape means the same pixels.
    if (cutout.is_cut or tile.shape != whole) and cutout.wcs is not None and tile.image.wcs is not None:
        theirs, matrix = box.on(_holding(tiles, box))
    else:
        _require_shape(path, tile.shape, whole)
        theirs = replace(box, tile=tile)
    planes = theirs.padded(theirs.tile.image.values(*theirs.inside), fill)
    if matrix is None:
        return planes
    # Only the pattern of a weight map would carry over to other pixels, and its kind is not known here.
    if role == "weight" and abs(abs(np.linalg.det(matrix[:, :2])) - 1) > 0.1:
        raise GalaxyError(f"{path}: its pixels have another size than the measured band's. Name that band's own map")
    if role == "mask":
        # A finer mask is bad wherever any of its pixels is.
        return np.dstack([box.mean_of(plane != 0, matrix) > 0.01 for plane in np.moveaxis(planes, -1, 0)])
    return box.nearest_of(planes, matrix)


def _holding(tiles: tuple[Tile, ...], box: Box) -> Tile:
    number, x, y = furthest_in(tiles, box.middle)
    if not tiles[number].margin(x, y) > 0:
        raise GalaxyError(f"{tiles[0].path}: by its WCS, it does not cover the galaxy")
    return tiles[number]


def _require_shape(path: Path, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise GalaxyError(f"{path} has shape {shape} but the image has {wanted}, and no WCS aligns the two")


@lru_cache(2)
def _kept_labels(path: Path, state: object) -> NDArray[Any]:
    return _read_labels(path)


def _read_labels(path: Path) -> NDArray[Any]:
    """Read a picture as one whole number a colour, with black as 0."""
    import cv2

    picture = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if picture is None:
        raise GalaxyError(f"{path}: neither FITS nor a picture that can be decoded")
    channels = np.atleast_3d(picture).astype(np.int64)
    return (channels << 16 * np.arange(channels.shape[-1])).sum(axis=-1, keepdims=True)
