"""Which galaxies train, stop and test the cells: one fixed split, and nested subsets of its training side."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data.arrays import IntArray
from fusion.data.compute.progress import note
from fusion.data.errors import FusionError, LeakageError, examples
from fusion.data.splits.assignment import calibration_share
from fusion.data.splits.files import read_split
from fusion.data.splits.sample import Sample
from fusion.data.storage.stores import digest
from fusion.data.surveys.votes import VoteCounts

TEST_SHARE = 0.2
# Of the training side.
VAL_SHARE = 0.1
# BatchNorm cannot learn from fewer.
FEWEST_TRAINING = 4


@dataclass(frozen=True)
class Design:
    """The ``parts`` of the usable galaxies by id, in a seeded order in which duplicates are neighbours."""

    parts: pd.Series

    @classmethod
    def of(cls, sample: Sample, votes: VoteCounts, seed: int, split: str | Path | None, seen: pd.Series) -> Design:
        """Split 80/20, or as the file ``split`` says. ``seen`` gives the roles of galaxies that shaped the start."""
        usable = votes.counts.index.intersection(sample.roster.index[sample.roster["failure"] == ""])
        if usable.empty:
            reason = sample.roster.loc[votes.counts.index[0], "failure"]
            raise FusionError(f"{sample.source.path}: no galaxy with votes has a usable image. The first: {reason}.")
        # Hashing ids makes the order independent of the rows' order.
        lots = pd.Series([digest(seed, name) for name in usable], usable).sort_values()
        ranks = pd.Series(pd.factorize(sample.groups[lots.index])[0], lots.index).sort_values(kind="stable")
        if split is None:
            ends = np.round((ranks.max() + 1) * np.array([TEST_SHARE, TEST_SHARE + (1 - TEST_SHARE) * VAL_SHARE]))
            parts = pd.Series(np.array(["test", "val", "train"])[np.searchsorted(ends, ranks, "right")], ranks.index)
        else:
            parts = _own_split(split, sample, ranks)
        roles = seen.reindex(parts.index)
        moved = roles.notna() & ((parts == "test") | ((parts == "val") & (roles != "selected")))
        if moved.any():
            note(f"{moved.sum():,} galaxies shaped the starting weights, so they train and are not held out.")
        parts[moved] = "train"
        for part in ("train", "val", "test"):
            if (count := (parts == part).sum()) < 2:
                raise FusionError(
                    f"{split or sample.source.path}: the {part} part has {count} galaxies with votes and a usable "
                    f"image{' that the backbone has not seen' if len(seen) else ''}, which is too few for a study."
                )
        return cls(parts)

    def for_fusion(self, groups: pd.Series) -> pd.Series:
        """Return the split for a fusion net on a cell's features, which must validate on galaxies that no cell saw."""
        test = self.parts.index[self.parts == "test"]
        calibrating = test[calibration_share(np.zeros(len(test), int), groups[test].to_numpy())]
        return self.parts.mask(self.parts.index.isin(calibrating), "val")

    def rows(self, part: str, fraction: float = 1) -> IntArray:
        """Return the places in `parts` of a part's first so many galaxies."""
        rows = np.flatnonzero(self.parts == part)
        count = round(fraction * len(rows))
        if part == "train" and count < FEWEST_TRAINING:
            raise FusionError(
                f"{100 * fraction:g}% of {len(rows):,} training galaxies is {count}, and a cell needs "
                f"{FEWEST_TRAINING} or more. Give larger --fractions."
            )
        return rows[:count]


def _own_split(file: str | Path, sample: Sample, ranks: pd.Series) -> pd.Series:
    given = read_split(file, sample.roster.index)
    given = given[given.index.isin(ranks.index)]
    sides = given.groupby(ranks[given.index].to_numpy()).transform("nunique")
    if (sides > 1).any():
        raise LeakageError(
            f"{file}: {examples(given.index[sides > 1].unique())} are in more than one of the training, validation "
            "and test sets, as themselves or through a duplicate. Put each galaxy in one, as `fusion split` does."
        )
    parts = given.reindex(ranks.index).dropna()
    if not (parts == "val").any():
        training = ranks[parts.index[parts == "train"]]
        parts[training.index[training.rank(method="dense", pct=True) <= VAL_SHARE]] = "val"
    return parts
