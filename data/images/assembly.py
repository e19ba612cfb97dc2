"""Put a galaxy's cutout together from the bands of one or more FITS files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.bands import measured_band, usual_band
from fusion.data.images.container import Request
from fusion.data.images.cutout import CUT_FORMAT, Cutout
from fusion.data.images.fits_bands import unit_factors
from fusion.data.images.sizing import side_for
from fusion.data.images.tiles import KEPT_OPEN, Box, Tile, furthest_in
from fusion.data.limits import MAX_SIDE, MIN_CUT_SIDE, check_size

# Each image that may hold a band, as one detector of several may, and the band's plane in it.
type Planes = list[tuple[Tile, int]]
SURFACE_BRIGHTNESS = ("sr", "arcsec", "arcmin", "deg", "beam")


@dataclass(frozen=True)
class Bands:
    """The ``names`` of a galaxy's bands, the places of those that it has, and a way to open each by its place."""

    names: tuple[str, ...]
    present: Sequence[int]
    planes: Callable[[int], Planes]

    def first_tile(self) -> Tile:
        """Return the first image of the first band."""
        return self.planes(self.present[0])[0][0]

    def leading(self, request: Request | None) -> int:
        """Return the place of the band whose pixel grid the cutout has."""
        if not (request and request.companions):
            return self.present[usual_band([self.names[band] for band in self.present])]
        if (band := measured_band(self.names, request.band)) not in self.present:
            raise GalaxyError(f"the catalogue names no file for band {self.names[band]}")
        return band

    def find(self, request: Request | None, ra: float, dec: float) -> tuple[int, Tile, int, float, float]:
        """Return the leading band, its image that holds a position, its plane there, and the position's x and y."""
        planes = self.planes(band := self.leading(request))
        if math.isnan(ra) or all(tile.wcs is None for tile, _ in planes):
            cause = "this one has no ra and dec" if math.isnan(ra) else "it has no WCS"
            raise GalaxyError(
                f"{planes[0][0].path}: several galaxies share this image, and {cause} by which to cut it. "
                "Add that, or cut out an image for each galaxy"
            )
        number, x, y = furthest_in([tile for tile, _ in planes], np.array([[ra, dec]]))
        tile, plane = planes[number]
        if not tile.margin(x, y) > 0:
            at = f", at x = {x:.0f}, y = {y:.0f} of {tile.shape[1]}×{tile.shape[0]}" if math.isfinite(x + y) else ""
            raise GalaxyError(f"{tile.path}: RA {ra:.6f}, Dec {dec:.6f} is off the image{at}")
        return band, tile, plane, x, y


def find_bands(files: Sequence[tuple[str, Path | None]], opener: Callable[[Path], Sequence[Tile]]) -> Bands:
    """Return the bands that a catalogue names a file for, or else those of its one file."""
    if files[0][0]:
        present = [band for band, (_, path) in enumerate(files) if path]
        named: Any = files
        return Bands(tuple(name for name, _ in files), present, lambda at: _planes(named[at][0], opener(named[at][1])))
    tiles = opener(Path(files[0][1] or ""))
    found: dict[str | int, Planes] = {}
    for tile in tiles:
        names = tile.image.bands
        # Another image is a further detector of the same bands, or has named bands and a WCS to align them by.
        if names == tiles[0].image.bands or (all(names + tiles[0].image.bands) and _have_wcs(tile, tiles[0])):
            for plane, name in enumerate(names):
                found.setdefault(name if name and names.count(name) == 1 else plane, []).append((tile, plane))
    planes = list(found.values())
    return Bands(tuple(each[0][0].image.bands[each[0][1]] for each in planes), range(len(planes)), planes.__getitem__)


def _have_wcs(*tiles: Tile) -> bool:
    return all(tile.image.wcs is not None for tile in tiles)


def _planes(name: str, tiles: Sequence[Tile]) -> Planes:
    """Return a band's planes in the file that is named for it. A file of one band is taken at the catalogue's word."""
    if len(tiles[0].image.bands) == 1 and all(tile.image.bands == tiles[0].image.bands for tile in tiles):
        return [(tile, 0) for tile in tiles]
    planes = [(tile, n) for tile in tiles for n, band in enumerate(tile.image.bands) if band.lower() == name.lower()]
    if not planes:
        raise GalaxyError(f"{tiles[0].path}: it has several planes, and none is named {name}. Save that band alone")
    return planes


