"""Splits on disk: a table of ids and parts, or arrays of row numbers."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.errors import FusionError, examples
from fusion.data.limits import UNPACKING_ERRORS, check_unpacked
from fusion.data.tables import columns
from fusion.data.tables.delimited import unescaped
from fusion.data.tables.labels import PARTS, SPELLINGS
from fusion.data.tables.reading import read_table
from fusion.data.tables.writing import write_table

# Words in the names of arrays that are saved beside row numbers.
NOT_ROWS = {"x", "y", "label", "labels", "images", "features"}
PART_COLUMNS = ("split", "part", "subset", "set", "partition")


def write_split(split: pd.Series, path: Path) -> None:
    """Write the columns ``id`` and ``split``."""
    write_table(pd.DataFrame({"id": split.index, "split": split.to_numpy()}), path)


def read_written_split(path: Path) -> pd.Series:
    """Read a CSV file that is as `write_split` left it. Its ids come back exactly, whatever they look like."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table["split"].set_axis(pd.Index(unescaped(table["id"]), name="id"))


def read_split(path: str | Path, ids: pd.Index | None = None, lone_part: str | None = None) -> pd.Series:
    """Read a split, in which an id may stand in several parts.

    Row numbers in ``.npy`` and ``.npz`` files become the ``ids`` of those rows, or without any, their own ids.
    A file that lists galaxies but names no parts is all ``lone_part``. With ``ids``, unknown ids are refused.
    """
    path = Path(path)
    if path.suffix.lower() in (".npy", ".npz"):
        pieces = [pd.Series(part, _ids_of(rows, ids, path)) for part, rows in _read_arrays(path, lone_part)]
        split = pd.concat(pieces)
    else:
        table = read_table(path)
        names = _listed_ids(table, ids)
        if lone_part and columns.find_column(table, PART_COLUMNS) is None:
            split = pd.Series(lone_part, names)
        else:
            parts = columns.texts(table, columns.require_column(table, PART_COLUMNS, "train, val or test"))
            if (parts == "").any():
                raise FusionError(f"{path}: row {(parts == '').argmax() + 1} has no part. Write train, val or test.")
            split = pd.Series(parts.str.lower().replace(SPELLINGS).to_numpy(), names)
    if not split.isin(PARTS).all():
        raise FusionError(f"{path}: parts must be train, val or test; got {examples(set(split) - set(PARTS))}.")
    if (split.index == "").any():
        raise FusionError(f"{path}: row {(split.index == '').argmax() + 1} has no id.")
    if ids is not None and len(unknown := split.index.difference(ids)):
        raise FusionError(f"{path}: {len(unknown):,} ids are not in the source: {examples(unknown)}.")
    split = split.rename("split").rename_axis("id")
    return split[~split.reset_index().duplicated().to_numpy()]


def _listed_ids(table: pd.DataFrame, ids: pd.Index | None) -> pd.Series:
    column = columns.id_column(table)
    if ids is not None:
        # An id that is a file's name may look like a float (150.0, 1.2e5), and must come back as it was written.
        known = dict(zip(ids.str.strip(), ids, strict=True)) | dict(zip(ids, ids, strict=True))
        if (names := table[column].map(known)).notna().all():
            return names.astype(str)
    return columns.identifiers(table, column, ids)


def _read_arrays(path: Path, lone_part: str | None) -> list[tuple[str, NDArray[np.generic]]]:
    try:
        check_unpacked(path)
        with path.open("rb") as stream:
            stored = np.load(stream, allow_pickle=False)
            arrays = {path.stem: stored} if isinstance(stored, np.ndarray) else dict(stored)
    except FileNotFoundError as error:
        raise FusionError(f"{path}: no such file.") from error
    except (OSError, ValueError, MemoryError, *UNPACKING_ERRORS) as error:
        raise FusionError(f"{path}: not plain NumPy arrays (pickles are never loaded): {error}") from error
    found: dict[str, NDArray[np.generic]] = {}
    for name, rows in arrays.items():
        words = {SPELLINGS.get(word, word) for word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))}
        named = [part for part in PARTS if part in words]
        if len(arrays) == 1 and len(named) != 1 and lone_part:
            named = [lone_part]
        elif (rows.size == 1 and not named) or words & NOT_ROWS:
            continue
        if len(named) != 1 or named[0] in found:
            raise FusionError(f"{path}: cannot tell which part {name!r} is. Name one array each train, val and test.")
        found[named[0]] = rows
    if not found:
        raise FusionError(f"{path}: no array of row numbers is named train, val or test.")
    return list(found.items())


def _ids_of(rows: NDArray[np.generic], ids: pd.Index | None, path: Path) -> pd.Index:
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iubUS"):
        raise FusionError(f"{path}: expected a flat array of row numbers; got {rows.dtype} shaped {rows.shape}.")
    if rows.dtype.kind in "US":
        return pd.Index(rows.astype(str))
    numbers = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows.astype(np.int64)
    if ids is None:
        return pd.Index(numbers.astype(str))
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < len(ids):
        raise FusionError(f"{path}: row numbers run from {numbers.min()} to {numbers.max()}, for {len(ids):,} rows.")
    return ids[numbers]
