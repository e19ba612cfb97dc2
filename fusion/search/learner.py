"""A classifier that is quick enough to refit after every few labels."""

import numpy as np

from fusion.data.arrays import FloatArray, IntArray
from fusion.search.space import Space

PENALTY = 0.5


def class_scores(space: Space, rows: IntArray, codes: IntArray, classes: int) -> FloatArray:
    """Return each galaxy's score for each class, near 1 for its own. A labelled one's is from a fit without it."""
    design, targets = space.vectors[rows].astype(float), np.eye(classes)[codes]
    inverse = np.linalg.inv(design.T @ design + PENALTY * np.eye(design.shape[1]))
    scores = space.vectors @ (inverse @ design.T @ targets).astype(np.float32)
    leverage = ((design @ inverse) * design).sum(axis=1, keepdims=True)
    scores[rows] = (scores[rows] - leverage * targets) / (1 - leverage)
    return scores
