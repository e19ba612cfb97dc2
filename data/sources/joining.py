"""Give a source's images the ids, labels, positions and redshifts of a separate catalogue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import IntArray
from fusion.data.compute.progress import note
from fusion.data.errors import FusionError, examples
from fusion.data.images.container import image_stem
from fusion.data.images.galaxy import COMPANIONS
from fusion.data.sources.binding import Columns, open_with
from fusion.data.sources.source import ROLES, InMemory, Source, in_memory, open_source
from fusion.data.storage.workdir import Workdir
from fusion.data.tables import columns
from fusion.data.tables.carrying import joined_catalogues
from fusion.data.tables.labels import class_order
from fusion.data.tables.reading import as_frame, read_table


def open_described(
    folder: Workdir,
    galaxies: str | Path | Source | InMemory,
    catalogue: str | Path | pd.DataFrame | None = None,
    named: Columns = None,
) -> Source:
    """Open galaxies on disk or in memory, with what a catalogue says of them.

    Rows are matched by file name, or by id if the catalogue names no files. Row order counts only where nothing else
    can: for arrays, and for a list of files of which the catalogue names none.
    """
    on_disk = isinstance(galaxies, str | Path | Source)
    if named and catalogue is None and hasattr(galaxies, "columns"):
        galaxies = columns.with_names(as_frame(galaxies), named, ROLES)
    if catalogue is None:
        return open_with(folder, galaxies, named) if isinstance(galaxies, str | Path | Source) else in_memory(galaxies)
    table = read_table(catalogue) if isinstance(catalogue, str | Path) else as_frame(catalogue)
    table = columns.with_names(table, named, ROLES)
    listed = not (on_disk or hasattr(galaxies, "columns"))
    if listed and not isinstance(galaxies, np.ndarray):
        galaxies = list(galaxies)  # type: ignore[arg-type]
    keyed = any(columns.find_column(table, names) for names in (columns.FILE_NAMES, columns.ALL_ID_NAMES))
    if listed and not (keyed and all(isinstance(each, str | Path) for each in galaxies)):  # type: ignore[union-attr]
        return in_memory(galaxies, table)
    source = open_described(folder, galaxies)
    if not keyed:
        raise FusionError(
            f"{source.path}: the catalogue has no 'file' or 'id' column, so its rows cannot be matched to these "
            "images. Add one."
        )
    given = open_source(catalogue, named) if isinstance(catalogue, str | Path) else in_memory(table)
    rows = _matching_rows(source, given)
    lacking = source.table.index[rows < 0]
    if listed and not given.cutouts and len(lacking) == len(rows):
        return in_memory(galaxies, table)
    if len(lacking) == len(rows) or (listed and len(lacking)):
        raise FusionError(
            f"{source.path}: the catalogue has no row of its own for {examples(lacking)}. Its 'file' column must name "
            "the images, or if it has none, its ids must be their names without the extension."
        )
    if len(lacking):
        note(f"The catalogue has no row of its own for {len(lacking):,} of the images: {examples(lacking)}.")
    return _joined(source, given, rows)


def _stem(path: Path) -> str:
    return image_stem(path.name) or path.name


def _matching_rows(source: Source, given: Source) -> IntArray:
    """Return the catalogue's row for each galaxy, or -1 if it has none or several."""

    def keys(of: Source, key: Callable[[Path], str]) -> list[str]:
        return [key(galaxy.path) if galaxy.path else "" for galaxy in of.cutouts]

    ids = given.table.index.tolist()
    if not (given.cutouts and source.cutouts) or source.cutouts[0].container.place:
        ways = [_places(source.table.index.tolist(), ids), _places(keys(source, _stem), ids)]
    else:
        forms = (lambda path: str(path.resolve()), lambda path: str(path.parts[-2:]), lambda path: path.name, _stem)
        ways = [_places(keys(source, form), keys(given, form)) for form in forms]
        # If the catalogue's paths lead to these very files, a namesake in another folder is another galaxy.
        if (ways[0] >= 0).any():
            return ways[0]
    return max(ways, key=lambda rows: (rows >= 0).sum())


def _places(ours: Sequence[str], theirs: Sequence[str]) -> IntArray:
    """Match the keys that stand once on each side."""
    rows = pd.Series(np.arange(len(theirs)), theirs)
    rows = rows[~rows.index.duplicated(keep=False) & (rows.index != "")]
    return np.where(pd.Index(ours).duplicated(keep=False), -1, rows.reindex(ours, fill_value=-1))


def _joined(source: Source, given: Source, rows: IntArray) -> Source:
    """Return the source with the catalogue's values wherever that has one."""
    theirs = given.table.reset_index().reindex(rows).reset_index(drop=True)
    table = theirs.mask(theirs == "").fillna(source.table.reset_index()).set_index("id")
    if len(repeated := table.index[table.index.duplicated()]):
        raise FusionError(
            f"{source.path}: the catalogue gives the ids {examples(repeated)} to some images, and they are the names "
            "of others that it lacks. Give every image a row."
        )
    cutouts, known = [], table[["ra", "dec", "pxscale"]]
    for galaxy, row, (name, ra, dec, scale) in zip(source.cutouts, rows, known.itertuples(), strict=False):
        other = given.cutouts[row] if given.cutouts and row >= 0 else galaxy
        companions = {role: getattr(other, role) or getattr(galaxy, role) for role in COMPANIONS}
        size = np.fmax(other.size_arcsec, galaxy.size_arcsec)
        cutouts.append(replace(galaxy, id=name, ra=ra, dec=dec, size_arcsec=size, pxscale=scale, **companions))
    classes, simulated = class_order(table["label"], ()), source.simulated or given.simulated
    catalogue = joined_catalogues(source.catalogue, given.catalogue, rows).set_axis(list(table.index))
    return replace(
        source, table=table, classes=classes, cutouts=tuple(cutouts), simulated=simulated, catalogue=catalogue
    )
