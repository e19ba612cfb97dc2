"""Galaxy10-style HDF5 files: the catalogue whole, the images a slab at a time."""

import math
import threading
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.arrays import from_array
from fusion.data.images.container import Container, Listing, Request, array_key
from fusion.data.images.cutout import Cutout
from fusion.data.limits import check_hdf5, check_size
from fusion.data.tables import columns
from fusion.data.tables.labels import LABEL_NAMES

GALAXY10_CLASSES = (
    "Disturbed",
    "Merging",
    "Round Smooth",
    "In-between Round Smooth",
    "Cigar Shaped Smooth",
    "Barred Spiral",
    "Unbarred Tight Spiral",
    "Unbarred Loose Spiral",
    "Edge-on without Bulge",
    "Edge-on with Bulge",
)
GALAXY10_KEYS = {"images", "ans", "ra", "dec", "redshift", "pxscale"}
MAX_SLAB_BYTES = 2**28
FEWEST_SLAB_ROWS = 16
# A file changed again this soon may keep the same dates, on a file system with a coarse clock.
SECONDS_TO_SETTLE = 3.0
_slab_lock = threading.Lock()


@dataclass(frozen=True)
class Hdf5Row(Container):
    """One row of the dataset ``images``."""

    path: Path
    row: int

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open a file with an HDF5 extension."""
        if path.suffix.lower() not in (".h5", ".hdf5", ".hdf"):
            return None
        table, classes = read_catalogue(path, named)
        return Listing(table, [cls(path, row) for row in range(len(table))], classes)

    def read(self, request: Request) -> Cutout:
        """Take the row as `from_array` does."""
        return from_array(read_row(self.path, self.row), self.path)

    def key(self) -> str:
        """Hash the row's pixels."""
        return array_key(read_row(self.path, self.row))

    @property
    def place(self) -> tuple[float, ...]:
        """The row."""
        return (self.row,)

    @property
    def group(self) -> Hashable:
        """The slab that holds the row."""
        return self.path, self.row // slab_rows(self.path)

    def settled_state(self) -> object:
        """Return the file's `settled_state`."""
        return settled_state(self.path)


def read_catalogue(path: Path, named: Iterable[str] = ()) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the usual and the ``named`` columns beside the images, and the classes that labels number, if known."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            check_hdf5(file)
            images = file.get("images")
            if not isinstance(images, h5py.Dataset) or images.ndim not in (3, 4):
                raise FusionError(f"{path}: needs a dataset 'images' shaped (galaxies, height, width, 3).")
            check_size(path, *images.shape[1:])
            keys = _column_keys(file, named)
            table = pd.DataFrame(index=range(len(images)))
            for key in keys:
                if (shape := getattr(file.get(key), "shape", "of a group")) != (len(images),):
                    raise FusionError(
                        f"{path}: {key!r} has shape {shape}, for {len(images)} images. "
                        "Store one value for each image, or rename it."
                    )
                kind = file[key].dtype
                reader = file[key].asstr("utf-8") if h5py.check_string_dtype(kind) else file[key]
                # Files converted from FITS are big-endian, which pandas does not take.
                table[key] = reader[:].astype(kind.newbyteorder("=")) if kind.kind in "iuf" else reader[:]
            default = GALAXY10_CLASSES if {key.lower() for key in ("images", *keys)} >= GALAXY10_KEYS else ()
            names = tuple(
                name.decode() if isinstance(name, bytes) else str(name)
                for name in file.attrs.get("class_names", default)
            )
            table["simulated"] = bool(file.attrs.get("simulated", False))
    except (OSError, UnicodeDecodeError) as error:
        raise FusionError(f"{path}: cannot be read as HDF5: {error}") from error
    table.attrs["path"] = str(path)
    label = columns.find_column(table, LABEL_NAMES)
    codes = table[label] if label and table[label].dtype.kind in "iuf" else None
    # A negative number or NaN marks a galaxy without a class.
    if not names or codes is None or not (codes.isin(range(len(names))) | ~(codes >= 0)).all():
        return table, ()
    table[label] = codes.map(dict(enumerate(names))).fillna("")
    return table, names


def _column_keys(file: Any, named: Iterable[str]) -> list[str]:
    """Return the keys to read, matched as a table's column names are."""
    named = [name for name in named if name]
    # A name may be the path of a dataset inside a group.
    heading = pd.DataFrame(columns=sorted({*map(str, file), *(name for name in named if name in file)} - {"images"}))
    labels = [name for name in ("ans", "label") if columns.find_column(heading, [name])][:1] or LABEL_NAMES
    usual = (columns.ALL_ID_NAMES, columns.RA_NAMES, columns.DEC_NAMES, columns.REDSHIFT_NAMES, columns.PXSCALE_NAMES)
    found = [columns.find_column(heading, names) for names in (*usual, *([name] for name in (*labels, *named)))]
    return sorted({key for key in found if key})


def read_row(path: Path, row: int) -> NDArray[Any]:
    """Return one image. Rows read in order cost one decompression of each chunk."""
    try:
        state = _state(path)
        with _slab_lock:
            rows = _slab_rows(path, state)
            return _slab(path, state, row // rows * rows, rows)[row % rows].copy()
    except OSError as error:
        raise GalaxyError(f"{path}: row {row} cannot be read: {error}") from error


def slab_rows(path: Path) -> int:
    """Return how many rows `read_row` unpacks at once, or 1 if the file cannot be read."""
    try:
        return _slab_rows(path, _state(path))
    except OSError:
        return 1


def settled_state(path: Path) -> tuple[int, ...] | None:
    """Return numbers that any change to the images would alter, or None if the file's own cannot be relied on."""
    import h5py

    try:
        state = _state(path)
        with h5py.File(path, "r") as file:
            images = file["images"]
            elsewhere = images.is_virtual or images.external or images.file != file
    except OSError:
        return None
    return None if elsewhere or time.time() - state[0] / 1e9 < SECONDS_TO_SETTLE else state


def _state(path: Path) -> tuple[int, ...]:
    # Unlike the date of modification, the first cannot be set back.
    status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


@lru_cache(maxsize=4)
def _slab_rows(path: Path, state: tuple[int, ...]) -> int:
    import h5py

    with h5py.File(path, "r") as file:
        images = file["images"]
        row_bytes = math.prod(images.shape[1:]) * images.dtype.itemsize
        chunk = images.chunks[0] if images.chunks else 1
    rows, most = chunk * math.ceil(FEWEST_SLAB_ROWS / chunk), max(1, MAX_SLAB_BYTES // row_bytes)
    # Chunks that span more rows than a slab may hold are unpacked once for each of a few equal slabs.
    return math.ceil(rows / math.ceil(rows / most))


# Two slabs, because workers straddle the boundary between them. ``state`` keeps a changed file out of the cache.
@lru_cache(maxsize=2)
def _slab(path: Path, state: tuple[int, ...], start: int, rows: int) -> NDArray[Any]:
    import h5py

    with h5py.File(path, "r") as file:
        return file["images"][start : start + rows]
