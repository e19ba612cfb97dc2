"""Which galaxies shaped a backbone or a model, in a form that outlives their names and files."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fusion.data import sky
from fusion.data.copies.matching import SAME_GALAXY_ARCSEC, directions, find_duplicates
from fusion.data.copies.rendering import rendered_alike
from fusion.data.fingerprint import digest
from fusion.data.storage.atomic import atomic_path
from fusion.data.storage.migration import FORMAT_VERSION, METADATA_KEY
from fusion.data.storage.spill import SpillFile
from fusion.data.storage.stores import check_version, reading

# From the most to the least influence on the weights.
ROLES = ("trained", "selected", "calibrated")
COLUMNS = {"role": object, "source": object, "ra": float, "dec": float, "fingerprint": object}
_SCHEMA = pa.schema(
    dict.fromkeys(["id", "role", "source"], pa.string())
    | {"ra": pa.float64(), "dec": pa.float64(), "fingerprint": pa.binary()}
)
# Fingerprints pass between the spill file and the file this many at a time.
_ROWS_AT_ONCE = 2048


def _nobody() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS), index=pd.Index([], name="id", dtype=str)).astype(COLUMNS)


def _one_survey(first: pd.DataFrame, second: pd.DataFrame, same_path: bool) -> bool:
    """Tell whether most of the smaller roster is in the other, by its ids or exact pixels, or both look alike."""

    def overlap(a: set[object], b: set[object]) -> bool:
        return 2 * len(a & b) > min(len(a), len(b))

    if same_path and overlap(set(first.index), set(second.index)):
        return True
    here, there = ([record for record in each["fingerprint"] if record] for each in (first, second))
    return overlap(set(map(digest, here)), set(map(digest, there))) or rendered_alike(here, there)


@dataclass(frozen=True)
class Provenance:
    """``galaxies`` is a roster with each galaxy's ``role`` and ``source``; an id can recur.

    ``doubt`` says why that list may be incomplete, and is empty when it is known to be whole.
    """

    galaxies: pd.DataFrame = field(default_factory=_nobody)
    doubt: str = ""

    def adding(self, roster: pd.DataFrame, role: str, source: Path) -> Provenance:
        """Return this record with more galaxies in a role."""
        added = roster.assign(role=role, source=str(source))[list(COLUMNS)].astype(COLUMNS)
        joined = pd.concat([self.galaxies, added]) if len(self.galaxies) else added
        marks = joined.assign(fingerprint=[digest(record) if record else b"" for record in joined["fingerprint"]])
        return Provenance(joined[~marks.reset_index().duplicated().to_numpy()], self.doubt)

    def write(self, path: Path) -> None:
        """Store the record as Parquet."""
        table = self.galaxies.rename_axis("id").reset_index()
        schema = _SCHEMA.with_metadata(
            {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, "doubt": self.doubt})}
        )
        with atomic_path(path) as partial, pq.ParquetWriter(partial, schema, use_dictionary=False) as writer:
            for start in range(0, len(table), _ROWS_AT_ONCE):
                block = table[start : start + _ROWS_AT_ONCE].to_dict("list")
                writer.write_table(pa.table(block | {"fingerprint": list(map(bytes, block["fingerprint"]))}, schema))

    @classmethod
    def read(cls, path: Path) -> Provenance:
        """Read what `write` stored."""
        spill = SpillFile()
        with reading(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            metadata = json.loads((file.schema_arrow.metadata or {}).get(METADATA_KEY, b"{}"))
            check_version(path, metadata)
            table = file.read(_SCHEMA.names[:-1]).to_pandas()
            blocks = file.iter_batches(_ROWS_AT_ONCE, columns=["fingerprint"])
            records = [spill.keep(record) for block in blocks for record in block[0].to_pylist()]
            table["fingerprint"] = pd.Series(records, dtype=object)
            return cls(table.set_index("id").astype(COLUMNS), metadata["doubt"])

    def recognise(self, roster: pd.DataFrame, source: Path, cache: Path | None) -> pd.DataFrame:
        """Return the galaxies of a roster that are in this record, indexed by id.

        Each has its most influential ``role``, the id it was ``recorded_as`` and the ``kind`` of evidence.
        """
        matches = pd.DataFrame({"first_row": [], "second_row": [], "kind": []})
        if len(self.galaxies):
            matches = find_duplicates(self.galaxies, roster, cache)
            matches = pd.concat([self._same_ids(roster, source, matches), matches[["first_row", "second_row", "kind"]]])
        recorded = self.galaxies.iloc[matches["first_row"].to_numpy(int)]
        found = pd.DataFrame(
            {"role": recorded["role"].to_numpy(), "recorded_as": recorded.index, "kind": matches["kind"].to_numpy()},
            index=roster.index[matches["second_row"].to_numpy(int)],
        )
        found = found.iloc[np.argsort([ROLES.index(role) for role in found["role"]], kind="stable")]
        return found[~found.index.duplicated()]

    def doubt_about(self, roster: pd.DataFrame, source: Path, scored: pd.Index | None = None) -> str:
        """Say why `recognise` could miss a galaxy of a source that is in this record.

        Pixels identify a galaxy only within one survey's rendering. Between surveys it takes a position on both sides.

        Parameters
        ----------
        roster, source
            All of the source's galaxies, and its path.
        scored
            The ids that the answer is for, if not all. Those whose image cannot be read are passed over.

        Returns
        -------
        The reason, which is the record's own ``doubt`` if it has one, or "" if there is none.
        """
        if self.doubt:
            return self.doubt
        asked = roster if scored is None else roster[roster.index.isin(scored)]
        unplaced = (asked["ra"].isna() & (asked["failure"] == "")).sum()
        for name, recorded in self.galaxies.groupby("source", sort=False):
            missing = {f"its {len(recorded):,}": recorded["ra"].isna().sum(), f"these {len(asked):,}": unplaced}
            if any(missing.values()) and not _one_survey(recorded, roster, name == str(source)):
                lacking = " and ".join(f"{count:,} of {whose}" for whose, count in missing.items() if count)
                return (
                    f"training used {name}, which may be another survey, and {lacking} galaxies have no position "
                    "(ra, dec) to be recognised by"
                )
        return ""

    def _same_ids(self, roster: pd.DataFrame, source: Path, duplicates: pd.DataFrame) -> pd.DataFrame:
        """Match by id within one source, unless positions or pixels show that its rows were renumbered."""
        now = roster.index.get_indexer(self.galaxies.index)
        rows = np.flatnonzero((now >= 0) & (self.galaxies["source"] == str(source)).to_numpy())
        moved = sky.separation_arcsec(directions(self.galaxies)[rows], directions(roster)[now[rows]])
        confirmed = duplicates.loc[duplicates["first"] == duplicates["second"], "first_row"]
        elsewhere = np.isin(rows, duplicates["first_row"]) | (moved > SAME_GALAXY_ARCSEC)
        rows = rows[np.isin(rows, confirmed) | ~elsewhere]
        return pd.DataFrame({"first_row": rows, "second_row": now[rows], "kind": "same_id"})
