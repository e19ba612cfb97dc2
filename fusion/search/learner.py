"""A classifier that is quick enough to refit after every few labels: a linear discriminant, in closed form."""

from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray

# The covariance within classes is shrunk towards a round one that is worth so many labels.
ROUND_LABELS = 300
# Each class's mean is shrunk towards the sample's, and its share towards an equal one, by so many labels.
MEAN_LABELS, SHARE_LABELS = 0.5, 10
FOLDS = 10


@dataclass(frozen=True)
class Learner:
    """The ``vectors`` of the labelled galaxies, their ``codes`` among so many ``classes``, and which are ``random``."""

    vectors: FloatArray
    codes: IntArray
    classes: int
    random: BoolArray

    def logits(self, vectors: FloatArray, without: IntArray | None = None) -> FloatArray:
        """Return for some vectors a row of logits for each class, from all the labels or ``without`` some."""
        used = np.delete(np.arange(len(self.codes)), [] if without is None else without)
        known, members = self.vectors[used], np.eye(self.classes, dtype=np.float32)[self.codes[used]]
        counts, width = members.sum(axis=0), known.shape[1]
        means = known.T @ members / (counts + MEAN_LABELS)
        scatter = known.T @ known - (means * counts) @ means.T + ROUND_LABELS / width * np.eye(width)
        weights = np.linalg.solve(scatter / (len(used) + ROUND_LABELS), means)
        # The galaxies that were chosen for their looks say nothing about how common a class is.
        offsets = np.log(members[self.random[used]].sum(axis=0) + SHARE_LABELS) - (means * weights).sum(axis=0) / 2
        return weights.T.astype(np.float32) @ vectors.T + offsets[:, None].astype(np.float32)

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
