"""One galaxy: where its pixels are, and a key for what they hold."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.errors import GalaxyError
from fusion.data.images.arrays import Array
from fusion.data.images.container import Container, Request, content_key, kind_of
from fusion.data.images.cutout import Cutout
from fusion.data.images.pictures import Picture
from fusion.data.storage.stores import digest

COMPANIONS = ("weight", "mask", "segmap", "psf")
# One file for all bands, or a file for each band by its name in lower case, with any for the rest under "".
type Companion = Path | Mapping[str, Path] | None


@dataclass(frozen=True)
class Missing(Container):
    """Stands for the image of a row that names none."""

    path: None = None

    def read(self, request: Request) -> Cutout:
        """Raise `GalaxyError`."""
        raise GalaxyError("the catalogue names no image file")

    def key(self) -> str:
        """Raise `GalaxyError`."""
        raise GalaxyError("the catalogue names no image file")


@dataclass(frozen=True, eq=False)
class Galaxy:
    """A galaxy whose ``image`` is a file of its own, an array or any `Container`.

    The rest is from the catalogue: the position, companions for morphometry, the side of a cutout that is to be cut
    from a large image, and the pixel scale.
    """

    id: str
    image: Container | Path | NDArray[Any] | None = None
    ra: float = math.nan
    dec: float = math.nan
    weight: Companion = None
    mask: Companion = None
    segmap: Companion = None
    psf: Companion = None
    size_arcsec: float = math.nan
    pxscale: float = math.nan

    @cached_property
    def container(self) -> Container:
        """The reader of the image."""
        if isinstance(self.image, np.ndarray):
            return Array(self.image, f"image {self.id}")
        container = (kind_of(self.image) or Picture)(self.image) if isinstance(self.image, Path) else self.image
        return (container or Missing()).at(self.ra, self.dec, self.size_arcsec)

    @property
    def path(self) -> Path | None:
        """The file that holds the image, if one does."""
        return self.container.path

    @property
    def group(self) -> Hashable:
        """A value shared by galaxies that are best read together, or None."""
        return self.container.group

    @property
    def companions(self) -> list[Path]:
        """The files of the weight maps, masks, segmentation maps and PSFs."""
        named = filter(None, (getattr(self, role) for role in COMPANIONS))
        return [path for each in named for path in ([each] if isinstance(each, Path) else each.values())]

    @cached_property
    def image_key(self) -> str:
        """A hash of the image's content, whatever its name or date. Raises `GalaxyError` if there is no image."""
        return self.container.key()

    @property
    def whole_key(self) -> str:
        """A hash of the image, the position and the companions' content. Raises `GalaxyError` as `image_key` does."""
        key = partial(content_key, shared=bool(self.container.large_files))

        def keys(named: Companion) -> object:
            if isinstance(named, Mapping):
                return {band: key(path) for band, path in named.items()}
            return named and key(named)

        return digest(self.image_key, self.ra, self.dec, [keys(getattr(self, role)) for role in COMPANIONS])

    @property
    def known_key(self) -> str:
        """The `image_key` if it has been worked out, or else ""."""
        return self.__dict__.get("image_key", "")

    def learn_key(self, key: str) -> None:
        """Take an `image_key` that was worked out elsewhere, unless it is ""."""
        if key:
            self.__dict__["image_key"] = key
