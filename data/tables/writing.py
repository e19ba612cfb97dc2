"""Write a table as Parquet, CSV, ECSV, FITS or VOTable."""

import csv
import json
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.errors import FusionError
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.stores import write_parquet
from fusion.data.tables.delimited import FORMULA
from fusion.data.tables.reading import ASTROPY_FORMATS, quote_marked

OUTPUT_SUFFIXES = (".parquet", ".csv", *ASTROPY_FORMATS)
# Of the columns that this package writes.
UNITS = {"ra": "deg", "dec": "deg", "rpetro_circ": "pix", "r50": "pix", "g_r": "mag", "u_r": "mag", "abs_mag_r": "mag"}
COMMENT_CHARACTERS = 72


def check_output(path: str | Path, keep: Iterable[Path] = ()) -> Path:
    """Refuse, before any work is done, an output whose extension names no format or that is a file to ``keep``."""
    path = Path(path)
    if path.exists() and any(path.samefile(other) for other in keep if other.exists()):
        raise FusionError(f"{path}: this is one of the inputs. Choose another name for the output.")
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise FusionError(f"{path}: cannot tell the format. End the name with one of {', '.join(OUTPUT_SUFFIXES)}.")
    return path


def write_table(table: pd.DataFrame, path: str | Path, metadata: Mapping[str, Any] | None = None) -> None:
    """Write a table in the format its extension names. Outside Parquet, a list of names is joined with ``|``."""
    path = check_output(path)
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_parquet(table, path, metadata or {})
        return
    table = table.copy()
    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    for name in texts:
        table[name] = table[name].map(lambda cell: "|".join(cell) if isinstance(cell, list) else cell)
        table[name] = table[name].astype(object).fillna("").map(str).astype(object)
    with atomic_path(path) as partial:
        if suffix == ".csv":
            for name in texts:
                table[name] = table[name].str.replace(f"^(?={FORMULA})", "'", regex=True)
            # Without quotes, a row that starts with # would be taken for a comment.
            marked = any(table[name].str.startswith("#").any() for name in table.columns[:1] if name in texts)
            table.to_csv(partial, index=False, quoting=csv.QUOTE_NONNUMERIC if marked else csv.QUOTE_MINIMAL)
        else:
            _write_astropy(table, texts, partial, ASTROPY_FORMATS[suffix], metadata or {})


def _write_astropy(
    table: pd.DataFrame, texts: list[str], path: Path, table_format: str, metadata: Mapping[str, Any]
) -> None:
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    def spelled(text: str) -> str:
        # FITS holds ASCII only; an escape keeps other letters recoverable.
        return text.encode("ascii", "backslashreplace").decode() if table_format == "fits" else text

    out = Table(
        {
            spelled(name): table[name].map(spelled).to_numpy(str) if name in texts else table[name].to_numpy()
            for name in table
        }
    )
    for name in UNITS.keys() & set(out.colnames):
        out[name].unit = UNITS[name]
    notes = [f"{key}: {json.dumps(value)}" for key, value in metadata.items()]
    if table_format == "fits":
        # Astropy would cut a long comment in the middle of a word.
        notes = [line for note in notes for line in textwrap.wrap(note, COMMENT_CHARACTERS, break_on_hyphens=False)]
    out.meta.update({"description": "; ".join(notes)} if table_format == "votable" else {"comments": notes})
    # Astropy warns about column names with spaces, which all three formats can store.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        out.write(path, format=table_format)
    if table_format == "ascii.ecsv":
        path.write_text(quote_marked(path.read_text("utf-8"), r"#\S*"), "utf-8")
