"""The one table reader and writer: delimited text, Parquet, FITS, ECSV and VOTable."""

import csv
import gzip
import io
import json
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.errors import FusionError, examples
from fusion.data.stores import atomic_path, write_parquet

ASTROPY_FORMATS = {".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".vot": "votable", ".xml": "votable"}
ASTROPY_FORMATS[".votable"] = "votable"
OUTPUT_SUFFIXES = (".parquet", ".csv", *ASTROPY_FORMATS)
SEPARATORS = (",", "\t", ";", "|", " ")
SAMPLE_LINES = 60
# What a spreadsheet would run as a formula. Signed numbers are left alone.
FORMULA = r"(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$))"


def table_suffix(path: Path) -> str:
    """Return the lower-case extension that tells the format, looking past ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: str | Path) -> pd.DataFrame:
    """Read a table by its extension. Text cells stay text, so that long ids keep every digit.

    The result's ``attrs`` hold the ``path``, for messages, and the ``separator`` of a text file.
    """
    path = Path(path)
    if not path.is_file():
        raise FusionError(f"{path}: {'this is a folder, not a table' if path.is_dir() else 'no such file'}.")
    suffix = table_suffix(path)
    if suffix in (".xls", ".xlsx", ".ods"):
        raise FusionError(f"{path}: spreadsheet workbooks are not read. Save the sheet as CSV.")
    try:
        if suffix in (".parquet", ".pq"):
            table = pd.read_parquet(path, dtype_backend="numpy_nullable")
            table = table.reset_index(drop=table.index.name is None)
        else:
            table = _read_astropy(path, ASTROPY_FORMATS[suffix]) if suffix in ASTROPY_FORMATS else _read_text(path)
    except UnicodeDecodeError as error:
        raise FusionError(f"{path}: this is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise FusionError(f"{path}: cannot be read as a table: {str(error).strip()}") from error
    if table.empty:
        raise FusionError(f"{path}: the table has no rows.")
    table.attrs["path"] = str(path)
    return table


def _read_astropy(path: Path, table_format: str) -> pd.DataFrame:
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    # Survey tables break the standards on units and names in ways that leave the values intact.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        table = Table.read(path, format=table_format)
    table.convert_bytestring_to_unicode()
    return table[[name for name in table.colnames if table[name].ndim == 1]].to_pandas()


def _read_text(path: Path) -> pd.DataFrame:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as stream:
        lines = stream.read().split("\n")
    separator, start = _find_header(lines)
    table = pd.read_csv(
        io.StringIO("\n".join([lines[start].lstrip("# "), *lines[start + 1 :]])),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        dtype=str,
        keep_default_na=False,
        skipinitialspace=True,
        skiprows=[n for n, line in enumerate(lines[start:]) if n and line.startswith("# ")],
    )
    table = table.fillna("").apply(lambda column: column.str.strip())
    names = table.iloc[0]
    repeated = names[(names != "") & names.duplicated()]
    if len(repeated):
        raise ValueError(f"more than one column is named {examples(repeated.unique())}.")
    # Blank rows and repeats of the header, as joining two files leaves, hold no galaxy.
    table = table[(table != "").any(axis=1) & (table != names).any(axis=1)]
    table = table.loc[:, names != ""].set_axis(list(names[names != ""]), axis=1).reset_index(drop=True)
    table = table.apply(_unescaped)
    table.attrs["separator"] = separator
    return table


def _unescaped(column: pd.Series) -> pd.Series:
    quoted = column.str.startswith("'")
    return column.mask(quoted, column[quoted].astype(object).str.replace(f"^'(?={FORMULA})", "", regex=True))


def _find_header(lines: list[str]) -> tuple[str, int]:
    """Return the separator and the number of the header line, past titles, comments and empty rows."""
    sample = [(n, line) for n, line in enumerate(lines[: SAMPLE_LINES * 10]) if line.strip(' \t,;|"')]
    data = [line for _, line in sample if not line.startswith("#")][:SAMPLE_LINES]
    if not data:
        raise ValueError("the file is empty.")

    def cells(line: str, separator: str) -> list[str]:
        return line.split() if separator == " " else next(csv.reader([line], delimiter=separator))

    def usual_width(separator: str) -> tuple[int, int]:
        counts = Counter(len(cells(line, separator)) for line in data)
        return max(((lines, width) for width, lines in counts.items() if width > 1), default=(0, 1))

    # Spaces occur inside cells, so they separate only when nothing else does.
    separator = max(SEPARATORS[:-1], key=usual_width)
    if usual_width(separator)[0] * 2 < len(data):
        separator = " " if usual_width(" ")[0] * 2 > len(data) else ","
    width = usual_width(separator)[1]
    for number, line in sample:
        found = [cell.strip() for cell in cells(line.lstrip("# "), separator)]
        named = [cell for cell in found if cell]
        prose = line.startswith("#") and (separator == " " or len(found) != width) and number < _last_comment(sample)
        if not prose and len(found) >= width and len(named) >= min(width, 2) and len(named) * 2 > min(width, 6):
            return separator, number
    return separator, sample[0][0]


def _last_comment(sample: list[tuple[int, str]]) -> int:
    """Return the line number of the comment just above the first uncommented line."""
    return next((before for (before, _), (_, line) in pairwise(sample) if line[0] != "#"), 0)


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
            table.to_csv(partial, index=False)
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
    notes = [f"{key}: {json.dumps(value)}" for key, value in metadata.items()]
    out.meta.update({"description": "; ".join(notes)} if table_format == "votable" else {"comments": notes})
    # Astropy warns about column names with spaces, which all three formats can store.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        out.write(path, format=table_format)
