"""A SOURCE: the galaxies of a catalogue, a folder of images or one file that holds both."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError, GalaxyError, examples
from fusion.data.images.arrays import Array
from fusion.data.images.container import Listing, image_stem, open_listing
from fusion.data.images.fits import holds_table
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mosaics import is_fits
from fusion.data.sources.folders import list_folder
from fusion.data.sources.pixels import COMPANIONS, companion_files, cutout_sizes, image_files, row_images, sharing
from fusion.data.storage.stores import digest
from fusion.data.tables import columns
from fusion.data.tables.columns import FILE_NAMES
from fusion.data.tables.labels import class_order, label_column, read_labels
from fusion.data.tables.reading import as_frame, read_table

ROLES = ("id", "file", "label", "ra", "dec", "redshift", "pxscale", "size", *COMPANIONS)
SUMMARY = r"(?i)(?:(?:grand |sub-?)?totals?|sum|count|mean|average|median)\b.*"
type InMemory = pd.DataFrame | NDArray[Any] | Sequence[NDArray[Any]] | Sequence[str | Path]


@dataclass(frozen=True)
class Source:
    """Galaxies and what is known about them. No pixels are read until they are asked for.

    ``table`` has a row a galaxy, indexed by id: ``label`` ("" if unlabelled), ``ra``, ``dec``, ``redshift``
    and ``pxscale`` (NaN if unknown). ``classes`` lists the labels in the order that models use, and
    ``column_names`` the columns that the user named. ``catalogue`` has every column as it was read, by id.

    After `with_labels`, ``given`` has the labels from the work folder, and ``picked`` the ids of those that were chosen
    for their looks, which may train a model but neither score nor calibrate it.
    """

    path: Path
    table: pd.DataFrame
    classes: tuple[str, ...]
    cutouts: tuple[Galaxy, ...]
    simulated: bool = False
    column_names: Mapping[str, str] = field(default_factory=dict)
    catalogue: pd.DataFrame = field(default_factory=pd.DataFrame)
    given: Mapping[str, Sequence[str]] = field(default_factory=dict)
    picked: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return str(self.path)

    def galaxies(self) -> tuple[Galaxy, ...]:
        """Return the galaxies, in the table's order, for a step that needs their images.

        Different galaxies may share a FITS image, which each is cut out of, but not a picture.
        """
        if not self.cutouts:
            raise FusionError(
                f"{self.path}: no column names the image files. Add one called 'file', or one for each band "
                "such as 'file_r', or pick one with --column file=NAME."
            )
        own = [galaxy.image if isinstance(galaxy.image, Path) else None for galaxy in self.cutouts]
        if len(rows := np.flatnonzero(sharing(own, self.table["ra"].to_numpy(), self.table["dec"].to_numpy()))):
            names = [self.cutouts[row].id for row in rows if own[row] == own[rows[0]]]
            raise FusionError(
                f"{self.path}: galaxies {examples(names)} are at different positions but share the image "
                f"{own[rows[0]]}, so all would get one result. Give a FITS image with a WCS, or cut out an image for "
                "each galaxy."
            )
        return self.cutouts

    def file_names(self) -> list[str]:
        """Return each galaxy's image file, relative to the source if it lies beside or within it; "" if it has none."""
        folder = f"{self.path if self.path.is_dir() else self.path.parent}{os.sep}"
        names = [str(galaxy.path or "").removeprefix(folder) for galaxy in self.cutouts]
        return names or [""] * len(self.table)

    def image_keys(self) -> dict[str, str]:
        """Return by id a hash of each image that is named, or "" if it cannot be read."""
        return {galaxy.id: _key_or_nothing(galaxy) for galaxy in self.cutouts}

    @cached_property
    def image_digest(self) -> str:
        """A hash of which image each id has. A store made from images records it, to be recognised when stale."""
        return digest(sorted(self.image_keys().items()))

    def companion_digest(self) -> str:
        """Return a hash of which weight maps, masks, segmaps and PSFs each id has."""
        return digest(sorted((each.id, _key_or_nothing(each, "whole_key")) for each in self.cutouts if each.companions))

    def table_digest(self, *names: str) -> str:
        """Return a hash of the ids and the named columns, whatever the order of the rows."""
        picked = sorted(self.picked) if "label" in names else []
        return digest(self.table[list(names)].sort_index().reset_index().to_numpy().tolist(), *picked)


def _key_or_nothing(galaxy: Galaxy, key: str = "image_key") -> str:
    try:
        return str(getattr(galaxy, key))
    except GalaxyError:
        return ""


def open_source(source: str | Path | Source, column_names: Mapping[str, str] | None = None) -> Source:
    """Open a set of galaxies, without reading their pixels yet.

    Parameters
    ----------
    source
        A catalogue that names image files, a folder of images with a subfolder for each class, one image, or a file
        that holds many images.
    column_names
        By role, the columns that do not have a usual name, as in ``{"redshift": "z"}``. "" says that there is none.

    Returns
    -------
    The ids, labels and positions, which any function takes in the place of a path.
    """
    column_names = dict(column_names or {})
    if isinstance(source, Source):
        return open_source(source.path, column_names) if column_names else source
    if not Path(source).exists():
        raise FusionError(f"{source}: no such file or folder.")
    # Links are kept: a catalogue's relative paths start from where the user sees it.
    path = Path(os.path.abspath(source))  # noqa: PTH100
    folder, listing = path.parent, None
    if listing := open_listing(path, list(column_names.values())):
        table = listing.table
    elif path.is_dir():
        table, folder = list_folder(path), path
    elif image_stem(path.name) and not (is_fits(path) and holds_table(path)):
        table = pd.DataFrame({"file": [path.name]})
    else:
        table = read_table(source)
    opened = source_from_table(columns.with_names(table, column_names, ROLES), path, listing or folder)
    return replace(opened, column_names=column_names)


