"""What a model reads of each table, and how its inputs were made."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray

Columns = Mapping[str, Sequence[str]]

# The entries of a store's description that tell one way of making it from another.
METHOD = ("backbone", "imported_from", "recipe", "pixel_kind", "settings", "conventions")


def table_inputs(table: pd.DataFrame, columns: Sequence[str], ids: pd.Index) -> FloatArray:
    """Return some columns for some ids from a table indexed by id, NaN for the ids it lacks."""
    values: FloatArray = table[list(columns)].reindex(ids).to_numpy(np.float32)
    return values


def without_ids(about: Mapping[str, Any]) -> dict[str, Any]:
    """Return a store's description without its lists of single galaxies."""
    return {key: value for key, value in about.items() if key not in ("failures", "cautions")}


def _settings(about: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in about.items():
        if isinstance(value, Mapping):
            yield from _settings(value)
        elif value is not None:
            yield key.replace("_", " "), value


def difference(then: Mapping[str, Any], now: Mapping[str, Any] | None) -> str:
    """Say how a store, described by ``now`` or else missing, was made otherwise than the one described by ``then``."""
    if now is None:
        return "the file is missing"
    old, new = (dict(_settings({key: about.get(key) for key in METHOD})) for about in (then, now))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    # Another backbone explains every other difference.
    named = ["backbone"] if "backbone" in changed else changed
    words = [f"{key} is {new.get(key, 'unset')}, not {old.get(key, 'unset')}" for key in named]
    return "; ".join(words) or "they were made in the same way, from other galaxies or files"
