"""The labels of a work folder as a table."""

from pathlib import Path

import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.sources.binding import bound_source, require_free
from fusion.data.sources.label_store import LabelStore
from fusion.data.storage.layout import DEFAULT_WORKDIR
from fusion.data.storage.workdir import Workdir
from fusion.data.tables.writing import write_table


def label_table(store: LabelStore) -> pd.DataFrame:
    """Return a row for each label of a store, with the galaxy's position and file if the source has those."""
    labels, source = store.current(), store.source
    known = source.table[["ra", "dec"]].dropna(axis=1, how="all")
    if any(names := source.file_names()):
        known = known.assign(file=names)
    return labels.join(known).reset_index()


def export_labels(workdir: str | Path = DEFAULT_WORKDIR, *, out: str | Path | None = None) -> pd.DataFrame:
    """Return the labels that were given in `explore`. The page may be open meanwhile, and other commands running.

    Parameters
    ----------
    workdir
        The work folder.
    out
        A table to write too, in the format that its extension names.

    Returns
    -------
    A row for each labelled galaxy: its ``id`` and ``label``, how it was ``chosen`` ("random", "model" or "hand"), the
    time that it was ``labelled_at``, and any ``ra``, ``dec`` and ``file``. The source's own labels are left out.
    """
    folder = Workdir(Path(workdir))
    path = None if out is None else require_free(folder, out)
    table = label_table(LabelStore(folder.path, bound_source(folder)))
    if table.empty:
        raise FusionError(f"{folder.path} has no labels yet. Give some with `fusion explore`.")
    if path:
        write_table(table, path)
    return table
