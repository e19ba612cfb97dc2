"""The same-galaxy matcher, which serves the default split, provenance and the audit.

It works on rosters: tables indexed by id with ``ra``, ``dec`` and a pixel ``fingerprint`` (empty if unknown).
In a large roster most fingerprints lie on the disk, so take ``bytes()`` of one to use it as bytes.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fusion.data import sky
from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.compute.mapping import Mapped, Task
from fusion.data.copies.rendering import RENDERING, UNKNOWN, describe_rendering, rendering_table
from fusion.data.errors import FusionError
from fusion.data.fingerprint import FINGERPRINT_VERSION, Record, digest, fingerprint
from fusion.data.images.cutout import CUT_FORMAT
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.data.sources.source import Source
from fusion.data.storage.cache import open_cache
from fusion.data.storage.currency import result_key
from fusion.data.storage.spill import SpillFile
from fusion.data.tables.columns import SAME_GALAXY_ARCSEC

MAX_ROWS_AT_ONE_POSITION = 2000
# Cutouts further apart than this cannot overlap, so if their pixels agree, a position is wrong.
ONE_FIELD_ARCSEC = 3600


def _rendering_and_fingerprint(galaxy: Galaxy) -> bytes:
    cutout = read_cutout(galaxy)
    # In grey, so that stored fingerprints do not depend on the rule that colours the bands.
    return describe_rendering(cutout) + fingerprint(cutout.rgb(colour=False))


def load_roster(source: Source, cache: Path | None, read: bool = True) -> pd.DataFrame:
    """Return the source's table with each cutout's ``fingerprint`` and `RENDERING`, or else its ``failure``.

    Without ``read`` no image is opened, and those columns are empty.
    """
    spill = SpillFile(cache and cache.parent)

    def keep(result: bytes) -> tuple[bytes, Record]:
        return result[: RENDERING.itemsize], spill.keep(result[RENDERING.itemsize :])

    recipe = f"rendering and fingerprint {FINGERPRINT_VERSION}"
    task = Task("Fingerprinting", recipe, _rendering_and_fingerprint, batch_size=32, keep=keep)
    found, ids = map_galaxies(source.cutouts, task, cache) if read else Mapped(), source.table.index
    kept = [found.results.get(name, (UNKNOWN, b"")) for name in ids.tolist()]
    return source.table.assign(
        fingerprint=pd.Series([record for _, record in kept], ids, dtype=object),
        **rendering_table([rendering for rendering, _ in kept], ids),
        failure=[found.failures.get(name, "") for name in ids.tolist()],
    )


def directions(roster: pd.DataFrame) -> FloatArray:
    """Return the unit vector of each galaxy."""
    return sky.unit_vectors(roster["ra"].to_numpy(), roster["dec"].to_numpy())


def find_duplicates(first: pd.DataFrame, second: pd.DataFrame | None = None, cache: Path | None = None) -> pd.DataFrame:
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
    by_pixels = _pixel_pairs([first] if second is None else [first, second], cache)
    # Cutouts of one field show each other's galaxies. One that was cut at its position is known to be there.
    apart = sky.separation_arcsec(here[by_pixels[:, 0]], there[by_pixels[:, 1]])
    cut = are_cut(first)[by_pixels[:, 0]] | are_cut(other)[by_pixels[:, 1]]
    by_pixels = by_pixels[~(cut & (apart > SAME_GALAXY_ARCSEC) & (apart < ONE_FIELD_ARCSEC))]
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


def are_cut(roster: pd.DataFrame) -> BoolArray:
    """Mark the galaxies that were cut out of a field. A roster that a model stored does not say."""
    formats = roster.get("format", [b""] * len(roster))
    return np.array([name.startswith(CUT_FORMAT.encode()) for name in formats], bool)


def _pixel_pairs(rosters: list[pd.DataFrame], cache: Path | None) -> IntArray:
    sides = [roster["fingerprint"].tolist() for roster in rosters]
    rows = [np.flatnonzero([len(record) for record in side]) for side in sides]
    if not all(map(len, rows)):
        return np.empty((0, 2), int)
    pairs = _copies([[record for record in side if record] for side in sides], cache)
    return np.column_stack([rows[0][pairs[:, 0]], rows[-1][pairs[:, 1]]])


def _copies(sides: list[list[Record]], cache: Path | None) -> IntArray:
    digests = [list(map(digest, side)) for side in sides]
    hashed = hashlib.sha256(b"".join(hashlib.sha256(b"".join(side)).digest() for side in digests))
    key = result_key("matching", hashed.hexdigest())
    with open_cache(cache) as store:
        if (cached := store.get(key)) is not None:
            pairs = json.loads(cached)
        else:
            from fusion.data.copies.search import find_copies, through_equals

            # A model's galaxies are most often sought in their own source, whose copies are known already.
            if len(sides) == 2 and set(digests[0]) <= set(digests[1]):
                pairs = through_equals(sides[0], sides[1], _copies(sides[1:], cache))
            else:
                pairs = [(copy.first, copy.second) for copy in find_copies(*sides, cache=cache)]
            store.put([(key, json.dumps(pairs).encode())])
    return np.array(pairs, int).reshape(-1, 2)


def duplicate_groups(roster: pd.DataFrame, duplicates: pd.DataFrame) -> pd.Series:
    """Number the galaxies so that rows joined by any chain of duplicates share a number."""
    links = coo_array(
        (np.ones(len(duplicates)), (duplicates["first_row"], duplicates["second_row"])), shape=(len(roster),) * 2
    )
    return pd.Series(connected_components(links, directed=False)[1], roster.index, name="group")
