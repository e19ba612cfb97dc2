"""Where one galaxy's pixels are, and a key for what they hold."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.hdf5 import read_row, slab_rows
from fusion.data.storage.receipts import file_digest
from fusion.data.storage.stores import digest

MAX_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Galaxy:
    """One cutout: an image file, a ``row`` of an HDF5 file, or an ``array`` in memory.

    The other paths are optional companions for morphometry, named in the catalogue.
    """

    id: str
    path: Path | None = None
    row: int | None = None
    ra: float = math.nan
    dec: float = math.nan
    weight: Path | None = None
    mask: Path | None = None
    segmap: Path | None = None
    psf: Path | None = None
    array: NDArray[Any] | None = field(default=None, compare=False, repr=False)

    @property
    def companions(self) -> tuple[Path | None, ...]:
        """The weight map, mask, segmentation map and PSF."""
        return self.weight, self.mask, self.segmap, self.psf

    @property
    def files(self) -> list[Path]:
        """The image's file and its companions."""
        return [path for path in (self.path, *self.companions) if path]

    def stored_array(self) -> NDArray[Any] | None:
        """Return the pixels if they need no decoding, as in memory or in HDF5."""
        return read_row(self.path, self.row) if self.path is not None and self.row is not None else self.array

    @cached_property
    def image_key(self) -> str:
        """A hash of the image's content, whatever its name or date. Raises `GalaxyError` if there is no image."""
        array = self.stored_array()
        if array is not None:
            return hashlib.sha256(f"{array.shape}{array.dtype}".encode() + array.tobytes()).hexdigest()[:32]
        if self.path is None:
            raise GalaxyError("the catalogue names no image file")
        return content_key(self.path)

    @property
    def whole_key(self) -> str:
        """A hash of the image, the position and the companions' content. Raises `GalaxyError` as `image_key` does."""
        return digest(self.image_key, self.ra, self.dec, [path and content_key(path) for path in self.companions])

    @property
    def known_key(self) -> str:
        """The `image_key` if it has been worked out, or else ""."""
        return self.__dict__.get("image_key", "")

    def learn_key(self, key: str) -> None:
        """Take an `image_key` that was worked out elsewhere, unless it is ""."""
        if key:
            self.__dict__["image_key"] = key


def parcels(galaxies: Sequence[Galaxy], size: int) -> Iterator[list[Galaxy]]:
    """Yield the galaxies in order, at most ``size`` at a time, not parting rows that are unpacked together."""
    rows_of = cache(slab_rows)

    def slab(galaxy: Galaxy) -> object:
        return None if galaxy.path is None or galaxy.row is None else (galaxy.path, galaxy.row // rows_of(galaxy.path))

    parcel: list[Galaxy] = []
    for _, members in groupby(galaxies, slab):
        run = list(members)
        for start in range(0, len(run), size):
            if len(parcel) + len(piece := run[start : start + size]) > size:
                yield parcel
                parcel = []
            parcel += piece
    if parcel:
        yield parcel


def content_key(path: Path) -> str:
    """Return a hash of one of a galaxy's files, or raise `GalaxyError` saying why it cannot be read."""
    try:
        if not path.is_file():
            raise GalaxyError(f"{path}: no such file")
        size = path.stat().st_size
        if not 0 < size <= MAX_FILE_BYTES:
            raise GalaxyError(f"{path}: the file is {'over the limit of 2 GiB' if size else 'empty'}")
        return file_digest(path)
    except OSError as error:
        raise GalaxyError(f"{path}: {error.strerror}") from error
