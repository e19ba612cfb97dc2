"""Targets whose answers are numbers with conformal intervals. A vote fraction is one, and so is a catalogue's value."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import FusionError, require_range
from fusion.data.splits.assignment import value_bins
from fusion.data.splits.scores import regression_scores
from fusion.model.calibration import COVERAGE_RANGE, conformal_quantile
from fusion.model.target import Coverage, Frequencies, Target


@dataclass(frozen=True)
class Intervals:
    """What turns a net's outputs into intervals of any coverage.

    Attributes
    ----------
    scores
        For each calibration galaxy and quantity, the error in units of the net's own estimate of it, or NaN.
    mean, lowest, highest
        Each quantity's mean in training, and the range that no answer leaves.
    voters
        How many people classify a galaxy, if the quantities are vote fractions.
    offset
        What is added to the net's outputs, so that its estimates are right on average.
    """

    scores: FloatArray
    mean: FloatArray
    lowest: FloatArray
    highest: FloatArray
    voters: float
    offset: FloatArray | float = 0.0

    def widths(self, coverage: float) -> FloatArray:
        """Return for each quantity how many estimated errors an interval must reach to either side."""
        require_range("coverage", coverage, *COVERAGE_RANGE)
        known = (scores[np.isfinite(scores)] for scores in self.scores.T)
        return np.array([conformal_quantile(scores, np.ones(len(scores)), 1, coverage) for scores in known])


class Quantities(Target[Intervals]):
    """Some numbers a galaxy, any of which may be unknown.

    An interval is symmetric on a scale of the target's choosing, on which errors are about normal.
    """

    calibration_type = Intervals
    stacked = True

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The name of each quantity. The first is the one that galaxies are split and audited by."""

    @abstractmethod
    def columns(self, name: str) -> tuple[str, str, str]:
        """Return the output columns of a quantity's estimate, and of its interval's two ends."""

    @abstractmethod
    def observed(self, truth: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each galaxy's quantities, NaN where unknown, and the weight that each has in a score."""

    @abstractmethod
    def passes(self, logits: FloatArray) -> FloatArray:
        """Return each pass's estimate of each quantity."""

    @abstractmethod
    def variance(self, logits: FloatArray, voters: float) -> FloatArray:
        """Return the variance of an observed value about a pass's estimate, on the `even` scale."""

    @abstractmethod
    def even(self, values: FloatArray) -> FloatArray:
        """Map values to the scale on which intervals are symmetric."""

    @abstractmethod
    def uneven(self, values: FloatArray) -> FloatArray:
        """Undo `even`."""

    @abstractmethod
    def limits(self, sample: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        """Return the ``lowest``, ``highest`` and ``voters`` of `Intervals`, from the truth of the training galaxies."""

    @property
    def headline(self) -> Sequence[str]:
        return self.columns(self.names[0])

    @property
    def leading(self) -> Sequence[str]:
        """The quantities that stand for the others in a figure."""
        return self.names

    def observed_column(self, name: str) -> str:
        """Return the column that has a quantity's true value, in a table of held-out galaxies."""
        return self.columns(name)[1].removesuffix("low") + "observed"

    def offset(self, logits: FloatArray, truth: FloatArray) -> FloatArray:
        """Return the ``offset`` of `Intervals`, from held-out galaxies."""
        return np.zeros(self.outputs, np.float32)

    def further(self, estimates: FloatArray) -> dict[str, FloatArray]:
        """Return any other output columns."""
        return {}

    def strata(self, truth: FloatArray) -> IntArray:
        return value_bins(self.observed(truth)[0][:, 0])

    def means(self, truth: FloatArray) -> FloatArray:
        """Return each quantity's weighted mean, which is the best guess without a look at the galaxy."""
        values, weights = self.observed(truth)
        return np.nansum(values * weights, axis=0) / weights.sum(axis=0).clip(1e-12)

    def calibrate(self, logits: FloatArray, truth: FloatArray, sample: FloatArray) -> Intervals:
        lowest, highest, voters = self.limits(sample)
        offset = self.offset(logits, truth)
        passes = self.passes(logits := logits + offset)
        errors = np.abs(self.even(self.observed(truth)[0]) - self.even(passes.mean(axis=0).clip(lowest, highest)))
        scores = errors / np.sqrt(self.variance(logits, voters) + self.even(passes).var(axis=0))
        return Intervals(scores.astype(np.float32), self.means(sample), lowest, highest, voters, offset)

    def about(self, calibration: Intervals) -> dict[str, float]:
        return {}

    def answers(
        self, calibration: Intervals, logits: FloatArray, coverage: float = Coverage.share
    ) -> dict[str, FloatArray]:
        """Return the ``passes``, and each galaxy's ``estimate``, ``low``, ``high``, ``chance`` and ``information``."""
        logits = logits + calibration.offset
        passes, limits = self.passes(logits), (calibration.lowest, calibration.highest)
        estimate = passes.mean(axis=0, dtype=float).clip(*limits)
        aleatoric, epistemic = self.variance(logits, calibration.voters), self.even(passes).var(axis=0)
        reach = calibration.widths(coverage) * np.sqrt(aleatoric + epistemic)
        low, high = (self.uneven(self.even(estimate) + side).clip(*limits) for side in (-reach, reach))
        return {
            "passes": passes,
            "estimate": estimate,
            "low": np.minimum(low, estimate),
            "high": np.maximum(high, estimate),
            "chance": np.broadcast_to(calibration.mean, estimate.shape),
            "information": np.log1p(epistemic / aleatoric).sum(axis=1) / 2,
        }

    def outcomes(self, logits: FloatArray, truth: FloatArray) -> np.ndarray:
        outcomes = np.empty(len(truth), [("estimate", float, len(self.names))])
        outcomes["estimate"] = self.passes(logits).mean(axis=0)
        return outcomes

    def coverage(self, share: float, by_class: bool = False, frequencies: Frequencies = None) -> Coverage:
        if by_class or frequencies is not None:
            option = "--by-class" if by_class else "--frequency"
            raise FusionError(f"this model predicts {self.names[0]!r} and has no classes, so leave {option} out.")
        return Coverage(share)

    def marks(self, calibration: Intervals, coverage: Coverage) -> dict[str, Any]:
        return {"quantities": {name: list(self.columns(name)) for name in self.names}}

    def describe(
        self, calibration: Intervals, logits: FloatArray, unlike: BoolArray, coverage: Coverage
    ) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        found = self.answers(calibration, logits, coverage.share)
        found["low"][unlike], found["high"][unlike] = calibration.lowest, calibration.highest
        table = {
            column: found[part][:, place]
            for place, name in enumerate(self.names)
            for column, part in zip(self.columns(name), ("estimate", "low", "high"), strict=True)
        }
        return pd.DataFrame(
            table | self.further(found["estimate"]) | {"mutual_information": found["information"]}
        ), found

    def with_gaps(self, table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
        return table.reindex(ids)

    def metrics(
        self, folds: Sequence[tuple[BoolArray, Intervals, FloatArray]], truth: FloatArray, exposure: np.ndarray
    ) -> dict[str, Any]:
        values, weights = self.observed(truth)
        estimate, chance = np.empty((2, *values.shape))
        for rows, calibration, logits in folds:
            estimate[rows], chance[rows] = self.answers(calibration, logits)["estimate"], calibration.mean

        def scores(rows: BoolArray | slice, place: int | slice) -> dict[str, Any]:
            return regression_scores(*(each[rows, place] for each in (values, estimate, chance, weights)))

        everything = slice(None)
        result = scores(everything, everything)
        result["quantities"] = {name: scores(everything, place) for place, name in enumerate(self.names)}
        if (exposure != "unseen").any():
            result["by_exposure"] = {str(role): scores(exposure == role, everything) for role in np.unique(exposure)}
        return result
