"""Images that are the rows of one file, read a slab of rows at a time so that memory does not grow with the file."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.errors import GalaxyError
from fusion.data.images.arrays import channels_last, from_array
from fusion.data.images.container import Container, Request, array_key
from fusion.data.images.cutout import Cutout
from fusion.data.limits import UNPACKING_ERRORS
from fusion.data.storage.receipts import file_state
from fusion.data.storage.stores import digest

MAX_SLAB_BYTES = 2**28
FEWEST_SLAB_ROWS = 16
# A file changed again this soon may keep the same dates, on a file system with a coarse clock.
SECONDS_TO_SETTLE = 3.0
_slab_lock = threading.Lock()


@dataclass(frozen=True)
class Stack(ABC):
    """The images under one ``name`` in a file, unpacked ``slab_rows`` at a time. With ``bands`` they are flux."""

    path: Path
    name: str
    slab_rows: int
    bands: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def load(self, rows: range) -> Any:
        """Return what is stored for the rows of one slab, to be indexed from 0."""

    def slab(self, row: int) -> range:
        """Return the rows that are unpacked with one. The last slab may reach past the end."""
        start = row // self.slab_rows * self.slab_rows
        return range(start, start + self.slab_rows)

    def cutout(self, stored: Any, where: str) -> Cutout:
        """Decode one row."""
        if not self.bands:
            return from_array(np.array(stored), where)
        return Cutout(np.atleast_3d(channels_last(stored)).astype(np.float64), True, self.bands, where=where)

    def key(self, stored: Any) -> str:
        """Hash one row."""
        key = array_key(channels_last(stored))
        return digest(key, self.bands) if self.bands else key

    def lies_elsewhere(self) -> bool:
        """Tell whether the pixels could change while the file does not."""
        return False


def slab_rows(row_bytes: int, chunk_rows: int = 1) -> int:
    """Return how many rows to unpack at once, for a file that packs ``chunk_rows`` together."""
    rows, most = chunk_rows * math.ceil(FEWEST_SLAB_ROWS / chunk_rows), max(1, MAX_SLAB_BYTES // max(1, row_bytes))
    # Chunks that span more rows than a slab may hold are unpacked once for each of a few equal slabs.
    return math.ceil(rows / math.ceil(rows / most))


@dataclass(frozen=True)
class Row(Container):
    """One ``row`` of a ``stack``, which follows ``earlier`` images of the same file's other stacks."""

    path: Path
    stack: Stack
    row: int
    earlier: int = 0

    def stored(self) -> Any:
        """Return the row as the file holds it. Rows read in order cost one unpacking of each slab."""
        rows = self.stack.slab(self.row)
        try:
            with _slab_lock:
                return _slab(self.stack, file_state(self.path), rows)[self.row - rows.start]
        except (OSError, ValueError, LookupError, *UNPACKING_ERRORS) as error:
            raise GalaxyError(f"{self.path}: row {self.row} cannot be read: {error}") from error

    def read(self, request: Request) -> Cutout:
        """Decode the row."""
        return self.stack.cutout(self.stored(), f"{self.path}, row {self.row}")

    def key(self) -> str:
        """Hash the row."""
        return self.stack.key(self.stored())

    @property
    def place(self) -> tuple[float, ...]:
        """The row among all of the file's."""
        return (self.earlier + self.row,)

    @property
    def group(self) -> Hashable:
        """The slab that holds the row."""
        return self.path, self.stack.name, self.stack.slab(self.row).start

    def settled_state(self) -> object:
        """Return values that any change to the images would alter, or None if the file's own cannot be relied on."""
        try:
            state = file_state(self.path)
            unsure = time.time() - state[0] / 1e9 < SECONDS_TO_SETTLE or self.stack.lies_elsewhere()
        except OSError:
            return None
        return None if unsure else (*state, self.stack.name, self.stack.bands)


# Two slabs, because workers straddle the boundary between them. ``state`` keeps a changed file out of the cache.
@lru_cache(maxsize=2)
def _slab(stack: Stack, state: tuple[int, ...], rows: range) -> Any:
    return stack.load(rows)
