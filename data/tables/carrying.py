"""A user's own columns, carried from their catalogue into a table of results."""

from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import IntArray
from fusion.data.errors import FusionError
from fusion.data.storage.stores import digest
from fusion.data.tables import columns

# Our columns of these names are read from the catalogue.
READ_FROM_CATALOGUE = ("id", "file", "label", "ra", "dec")
CLASH_PREFIX = "catalogue_"
# Digits that would not survive as a float: those after a leading zero, and more than a float holds.
CODE = rf"[+-]?(?:0\d+|\d{{{columns.SPREADSHEET_DIGITS + 1},}})"


def carried(table: pd.DataFrame, catalogue: pd.DataFrame) -> pd.DataFrame:
    """Return a table of results with the catalogue's columns after its own, and their units in ``attrs["units"]``.

    The table has a column ``id``, by which the catalogue is indexed. A column with one of the table's names, in any
    case, gets the prefix ``catalogue_``, unless the table's column was read from it.
    """
    ours, rows = {name.lower() for name in table}, catalogue.index.get_indexer(table["id"])
    taken, theirs, units = ours | {str(name).lower() for name in catalogue}, {}, {}
    for column in catalogue:
        if (role := (name := str(column)).lower()) in ours:
            if role in READ_FROM_CATALOGUE and columns.find_column(catalogue, [role]) == column:
                continue
            while name.lower() in taken:
                name = CLASH_PREFIX + name
            taken.add(name.lower())
        theirs[name] = typed(catalogue, column).iloc[rows].set_axis(table.index)
        if unit := catalogue.attrs.get("units", {}).get(column):
            units[name] = unit
    joined = pd.concat([table, pd.DataFrame(theirs, table.index)], axis=1)
    joined.attrs = {**table.attrs, "units": units}
    return joined


def typed(catalogue: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as whole numbers, floats, booleans or text, whichever keeps every value as it was given."""
    cells = catalogue[column]
    cells.attrs = {}
    if "separator" in catalogue.attrs:
        cells = _parsed(catalogue, column)
    elif not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(object).convert_dtypes()
    kind, whole = cells.dtype.kind, cells.notna().all()
    if kind == "f":
        return cells.astype(np.float32 if cells.dtype.itemsize <= 4 else float)
    if kind in "iu" and not (cells >= 2**63).any():
        return cells.astype(np.int64 if whole else "Int64")
    if kind == "b":
        # FITS has no blank that astropy's booleans keep.
        return cells.astype(bool if whole else "Int64")
    return cells.astype(object).map(_text, na_action="ignore").fillna("").astype(str)


def _text(cell: Any) -> str:
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)


def _parsed(catalogue: pd.DataFrame, column: str) -> pd.Series:
    """Read a column of a text file, in which every cell is text."""
    cells = catalogue[column].astype("string")
    given = cells.mask(cells.str.lower().isin(columns.MISSING_WORDS))
    if not len(filled := given.dropna()):
        return cells
    if filled.str.lower().isin(["true", "false"]).all():
        return given.str.lower() == "true"
    if filled.str.fullmatch(r"-?(?:0|[1-9][0-9]*)").all():
        try:
            return given.astype("int64[pyarrow]").astype("Int64")
        except ValueError:
            return cells
    if filled.str.fullmatch(CODE).any() or columns.plain(column) in map(columns.plain, columns.ALL_ID_NAMES):
        return cells
    try:
        values = pd.Series(columns.numbers(catalogue, column), cells.index)
    except FusionError:
        return cells
    # Sentinels and infinities are the user's own values.
    return values.fillna(pd.to_numeric(given.where(values.isna()), errors="coerce").astype(float))


def joined_catalogues(own: pd.DataFrame, given: pd.DataFrame, rows: IntArray) -> pd.DataFrame:
    """Return the ``rows`` of a ``given`` catalogue, blank for −1, and any other columns of a source's own."""
    theirs = pd.DataFrame({name: typed(given, name) for name in given}).reset_index(drop=True)
    # A blank would turn whole numbers into floats, which round long ids.
    exact = dict.fromkeys(theirs.select_dtypes("integer"), "Int64")
    theirs = theirs.astype(exact).reindex(rows).set_axis(own.index)
    ours = [name for name in own if name not in given]
    joined = pd.concat([theirs, pd.DataFrame({name: typed(own, name) for name in ours}, own.index)], axis=1)
    units = {name: unit for name, unit in own.attrs.get("units", {}).items() if name in ours}
    joined.attrs = {**given.attrs, "units": units | given.attrs.get("units", {})}
    joined.attrs.pop("separator", None)
    return joined


def content_digest(catalogue: pd.DataFrame) -> str:
    """Return a hash of a catalogue's names, units and cells, whatever the order of its rows."""
    cells = pd.util.hash_pandas_object(catalogue.astype(str))
    return digest(list(catalogue), catalogue.attrs.get("units"), int(cells.to_numpy().sum()))
