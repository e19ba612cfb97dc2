"""The one table reader: delimited text, Excel, Parquet and astropy's formats."""

import csv
import gzip
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.errors import FusionError
from fusion.data.limits import LONGEST_LINE, UNPACKING_ERRORS, check_content, check_table, check_unpacked
from fusion.data.tables.columns import RA_NAMES, SPREADSHEET_DIGITS, find_column
from fusion.data.tables.delimited import HEADINGS, read_delimited

if TYPE_CHECKING:
    from astropy.table import Table

ASTROPY_FORMATS = {".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".vot": "votable", ".xml": "votable"}
ASTROPY_FORMATS[".votable"] = "votable"
READ_FORMATS = ASTROPY_FORMATS | {".tbl": "ascii.ipac"}
WIDEST_VECTOR, PARQUET_BATCH_ROWS = 8, 1024
# Formats that go by any extension, and declare themselves in their first lines.
SIGNATURES = {
    "fits": r"\ASIMPLE  =",
    "ascii.ecsv": r"\A# %ECSV",
    "ascii.sextractor": r"\A#\s*1\s+\w.*\n(?:#\s*\d+\s+\w.*\n)+\s*[-+\d]",
    "ascii.mrt": r"(?im)^Byte-by-byte Description",
}
# The columns in which a journal's table gives a position, and what follows each in sexagesimal text.
POSITION_PARTS = {"ra": {"RAh": "h", "RAm": "m", "RAs": "s"}, "dec": {"DE-": "", "DEd": "d", "DEm": "m", "DEs": "s"}}
# Astropy raises TypeError for a FITS table that ends early, and a damaged workbook's XML raises a SyntaxError.
READING_ERRORS = (OSError, ValueError, TypeError, LookupError, SyntaxError, csv.Error, pa.ArrowException)


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a table by its first lines or its extension. Text cells stay text, so that long ids keep every digit.

    The result's ``attrs`` hold the ``path``, for messages, the ``separator`` of a text file, and any ``units``.
    """
    path = Path(path)
    if not path.is_file():
        raise FusionError(f"{path}: {'this is a folder, not a table' if path.is_dir() else 'no such file'}.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise FusionError(f"{path}: of workbooks only .xlsx is read. Save the sheet as .xlsx or CSV.")
    if suffix in (".zip", ".tar", ".tgz", ".bz2", ".xz"):
        raise FusionError(f"{path}: of packed files only .gz is read. Unpack it first.")
    try:
        check_unpacked(path)
        if suffix in (".parquet", ".pq"):
            table = _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            table = _read_workbook(path)
        else:
            table = _read_declared(path, READ_FORMATS.get(suffix))
    except UnicodeDecodeError as error:
        raise FusionError(f"{path}: this is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    except (*READING_ERRORS, *UNPACKING_ERRORS) as error:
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
    table.attrs = {"units": table.attrs.get("units", {})}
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


def _read_declared(path: Path, table_format: str | None) -> pd.DataFrame:
    """Read a table in the format that its first lines declare, or else its extension, or else as delimited text."""
    with _open(path, "rb") as stream:
        head = stream.read(LONGEST_LINE).decode("utf-8-sig", "replace")
    table_format = next((name for name, mark in SIGNATURES.items() if re.search(mark, head)), table_format)
    if table_format in ("fits", "votable"):
        return _read_astropy(path, table_format)
    with _open(path, "rt", "utf-8-sig") as stream:
        if table_format is None:
            return read_delimited(stream, path)
        # An ECSV's names stand on a line like a row's.
        rows = sum(line[0] not in "#\\|\n" for line in stream) - (table_format == "ascii.ecsv")
        declared = len(re.findall(r"(?m)^# - \{?name:|^#\s*\d+ ", head))
        check_table(path, rows, max([declared, *(line.count("|") - 1 for line in re.findall(r"(?m)^\|.*", head))]))
        stream.seek(0)
        text = stream.read().rstrip("\n")
    return _read_astropy((quote_marked(text) if table_format == "ascii.ecsv" else text).split("\n"), table_format)


def quote_marked(ecsv: str, cell: str = r'#[^\s,"]+') -> str:
    """Quote the first cells of text that start with #. Astropy writes them bare, and reads them as comments."""
    header, rows = re.split(r"(?m)^(?=[^#\s])|\Z", ecsv, maxsplit=1)
    textual = re.findall(r"datatype: (\w+)", header)[:1] == ["string"]
    return header + re.sub(rf"(?m)^{cell}", r'"\g<0>"', rows) if textual else ecsv


def _read_workbook(path: Path) -> pd.DataFrame:
    """Read the first sheet with a table as its CSV export would be, past any titles and empty rows."""

    def text(cell: object) -> object:
        # A sheet keeps 15 digits of a number, and the exponent lets a longer id be recognised as rounded.
        return f"{cell:.14E}" if isinstance(cell, int) and abs(cell) >= 10**SPREADSHEET_DIGITS else cell

    tables = []
    # openpyxl warns of styles and extensions that it drops.
    with warnings.catch_warnings(action="ignore", category=UserWarning), pd.ExcelFile(path, "openpyxl") as book:
        for sheet in (sheet for sheet in book.book.worksheets if sheet.sheet_state == "visible"):
            check_table(path, size_bytes=8 * (sheet.max_row or 0) * (sheet.max_column or 0))
            cells = pd.read_excel(book, sheet.title, header=None, dtype=object, na_filter=False)
            if len(cells) > 1:
                export = cells.map(text).to_csv(header=False, index=False, lineterminator="\n")
                # Beside other filled cells, #1 is a value and no comment.
                export = re.sub(r"(?m)^#[^\s,][^,\n]*(?=,+[^,\n])", r'"\g<0>"', export)
                tables.append(read_delimited(io.StringIO(export), path))
    # A sheet of notes may come first.
    tables.sort(key=lambda table: not any(find_column(table, [name]) for name in HEADINGS))
    _require_one([table.columns for table in tables])
    return tables[0]


def _require_one(tables: list[Iterable[str]]) -> None:
    """Further tables with other columns describe the first, but one with its columns holds more galaxies."""
    names = [{str(name).lower() for name in table} for table in tables]
    if not names:
        raise ValueError("it has no table with rows.")
    if any(2 * len(names[0] & other) > len(names[0]) for other in names[1:]):
        raise ValueError("it holds several tables with the same columns. Save the one you mean, or stack them.")


def _fits_table(path: Path) -> int:
    """Return the extension that holds the catalogue. FITS-LDAC keeps an image's header in a table before it."""
    from astropy.io import fits

    with fits.open(path) as file:
        kinds = fits.BinTableHDU | fits.TableHDU
        tables = [unit for unit in file if isinstance(unit, kinds) and unit.name != "LDAC_IMHEAD"]
        for unit in tables:
            check_table(path, unit.header["NAXIS2"], unit.header["TFIELDS"], unit.size)
        _require_one([unit.header["TTYPE*"].values() for unit in tables])
        return file.index(tables[0])


def _check_votable(path: Path) -> None:
    from astropy.utils.data import get_readable_fileobj

    rows = columns = 0
    with get_readable_fileobj(str(path.absolute()), encoding="binary") as stream:
        while block := stream.read(LONGEST_LINE) + stream.readline(LONGEST_LINE):
            rows, columns = rows + block.count(b"<TR"), columns + len(re.findall(rb"<FIELD\b", block))
            # Astropy allocates the rows that a VOTable declares.
            check_table(path, max([rows, *map(int, re.findall(rb"nrows\s*=\s*[\"'](\d+)", block))]), columns)


def _read_astropy(file: Any, table_format: str) -> pd.DataFrame:
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    # Survey tables break the standards on units and names in ways that leave the values intact.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        options: dict[str, Any] = {"guess": False} if table_format.startswith("ascii") else {}
        if table_format == "fits":
            options["hdu"] = _fits_table(file)
        elif table_format == "votable":
            _check_votable(file)
            # Archives give fields IDs such as col_3.
            options["use_names_over_ids"] = True
        table = as_frame(Table.read(file, format=table_format, **options))
    if all(name in table for parts in POSITION_PARTS.values() for name in parts) and not find_column(table, RA_NAMES):
        table["DE-"] = table["DE-"].astype("string").fillna("+")
        for angle, parts in POSITION_PARTS.items():
            first, *rest = (table[name].astype("string") + mark for name, mark in parts.items())
            table[angle] = first.str.cat(rest)
    return table
