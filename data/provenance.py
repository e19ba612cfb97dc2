"""Which galaxies shaped a backbone or a model, in a form that outlives their names and files."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data import sky
from fusion.data.matching import SAME_GALAXY_ARCSEC, directions, find_twins
from fusion.data.stores import read_parquet, write_parquet

# From the most to the least influence on the weights.
ROLES = ("trained", "selected", "calibrated")
COLUMNS = {"role": object, "source": object, "ra": float, "dec": float, "fingerprint": object}


def _nobody() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS), index=pd.Index([], name="id", dtype=str)).astype(COLUMNS)


@dataclass(frozen=True)
class Provenance:
    """``galaxies`` is a roster with each galaxy's ``role`` and ``source``; an id can recur.

    ``doubt`` says why that list may be incomplete, and is empty when it is known to be whole.
    """

    galaxies: pd.DataFrame = field(default_factory=_nobody)
    doubt: str = ""

    def adding(self, roster: pd.DataFrame, role: str, source: Path) -> "Provenance":
        """Return this record with more galaxies in a role."""
        added = roster.assign(role=role, source=str(source))[list(COLUMNS)].astype(COLUMNS)
        joined = pd.concat([self.galaxies, added]) if len(self.galaxies) else added
        return Provenance(joined[~joined.reset_index().duplicated().to_numpy()], self.doubt)

    def write(self, path: Path) -> None:
        """Store the record as Parquet."""
        write_parquet(self.galaxies.reset_index(), path, {"doubt": self.doubt})

    @classmethod
    def read(cls, path: Path) -> "Provenance":
        """Read what `write` stored."""
        table, metadata = read_parquet(path)
        return cls(table.set_index("id").astype(COLUMNS), metadata["doubt"])

    def recognise(self, roster: pd.DataFrame, source: Path, cache: Path | None) -> pd.DataFrame:
        """Return the galaxies of a roster that are in this record, indexed by id.

        Each has its most influential ``role``, the id it was ``recorded_as`` and the ``kind`` of evidence.
        """
        matches = pd.DataFrame({"first_row": [], "second_row": [], "kind": []})
        if len(self.galaxies):
            matches = find_twins(self.galaxies, roster, cache)
            matches = pd.concat([self._same_ids(roster, source, matches), matches[["first_row", "second_row", "kind"]]])
        recorded = self.galaxies.iloc[matches["first_row"].to_numpy(int)]
        found = pd.DataFrame(
            {"role": recorded["role"].to_numpy(), "recorded_as": recorded.index, "kind": matches["kind"].to_numpy()},
            index=roster.index[matches["second_row"].to_numpy(int)],
        )
        found = found.iloc[np.argsort([ROLES.index(role) for role in found["role"]], kind="stable")]
        return found[~found.index.duplicated()]

    def _same_ids(self, roster: pd.DataFrame, source: Path, twins: pd.DataFrame) -> pd.DataFrame:
        """Match by id within one source, unless positions or pixels show that its rows were renumbered."""
        now = roster.index.get_indexer(self.galaxies.index)
        rows = np.flatnonzero((now >= 0) & (self.galaxies["source"] == str(source)).to_numpy())
        moved = sky.separation_arcsec(directions(self.galaxies)[rows], directions(roster)[now[rows]])
        confirmed = twins.loc[twins["first"] == twins["second"], "first_row"]
        elsewhere = np.isin(rows, twins["first_row"]) | (moved > SAME_GALAXY_ARCSEC)
        rows = rows[np.isin(rows, confirmed) | ~elsewhere]
        return pd.DataFrame({"first_row": rows, "second_row": now[rows], "kind": "same_id"})
