"""Cutouts decoded once into a memory-mapped file, for training to read in any order."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from fusion.data.arrays import ByteArray
from fusion.data.compute.progress import progress_bar
from fusion.data.images.decoding import read_rgb
from fusion.data.images.galaxy import Galaxy
from fusion.data.storage.atomic import atomic_path

GALAXIES_PER_TASK = 32


class PixelCache:
    """Images by position: what ``prepare`` makes of each cutout, all of one shape.

    A file already at ``path`` is used as it is, so its name must stand for the galaxies and the preparation.
    """

    def __init__(self, galaxies: Sequence[Galaxy], path: Path, prepare: Callable[[ByteArray], ByteArray]) -> None:
        # The file follows the order of a shared file, as one that is compressed is slow to read in any other order.
        order = sorted(range(len(galaxies)), key=lambda index: galaxies[index].container.order())
        galaxies, self.places = [galaxies[index] for index in order], np.argsort(order)
        self.path, self.shape = path.absolute(), prepare(read_rgb(galaxies[0])).shape
        if path.exists():
            return

        def decode(start: int) -> ByteArray:
            return np.stack([prepare(read_rgb(galaxy)) for galaxy in galaxies[start : start + GALAXIES_PER_TASK]])

        tasks = (delayed(decode)(start) for start in range(0, len(galaxies), GALAXIES_PER_TASK))
        with (
            atomic_path(path, scratch=True) as partial,
            partial.open("wb") as file,
            progress_bar("Decoding", len(galaxies)) as step,
        ):
            for images in Parallel(-1, prefer="threads", return_as="generator")(tasks):
                file.write(images.data)
                step(len(images))

    @cached_property
    def _images(self) -> ByteArray:
        return np.asarray(np.memmap(self.path, np.uint8, "r")).reshape(-1, *self.shape)

    def __getitem__(self, index: int) -> ByteArray:
        return self._images[self.places[index]]

    def __getstate__(self) -> dict[str, Any]:
        """Give workers the path and no pixels."""
        return {"path": self.path, "shape": self.shape, "places": self.places}
