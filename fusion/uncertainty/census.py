"""Which rows of a table of predictions count towards the class fractions, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtrc

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.uncertainty.fractions import Confusion, Shares

# The tests for inputs unlike the training set flag up to this share of ordinary galaxies.
ORDINARY_FLAGGED = 0.05
# Below these p-values, bins are suspected, and then taken, to differ in how their classes look.
SUSPECTED, CERTAIN = 0.05, 0.001


@dataclass(frozen=True)
class Census:
    """A model's ``confusion``, and for each galaxy its ``probabilities``, which are NaN if it failed.

    ``unlike`` and ``trained`` mark those that are unlike the training set, and those that shaped the model. ``labels``
    has each galaxy's class, or −1.
    """

    confusion: Confusion
    probabilities: FloatArray
    unlike: BoolArray
    trained: BoolArray
    labels: IntArray

    @cached_property
    def classified(self) -> BoolArray:
        """Which galaxies did not fail."""
        return np.isfinite(self.probabilities).all(axis=1)

    @cached_property
    def by_label(self) -> BoolArray:
        """Which count by their label, as the model is right more often on them than its calibration says."""
        return self.classified & self.trained & (self.labels >= 0)

    @cached_property
    def flagged(self) -> BoolArray:
        """Which may be no galaxies at all."""
        return self.classified & self.unlike & ~self.by_label

    @cached_property
    def used(self) -> BoolArray:
        """Which the fractions are of. Flagged ones stay in, unless there are more than ordinary galaxies would give."""
        excess = bdtrc(self.flagged.sum() - 1, self.classified.sum(), ORDINARY_FLAGGED) < 0.05
        return self.classified & ~(self.flagged & excess)

    def counted(self, rows: IntArray) -> FloatArray:
        """Return the share of the rows used that has each class as its most probable."""
        best = self.probabilities[rows[self.used[rows]]].argmax(axis=1)
        return np.bincount(best, minlength=self.probabilities.shape[1]) / (len(best) or np.nan)

    def shares(self, rows: IntArray) -> Shares:
        """Return the fractions among some rows, with intervals that hold however the doubtful ones are taken."""
        used = rows[self.used[rows]]
        found = self._corrected(used, self.by_label)
        if self.flagged[rows].any():
            for others in (rows[self.classified[rows]], used[~self.flagged[used]]):
                if len(others) not in (0, len(used)):
                    found = found.widened(self._corrected(others, self.by_label))
        if (self.trained & ~self.by_label)[used].any():
            # A model gives its own training galaxies their labels, at best.
            found = found.widened(self._corrected(used, self.trained))
        return found

    def pooling(self, bins: Sequence[IntArray]) -> float | None:
        """Return None if the bins differ only in their mix of classes, and else the ``weight`` for `pooled`."""
        tested = self.used & ~self.by_label
        places = np.cumsum(tested) - 1
        if not tested.any():
            return None
        chance = self.confusion.chance_of_bins(self.probabilities[tested], [places[b[tested[b]]] for b in bins])
        return None if chance >= SUSPECTED else 0.5 * (chance < CERTAIN)

    def pooled(self, rows: IntArray, whole: Shares, weight: float) -> Shares:
        """Return the fractions in a bin whose column says something of how a galaxy looks, besides its class.

        If the model sees all that the column does, the answer is the bin's mean probability at the ``whole`` sample's
        fractions. If it sees none of it, the answer is the bin's own `shares`. The interval spans both, and the
        fraction gives the first a ``weight``.
        """
        own, used = self.shares(rows), rows[self.used[rows]]
        if not len(used):
            return own
        each = self.confusion.reweighted(self.probabilities[used], whole.fraction + 1e-6)
        each[self.by_label[used]] = np.eye(each.shape[1])[self.labels[used[self.by_label[used]]]]
        step = each.mean(axis=0) - own.fraction
        moved = Shares(own.fraction + weight * step, (own.low + step).clip(0, 1), (own.high + step).clip(0, 1))
        return moved.widened(own)

    def _corrected(self, rows: IntArray, certain: BoolArray) -> Shares:
        """Correct the rows, but for the ``certain`` ones, which count by their label or else their likeliest class."""
        width, known = self.probabilities.shape[1], rows[certain[rows]]
        if not len(rows):
            return Shares(np.full(width, np.nan), np.zeros(width), np.ones(width))
        codes = np.where(self.labels[known] >= 0, self.labels[known], self.probabilities[known].argmax(axis=1))
        return self.confusion.correct(self.probabilities[rows[~certain[rows]]], np.bincount(codes, minlength=width))
