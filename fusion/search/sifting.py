"""Take the best of a ranking, without the copies of an example or without the artefacts.

Images are read only for galaxies that would be listed, so a short list of a large sample is quick.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fusion.data import sky
from fusion.data.arrays import FloatArray, IntArray
from fusion.data.copies.matching import directions, find_duplicates, load_roster
from fusion.data.sources.source import Source
from fusion.data.tables.columns import SAME_GALAXY_ARCSEC
from fusion.model.rows import blocks
from fusion.search.artefacts import faults, measure_galaxies
from fusion.search.ranking import best_first
from fusion.search.space import Space

# Pixels are compared for so many of the listed galaxies that lie nearest to an example, and so many more for each.
SUSPECTS, SUSPECTS_EACH = 40, 4
EQUAL = 1 - 1e-6
# So many galaxies show what the sample's images are usually like.
USUAL = 200


@dataclass(frozen=True)
class Sieve:
    """A ``space``, the ``source`` that it was made from, and the ``places`` of its rows in that source."""

    space: Space
    source: Source
    places: IntArray
    cache: Path | None

    def part(self, rows: IntArray) -> Source:
        """Return the source's galaxies at some rows of the space."""
        source, places = self.source, self.places[rows]
        cutouts = tuple(source.cutouts[place] for place in places) if source.cutouts else ()
        return replace(
            source, table=source.table.iloc[places], cutouts=cutouts, catalogue=source.catalogue.iloc[places]
        )

    def without_copies(
        self, scores: FloatArray, top: int | None, vectors: FloatArray, roster: pd.DataFrame
    ) -> tuple[IntArray, IntArray]:
        """Return the best rows, and those left out as copies of the examples with these vectors and this roster."""
        scores, examined, copies = scores.copy(), np.empty(0, int), np.empty(0, int)
        while len(listed := best_first(scores, top)):
            nearness = np.concatenate([(vectors @ self.space.vectors[listed[b]].T).max(0) for b in blocks(len(listed))])
            nearest = listed[best_first(nearness, SUSPECTS + SUSPECTS_EACH * len(vectors))]
            suspects = np.setdiff1d(nearest, examined)
            positions = directions(self.source.table.iloc[self.places[listed]])
            found = [
                listed[nearness > EQUAL],
                listed[sky.pairs_within(directions(roster), positions, SAME_GALAXY_ARCSEC)[:, 1]],
                self._same_pixels(roster, suspects),
            ]
            if not len(new := np.unique(np.concatenate(found))):
                break
            scores[new], examined, copies = -np.inf, np.append(examined, suspects), np.append(copies, new)
        return listed, copies

    def _same_pixels(self, roster: pd.DataFrame, rows: IntArray) -> IntArray:
        if not len(rows) or not self.source.cutouts:
            return rows[:0]
        pairs = find_duplicates(roster, load_roster(self.part(rows), self.cache), self.cache)
        return rows[pairs["second_row"].to_numpy(int)]

    def without_artefacts(self, scores: FloatArray, top: int | None) -> tuple[IntArray, pd.Series]:
        """Return the best rows, and by id what is wrong with the artefacts that would have stood among them."""
        if not self.source.cutouts:
            return best_first(scores, top), pd.Series([], pd.Index([], dtype=str), str)
        usual = measure_galaxies(self.part(self.space.random_order[:USUAL]).cutouts, self.cache)
        order, good = best_first(scores, None), 0
        found: list[pd.Series] = []
        top = len(order) if top is None else top
        while good < top and (done := sum(len(each) for each in found)) < len(order):
            # Steps grow with the artefacts that were met, of which there may be thousands in a row.
            rows = order[done : done + max(3 * (top - good) // 2 + 10, done - good)]
            found.append(faults(measure_galaxies(self.part(rows).cutouts, self.cache), usual))
            good += (found[-1] == "").sum()
        reasons = pd.concat(found)
        sound = (reasons == "").to_numpy()
        reached = np.cumsum(sound) - sound < top
        return order[: len(sound)][sound & reached], reasons[~sound & reached]
