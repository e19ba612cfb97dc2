"""A SOURCE: the galaxies of a catalogue, a folder of images or a Galaxy10-style HDF5 file."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data import columns, hdf5
from fusion.data.errors import FusionError, GalaxyError, examples
from fusion.data.fits import holds_table
from fusion.data.galaxy import Galaxy
from fusion.data.images import image_stem, is_fits
from fusion.data.split_files import SPELLINGS
from fusion.data.splits import PARTS
from fusion.data.stores import digest
from fusion.data.tables import read_table

FILE_NAMES = ("file", "filename", "file_loc", "file_path", "path", "image", "image_path")
LABEL_NAMES = ("label", "class", "class_name", "morphology", "ans")
COMPANIONS = {
    "weight": ("weight_file", "weight_map", "weight", "sigma_file", "sigma"),
    "mask": ("mask_file", "mask"),
    "segmap": ("segmap_file", "segmap", "segmentation"),
    "psf": ("psf_file", "psf"),
}
# "None" and "NA" can be class names, so only these mean that a galaxy has no label.
NO_LABEL = ("", "nan", "n/a", "#n/a", "null")


@dataclass(frozen=True)
class Source:
    """Galaxies and what is known about them. No pixels are read until they are asked for.

    ``table`` has a row a galaxy, indexed by id: ``label`` ("" if unlabelled), ``ra``, ``dec``, ``redshift``
    and ``pxscale`` (NaN if unknown). ``classes`` lists the labels in the order that models use.
    """

    path: Path
    table: pd.DataFrame
    classes: tuple[str, ...]
    cutouts: tuple[Galaxy, ...]
    simulated: bool = False
    column_names: Mapping[str, str] = field(default_factory=dict)

    def galaxies(self) -> tuple[Galaxy, ...]:
        """Return the galaxies, in the table's order, for a step that needs their images."""
        if not self.cutouts:
            raise FusionError(f"{self.path}: no column names the image files. Add one called 'file'.")
        return self.cutouts

    @cached_property
    def image_digest(self) -> str:
        """A hash of which image each id has. A store made from images records it, to be recognised when stale."""
        return digest(sorted((galaxy.id, _key_or_nothing(galaxy)) for galaxy in self.cutouts))

    def table_digest(self, *names: str) -> str:
        """Return a hash of the ids and the named columns, whatever the order of the rows."""
        return digest(self.table[list(names)].sort_index().reset_index().to_numpy().tolist())


def _key_or_nothing(galaxy: Galaxy) -> str:
    try:
        return galaxy.image_key
    except GalaxyError:
        return ""


def open_source(source: str | Path | Source, column_names: Mapping[str, str] | None = None) -> Source:
    """Open a catalogue, a folder (a subfolder a class, or unlabelled), one image or an HDF5 file."""
    if isinstance(source, Source):
        return source
    if not Path(source).exists():
        raise FusionError(f"{source}: no such file or folder.")
    # Links are kept: a catalogue's relative paths start from where the user sees it.
    path = Path(os.path.abspath(source))  # noqa: PTH100
    if path.is_dir():
        return source_from_table(_list_folder(path), path, path)
    if path.suffix.lower() in (".h5", ".hdf5", ".hdf"):
        table, names = hdf5.read_catalogue(path)
        return source_from_table(table, path, None, names)
    if image_stem(path.name) and not (is_fits(path) and holds_table(path)):
        return source_from_table(pd.DataFrame({"file": [path.name]}), path, path.parent)
    return source_from_table(read_table(source), path, path.parent)


def in_memory(
    galaxies: pd.DataFrame | NDArray[Any] | Sequence[NDArray[Any]], catalogue: pd.DataFrame | None = None
) -> Source:
    """Make a source of a catalogue with a ``file`` column, or of images with a row each in ``catalogue``.

    An image is (height, width, 3) display colours or (height, width) flux. Without ids, images are numbered from 0.
    """
    # No later source can have this path, so its ids are never taken for those of a recorded one.
    path = Path("<memory>")
    if isinstance(galaxies, pd.DataFrame):
        return source_from_table(galaxies.reset_index(drop=galaxies.index.name is None), path, Path.cwd())
    single = isinstance(galaxies, np.ndarray) and (
        galaxies.ndim == 2 or (galaxies.ndim == 3 and galaxies.shape[-1] == 3)
    )
    images = [np.asarray(image) for image in ([galaxies] if single else galaxies)]
    table = pd.DataFrame(index=range(len(images))) if catalogue is None else catalogue
    if not images or len(table) != len(images):
        raise FusionError(
            f"there are {len(images)} images and {len(table)} catalogue rows; give one row for each image."
        )
    table = table.reset_index(drop=table.index.name is None)
    if columns.find_column(table, columns.ID_NAMES) is None:
        table["id"] = range(len(table))
    source = source_from_table(table, path, None)
    cutouts = (
        replace(galaxy, path=None, row=None, array=image) for galaxy, image in zip(source.cutouts, images, strict=True)
    )
    return replace(source, cutouts=tuple(cutouts))


