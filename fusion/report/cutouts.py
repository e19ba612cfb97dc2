"""Cutouts to show in the report."""

from collections.abc import Iterable
from contextlib import suppress

from fusion.data.arrays import ByteArray
from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import read_rgb
from fusion.data.sources.source import Source


def cutouts_of(source: Source, ids: Iterable[str]) -> dict[str, ByteArray]:
    """Return by id those of the galaxies' images that can be read.

    They are read in the source's order, as a compressed HDF5 file unpacks hundreds of rows to give one.
    """
    wanted, found = set(ids), {}
    for galaxy in source.cutouts:
        if galaxy.id in wanted:
            with suppress(GalaxyError):
                found[galaxy.id] = read_rgb(galaxy)
    return found
