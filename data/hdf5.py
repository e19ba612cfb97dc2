"""Galaxy10-style HDF5 files: the catalogue whole, the images a slab at a time."""

import math
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.limits import check_size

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
MAX_SLAB_BYTES = 2**29
_slab_lock = threading.Lock()


def read_catalogue(path: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the columns beside the images, and the names of the classes that ``ans`` numbers (if known)."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            images = file.get("images")
            if not isinstance(images, h5py.Dataset) or images.ndim not in (3, 4):
                raise FusionError(f"{path}: needs a dataset 'images' shaped (galaxies, height, width, 3).")
            check_size(path, *images.shape[1:])
            table = pd.DataFrame({"id": np.arange(len(images))})
            for key in sorted((GALAXY10_KEYS | {"id"}) & set(file) - {"images"}):
                if file[key].shape != (len(images),):
                    raise FusionError(f"{path}: {key!r} has shape {file[key].shape}, for {len(images)} images.")
                values = file[key].asstr()[:] if h5py.check_string_dtype(file[key].dtype) else file[key][:]
                table[key] = values
            default = GALAXY10_CLASSES if set(file) >= GALAXY10_KEYS else ()
            names = tuple(map(str, file.attrs.get("class_names", default)))
            table["simulated"] = bool(file.attrs.get("simulated", False))
    except OSError as error:
        raise FusionError(f"{path}: cannot be read as HDF5: {error}") from error
    if "ans" not in table or not table["ans"].isin(range(len(names))).all():
        names = ()
    if names:
        table["ans"] = np.array(names)[table["ans"].astype(int)]
    table.attrs["path"] = str(path)
    return table, names


def read_row(path: Path, row: int) -> NDArray[Any]:
    """Return one image. Rows read in order cost one decompression of each chunk."""
    try:
        status = path.stat()
        state = (status.st_ctime_ns, status.st_size)
        with _slab_lock:
            rows = _slab_rows(path, state)
            return _slab(path, state, row // rows * rows, rows)[row % rows].copy()
    except OSError as error:
        raise GalaxyError(f"{path}: row {row} cannot be read: {error}") from error


@lru_cache(maxsize=4)
def _slab_rows(path: Path, state: tuple[int, int]) -> int:
    import h5py

    with h5py.File(path, "r") as file:
        images = file["images"]
        row_bytes = math.prod(images.shape[1:]) * images.dtype.itemsize
        chunk = images.chunks[0] if images.chunks else 1
        return max(1, min(chunk * math.ceil(16 / chunk), MAX_SLAB_BYTES // row_bytes))


# Two slabs, because workers straddle the boundary between them. ``state`` keeps a changed file out of the cache.
@lru_cache(maxsize=2)
def _slab(path: Path, state: tuple[int, int], start: int, rows: int) -> NDArray[Any]:
    import h5py

    with h5py.File(path, "r") as file:
        return file["images"][start : start + rows]
