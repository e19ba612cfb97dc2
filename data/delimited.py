"""Read delimited text as people save it: find the separator and the header, and keep every cell as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO

import pandas as pd

from fusion.data import columns
from fusion.data.errors import examples
from fusion.data.labels import FORMULA_ERRORS, LABEL_NAMES
from fusion.data.limits import check_table

SEPARATORS = (",", "\t", ";", "|", " ")
SAMPLE_LINES, HEAD_LINES, LONGEST_LINE = 60, 2000, 2**20
TITLE_LINES, SPARSE_CELLS = 5, 10**6
# What a spreadsheet would run as a formula. Signed numbers are left alone.
FORMULA = r"(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$))"
# Names that tell a header from a title or a row of the same width.
HEADINGS = (*columns.ALL_ID_NAMES, *columns.RA_NAMES, *columns.DEC_NAMES, *LABEL_NAMES, "file", "filename")

Lines = Iterator[tuple[int, str]]


def read_delimited(stream: IO[str], path: Path, suffix: str) -> pd.DataFrame:
    """Return the table in a text stream, with its ``separator`` and ``units`` in ``attrs``, or raise ValueError."""
    head: list[str] = []
    for line in islice(iter(lambda: stream.readline(LONGEST_LINE), ""), HEAD_LINES):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {len(head) + 1} is longer than the limit of {LONGEST_LINE:,} characters.")
        head.append(line)
    separator, start = _find_header([line.rstrip("\n") for line in head], suffix)
    lines = enumerate(chain(head[start + 1 :], stream), start + 2)
    header = head[start].lstrip("# ")
    if not _closed(separator).fullmatch(header):
        width = max(len(_cells(line, separator)) for line in head[start : start + SAMPLE_LINES])
        header = _whole_row(start + 1, header, lines, separator, width)
    header = _aligned(header, head[start + 1 :], separator)
    table = pd.read_csv(
        _body(path, start, header, lines, separator),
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
    table = table[(filled > 0) & ~titles & ~table.index.isin(_headers(table))]
    table = table.loc[:, names != ""].set_axis(list(names[names != ""]), axis=1)
    table, units = _below_ruler(table)
    table = table.reset_index(drop=True).apply(unescaped)
    table.attrs = {"separator": separator, "units": units}
    return table


def _headers(table: pd.DataFrame) -> pd.Index:
    """Return the first row and those that repeat it, refusing one that has its names in another order."""
    names = table.iloc[0]
    alike = table[table[0].isin(names)]
    same = (alike == names).all(axis=1)
    others = alike[~same & alike.isin(list(names)).all(axis=1)]
    if any(sorted(row) == sorted(names) for row in others.to_numpy()):
        raise ValueError("the header stands again further down, in another order. Give the joined files one order.")
    return alike.index[same]


def _body(path: Path, start: int, header: str, lines: Lines, separator: str) -> io.BytesIO:
    """Return the header and the rows for the parser, refusing those that it would misread."""
    width, closed = len(_cells(header, separator)), _closed(separator).fullmatch
    check_table(path, columns=width)
    # What is left out becomes an empty line, so that the parser's messages count lines as an editor does.
    body, line, rows, marked, doubtful = io.BytesIO(), header, 0, [], []
    body.write(("\n" * start + header).encode())
    for number, line in lines:
        if line[0] in "#`\ufeff" and not line.startswith(("#N/A", *FORMULA_ERRORS)):
            # Each of several joined files may start with a byte-order mark.
            line = line.lstrip("\ufeff")
            if _is_comment(line, header, separator):
                doubtful += [number] * bool(re.match(rf"#\S.*{re.escape(separator)}\w", line))
                line = "\n"
            elif line[0] == "#":
                marked.append(number)
        if '"' in line and not closed(line):
            line = _whole_row(number, line, lines, separator, width)
        if not line.isspace():
            rows += 1
            if separator == " ":
                _require_every_cell(number, line, width)
        body.write(line.encode())
    check_table(path, rows, width)
    if 0 < len(marked) < rows:
        raise ValueError(
            f"line {marked[0]} starts with '#' and has the cells of a row. To leave it out, put a space after the "
            "'#'; to keep it, put its first cell in double quotes."
        )
    if marked and doubtful:
        raise ValueError(
            f"line {doubtful[0]} starts with '#' as the rows do, but has another number of cells. Give it every cell, "
            "or put a space after the '#' to leave it out."
        )
    # A row has a separator for each column, and the parser would make up every cell that is left out.
    if rows * width > max(2 * body.tell(), SPARSE_CELLS):
        raise ValueError(f"the header has {width:,} columns, and most rows have far fewer.")
    if not line.endswith("\n") and _is_cut_short(line, header, separator):
        raise ValueError(
            f"it ends in the middle of a row ({line[:60]!r}), as an interrupted copy does. If it is whole, end it "
            "with a new line."
        )
    body.seek(0)
    return body


def _is_comment(line: str, header: str, separator: str) -> bool:
    if not line.startswith("#"):
        return not line or line.startswith("```")
    cells, names = _cells(line[1:], separator), _cells(header, separator)
    title = len(cells) > 1 and not any(map(str.strip, cells[1:]))
    return line.startswith("# ") or len(cells) != len(names) or cells == names or title


def _closed(separator: str) -> re.Pattern[str]:
    """Return the pattern of a line that leaves no quote open. Only at the start of a cell does a quote open."""
    between = " \t" if separator == " " else separator
    cell = rf'(?:"(?:[^"]++|"")*+"|(?!"))[^{between}]*+'
    return re.compile(rf" *+{cell}(?:[{between}] *+{cell})*+")


def _whole_row(number: int, line: str, lines: Lines, separator: str, width: int) -> str:
    """Join a line that leaves a quote open with the rest of its cell, unless that would swallow other rows."""
    parts, closed = [line], _closed(separator).fullmatch
    like_rows = int(line.count(separator) >= width - 1)
    for _, part in lines:
        parts.append(part)
        like_rows += part.count(separator) >= width - 1
        if like_rows > 1:
            break
        if closed('"' + part):
            return "".join(parts)
    raise ValueError(
        f"line {number} opens a double quote that it does not close, which would take the rows below into one cell. "
        "Remove the quote, or keep the cell on one line."
    )


def _require_every_cell(number: int, line: str, width: int) -> None:
    """Refuse a short row between spaces, where a blank cell would shift those after it."""
    count = len(_cells(line, " ") if '"' in line else line.split())
    # A space for each missing cell at the end of the line shows that the blanks are there.
    trailing = len(line.rstrip("\n")) - len(line.rstrip())
    if count < width and (count + trailing != width or "  " in line.rstrip() or line[0] == " "):
        raise ValueError(
            f"line {number} has {count} cells for {width} columns, and spaces do not show which are blank. "
            'Write "" for a blank, or save the table with commas.'
        )


def _is_cut_short(line: str, header: str, separator: str) -> bool:
    cells = _cells(line, separator)
    return any(map(str.strip, cells)) and len(cells) < len(_cells(header.rstrip("\n" + separator), separator))


def _below_ruler(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Drop a row of dashes under the header, and return the row of units that VizieR puts above it."""
    for number, (_, row) in enumerate(table[:2].iterrows()):
        if row.str.fullmatch(":?-+:?" if number else "(?::?-+:?)?").all():
            return table[number + 1 :], {name: unit for name, unit in table.iloc[0].items() if unit and number}
        if row.str.fullmatch(r"[-+.,\d]*\d.*").any():
            break
    return table, {}


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def unescaped(column: pd.Series) -> pd.Series:
    """Remove the ``'`` that keeps a spreadsheet from running a cell."""
    quoted = column.str.startswith("'")
    if not quoted.any():
        return column
    return column.mask(quoted, column[quoted].astype(object).str.replace(f"^'(?={FORMULA})", "", regex=True))


