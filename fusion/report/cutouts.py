"""Cutouts to show in the report."""

from collections.abc import Iterable
from contextlib import suppress

from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import read_cutout
from fusion.data.sources.source import Source
from fusion.report.page import Picture


def cutouts_of(source: Source, ids: Iterable[str]) -> dict[str, Picture]:
    """Return by id those of the galaxies' images that can be read, with the scale of their WCS or else their row.

    They are read in the source's order, as a compressed HDF5 file unpacks hundreds of rows to give one.
    """
    wanted, found = set(ids), {}
    for galaxy in source.cutouts:
        if galaxy.id in wanted:
            with suppress(GalaxyError):
                cutout = read_cutout(galaxy)
                scale = cutout.arcsec_per_pixel
                found[galaxy.id] = Picture(cutout.rgb(), scale if scale > 0 else galaxy.pxscale)
    return found