def in_memory(galaxies: InMemory, catalogue: pd.DataFrame | None = None) -> Source:
    """Make a source of a table with a ``file`` column, or of images or their files with a row each in ``catalogue``.

    An image is (height, width, 3) display colours or (height, width) flux. Without ids, images are numbered from 0.
    """
    # No later source can have this path, so its ids are never taken for those of a recorded one.
    path = Path("<memory>")
    if hasattr(galaxies, "columns"):
        return source_from_table(as_frame(galaxies), path, Path.cwd())
    single = isinstance(galaxies, np.ndarray) and (
        galaxies.ndim == 2 or (galaxies.ndim == 3 and galaxies.shape[-1] == 3)
    )
    images: list[Any] = [galaxies] if single else list(galaxies)
    table = pd.DataFrame(index=range(len(images))) if catalogue is None else as_frame(catalogue)
    if not images or len(table) != len(images):
        raise FusionError(
            f"there are {len(images)} images and {len(table)} catalogue rows; give one row for each image."
        )
    if all(isinstance(image, str | Path) for image in images):
        return source_from_table(table.assign(file=list(map(str, images))), path, Path.cwd())
    if columns.find_column(table, columns.ID_NAMES) is None:
        table["id"] = range(len(table))
    names = _ids(table, [None] * len(table), numbered=True)
    arrays = [Array(np.asarray(image), f"image {name}") for name, image in zip(names, images, strict=True)]
    return source_from_table(table, path, Listing(table, arrays))


def source_from_table(table: pd.DataFrame, path: Path, images: Path | Listing) -> Source:
    """Build a source whose ``images`` are listed, or else are the files that the table names, relative to a folder."""
    folder, order = (images, ()) if isinstance(images, Path) else (None, images.classes)
    files, (ra, dec) = image_files(table, folder), columns.positions(table)
    first = [next(filter(None, row), None) for row in zip(*files.values(), strict=True)] or [None] * len(table)
    ids = _ids(table, first, numbered=folder is None, positions=(ra, dec))
    labels = read_labels(table, label_column(table))
    known = pd.DataFrame(
        {
            "label": labels.to_numpy(),
            "ra": ra,
            "dec": dec,
            "redshift": columns.redshifts(table),
            "pxscale": columns.pixel_scales(table),
        },
        index=pd.Index(ids, name="id"),
    )
    cutouts: tuple[Galaxy, ...] = ()
    if isinstance(images, Listing) or files:
        pixels = images.containers if isinstance(images, Listing) else row_images(files, ra, dec)
        companions = (companion_files(table, role, folder) for role in COMPANIONS)
        numbers = cutout_sizes(table) if files else np.full(len(table), np.nan), known["pxscale"].to_numpy()
        cutouts = tuple(map(Galaxy, ids, pixels, ra, dec, *companions, *numbers, strict=True))
    flag = columns.find_column(table, ["simulated"])
    simulated = flag is not None and columns.texts(table, flag).str.lower().isin(["true", "1", "yes"]).any()
    return Source(path, known, class_order(labels, order), cutouts, bool(simulated), catalogue=table.set_axis(ids))


def _ids(
    table: pd.DataFrame, files: list[Path | None], numbered: bool, positions: Sequence[FloatArray] = ()
) -> list[str]:
    where = columns.origin(table)
    column = columns.find_column(table, columns.ID_NAMES)
    if numbered and not columns.find_column(table, columns.ALL_ID_NAMES):
        return list(map(str, range(len(table))))
    if column is None and any(files):
        stems = [image_stem(file.name) or file.name if file else "" for file in files]
        counts = Counter(stems)
        named = columns.find_column(table, FILE_NAMES)
        names = columns.texts(table, named) if named else [str(file or "") for file in files]
        ids = pd.Series([stem if counts[stem] == 1 else name for stem, name in zip(stems, names, strict=True)])
        # Galaxies in one field are named by their positions.
        for row in np.flatnonzero(sharing(files, *positions) & np.isfinite(positions[0])):
            ids[row] = f"{positions[0][row]:.6f}{positions[1][row]:+.6f}"
    else:
        ids = columns.identifiers(table, column := columns.id_column(table))
    for name in dict.fromkeys([table.columns[0], column or table.columns[0]]):
        for row in np.flatnonzero(columns.texts(table, name).str.fullmatch(SUMMARY)):
            if not ((file := files[row]) and image_stem(file.name)) and not numbered:
                raise columns.bad_cell(table, name, table.index == row, "sums up the table. Remove the row.")
    if (ids == "").any():
        raise FusionError(f"{where}: row {int((ids == '').argmax()) + 1} has no id. Give it one, or remove the row.")
    if ids.duplicated().any():
        repeated = ids[ids.duplicated()].unique()
        first, second = np.flatnonzero(ids == repeated[0])[:2] + 1
        raise FusionError(
            f"{where}: ids must be unique, but {examples(repeated)} repeat (first in rows {first} and {second}). "
            f"Give each galaxy one row in column {column or 'file'!r}{columns.or_option(table, 'id')}."
        )
    return list(ids)
