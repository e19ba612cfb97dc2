"""The one table reader and writer: delimited text, Parquet, FITS, ECSV, VOTable and IPAC."""

import csv
import gzip
import json
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.atomic import atomic_path
from fusion.data.columns import RA_NAMES, find_column
from fusion.data.delimited import FORMULA, LONGEST_LINE, read_delimited
from fusion.data.errors import FusionError
from fusion.data.limits import UNPACKING_ERRORS, check_content, check_table, check_unpacked
from fusion.data.stores import write_parquet

if TYPE_CHECKING:
    from astropy.table import Table

ASTROPY_FORMATS = {".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".vot": "votable", ".xml": "votable"}
ASTROPY_FORMATS[".votable"] = "votable"
READ_FORMATS = ASTROPY_FORMATS | {".tbl": "ascii.ipac"}
OUTPUT_SUFFIXES = (".parquet", ".csv", *ASTROPY_FORMATS)
WIDEST_VECTOR, PARQUET_BATCH_ROWS = 8, 1024
# What starts a row and what declares columns, in the formats that have no count of them.
MARKS = {
    "votable": (rb"<TR\b", rb"<FIELD\b"),
    "ascii.ecsv": (rb"(?m)^[^#\r\n]", rb"(?m)^# - \{?name:"),
    "ascii.ipac": (rb"(?m)^[^\\|\r\n]", rb"(?m)^\|.*"),
}
# Of the columns that this package writes.
UNITS = {"ra": "deg", "dec": "deg", "rpetro_circ": "pix", "r50": "pix", "g_r": "mag", "u_r": "mag", "abs_mag_r": "mag"}
COMMENT_CHARACTERS = 72


def table_suffix(path: Path) -> str:
    """Return the lower-case extension that tells the format, looking past ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a table by its extension. Text cells stay text, so that long ids keep every digit.

    The result's ``attrs`` hold the ``path``, for messages, the ``separator`` of a text file, and any ``units``.
    """
    path = Path(path)
    if not path.is_file():
        raise FusionError(f"{path}: {'this is a folder, not a table' if path.is_dir() else 'no such file'}.")
    suffix = table_suffix(path)
    if suffix in (".xls", ".xlsx", ".ods"):
        raise FusionError(f"{path}: spreadsheet workbooks are not read. Save the sheet as CSV.")
    if suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz"):
        raise FusionError(f"{path}: of packed files only .gz is read. Unpack it first.")
    try:
        check_unpacked(path)
        if suffix in (".parquet", ".pq"):
            table = _read_parquet(path)
        elif suffix in READ_FORMATS:
            table = _read_astropy(path, READ_FORMATS[suffix])
        else:
            with _open(path, "rt", "utf-8-sig") as stream:
                table = read_delimited(stream, path, suffix)
    except UnicodeDecodeError as error:
        raise FusionError(f"{path}: this is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    # Astropy raises TypeError for a FITS table that ends early, and KeyError for Parquet that lacks a column it lists.
    except (OSError, ValueError, TypeError, KeyError, csv.Error, pa.ArrowException, *UNPACKING_ERRORS) as error:
        raise FusionError(f"{path}: cannot be read as a table: {str(error).strip()}") from error
    if table.empty:
        raise FusionError(f"{path}: the table has no rows.")
    table.attrs["path"] = str(path)
    return table


def as_frame(table: pd.DataFrame | Table) -> pd.DataFrame:
    """Return a DataFrame or an astropy Table as `read_table` would return its file. The table given is not changed.

    Rows are numbered from 0, and a named index counts as columns. A SkyCoord becomes ICRS ``ra`` and ``dec``.
    """
    if isinstance(table, pd.DataFrame):
        index_is_data = any(name is not None and name not in table for name in table.index.names)
        return table.reset_index(drop=not index_is_data)
    from astropy.table import Table

    if not isinstance(table, Table):
        raise FusionError(f"a table must be a pandas DataFrame or an astropy Table; got {type(table).__name__}.")
    plain = Table(dict(_plain_columns(table)), copy=False)
    plain.convert_bytestring_to_unicode()
    frame = plain.to_pandas(index=False)
    frame.attrs["units"] = {name: str(column.unit) for name, column in plain.columns.items() if column.unit}
    return frame


def _plain_columns(table: Table) -> Iterator[tuple[str, Any]]:
    """Yield by name an astropy table's columns, as ones with a single number or text a row."""
    from astropy.coordinates import SkyCoord
    from astropy.time import TimeBase

    coordinates = [name for name, column in table.columns.items() if isinstance(column, SkyCoord)]
    placed = len(coordinates) > 1 or find_column(pd.DataFrame(columns=table.colnames), RA_NAMES)
    for name, column in table.columns.items():
        if name in coordinates:
            prefix = f"{name}." if placed else ""
            parts = {f"{prefix}ra": column.icrs.ra.to("deg"), f"{prefix}dec": column.icrs.dec.to("deg")}
        elif isinstance(column, TimeBase):
            parts = {name: column.value}
        elif column.ndim == 2 and column.shape[1] <= WIDEST_VECTOR:
            # SDSS keeps its five bands in one column, which becomes MODELMAG_0 to MODELMAG_4.
            parts = {f"{name}_{place}": column[:, place] for place in range(column.shape[1])}
        else:
            parts = {name: column}
        for new, part in parts.items():
            flat = isinstance(part, np.ndarray) and part.ndim == 1 and not part.dtype.names
            if flat and (new == name or new not in table.columns):
                yield new, part


def _open(path: Path, mode: str, encoding: str | None = None) -> IO[Any]:
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


def _read_parquet(path: Path) -> pd.DataFrame:
    # Parquet is often compressed inside and named .parquet.gz for that, with no gzip around it.
    with path.open("rb") as stream:
        wrapped = stream.read(4) != b"PAR1"
    with _open(path, "rb") if wrapped else path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        _check_parquet(path, file)
        # Astropy stores masks, units and coordinates in a way of its own.
        if b"table_meta_yaml" in (file.schema_arrow.metadata or {}):
            return _read_astropy(stream, "parquet")
        table = as_frame(pd.read_parquet(stream, dtype_backend="numpy_nullable"))
    table.attrs = {}
    for name in table.select_dtypes(include="object", exclude="string"):
        # Tables converted from FITS keep their text as bytes.
        table[name] = table[name].map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    return table


def _check_parquet(path: Path, file: pq.ParquetFile) -> None:
    about = file.metadata
    stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    check_table(path, about.num_rows, about.num_columns, max(stored, 8 * about.num_rows * about.num_columns))
    # A text that repeats is stored once, so only unpacking, a few rows at a time, tells its size.
    size = 0
    for name in (field.name for field in file.schema_arrow if not pa.types.is_primitive(field.type)):
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=[name], use_threads=False):
            cells = batch.column(0)
            size += (cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells).nbytes
            check_content(path, size)


def _check_fits(path: Path) -> None:
    from astropy.io import fits

    with fits.open(path) as file:
        tables = [unit for unit in file if isinstance(unit, fits.BinTableHDU | fits.TableHDU)]
        for unit in tables:
            check_table(path, unit.header["NAXIS2"], unit.header["TFIELDS"], unit.size)
        # Further tables with other columns describe the first, but one with its columns holds more galaxies.
        names = [{str(name).lower() for name in unit.header["TTYPE*"].values()} for unit in tables]
        if any(2 * len(names[0] & other) > len(names[0]) for other in names[1:]):
            raise ValueError("it holds several tables with the same columns. Save the one you mean, or stack them.")


def _check_markup(path: Path, table_format: str) -> None:
    """Count the rows and columns of a table in text before astropy parses it."""
    from astropy.utils.data import get_readable_fileobj

    row, column = MARKS[table_format]
    rows = columns = 0
    with get_readable_fileobj(str(path.absolute()), encoding="binary") as stream:
        while block := stream.read(LONGEST_LINE) + stream.readline(LONGEST_LINE):
            rows += len(re.findall(row, block))
            if table_format == "ascii.ipac":
                columns = max([columns, *(line.count(b"|") - 1 for line in re.findall(column, block))])
            else:
                columns += len(re.findall(column, block))
            # Astropy allocates the rows that a VOTable declares.
            declared = re.findall(rb"nrows\s*=\s*[\"'](\d+)", block) if table_format == "votable" else []
            # The names of an ECSV's columns have a line like a row's.
            check_table(path, max([rows - (table_format == "ascii.ecsv"), *map(int, declared)]), columns)


def _read_astropy(file: Path | IO[bytes], table_format: str) -> pd.DataFrame:
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    # Archives give fields IDs such as col_3.
    options = {"use_names_over_ids": True} if table_format == "votable" else {}
    # Survey tables break the standards on units and names in ways that leave the values intact.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        if isinstance(file, Path) and table_format == "fits":
            _check_fits(file)
        elif isinstance(file, Path):
            _check_markup(file, table_format)
        return as_frame(Table.read(file, format=table_format, **options))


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