def source_from_table(table: pd.DataFrame, path: Path, folder: Path | None, order: Iterable[str] = ()) -> Source:
    """Build a source whose files are relative to ``folder``; with no folder, its images are the rows of ``path``."""
    file_column = columns.find_column(table, FILE_NAMES)
    files = _paths(table, file_column, folder)
    ids = _ids(table, files)
    label_column = columns.find_column(table, LABEL_NAMES)
    labels = columns.texts(table, label_column) if label_column else pd.Series("", index=table.index)
    labels = labels.mask(labels.str.lower().isin(NO_LABEL), "")
    ra, dec = columns.positions(table)
    known = pd.DataFrame(
        {
            "label": labels.to_numpy(),
            "ra": ra,
            "dec": dec,
            "redshift": columns.optional_numbers(table, columns.REDSHIFT_NAMES),
            "pxscale": columns.optional_numbers(table, ("pxscale", "pixscale", "pixel_scale")),
        },
        index=pd.Index(ids, name="id"),
    )
    cutouts: tuple[Galaxy, ...] = ()
    if folder is None:
        cutouts = tuple(Galaxy(name, path, row, ra[row], dec[row]) for row, name in enumerate(ids))
    elif file_column:
        weight, mask, segmap, psf = (_paths(table, _file_column(table, names), folder) for names in COMPANIONS.values())
        cutouts = tuple(
            Galaxy(name, files[n], None, ra[n], dec[n], weight[n], mask[n], segmap[n], psf[n])
            for n, name in enumerate(ids)
        )
    present = set(labels) - {""}
    classes = tuple(name for name in order if name in present) or _sorted_classes(present)
    flag = columns.find_column(table, ["simulated"])
    simulated = flag is not None and columns.texts(table, flag).str.lower().isin(["true", "1", "yes"]).any()
    return Source(path, known, classes, cutouts, bool(simulated))


def _sorted_classes(names: set[str]) -> tuple[str, ...]:
    numbered = all(name.removeprefix("-").isdecimal() for name in names)
    return tuple(sorted(sorted(names), key=int) if numbered else sorted(names))


def _file_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the first named column that holds file names: ``sigma`` or ``psf`` may just as well hold numbers."""
    found = (columns.find_column(table, [name]) for name in names)
    return next((name for name in found if name and columns.texts(table, name).map(image_stem).any()), None)


def _paths(table: pd.DataFrame, column: str | None, folder: Path | None) -> list[Path | None]:
    if column is None or folder is None:
        return [None] * len(table)
    return [folder / name.replace("\\", "/") if name else None for name in columns.texts(table, column)]


def _ids(table: pd.DataFrame, files: list[Path | None]) -> list[str]:
    where = columns.origin(table)
    column = columns.find_column(table, columns.ID_NAMES)
    if column is None and any(files):
        stems = [image_stem(file.name) or file.name if file else "" for file in files]
        counts = Counter(stems)
        names = columns.texts(table, columns.require_column(table, FILE_NAMES, "image files"))
        ids = pd.Series([stem if counts[stem] == 1 else name for stem, name in zip(stems, names, strict=True)])
    else:
        ids = columns.identifiers(table, column or columns.require_column(table, ("id", "file"), "ids or image files"))
    if (ids == "").any():
        raise FusionError(f"{where}: row {int((ids == '').argmax()) + 1} has no id. Give it one, or remove the row.")
    if ids.duplicated().any():
        raise FusionError(f"{where}: ids must be unique, but {examples(ids[ids.duplicated()].unique())} repeat.")
    return list(ids)


def _list_folder(folder: Path) -> pd.DataFrame:
    files: list[Path] = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        relative = Path(parent).relative_to(folder)
        files += [relative / name for name in names if image_stem(name) and not name.startswith(".")]
    if not files:
        raise FusionError(f"{folder}: no PNG, JPEG or FITS images here or in its subfolders.")
    files.sort()
    # A lone subfolder such as images/ is a place and not a class, and so are train/, val/ and test/.
    depth = 0
    while True:
        labels = [file.parts[depth] if len(file.parts) > depth + 1 else "" for file in files]
        found = set(labels) - {""}
        if not found or (len(found) > 1 and not {name.lower() for name in found} <= {*PARTS, *SPELLINGS}):
            break
        depth += 1
    table = pd.DataFrame({"file": [file.as_posix() for file in files], "label": labels})
    table.attrs["path"] = str(folder)
    return table