def cut_out(bands: Bands, request: Request, ra: float, dec: float, size_arcsec: float) -> Cutout:
    """Cut a square about a position, with NaN past the image's edges. Without a size, it follows the galaxy."""
    band, tile, plane, x, y = bands.find(request, ra, dec)
    side = side_for(tile, plane, x, y) if math.isnan(size_arcsec) else round(size_arcsec / tile.arcsec_per_pixel)
    if not MIN_CUT_SIDE <= side <= MAX_SIDE:
        raise GalaxyError(
            f"{tile.path}: a size of {size_arcsec:g}″ is {side} pixels, and a cutout's side must be {MIN_CUT_SIDE} to "
            f"{MAX_SIDE}. If that column is not the side in arcseconds, leave it out with --column size="
        )
    box = Box.around(tile, x, y, side)
    cutout = _assemble(bands, request, band, plane, box, f"{tile.path} at x = {x:.0f}, y = {y:.0f}", cut=True)
    return replace(cutout, position=(x - box.left, y - box.bottom))


def whole_cutout(bands: Bands, request: Request, ra: float, dec: float) -> Cutout:
    """Read all of an image. The position is found only with companions."""
    planes = bands.planes(band := bands.leading(request))
    tile, plane = planes[0]
    if len(planes) > 1 and not math.isnan(ra) and _have_wcs(tile):
        band, tile, plane, _, _ = bands.find(request, ra, dec)
    cutout = _assemble(bands, request, band, plane, Box.whole(tile), tile.path, cut=False)
    if request.companions and not math.isnan(ra) and tile.wcs is not None:
        x, y = tile.to_pixels(np.array([[ra, dec]]))[0].tolist()
        return replace(cutout, position=(x, y))
    return cutout


def _assemble(bands: Bands, request: Request, band: int, plane: int, box: Box, where: object, cut: bool) -> Cutout:
    tile, image = box.tile, box.tile.image
    check_size(where, box.height, box.width, len(bands.names))
    stored = f"{CUT_FORMAT if cut else 'FITS'} {image.header.get('BITPIX')}"
    if request.companions:
        window = image.read(*box.inside)
        # A weight that may be only relative is handed on as it was stored, to be compared with the sky.
        power = -2 if window.relative else 1
        return Cutout(
            box.padded(window.pixels[..., plane : plane + 1]),
            *(True, bands.names[band : band + 1], image.header, where, stored),
            wcs=image.wcs,
            box=box,
            plane=(band, len(bands.names)),
            weight=None if window.noise is None else box.padded(window.noise[..., plane] ** power),
            weight_kind=None if window.noise is None or window.relative else "sigma",
            mask=None if window.mask is None else box.padded(window.mask[..., plane], True),
        )
    if len(bands.present) == len(bands.names) == len(image.bands) and all(
        (tile, n) in bands.planes(n) for n in bands.present
    ):
        return Cutout(box.flux(), True, bands.names, image.header, where, stored, box=box)
    pixels, originals, flux = np.full((len(bands.names), box.height, box.width), np.nan), {}, cache(Box.flux)
    for number in bands.present:
        choices = [(tile, plane)] if number == band else bands.planes(number)
        theirs, their_plane, matrix = _covering(box, choices, cut)
        values, factor = flux(theirs)[..., their_plane], _unit_factor(tile, theirs.tile)
        if matrix is not None:
            # Flux in a pixel goes with its area and surface brightness does not. White noise goes with the root.
            area = abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])
            factor *= 1 if _is_surface_brightness(theirs.tile) else area
            originals[number] = values, factor / math.sqrt(area)
            values = box.mean_of(values, matrix)
        np.multiply(values, factor, out=pixels[number])
    return Cutout(
        pixels.transpose(1, 2, 0), True, bands.names, image.header, where, stored, box=box, originals=originals
    )


def _covering(box: Box, choices: Planes, cut: bool) -> tuple[Box, int, FloatArray | None]:
    """Return the box of a band that covers ours, the band's plane, and the map between the two if there is need."""
    other, plane = next((each for each in choices if each[0] is box.tile), choices[0])
    if other is box.tile:
        return box, plane, None
    if not _have_wcs(box.tile, other):
        if other.shape != box.tile.shape or cut:
            lacking = other if _have_wcs(box.tile) else box.tile
            raise GalaxyError(f"{lacking.path}: it has no WCS that can be used, by which to align the bands")
        return replace(box, tile=other), plane, None
    if len(choices) > 1:
        other, plane = choices[furthest_in([tile for tile, _ in choices], box.middle)[0]]
    theirs, matrix = box.on(other)
    return theirs, plane, matrix


def _unit_factor(ours: Tile, theirs: Tile) -> float:
    return _factor_between(ours.unit, theirs.unit)


@lru_cache(KEPT_OPEN)
def _factor_between(*units: str) -> float:
    from astropy.io import fits

    return (unit_factors([fits.Header({"BUNIT": unit}) for unit in units]) or [1.0])[-1]


def _is_surface_brightness(tile: Tile) -> bool:
    return any(word in tile.unit.lower() for word in SURFACE_BRIGHTNESS)
