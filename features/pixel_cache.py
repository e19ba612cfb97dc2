"""Cutouts decoded once into a file, for training to read in any order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray
from fusion.data.galaxy import Galaxy
from fusion.data.images import read_rgb
from fusion.data.progress import progress_bar

# No read-out resolves more than this, and it bounds the file at 0.8 MB a galaxy.
LONGEST_SIDE = 512


class PixelCache:
    """Images by position. It holds a path and no pixels, so loader workers can be given a copy."""

    def __init__(self, galaxies: Sequence[Galaxy], path: Path) -> None:
        self.path = path
        self.shapes: list[tuple[int, ...]] = []
        with path.open("wb") as stream, progress_bar("Decoding", len(galaxies)) as advance:
            for galaxy in galaxies:
                picture = Image.fromarray(read_rgb(galaxy))
                picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                stream.write(picture.tobytes())
                self.shapes.append((picture.height, picture.width, 3))
                advance(1)
        self.offsets = np.cumsum([0, *map(np.prod, self.shapes)])

    def __getitem__(self, index: int) -> ByteArray:
        start, end = self.offsets[index : index + 2]
        return np.fromfile(self.path, np.uint8, end - start, offset=start).reshape(self.shapes[index])
