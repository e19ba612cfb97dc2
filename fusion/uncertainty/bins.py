"""Divide the rows of a table into bins of one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import FusionError, require_range
from fusion.data.tables import columns
from fusion.data.tables.carrying import typed

ALL, UNKNOWN, OUTSIDE = "all", "(no value)", "(outside the bins)"
DEFAULT_BINS, MOST_BINS = 5, 200
# A column with no more different numbers than this is taken to name groups, such as fields or flags.
FEW_VALUES = 12
type Bins = int | Sequence[float] | None


@dataclass(frozen=True)
class Bin:
    """Some ``rows``. ``value`` is their category, or the median of their numbers from ``start`` to ``end``."""

    name: str
    rows: IntArray
    value: float | str | None = None
    start: float = np.nan
    end: float = np.nan


def divide(table: pd.DataFrame, column: str, bins: Bins) -> list[Bin]:
    """Return bins that hold each row once. ``bins`` is a number of equally full ones, or their edges."""
    cells = typed(table, column)
    if bins is None and cells.dtype.kind not in "iuf":
        return _categories(table, column, cells.astype(str))
    if cells.dtype.kind == "b" or (cells.dtype.kind not in "iuf" and cells.str.fullmatch(r"\D+").any()):
        raise FusionError(f"{columns.origin(table)}: column {column!r} names groups, so leave --bins out.")
    values = columns.numbers(table.assign(**{column: cells}), column)
    distinct = np.unique(values[np.isfinite(values)])
    if not len(distinct):
        raise FusionError(f"{columns.origin(table)}: column {column!r} has no values to make bins of.")
    if bins is None and len(distinct) <= FEW_VALUES:
        found = [Bin(f"{each:.15g}", np.flatnonzero(values == each), each) for each in distinct]
    else:
        found = _ranges(values, _edges(values[np.isfinite(values)], DEFAULT_BINS if bins is None else bins))
    return found + _unless_empty(UNKNOWN, np.isnan(values))


def _unless_empty(name: str, members: np.ndarray) -> list[Bin]:
    return [Bin(name, np.flatnonzero(members))] if members.any() else []


def _categories(table: pd.DataFrame, column: str, cells: pd.Series) -> list[Bin]:
    groups = cells.groupby(cells.to_numpy()).indices
    if not groups.keys() - {""}:
        raise FusionError(f"{columns.origin(table)}: column {column!r} has no values to make bins of.")
    if len(groups) > MOST_BINS:
        raise FusionError(
            f"{columns.origin(table)}: column {column!r} is text with {len(groups):,} different values, and at most "
            f"{MOST_BINS} bins are made. Choose a column of numbers, or of fewer groups."
        )
    # The name of the whole sample must stay its own.
    found = [Bin(repr(name) if name == ALL else name, rows, name) for name, rows in sorted(groups.items()) if name]
    return found + _unless_empty(UNKNOWN, (cells == "").to_numpy())


def _edges(values: FloatArray, bins: int | Sequence[float]) -> FloatArray:
    if isinstance(bins, int | np.integer):
        require_range("the number of bins", bins, 1, MOST_BINS)
        # Each bin starts at a value that occurs, so that none is empty however many values tie.
        starts = np.unique(np.sort(values)[np.arange(bins) * len(values) // bins])
        return np.append(starts, values.max())
    edges = np.array(bins, float)
    if not (2 <= len(edges) <= MOST_BINS + 1 and (edges[1:] > edges[:-1]).all()):
        raise FusionError(f"the edges of the bins must be 2 to {MOST_BINS + 1} rising numbers; got {edges.tolist()}.")
    return edges


def _ranges(values: FloatArray, edges: FloatArray) -> list[Bin]:
    """Return the bins between the edges. Each holds its lower edge, and the last its upper one too."""
    inside = (values >= edges[0]) & (values <= edges[-1])
    places = np.where(inside, np.searchsorted(edges[:-1], values, side="right") - 1, -1)
    digits = next((n for n in range(4, 17) if len({f"{each:.{n}g}" for each in edges}) == len(set(edges))), 17)
    found = []
    for place, (start, end) in enumerate(pairwise(edges)):
        rows = np.flatnonzero(places == place)
        median = float(np.median(values[rows])) if len(rows) else None
        found.append(Bin(f"{start:.{digits}g} to {end:.{digits}g}", rows, median, start, end))
    return found + _unless_empty(OUTSIDE, ~inside & np.isfinite(values))
