"""Delimited text as people save it. pandas parses the rows, once each is known to have a cell for every column."""

import csv
import io
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, product
from pathlib import Path
from typing import IO

import pandas as pd

from fusion.data.errors import examples
from fusion.data.limits import LONGEST_LINE, check_table
from fusion.data.tables import columns
from fusion.data.tables.labels import FORMULA_ERRORS, LABEL_NAMES

SEPARATORS = (",", "\t", ";", "|", " ")
HEAD_LINES, TITLE_LINES, CELL_LINES = 2000, 20, 100
HEADINGS = {*columns.ALL_ID_NAMES, *columns.RA_NAMES, *columns.DEC_NAMES, *columns.FILE_NAMES, *LABEL_NAMES}
# Lines that hold no galaxy: empty rows, rules, a Markdown fence and the count that a database prints.
FILLER = re.compile(r'[-=+:\s,;|"]*|```.*\s*|\(\d+ rows?\)\s*')
NUMBER = re.compile(r"[-+.]*\d[-+.,:\deE]*")
# What a spreadsheet would run as a formula. Signed numbers are left alone.
FORMULA = r"(?:[=@\t\r]|[+-](?![\d.]+(?:[eE][+-]?\d+)?$))"


def read_delimited(stream: IO[str], path: Path) -> pd.DataFrame:
    """Return the table in a text stream, with its ``separator`` and ``units`` in ``attrs``, or raise ValueError."""
    head: list[str] = []
    for line in islice(iter(lambda: stream.readline(LONGEST_LINE), ""), HEAD_LINES):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"line {len(head) + 1} is longer than the limit of {LONGEST_LINE:,} characters.")
        head.append(line)
    start, separator, names = _header(head)
    check_table(path, columns=len(names))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"more than one column is named {examples(repeated)}.")
    units = _units(head[start : start + 2], separator, names)
    start += bool(units)
    body = io.BytesIO()
    body.writelines(map(str.encode, _rows(enumerate(chain(head[start:], stream), start + 1), separator, names)))
    check_table(path, body.getvalue().count(b"\n"))
    body.seek(0)
    table = pd.read_csv(
        body,
        sep=r"\s+" if separator == " " else separator,
        names=range(len(names)),
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
    )
    table = pd.DataFrame({name: unescaped(table[place].str.strip()) for place, name in enumerate(names) if name})
    table = _without_headers(table)
    table.attrs = {"separator": separator, "units": units}
    return table


def unescaped(column: pd.Series) -> pd.Series:
    """Remove the ``'`` that keeps a spreadsheet from running a cell."""
    quoted = column.str.startswith("'")
    if not quoted.any():
        return column
    return column.mask(quoted, column[quoted].astype(object).str.replace(f"^'(?={FORMULA})", "", regex=True))


def _cells(text: str, separator: str) -> list[str]:
    """Return the cells of a row, or none if it leaves a quote open."""
    text = " ".join(text.split()) if separator == " " else text
    cells, *closed = csv.reader([text, ""], delimiter=separator, skipinitialspace=True)
    return (cells or [""]) if closed else []


