"""HDF5 files of images with their columns, as Galaxy10's and the Multimodal Universe's are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.errors import FusionError
from fusion.data.images import multimodal
from fusion.data.images.container import Listing
from fusion.data.images.cutout import Cutout
from fusion.data.images.rows import Row, Stack, slab_rows
from fusion.data.images.stack_layout import list_arrays
from fusion.data.limits import check_hdf5
from fusion.data.tables.labels import PARTS, SPELLINGS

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
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


@dataclass(frozen=True)
class Hdf5Stack(Stack):
    """A dataset of images."""

    def load(self, rows: range) -> Any:
        """Read the rows."""
        import h5py

        with h5py.File(self.path, "r") as file:
            return file[self.name][rows.start : rows.stop]

    def lies_elsewhere(self) -> bool:
        """Tell whether the dataset is a link to other files."""
        import h5py

        with h5py.File(self.path, "r") as file:
            images = file[self.name]
            return bool(images.is_virtual or images.external or images.file != file)


@dataclass(frozen=True)
class MultimodalStack(Hdf5Stack):
    """Flux with the datasets of its bands, inverse variances and masks."""

    def load(self, rows: range) -> Any:
        """Read the rows, each as the fields that `multimodal.cutout` takes."""
        import h5py

        with h5py.File(self.path, "r") as file:
            keys = {"flux": self.name} | {field: f"image_{field}" for field in multimodal.FIELDS}
            slabs = {field: file[key][rows.start : rows.stop] for field, key in keys.items() if key in file}
        return [dict(zip(slabs, row, strict=True)) for row in zip(*slabs.values(), strict=True)]

    def cutout(self, stored: Any, where: str) -> Cutout:
        """Decode one row."""
        return multimodal.cutout(stored, where)

    def key(self, stored: Any) -> str:
        """Hash one row."""
        return multimodal.key(stored)


class Hdf5Row(Row):
    """Opens HDF5 files."""

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open a file with an HDF5 extension."""
        if path.suffix.lower() not in HDF5_SUFFIXES or path.is_dir():
            return None
        import h5py

        try:
            with h5py.File(path, "r") as file:
                return _list(path, file, list(named))
        except (OSError, UnicodeDecodeError) as error:
            raise FusionError(f"{path}: cannot be read as HDF5: {error}") from error


def _list(path: Path, file: Any, named: list[str]) -> Listing:
    import h5py

    sets = [key for key in file if key.lower() in (*PARTS, *SPELLINGS) and isinstance(file.get(key), h5py.Group)]
    for group in (file, *map(file.get, sets)):
        check_hdf5(group)
    # A name may be the path of a dataset inside a group.
    keys = [*file, *(f"{group}/{key}" for group in sets for key in file[group]), *filter(None, named)]
    # A group has no values, and is refused if a role needs it.
    arrays = {key: each if getattr(each, "shape", None) else np.empty(()) for key in keys if (each := file.get(key))}
    notes = dict(file.attrs)
    if {key.lower() for key in arrays} >= GALAXY10_KEYS:
        notes.setdefault("class_names", GALAXY10_CLASSES)
    listing = list_arrays(path, arrays, named, partial(_stack, path, file), notes)
    table = listing.table.assign(simulated=True) if notes.get("simulated") else listing.table
    if "image_band" in file:
        table = multimodal.describe(table, file.get("image_scale"))
    return replace(listing, table=table)


def _stack(path: Path, file: Any, name: str) -> Stack:
    images = file[name]
    row_bytes, chunk_rows = math.prod(images.shape[1:]) * images.dtype.itemsize, (images.chunks or (1,))[0]
    if name in ("image_array", "image_flux") and "image_band" in file:
        return MultimodalStack(path, name, slab_rows(3 * row_bytes, chunk_rows))
    return Hdf5Stack(path, name, slab_rows(row_bytes, chunk_rows))
