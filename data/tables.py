"""The one table reader and writer: delimited text, Parquet, FITS, ECSV, VOTable and IPAC."""

import csv
import gzip
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data.atomic import atomic_path
from fusion.data.columns import RA_NAMES, find_column
from fusion.data.errors import FusionError, examples
from fusion.data.limits import UNPACKING_ERRORS, check_table, check_unpacked
from fusion.data.stores import write_parquet

if TYPE_CHECKING:
    from astropy.table import Table

ASTROPY_FORMATS = {".fits": "fits", ".fit": "fits", ".ecsv": "ascii.ecsv", ".vot": "votable", ".xml": "votable"}
ASTROPY_FORMATS[".votable"] = "votable"
READ_FORMATS = ASTROPY_FORMATS | {".tbl": "ascii.ipac"}
OUTPUT_SUFFIXES = (".parquet", ".csv", *ASTROPY_FORMATS)
SEPARATORS = (",", "\t", ";", "|", " ")
SAMPLE_LINES, HEAD_LINES, LONGEST_LINE = 60, 2000, 2**20
WIDEST_VECTOR, SPARSE_CELLS = 8, 10**6
# What a spreadsheet would run as a formula. Signed numbers are left alone.
FORMULA = r"(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$))"


def table_suffix(path: Path) -> str:
    """Return the lower-case extension that tells the format, looking past ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(path: str | Path) -> pd.DataFrame:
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
        else:
            table = _read_astropy(path, READ_FORMATS[suffix]) if suffix in READ_FORMATS else _read_text(path)
    except UnicodeDecodeError as error:
        raise FusionError(f"{path}: this is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    # Astropy raises TypeError for a FITS table that ends early.
    except (OSError, ValueError, TypeError, csv.Error, pa.ArrowException, *UNPACKING_ERRORS) as error:
        raise FusionError(f"{path}: cannot be read as a table: {str(error).strip()}") from error
    if table.empty:
        raise FusionError(f"{path}: the table has no rows.")
    table.attrs["path"] = str(path)
    return table


def as_frame(table: "pd.DataFrame | Table") -> pd.DataFrame:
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


def _plain_columns(table: "Table") -> Iterator[tuple[str, Any]]:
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
        about = pq.read_metadata(stream)
        stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_table(path, about.num_rows, about.num_columns, max(stored, 8 * about.num_rows * about.num_columns))
        table = as_frame(pd.read_parquet(stream, dtype_backend="numpy_nullable"))
    table.attrs = {}
    for name in table.select_dtypes(include="object", exclude="string"):
        # Tables converted from FITS keep their text as bytes.
        table[name] = table[name].map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    return table


def _read_astropy(path: Path, table_format: str) -> pd.DataFrame:
    from astropy.io import fits
    from astropy.table import Table
    from astropy.utils.exceptions import AstropyWarning

    options = {}
    # Survey tables break the standards on units and names in ways that leave the values intact.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        if table_format == "fits":
            with fits.open(path) as file:
                for unit in file:
                    if isinstance(unit, fits.BinTableHDU | fits.TableHDU):
                        check_table(path, unit.header["NAXIS2"], unit.header["TFIELDS"], unit.size)
        elif table_format == "votable":
            # Archives give fields IDs such as col_3, and astropy allocates the rows that a table declares.
            options["use_names_over_ids"] = True
            with _open(path, "rb") as stream:
                declared = re.findall(rb"nrows\s*=\s*[\"'](\d+)", stream.read(LONGEST_LINE))
            check_table(path, max(map(int, declared), default=0))
        return as_frame(Table.read(path, format=table_format, **options))


def _read_text(path: Path) -> pd.DataFrame:
    with _open(path, "rt", "utf-8-sig") as stream:
        lines = iter(lambda: stream.readline(LONGEST_LINE), "")
        head: list[str] = []
        for line in islice(lines, HEAD_LINES):
            if len(line) == LONGEST_LINE:
                raise ValueError(f"line {len(head) + 1} is longer than the limit of {LONGEST_LINE:,} characters.")
            head.append(line)
        separator, start = _find_header([line.rstrip("\n") for line in head], table_suffix(path))
        header = head[start].lstrip("# ")
        width = len(_cells(header, separator))
        check_table(path, columns=width)
        # What is left out becomes an empty line, so that the parser's messages count lines as an editor does.
        body, line, rows = io.BytesIO(), header, 0
        body.write(("\n" * start + header).encode())
        for line in chain(head[start + 1 :], lines):
            body.write(b"\n" if line.startswith(("# ", "```")) else line.encode())
            rows += not line.isspace()
    check_table(path, rows, width)
    # A row has a separator for each column, and the parser would make up every cell that is left out.
    if rows * width > max(2 * body.tell(), SPARSE_CELLS):
        raise ValueError(f"the header has {width:,} columns, and most rows have far fewer.")
    if not line.endswith("\n") and line[0] not in "#`" and _is_cut_short(line, header, separator):
        raise ValueError(
            f"it ends in the middle of a row ({line[:60]!r}), as an interrupted copy does. If it is whole, end it "
            "with a new line."
        )
    body.seek(0)
    table = pd.read_csv(
        body,
        sep=r"\s+" if separator == " " else separator,
        header=None,
        dtype=str,
        keep_default_na=False,
        skipinitialspace=True,
    )
    table = table.fillna("").apply(lambda column: column.str.strip())
    names = table.iloc[0]
    repeated = names[(names != "") & names.duplicated()]
    if len(repeated):
        raise ValueError(f"more than one column is named {examples(repeated.unique())}.")
    filled = (table != "").sum(axis=1)
    titles = (filled == 1) & table[0].str.startswith("#") & (len(names) > 1)
    # Blank rows hold no galaxy, nor do the titles and headers that joining two files leaves.
    table = table[(filled > 0) & ~titles & (table != names).any(axis=1)]
    table = table.loc[:, names != ""].set_axis(list(names[names != ""]), axis=1)
    table, units = _below_ruler(table)
    table = table.reset_index(drop=True).apply(_unescaped)
    table.attrs = {"separator": separator, "units": units}
    return table


def _is_cut_short(line: str, header: str, separator: str) -> bool:
    cells = _cells(line, separator)
    return any(map(str.strip, cells)) and len(cells) < len(_cells(header.rstrip("\n" + separator), separator))


def _below_ruler(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Drop a row of dashes under the header, and return the row of units that VizieR puts above it."""
    for number, (_, row) in enumerate(table[:2].iterrows()):
        if row.str.fullmatch("-+" if number else "-*").all():
            return table[number + 1 :], {name: unit for name, unit in table.iloc[0].items() if unit and number}
        if row.str.fullmatch(r"[-+.,\d]*\d.*").any():
            break
    return table, {}


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _unescaped(column: pd.Series) -> pd.Series:
    quoted = column.str.startswith("'")
    return column.mask(quoted, column[quoted].astype(object).str.replace(f"^'(?={FORMULA})", "", regex=True))


def _find_header(lines: list[str], suffix: str) -> tuple[str, int]:
    """Return the separator and the number of the header line, past titles, comments and empty rows."""
    sample = [(n, line) for n, line in enumerate(lines) if line.strip(' \t,;|"') and not line.startswith("```")]
    data = [line for _, line in sample if not line.startswith("#")][:SAMPLE_LINES]
    if not data:
        raise ValueError("the file is empty.")

    def usual_width(separator: str) -> tuple[int, int]:
        counts = Counter(len(_cells(line, separator)) for line in data)
        return max(((lines, width) for width, lines in counts.items() if width > 1), default=(0, 1))

    # Spaces occur inside cells, so they separate only when nothing else does.
    separator = max(SEPARATORS[:-1], key=usual_width)
    if usual_width(separator)[0] * 2 < len(data):
        one_column = suffix == ".csv" and len(data[0].split()) == 1
        separator = " " if usual_width(" ")[0] * 2 > len(data) and not one_column else ","
    width = usual_width(separator)[1]
    for number, line in sample:
        found = [cell.strip() for cell in _cells(line.lstrip("# "), separator)]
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