def _header(head: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's last line, separator and names. It is the first line that has usual names and fits rows."""
    filled = [number for number, line in enumerate(head) if not FILLER.fullmatch(line)]
    if not filled:
        raise ValueError("the file is empty.")
    rows = [number for number in filled if head[number][0] != "#"][:TITLE_LINES] or filled[-TITLE_LINES:]
    split = {each: {row: _cells(head[row], each) for row in rows} for each in SEPARATORS}
    usual, found = set(map(columns.plain, HEADINGS)), []
    for number, separator in product([number for number in filled if number <= rows[-1]], SEPARATORS):
        text, end = head[number].lstrip("# "), number + 1
        while not (names := _cells(text, separator)) and end < min(len(head), number + TITLE_LINES):
            text, end = text + head[end], end + 1
        names, below = [name.strip() for name in names], [row for n, row in split[separator].items() if n >= end]
        if names and {len(row) for row in below} == {len(names) + 1}:
            # R gives its quoted row numbers no name, and some programs end each row with a separator.
            if text[0] == '"' and all(re.match(r'"\d+"', head[row]) for row in rows if row >= end):
                names = ["", *names]
            elif not any(row[-1].strip() for row in below):
                names = [*names, ""]
        elif names[-1:] == [""] and {len(row) for row in below} == {len(names) - 1}:
            names.pop()
        fits, comment = len(names) > 1 and len(names) in map(len, below), head[number][0] == "#"
        # Comments and words between spaces are prose, unless they are as wide as a row.
        if any(names) and (fits or not (comment or separator == " ")):
            known = len(usual.intersection(map(columns.plain, names)))
            worded = any(names[1:]) and not any(map(NUMBER.fullmatch, names))
            rank = (min(known, 2), fits, worded, separator != " ", -bisect_left(rows, number), not comment, known)
            found.append((rank, (end, separator, names)))
    if not found:
        raise ValueError("no line names the columns.")
    return max(found, key=lambda each: each[0])[1]


def _units(lines: list[str], separator: str, names: list[str]) -> dict[str, str]:
    """Return by column the units just below the header: in a comment, or above a rule as VizieR has them."""
    if len(lines) < 2 or not (re.match(r"#\s", lines[0]) or ("---" in lines[1] and FILLER.fullmatch(lines[1]))):
        return {}
    cells = [cell.strip(" []()") for cell in _cells(lines[0].lstrip("#"), separator)]
    return {} if len(cells) != len(names) or any(map(NUMBER.fullmatch, cells)) else dict(zip(names, cells, strict=True))


def _rows(lines: Iterator[tuple[int, str]], separator: str, names: list[str]) -> Iterator[str]:
    """Yield the text of each row, refusing one that could be read in two ways."""
    width, marked, unmarked, comment = len(names), 0, False, 0
    # The usual row with quotes, which is recognised faster than it is split.
    cell = r'(?:"[^"]*+"|[^"\s]++)' if separator == " " else rf'(?:"[^"]*+"|[^"{separator}]*+)'
    is_whole = re.compile(rf"(?:{cell}[{separator}]){{{width - 1}}}{cell}\n?").fullmatch
    for number, line in lines:
        if not line[0].isalnum():
            # Each of several joined files may start with a byte-order mark.
            if FILLER.fullmatch(line := line.lstrip("\ufeff")):
                continue
            if line[0] == "#" and not line.startswith(("#N/A", *FORMULA_ERRORS)):
                cells = [cell.strip() for cell in _cells(line[1:], separator)]
                if line.startswith("# ") or cells == names or (width > 1 and not any(cells[1:])):
                    continue
                if len(cells) != width:
                    comment = comment or number
                    continue
                marked = marked or number
        unmarked = unmarked or line[0] != "#"
        if '"' not in line:
            count = len(line.split()) if separator == " " else line.count(separator) + 1
        elif is_whole(line):
            count = width
        elif not (count := len(_cells(line, separator))):
            line = _whole_row(number, line, lines, separator, width)
            count = len(_cells(line, separator))
        if count != width:
            raise ValueError(
                f"line {number} ({line.strip()[:60]!r}) has {count} cells for {width} columns, so their places are "
                'unclear. Give it every cell, with "" for a blank, or start it with "# " to leave it out.'
            )
        yield line
    if marked and (unmarked or comment):
        raise ValueError(
            f"line {marked if unmarked else comment} starts with '#', and may be a row or a comment. To leave it out, "
            "put a space after the '#'; to keep it, give it every cell and put the first in double quotes."
        )


def _whole_row(number: int, line: str, lines: Iterator[tuple[int, str]], separator: str, width: int) -> str:
    """Join a line that leaves a quote open with the rest of its cell, unless that would swallow other rows."""
    for _, more in islice(lines, CELL_LINES):
        if _cells(line := line + more, separator):
            if sum(each.count(separator) >= width - 1 for each in line.split("\n")) < 2:
                return line
            break
    raise ValueError(
        f"line {number} opens a double quote that it does not close, which would take the rows below into one cell. "
        "Remove the quote, or keep the cell on one line."
    )


def _without_headers(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the headers that joining files leaves, refusing one that has its names in another order."""
    alike = table[table.iloc[:, 0].isin(table.columns)]
    headers = alike[[set(row) == set(table.columns) for row in alike.to_numpy()]] if len(alike) else alike
    if (headers != table.columns).any(axis=None):
        raise ValueError("the header stands again further down, in another order. Give the joined files one order.")
    return table.drop(index=headers.index).reset_index(drop=True) if len(headers) else table
