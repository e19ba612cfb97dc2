"""The same-galaxy matcher, which serves the default split, provenance and the audit.

It works on rosters: tables indexed by id with ``ra``, ``dec`` and a pixel ``fingerprint`` (empty if unknown).
"""

import hashlib
import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fusion.data import sky
from fusion.data.arrays import FloatArray
from fusion.data.cache import open_cache
from fusion.data.errors import FusionError
from fusion.data.fingerprint import FINGERPRINT_VERSION, fingerprint
from fusion.data.galaxy import Galaxy
from fusion.data.images import read_rgb
from fusion.data.mapping import Task, map_galaxies
from fusion.data.sources import Source

# Two catalogues' centres for one galaxy differ by up to about twice the seeing.
SAME_GALAXY_ARCSEC = 3.0
MAX_ROWS_AT_ONE_POSITION = 2000
# Part of the cache key for pixel pairs. Raise it when the matcher would give other pairs.
MATCHER_VERSION = 1
_SIDE = struct.Struct("<I")


def _side_and_fingerprint(galaxy: Galaxy) -> bytes:
    rgb = read_rgb(galaxy)
    return _SIDE.pack(min(rgb.shape[:2])) + fingerprint(rgb)


def load_roster(source: Source, cache: Path | None) -> pd.DataFrame:
    """Return the source's table with each cutout's ``fingerprint`` and ``side`` in pixels, or else its ``failure``."""
    task = Task("Fingerprinting", f"fingerprint {FINGERPRINT_VERSION}", _side_and_fingerprint, batch_size=32)
    found = map_galaxies(source.cutouts, task, cache)
    records = [found.results.get(name, b"") for name in source.table.index]
    return source.table.assign(
        fingerprint=pd.Series([record[_SIDE.size :] for record in records], source.table.index, dtype=object),
        side=[_SIDE.unpack_from(record)[0] if record else np.nan for record in records],
        failure=[found.failures.get(name, "") for name in source.table.index],
    )


def directions(roster: pd.DataFrame) -> FloatArray:
    """Return the unit vector of each galaxy."""
    return sky.unit_vectors(roster["ra"].to_numpy(), roster["dec"].to_numpy())


def find_twins(first: pd.DataFrame, second: pd.DataFrame | None = None, cache: Path | None = None) -> pd.DataFrame:
    """Return the pairs that are one galaxy, within one roster or across two.

    Columns: the ``first`` and ``second`` ids, their ``first_row`` and ``second_row``, the ``kind`` of evidence
    (``same_position`` or ``same_pixels``; a pair with both has two rows) and ``separation_arcsec``.
    """
    other = first if second is None else second
    crowd = first.groupby(["ra", "dec"]).size()
    if len(crowd) and crowd.max() > MAX_ROWS_AT_ONE_POSITION:
        raise FusionError(f"{crowd.max():,} rows have the position {crowd.idxmax()}. Leave unknown positions empty.")
    here, there = directions(first), directions(other)
    by_position = sky.pairs_within(here, None if second is None else there, SAME_GALAXY_ARCSEC)
    by_pixels = np.array(_pixel_pairs(first, second, cache), int).reshape(-1, 2)
    rows, other_rows = np.concatenate([by_position, by_pixels]).T
    return pd.DataFrame(
        {
            "first": first.index[rows],
            "second": other.index[other_rows],
            "first_row": rows,
            "second_row": other_rows,
            "kind": ["same_position"] * len(by_position) + ["same_pixels"] * len(by_pixels),
            "separation_arcsec": sky.separation_arcsec(here[rows], there[other_rows]),
        }
    )


def _pixel_pairs(first: pd.DataFrame, second: pd.DataFrame | None, cache: Path | None) -> list[list[int]]:
    sides = [roster["fingerprint"].tolist() for roster in ([first] if second is None else [first, second])]
    rows = [[row for row, print_ in enumerate(side) if print_] for side in sides]
    if not all(rows):
        return []
    hashed = hashlib.sha256()
    for side in sides:
        hashed.update(json.dumps([len(print_) for print_ in side]).encode())
        for print_ in side:
            hashed.update(print_)
    key = f"copies {MATCHER_VERSION}:{hashed.hexdigest()}"
    with open_cache(cache) as store:
        if (cached := store.get(key)) is not None:
            return json.loads(cached)
        from fusion.data.copies import find_copies

        copies = find_copies(*([side[row] for row in known] for side, known in zip(sides, rows, strict=True)))
        pairs = [[rows[0][copy.first], rows[-1][copy.second]] for copy in copies]
        store.put([(key, json.dumps(pairs).encode())])
    return pairs


def twin_groups(roster: pd.DataFrame, twins: pd.DataFrame) -> pd.Series:
    """Number the galaxies so that rows joined by any chain of twins share a number."""
    links = coo_array((np.ones(len(twins)), (twins["first_row"], twins["second_row"])), shape=(len(roster),) * 2)
    return pd.Series(connected_components(links, directed=False)[1], roster.index, name="group")
