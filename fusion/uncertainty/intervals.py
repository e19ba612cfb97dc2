"""How well estimates and their intervals hold on galaxies whose votes or values are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.splits.scores import regression_scores, wilson
from fusion.uncertainty.quality import Scores


@dataclass(frozen=True)
class Errors(Scores):
    """Arrays shaped (galaxies, quantities), with the quantities' ``names``. ``chance`` is the mean in training."""

    names: Sequence[str]
    values: FloatArray
    weights: FloatArray
    estimate: FloatArray
    low: FloatArray
    high: FloatArray
    chance: FloatArray

    @property
    def covered(self) -> BoolArray:
        """Which values lie in their intervals."""
        return (self.low <= self.values) & (self.values <= self.high)

    def summary(self, rows: IntArray, places: Sequence[int] | None = None) -> dict[str, Any]:
        """Return the RMSE, the coverage and the mean width on some rows, of all quantities or those at ``places``."""
        at = np.ix_(rows, range(len(self.names)) if places is None else places)
        known = np.isfinite(self.values[at])
        hits, trials = self.covered[at].sum(axis=1), known.sum(axis=1)
        scores = regression_scores(self.values[at], self.estimate[at], self.chance[at], self.weights[at])
        if not known.any():
            return scores | {"coverage": np.nan, "coverage_interval": [np.nan, np.nan], "width": np.nan}
        coverage = hits.sum() / trials.sum()
        # One galaxy's answers are not independent, so they count as fewer trials, but as one at least.
        variance = np.square(hits - coverage * trials).sum() / trials.sum() ** 2
        counted = np.clip(coverage * (1 - coverage) / variance if variance else 0, scores["galaxies"], trials.sum())
        return scores | {
            "coverage": float(coverage),
            "coverage_interval": wilson(coverage, counted),
            "width": float((self.high - self.low)[at][known].mean()),
        }

    def overall(self) -> Mapping[str, Any]:
        """Return the summary of all galaxies, and that of each quantity."""
        rows = np.arange(len(self.values))
        each = {name: self.summary(rows, [place]) for place, name in enumerate(self.names)}
        return self.summary(rows) | {"quantities": each}
