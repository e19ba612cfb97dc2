"""FITS images: a file of one galaxy, a file for each band, and large images that galaxies are cut out of."""

import math
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fusion.data.errors import GalaxyError
from fusion.data.images.assembly import Bands, cut_out, find_bands, whole_cutout
from fusion.data.images.container import Container, Request, content_key, kind_of
from fusion.data.images.cutout import Cutout
from fusion.data.images.tiles import Tile, open_tiles
from fusion.data.limits import UNPACKERS, UNPACKING_ERRORS
from fusion.data.storage.stores import digest

# An image with more pixels than the first is a field. One with more than the second is, if its galaxy is off centre.
FIELD_PIXELS, STAMP_PIXELS, OFF_CENTRE = 1024**2, 512**2, 0.1
# Fewer galaxies than this are not worth opening a tile for, only to learn their order.
FEWEST_TO_ORDER = 256
HEADER_BLOCK, MOST_HEADER_BLOCKS = 2880, 100


@dataclass(frozen=True)
class Files:
    """The file of each band, or one under the name "". A band has None where a row leaves it blank.

    ``rows`` of the catalogue name them, and they are ``shared`` if those are different galaxies.
    """

    bands: tuple[tuple[str, Path | None], ...]
    rows: int = 1
    shared: bool = False

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        """The files that are named."""
        return tuple(path for _, path in self.bands if path)

    @cached_property
    def pixels(self) -> float:
        """How many pixels the first image has."""
        return _count_pixels(self.paths[0])

    @cached_property
    def key(self) -> str:
        """A hash of each band's content. That of one file is its own hash."""
        keys = [(band, path and content_key(path, shared=self.are_large)) for band, path in self.bands]
        return digest(keys) if self.bands[0][0] else str(keys[0][1])

    @cached_property
    def are_large(self) -> bool:
        """Whether they may hold more than one galaxy, and so are kept open and hashed once."""
        return self.shared or self.pixels > STAMP_PIXELS

    def open(self, hdu: int | str | None = None) -> Bands:
        """Find the bands. Each file is opened only when its band is read."""
        opened: dict[Path, tuple[Tile, ...]] = {}

        def once(path: Path) -> tuple[Tile, ...]:
            return opened.get(path) or opened.setdefault(path, open_tiles(path, hdu, shared=self.are_large))

        return find_bands(self.bands, once)


@dataclass(frozen=True)
class FitsGalaxy(Container):
    """A galaxy in FITS files, which are cut at its position if they are a field, to ``size_arcsec`` if it is known."""

    source: Files | Path
    ra: float = math.nan
    dec: float = math.nan
    size_arcsec: float = math.nan
    suffix = r"\.(fits?|fts)(\.gz|\.bz2|\.fz)?|\.fz"
    method = "fits"

    @cached_property
    def _files(self) -> Files:
        return Files((("", self.source),)) if isinstance(self.source, Path) else self.source

    @property
    def path(self) -> Path:  # type: ignore[override]
        """The first file."""
        return self._files.paths[0]

    @property
    def files(self) -> tuple[Path, ...]:
        """The file of each band."""
        return self._files.paths

    @property
    def large_files(self) -> tuple[Path, ...]:
        """The files, if they may be fields."""
        return self.files if self._files.are_large else ()

    def at(self, ra: float, dec: float, size_arcsec: float) -> FitsGalaxy:
        """Return the galaxy at a position in these files."""
        return replace(self, ra=ra, dec=dec, size_arcsec=size_arcsec)

    @cached_property
    def is_cut(self) -> bool:  # type: ignore[override]
        """Whether the galaxy is cut out of its image, which otherwise is read whole."""
        files = self._files
        if files.shared or not files.are_large:
            return files.shared
        if math.isnan(self.ra):
            return files.rows > 1 and files.pixels > FIELD_PIXELS
        with suppress(GalaxyError):
            tile = files.open().first_tile()
            if tile.wcs is not None:
                offsets = np.abs(tile.to_pixels(np.array([[self.ra, self.dec]]))[0] / tile.shape[::-1] - 0.5)
                return math.prod(tile.shape) > FIELD_PIXELS or not offsets.max() < OFF_CENTRE
        return False

    def key(self) -> str:
        """Hash the files, and where they are cut."""
        key = self._files.key
        return digest(key, self.ra, self.dec, self.size_arcsec) if self.is_cut else key

    @property
    def group(self) -> Hashable:
        """The files, if other galaxies share them."""
        return self.files if self._files.shared else None

    def order(self) -> tuple[str, float]:
        """Go through a large tile row by row, which is how it is stored and compressed."""
        row = 0.0
        if self._files.shared and self._files.rows >= FEWEST_TO_ORDER:
            with suppress(GalaxyError):
                row = self._files.open().find(None, self.ra, self.dec)[-1]
        return (str(self.path) if self._files.shared else ""), row

    def read(self, request: Request) -> Cutout:
        """Read every band on the grid of the usual one, or with companions the measured band alone, as it is stored."""
        bands = self._files.open(request.hdu)
        if self.is_cut:
            return cut_out(bands, request, self.ra, self.dec, self.size_arcsec)
        return whole_cutout(bands, request, self.ra, self.dec)


def is_fits(path: Path) -> bool:
    """Tell a FITS file by its extension."""
    return kind_of(path) is FitsGalaxy


def _count_pixels(path: Path) -> float:
    """Read the size of the first image from the headers alone, as opening every cutout twice would be slow.

    It is 0 if the file cannot be read, and infinite if a table comes first.
    """
    cards = b""
    with suppress(OSError, *UNPACKING_ERRORS):
        with path.open("rb") as stream:
            unpacker = UNPACKERS.get(stream.read(3))
        with unpacker(path) if unpacker else path.open("rb") as stream:
            for _ in range(MOST_HEADER_BLOCKS):
                cards += (block := stream.read(HEADER_BLOCK))
                # A compressed image is a table, which gives the image's own size under ZNAXIS.
                axes = rb"ZNAXIS[12] = +(\d+)" if b"XTENSION= 'BINTABLE" in cards else rb"NAXIS[12]  = +(\d+)"
                if len(sides := re.findall(axes, cards)) > 1 or not block:
                    return math.prod(map(int, sides[:2]))
        return math.inf
    return 0
