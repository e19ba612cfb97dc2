"""A classifier that is quick enough to refit after every few labels: a linear discriminant, in closed form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.search.space import Space

# The covariance within classes is shrunk towards a round one, and each class's mean towards the sample's, by so many
# labels' worth.
ROUND_LABELS, MEAN_LABELS = 200, 0.5
# So many galaxies of the sample, classified by a first fit at this temperature, join a second with this weight each.
GUESSED, TEMPERATURE, GUESS_WEIGHT = 750, 2, 0.25
FOLDS = 10


def _log_shares(counts: FloatArray) -> FloatArray:
    """Return the classes' log shares from their counts, drawn towards equal ones unless chance cannot explain them."""
    excess = (counts + 0.5) / (counts + 0.5).mean() - 1
    chi_square = counts.mean() * np.square(excess).sum()
    return np.log1p(excess * max(0, 1 - 2 * (len(counts) - 1) / max(chi_square, 1e-9)))


def _discriminant(vectors: FloatArray, members: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the weights and offsets of equally common classes. ``members`` has each vector's weight in each."""
    counts, width = members.sum(axis=0), vectors.shape[1]
    means = vectors.T @ members / (counts + MEAN_LABELS)
    scatter = (vectors.T * members.sum(axis=1)) @ vectors - (means * counts) @ means.T
    weights = np.linalg.solve((scatter + ROUND_LABELS / width * np.eye(width)) / (counts.sum() + ROUND_LABELS), means)
    return weights.astype(np.float32), (-(means * weights).sum(axis=0) / 2).astype(np.float32)


@dataclass(frozen=True)
class Learner:
    """The labelled ``rows`` of a ``space``, their ``codes`` among so many ``classes``, and which are ``random``."""

    space: Space
    rows: IntArray
    codes: IntArray
    classes: int
    random: BoolArray

    @cached_property
    def vectors(self) -> FloatArray:
        """Those of the labelled galaxies."""
        return self.space.vectors[self.rows]

    def logits(self, vectors: FloatArray, without: IntArray | None = None) -> FloatArray:
        """Return for some vectors a row of logits for each class, from all the labels or ``without`` some."""
        if not self.classes:
            return np.empty((0, len(vectors)), np.float32)
        used = np.delete(np.arange(len(self.codes)), [] if without is None else without)
        known, members = self.vectors[used], np.eye(self.classes, dtype=np.float32)[self.codes[used]]
        # Galaxies that were chosen for their looks say nothing about how common a class is.
        shares = _log_shares(members[self.random[used]].sum(axis=0))
        weights, offsets = _discriminant(known, members)
        if self.classes > 1:
            # They also lie on the borders of their classes. The sample's own galaxies show where the middles are.
            others = self.space.vectors[self.space.random_order[-GUESSED:]]
            guesses = GUESS_WEIGHT * softmax((others @ weights + offsets) / TEMPERATURE + shares, axis=1)
            weights, offsets = _discriminant(np.vstack([known, others]), np.vstack([members, guesses]))
        return weights.T @ vectors.T + (offsets + shares)[:, None]

    def held_out(self) -> IntArray:
        """Return the class of each random galaxy, by a fit without its own label."""
        rows, predicted = np.flatnonzero(self.random), np.empty(self.random.sum(), int)
        for fold in range(min(FOLDS, len(rows))):
            predicted[fold::FOLDS] = self.logits(self.vectors[rows[fold::FOLDS]], rows[fold::FOLDS]).argmax(axis=0)
        return predicted


def leads(logits: FloatArray) -> FloatArray:
    """Return by how much each class is ahead of the best other one. Only a galaxy's best class is above 0."""
    if len(logits) < 2:
        return logits
    second, first = np.partition(logits, -2, axis=0)[-2:]
    return logits - np.where(logits == first, second, first)
