"""One galaxy: where its pixels are, and a key for what they hold."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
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

    The other paths are optional companions for morphometry, named in the catalogue.
    """

    id: str
    image: Container | Path | NDArray[Any] | None = None
    ra: float = math.nan
    dec: float = math.nan
    weight: Path | None = None
    mask: Path | None = None
    segmap: Path | None = None
    psf: Path | None = None

    @cached_property
    def container(self) -> Container:
        """The reader of the image."""
        if isinstance(self.image, Path):
            return (kind_of(self.image) or Picture)(self.image)
        return Array(self.image, f"image {self.id}") if isinstance(self.image, np.ndarray) else self.image or Missing()

    @property
    def path(self) -> Path | None:
        """The file that holds the image, if one does."""
        return self.container.path

    @property
    def group(self) -> Hashable:
        """A value shared by galaxies that are best read together, or None."""
        return self.container.group

    @property
    def companions(self) -> tuple[Path | None, ...]:
        """The weight map, mask, segmentation map and PSF."""
        return self.weight, self.mask, self.segmap, self.psf

    @cached_property
    def image_key(self) -> str:
        """A hash of the image's content, whatever its name or date. Raises `GalaxyError` if there is no image."""
        return self.container.key()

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