def _sample(lines: list[str]) -> list[tuple[int, str]]:
    """Return with their numbers the lines that hold something."""
    return [(n, line) for n, line in enumerate(lines) if line.strip(' \t\n,;|"') and not line.startswith("```")]


def _uncommented(sample: list[tuple[int, str]]) -> list[tuple[int, str]]:
    return [(number, line) for number, line in sample if not line.startswith("#")][:SAMPLE_LINES]


def _find_header(lines: list[str], suffix: str) -> tuple[str, int]:
    """Return the separator and the number of the header line, past titles, comments and empty rows."""
    sample = _sample(lines)
    data = _uncommented(sample)
    if not data:
        raise ValueError("the file is empty.")

    def usual_width(separator: str) -> tuple[int, int]:
        counts = Counter(len(_cells(line, separator)) for _, line in data)
        return max(((lines, width) for width, lines in counts.items() if width > 1), default=(0, 1))

    # Spaces occur inside cells, so they separate only when nothing else does.
    separator = max(SEPARATORS[:-1], key=usual_width)
    if usual_width(separator)[0] * 2 < len(data):
        one_column = suffix == ".csv" and len(data[0][1].split()) == 1
        separator = " " if usual_width(" ")[0] * 2 > len(data) and not one_column else ","
    width = usual_width(separator)[1]
    start = _first_full_line(sample, separator, width)
    # Width alone can pick a title, a comment or the first row, and then a line with known names is the header.
    # Below a header in a comment, all but the first line are rows.
    top = data[: 1 if lines[start].startswith("#") else TITLE_LINES]
    known = {number: _known_names(_cells(line, separator), width) for number, line in top}
    best = max(known, key=known.__getitem__)
    return separator, best if known[best] and not known.get(start) else start


def _known_names(cells: list[str], width: int) -> int:
    """Count the `HEADINGS` in a line that is about as wide as the rows."""
    return len(set(map(columns.plain, cells)) & set(map(columns.plain, HEADINGS))) if len(cells) >= width - 1 else 0


def _first_full_line(sample: list[tuple[int, str]], separator: str, width: int) -> int:
    for number, line in sample:
        found = [cell.strip() for cell in _cells(line.lstrip("# "), separator)]
        named = [cell for cell in found if cell]
        prose = line.startswith("#") and (separator == " " or len(found) != width) and number < _last_comment(sample)
        if not prose and len(found) >= width and len(named) >= min(width, 2) and len(named) * 2 > min(width, 6):
            return number
    return sample[0][0]


def _last_comment(sample: list[tuple[int, str]]) -> int:
    """Return the line number of the comment just above the first uncommented line."""
    return next((before for (before, _), (_, line) in pairwise(sample) if line[0] != "#"), 0)


def _aligned(header: str, below: list[str], separator: str) -> str:
    """Give the header a nameless column where each row has a cell more: R's row number, or a trailing separator."""
    lines = [line for _, line in _uncommented(_sample(below))]
    rows, width = [_cells(line, separator) for line in lines], len(_cells(header, separator))
    if {len(row) for row in rows} != {width + 1}:
        return header
    numbered = header.startswith('"') and all(re.match(r'"\d+"', line) for line in lines)
    if numbered == all(not row[-1].strip() for row in rows):
        return header
    return f'""{separator}{header}' if numbered else f'{header[:-1]}{separator}""\n'
