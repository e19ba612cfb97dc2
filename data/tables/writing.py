"""Write a table as Parquet, CSV, ECSV, FITS or VOTable."""

import csv
import json
import re
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.stores import write_parquet
from fusion.data.tables.delimited import FORMULA
from fusion.data.tables.reading import ASTROPY_FORMATS, quote_marked

OUTPUT_SUFFIXES = (".parquet", ".csv", *ASTROPY_FORMATS)
# Of the columns that this package writes.
UNITS = {"ra": "deg", "dec": "deg", "rpetro_circ": "pix", "r50": "pix", "g_r": "mag", "u_r": "mag", "abs_mag_r": "mag"}
UNITS |= {"rpetro_circ_arcsec": "arcsec", "r50_arcsec": "arcsec"}
COMMENT_CHARACTERS = 72
# FITS numbers its columns with three digits, and names each on one card.
FITS_COLUMNS, FITS_NAME = 999, 68


def check_output(path: str | Path, keep: Iterable[Path] = ()) -> Path:
    """Refuse, before any work is done, an output whose extension names no format or that is a file to ``keep``."""
    path = Path(path)
    if path.exists() and any(path.samefile(other) for other in keep if other.exists()):
        raise FusionError(f"{path}: this is one of the inputs. Choose another name for the output.")
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise FusionError(f"{path}: cannot tell the format. End the name with one of {', '.join(OUTPUT_SUFFIXES)}.")
    return path


def write_table(table: pd.DataFrame, path: str | Path, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a table in the format its extension names. Outside Parquet, a list of names is joined with ``|``.

    The metadata's ``units`` has by column any that are not in `UNITS`.
    """
    path = check_output(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_parquet(table, path, metadata or {})
        return
    if ASTROPY_FORMATS.get(suffix) == "fits":
        _require_fits_can_hold(table, path)
    table = table.copy()
    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    for name in texts:
        table[name] = table[name].map(lambda cell: "|".join(cell) if isinstance(cell, list) else cell)
        table[name] = table[name].astype(object).fillna("").map(str).astype(object)
    with atomic_path(path) as partial:
        if suffix == ".csv":
            for name in texts:
                table[name] = table[name].str.replace(f"^(?={FORMULA})", "'", regex=True)
            header = [re.sub(f"^(?={FORMULA})", "'", name) for name in table]
            # Without quotes, a row that starts with # would be taken for a comment.
            marked = any(table[name].str.startswith("#").any() for name in table.columns[:1] if name in texts)
            quoting = csv.QUOTE_NONNUMERIC if marked else csv.QUOTE_MINIMAL
            table.to_csv(partial, index=False, header=header, quoting=quoting)
        else:
            _write_astropy(table, texts, partial, ASTROPY_FORMATS[suffix], metadata or {})


def in_ascii(text: str) -> str:
    """Escape what FITS cannot hold, so that it is recoverable."""
    return re.sub(r"[^ -~]", lambda found: found[0].encode("unicode_escape").decode(), text)


def _require_fits_can_hold(table: pd.DataFrame, path: Path) -> None:
    advice = "Write .parquet, .ecsv or .vot instead; nothing is computed twice."
    if len(table.columns) > FITS_COLUMNS:
        raise FusionError(f"{path}: FITS holds {FITS_COLUMNS} columns, and there are {len(table.columns):,}. {advice}")
    if long := [name for name in table if len(in_ascii(name).replace("'", "''")) > FITS_NAME]:
        raise FusionError(f"{path}: the name {long[0]!r} is longer than the {FITS_NAME} letters of FITS. {advice}")


def _write_astropy(
    table: pd.DataFrame, texts: list[str], path: Path, table_format: str, metadata: Mapping[str, Any]
) -> None:
    from astropy.io import fits
    from astropy.table import Column, MaskedColumn, Table
    from astropy.units import Unit
    from astropy.utils.exceptions import AstropyWarning

    spelled, metadata = in_ascii if table_format == "fits" else str, dict(metadata)
    units = {name: unit for name, unit in (UNITS | metadata.pop("units", {})).items() if name in table}

    def column(name: str) -> Column:
        cells, unit = table[name], Unit(units[name], parse_strict="silent") if name in units else None
        if name in texts:
            return Column(cells.map(spelled).to_numpy(str), unit=unit)
        if cells.dtype.kind == "i" and cells.hasnans:
            # FITS marks a blank by this value, and astropy's own, 999999, may be a real one.
            blank = np.iinfo(np.int64).min
            return MaskedColumn(
                cells.to_numpy(np.int64, na_value=blank), mask=cells.isna(), fill_value=blank, unit=unit
            )
        return Column(cells.to_numpy(), unit=unit)

    out = Table({spelled(name): column(name) for name in table})
    notes = [f"{key}: {json.dumps(value)}" for key, value in metadata.items()]
    if table_format == "fits":
        # Astropy would cut a long comment in the middle of a word.
        notes = [line for note in notes for line in textwrap.wrap(note, COMMENT_CHARACTERS, break_on_hyphens=False)]
    out.meta.update({"description": "; ".join(notes)} if table_format == "votable" else {"comments": notes})
    # Astropy warns about column names with spaces, which all three formats can store.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        if table_format != "fits":
            out.write(path, format=table_format)
        else:
            # Astropy drops or refuses a unit that FITS does not know, such as dex. It is kept as the user wrote it.
            odd = {spelled(name): spelled(units[name]) for name in units if not _is_fits_unit(out[spelled(name)].unit)}
            for name in odd:
                out[name].unit = None
            extension = fits.table_to_hdu(out, character_as_bytes=True)
            for name, unit in odd.items():
                extension.columns[out.colnames.index(name)].unit = unit[:FITS_NAME]
            extension.writeto(path)
    if table_format == "ascii.ecsv":
        path.write_text(quote_marked(path.read_text("utf-8"), r"#\S*"), "utf-8")


def _is_fits_unit(unit: Any) -> bool:
    try:
        return bool(unit.to_string("fits").isascii())
    except ValueError:
        return False
