"""Find columns under their usual spellings, and read them as ids, text, numbers or positions."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError, examples

ID_NAMES = ("id", "galaxy_id", "objid", "object_id", "iauname", "asset_id", "source_id", "id_str", "name")
RA_NAMES = ("ra", "raj2000", "ra_deg", "ra_icrs", "right_ascension", "alpha_j2000")
DEC_NAMES = ("dec", "dej2000", "decj2000", "dec_deg", "de_icrs", "dec_icrs", "declination", "delta_j2000", "de")
# A column named z is a band as often as a redshift, so it is never taken for either.
REDSHIFT_NAMES = ("redshift", "z_spec", "spec_z", "zsp", "z_phot", "photo_z")
MISSING_WORDS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "--", "-", "...", "<na>")
SENTINELS = (-99.0, -999.0, -9999.0)


def origin(table: pd.DataFrame) -> str:
    """Name the table in a message."""
    return table.attrs.get("path", "the table")


def _plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", re.sub(r"\s*[(\[].*[)\]]\s*$", "", str(name).lower()))


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """Return the first of ``names`` that the table has, whatever its case, punctuation or trailing unit."""
    present = {_plain(column): column for column in reversed(table.columns)}
    return next((present[_plain(name)] for name in names if _plain(name) in present), None)


def require_column(table: pd.DataFrame, names: Iterable[str], purpose: str) -> str:
    """Return the first of ``names`` that the table has, or say which columns it does have."""
    names = list(names)
    column = find_column(table, names)
    if column is None:
        raise FusionError(
            f"{origin(table)}: no column for {purpose}. Name it {examples(names, 3)}; "
            f"the columns are {examples(table.columns, 12)}."
        )
    return column


def texts(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a column as text, with "" for blanks. Whole numbers lose the ``.0`` that a float column gave them."""
    values = table[column].astype("string").fillna("").str.strip().astype(str)
    return values.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def identifiers(table: pd.DataFrame, column: str) -> pd.Series:
    """Return a column of ids as exact text, refusing ids that have lost digits."""
    ids = texts(table, column)
    rounded = ids.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d+").to_numpy(bool)
    if rounded.any():
        row = int(rounded.argmax())
        raise FusionError(
            f"{origin(table)}: column {column!r} was rounded by a spreadsheet or stored as floats "
            f"(row {row + 1} has {ids.iloc[row]}), so ids cannot be matched.\nExport it again as text."
        )
    return ids


def numbers(table: pd.DataFrame, column: str) -> FloatArray:
    """Return a column as floats: NaN for blanks, infinities and sentinels, and an error for words."""
    cells = table[column]
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype("string").fillna("").str.strip().str.replace("−", "-")
        if table.attrs.get("separator", ",") != ",":
            cells = cells.str.replace(r"^([+-]?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", regex=True)
        cells = cells.mask(cells.str.lower().isin(MISSING_WORDS))
        wrong = (pd.to_numeric(cells, errors="coerce").isna() & cells.notna()).to_numpy(bool)
        if wrong.any():
            row = int(wrong.argmax())
            raise FusionError(
                f"{origin(table)}: column {column!r}, row {row + 1}: {cells.iloc[row]!r} is not a number. "
                "Write it with a decimal point and no unit, or leave it empty."
            )
    values = cells.astype("Float64").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values) & ~np.isin(values, SENTINELS), values, np.nan)


def optional_numbers(table: pd.DataFrame, names: Iterable[str]) -> FloatArray:
    """Return the first of the named columns as floats, or all NaN if the table has none."""
    column = find_column(table, names)
    return np.full(len(table), np.nan) if column is None else numbers(table, column)


def positions(table: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Return RA and Dec in degrees, from decimal degrees or sexagesimal text. Both are NaN where either is unknown."""
    if find_column(table, RA_NAMES) is None and find_column(table, DEC_NAMES) is None:
        return np.full(len(table), np.nan), np.full(len(table), np.nan)
    ra = _angles(table, require_column(table, RA_NAMES, "right ascension"), "hourangle", 360)
    dec = _angles(table, require_column(table, DEC_NAMES, "declination"), "deg", 90)
    at_origin = (ra == 0) & (dec == 0)
    # Many rows at exactly (0, 0) are placeholders, which would otherwise be taken for one galaxy.
    known = np.isfinite(ra) & np.isfinite(dec) & ~(at_origin & (at_origin.sum() > 2))
    return np.where(known, ra % 360, np.nan), np.where(known, dec, np.nan)


def _angles(table: pd.DataFrame, column: str, sexagesimal_unit: str, limit: float) -> FloatArray:
    cells = table[column].astype("string").fillna("").str.strip().str.replace("−", "-")
    sexagesimal = cells.str.match(r"[+-]?\d+[:hd ]\s*\d").to_numpy(bool)
    if sexagesimal.any():
        from astropy.coordinates import Angle

        decimal = table[[column]].copy()
        decimal.loc[sexagesimal, column] = ""
        values = numbers(decimal, column)
        try:
            values[sexagesimal] = Angle(list(cells[sexagesimal]), unit=sexagesimal_unit).deg
        except ValueError as error:
            raise FusionError(f"{origin(table)}: column {column!r} holds a bad angle: {error}") from error
    else:
        values = numbers(table, column)
    outside = np.abs(values) > limit
    if outside.any():
        row = int(outside.argmax())
        raise FusionError(f"{origin(table)}: column {column!r}, row {row + 1}: {values[row]} is beyond ±{limit}°.")
    return values
