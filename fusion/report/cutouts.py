"""Cutouts to show in the report."""

from collections.abc import Callable

from fusion.data.arrays import ByteArray
from fusion.data.errors import GalaxyError
from fusion.data.images import read_rgb
from fusion.data.sources import Source


def cutouts_of(source: Source) -> Callable[[str], ByteArray | None]:
    """Return a function from an id to its image, or to None if it has none that can be read."""
    galaxies = {galaxy.id: galaxy for galaxy in source.cutouts}

    def cutout(name: str) -> ByteArray | None:
        try:
            return read_rgb(galaxies[name]) if name in galaxies else None
        except GalaxyError:
            return None

    return cutout
