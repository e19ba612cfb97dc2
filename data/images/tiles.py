"""An open FITS image as a place on the sky: windows that may reach past its edges, and their resampling."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data import sky
from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.fits import FitsImage, open_fits
from fusion.data.images.fits_file import quietly, text
from fusion.data.limits import MAX_SIDE
from fusion.data.storage.receipts import file_state

KEPT_OPEN = 32
# The pages of a mapped file count as this process's memory, so they are given back once so many may have been read.
MOST_MAPPED_BYTES, STRIP_ROWS = 2**27, 64
# Grids that agree to this share of a pixel are one grid.
SAME_PIXEL = 0.01
# A point, and a step along each axis from it.
_STEPS = np.array([[0.0, 0], [1, 0], [0, 1]])
_opening = threading.Lock()


class Tile:
    """One `FitsImage`, which threads may share. Pixels are counted from 0, as (x, y)."""

    def __init__(self, image: FitsImage) -> None:
        self.image, self.path, self.shape = image, image.path, image.shape
        self._strips: set[int] = set()
        self._most_strips = MOST_MAPPED_BYTES // max(4 * STRIP_ROWS * self.shape[1] * len(image.bands), 1)
        # Wcslib writes in its own structure as it works.
        self._lock = threading.Lock()

    @cached_property
    def wcs(self) -> Any:
        """The WCS, or None. Raises `GalaxyError` if the file has one that cannot be used."""
        return self.image.checked_wcs()

    @cached_property
    def unit(self) -> str:
        """The unit of flux, or ""."""
        return text(self.image.header, "BUNIT")

    @cached_property
    def arcsec_per_pixel(self) -> float:
        """The side of a square as large as a pixel at the reference point."""
        return 3600 * math.sqrt(abs(np.linalg.det(self.wcs.pixel_scale_matrix)))

    @cached_property
    def _turn(self) -> FloatArray | None:
        """The matrix that takes ICRS directions about this image to its own frame, or None if that is ICRS."""
        from astropy.coordinates import SkyCoord
        from astropy.wcs.utils import wcs_to_celestial_frame

        if (frame := wcs_to_celestial_frame(self.wcs)).name == "icrs":
            return None
        with self._lock, quietly():
            middle = self.wcs.pixel_to_world(self.shape[1] / 2, self.shape[0] / 2).icrs
            around = middle.directional_offset_by(np.arange(3) * 2 * np.pi / 3, np.radians(1))
            theirs = SkyCoord(around).transform_to(frame)
        return np.linalg.solve(around.cartesian.xyz.value.T, theirs.cartesian.xyz.value.T)

    @cached_property
    def _axes(self) -> slice:
        return slice(None, None, -1 if self.wcs.wcs.lng else 1)

    @cached_property
    def _distorted(self) -> bool:
        return bool(self.wcs.has_distortion or self.wcs.wcs.ctype[0].endswith("TPV"))

    def to_pixels(self, positions: FloatArray) -> FloatArray:
        """Return the pixel of each row of ICRS degrees, or NaN where it has none."""
        world = (positions if self._turn is None else _turned(positions, self._turn))[:, self._axes]
        with self._lock:
            if not self._distorted:
                return self.wcs.wcs.s2p(world, 0)["pixcrd"]
            with quietly(), np.errstate(all="ignore"):
                pixels = self.wcs.all_world2pix(world, 0, quiet=True)
        # Far from the image, a polynomial can fold a position back onto it.
        found, wanted = (sky.unit_vectors(*each.T) for each in (self.to_sky(pixels), positions))
        pixels[~(sky.separation_arcsec(found, wanted) < self.arcsec_per_pixel)] = np.nan
        return pixels

    def to_sky(self, pixels: FloatArray) -> FloatArray:
        """Return the ICRS degrees of each row of pixels."""
        with self._lock:
            world = self.wcs.all_pix2world(pixels, 0) if self._distorted else self.wcs.wcs.p2s(pixels, 0)["world"]
        return world[:, self._axes] if self._turn is None else _turned(world[:, self._axes], np.linalg.inv(self._turn))

    def margin(self, x: float, y: float) -> float:
        """Return how many pixels a point lies inside the image's edge. It is negative outside."""
        return min(x, y, self.shape[1] - 1 - x, self.shape[0] - 1 - y) + 0.5 if math.isfinite(x + y) else -math.inf

    def note_reading(self, rows: slice) -> None:
        """Keep count of what is mapped, and give it back before it grows large."""
        self._strips.update(range(rows.start // STRIP_ROWS, rows.stop // STRIP_ROWS + 1))
        if len(self._strips) > self._most_strips:
            self._strips = set()
            self.image.release()


def _turned(positions: FloatArray, matrix: FloatArray) -> FloatArray:
    x, y, z = (sky.unit_vectors(*positions.T) @ matrix).T
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T


def furthest_in(tiles: Sequence[Tile], positions: FloatArray) -> tuple[int, float, float]:
    """Return which of the tiles that have a WCS holds the first position furthest from its edge, and the pixel."""
    found = [(n, *tile.to_pixels(positions)[0].tolist()) for n, tile in enumerate(tiles) if tile.image.wcs is not None]
    number, x, y = max(found, key=lambda each: tiles[each[0]].margin(*each[1:]))
    return number, x, y


def open_tiles(path: Path, hdu: int | str | None = None, *, shared: bool) -> tuple[Tile, ...]:
    """Open each image of a file. One that is ``shared`` stays open, and unpacked, for as long as it is unchanged."""
    if shared:
        with suppress(OSError), _opening:
            if isinstance(kept := _kept_open(path, hdu, file_state(path)), str):
                raise GalaxyError(kept)
            return kept
    first = open_fits(path, hdu)
    return tuple(map(Tile, (first, *first.others)))


@lru_cache(KEPT_OPEN)
def _kept_open(path: Path, hdu: int | str | None, state: object) -> tuple[Tile, ...] | str:
    try:
        return open_tiles(path, hdu, shared=False)
    # The reason is kept, or a damaged file would be unpacked again for each galaxy.
    except GalaxyError as error:
        return str(error)


@dataclass(frozen=True)
class Box:
    """A rectangle of a tile's pixel grid, which may reach past the tile's edges."""

    tile: Tile
    left: int
    bottom: int
    width: int
    height: int

    @classmethod
    def whole(cls, tile: Tile) -> Box:
        """Return the box of all of a tile."""
        return cls(tile, 0, 0, tile.shape[1], tile.shape[0])

    @classmethod
    def around(cls, tile: Tile, x: float, y: float, side: int) -> Box:
        """Return the square about a point that astropy's ``Cutout2D`` takes."""
        return cls(tile, math.ceil(x - side / 2), math.ceil(y - side / 2), side, side)

    @cached_property
    def inside(self) -> tuple[slice, slice]:
        """The rows and columns of the tile that the box covers."""
        height, width = self.tile.shape
        rows = slice(min(max(self.bottom, 0), height), min(max(self.bottom + self.height, 0), height))
        self.tile.note_reading(rows)
        return rows, slice(min(max(self.left, 0), width), min(max(self.left + self.width, 0), width))

    def padded(self, part: NDArray[Any], fill: float = np.nan) -> NDArray[Any]:
        """Return the whole box, given the ``part`` that is `inside`."""
        if part.shape[:2] == (self.height, self.width):
            return part
        whole = np.full((self.height, self.width, *part.shape[2:]), fill, part.dtype)
        row, column = max(-self.bottom, 0), max(-self.left, 0)
        whole[row : row + part.shape[0], column : column + part.shape[1]] = part
        return whole

    def flux(self) -> FloatArray:
        """Return the pixels, shaped (height, width, bands), with NaN past the edges."""
        return self.padded(self.tile.image.flux(*self.inside))

    @cached_property
    def middle(self) -> FloatArray:
        """The ICRS degrees of the box's centre, and of a pixel's step from it along each axis."""
        return self.tile.to_sky(
            _STEPS + np.array([self.left + (self.width - 1) / 2, self.bottom + (self.height - 1) / 2])
        )

    def on(self, other: Tile) -> tuple[Box, FloatArray | None]:
        """Return the box of another tile that covers this one, and the affine map from this box's pixels to those.

        The map is None if their pixels coincide. Within a cutout, the two WCSs are taken to be linear.
        """
        (x, y), across, up = other.to_pixels(self.middle).tolist()
        a, b, c, d = across[0] - x, up[0] - x, across[1] - y, up[1] - y
        if not math.isfinite(a + b + c + d):
            return Box(other, -self.width, 0, self.width, self.height), None
        half_width, half_height = (self.width - 1) / 2, (self.height - 1) / 2
        x0, y0 = x - a * half_width - b * half_height, y - c * half_width - d * half_height
        drift = max(abs(a - 1), abs(b), abs(c), abs(d - 1)) * max(half_width, half_height)
        if max(drift, abs(x0 - round(x0)), abs(y0 - round(y0))) < SAME_PIXEL:
            return Box(other, round(x0), round(y0), self.width, self.height), None
        reach_x, reach_y = (abs(p) * self.width / 2 + abs(q) * self.height / 2 + 1 for p, q in ((a, b), (c, d)))
        if 2 * max(reach_x, reach_y) > MAX_SIDE:
            raise GalaxyError(
                f"{other.path}: the cutout would span over {MAX_SIDE} of its pixels, which are much finer than those "
                f"of {self.tile.path.name}. Give a smaller cutout_size, or bin it"
            )
        left, bottom = math.floor(x - reach_x), math.floor(y - reach_y)
        box = Box(other, left, bottom, math.ceil(x + reach_x) - left + 1, math.ceil(y + reach_y) - bottom + 1)
        return box, np.array([[a, b, x0 - left], [c, d, y0 - bottom]])

    def mean_of(self, plane: FloatArray, matrix: FloatArray) -> FloatArray:
        """Return the mean over each of this box's pixels of a plane that `on` gave the map to."""
        import cv2

        (a, b, x0), (c, d, y0) = matrix.tolist()
        # Between grids of one scale and direction, linear interpolation is exactly the sharing of flux by area.
        shifted = max(abs(a - 1), abs(b), abs(c), abs(d - 1)) < 0.005
        steps = 1 if shifted else max(math.ceil(2 * math.sqrt(abs(a * d - b * c))), 3)
        steps = max(min(steps, MAX_SIDE // max(self.width, self.height)), 1)
        first = (1 / steps - 1) / 2
        fine = np.array([[a / steps, b / steps, x0 + (a + b) * first], [c / steps, d / steps, y0 + (c + d) * first]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (self.width, self.height)
        sampled: Any = cv2.warpAffine(
            plane.astype(np.float32), fine, (size[0] * steps, size[1] * steps), None, flags, cv2.BORDER_REPLICATE
        )
        return sampled if steps == 1 else cv2.resize(sampled, size, interpolation=cv2.INTER_AREA)

    def nearest_of(self, planes: NDArray[Any], matrix: FloatArray) -> NDArray[Any]:
        """Return the value at the centre of each of this box's pixels, of planes that `on` gave the map to."""
        y, x = np.ogrid[: self.height, : self.width]
        columns, rows = (np.rint(a * x + b * y + start).astype(np.intp) for a, b, start in matrix)
        return planes[rows, columns]
