"""Rank a sample by its likeness to some examples, or by how odd each galaxy is."""

import numpy as np

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.rows import blocks, drawn
from fusion.search.space import MOST_FITTED, Space

# A component is weighted by its variance, plus this floor, to a power that follows the mean cosine between examples.
FLOOR, COSINES, LOOSE_POWER = 0.02, (0.04, 0.10), 1.5
# For examples that are alike the power nears −1, which whitens. It is halfway there with so many of them.
HALF_WHITENED = 4
# Few examples say little of that cosine, so some pairs of a usual kind of galaxy are counted in.
USUAL_COSINE, USUAL_PAIRS = 0.15, 3
# The ridge regression is to 1 for what is sought, and to minus this for counter-examples.
PENALTY, AVERSION = 4.0, 0.5
# So many components describe the common kinds of galaxy, and lying far out along them is discounted so much.
LEADING, DISCOUNT = 16, 0.35


def ridge_direction(like: FloatArray, unlike: FloatArray, aversion: float = 0.0) -> FloatArray:
    """Return the weights of a ridge regression to 1 for some vectors and to ``-aversion`` for others."""
    # Where the others are many, they would drown the examples.
    weight = max(1, np.sqrt((len(like) + len(unlike)) / 2 / len(like)))
    gram = weight * like.T @ like + unlike.T @ unlike + PENALTY * np.eye(like.shape[1])
    return np.linalg.solve(gram, weight * like.sum(axis=0) - aversion * unlike.sum(axis=0)).astype(np.float32)


def _emphasis(space: Space, like: FloatArray) -> FloatArray:
    """Return the weight of each component in a comparison with these examples.

    Examples that resemble each other define a narrow kind, which the small components help to tell from its
    neighbours. If they hardly do, those components of their mean are noise, and only the large ones can be trusted.
    """
    total = (np.square(like.sum(axis=0)).sum() - np.square(like).sum()) / 2
    cosine = (total + USUAL_COSINE * USUAL_PAIRS) / (len(like) * (len(like) - 1) / 2 + USUAL_PAIRS)
    powers = LOOSE_POWER, -len(like) / (len(like) + HALF_WHITENED)
    return (space.variances + FLOOR) ** float(np.interp(cosine, COSINES, powers))


def _unit(vectors: FloatArray) -> FloatArray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def likeness(space: Space, like: FloatArray, unlike: FloatArray) -> FloatArray:
    """Score every galaxy, from −1 to 1, by how much it is like some vectors and unlike others, which may be none."""
    emphasis, scores = _emphasis(space, like), np.empty(len(space.ids), np.float32)
    root = np.sqrt(emphasis)
    direction = root * _unit(ridge_direction(_unit(like * root), _unit(unlike * root), AVERSION))
    for rows in blocks(len(scores)):
        vectors = space.vectors[rows]
        scores[rows] = vectors @ direction / np.sqrt(np.square(vectors) @ emphasis).clip(1e-12)
    return scores


def oddness(space: Space) -> FloatArray:
    """Score every galaxy by how much of it the sample does not explain, in robust standard deviations.

    That is the logarithm of its Mahalanobis distance, less a share of that along the leading components. A fine example
    of a common kind is far from the mean as well, but only along those.
    """
    some = drawn(len(space.ids), MOST_FITTED)
    # A small sample cannot measure small variances.
    shrinkage = 1 + len(space.mean) / len(some)
    weights = 1 / (np.square(space.vectors[some] * space.lengths[some, None]).mean(axis=0) + shrinkage)
    scores = np.empty(len(space.ids), np.float32)
    for rows in blocks(len(scores)):
        squares = np.square(space.vectors[rows] * space.lengths[rows, None])
        distances = squares @ weights + np.square(space.rest[rows]) / shrinkage
        leading = squares[:, :LEADING].sum(axis=1)
        scores[rows] = np.log(distances + 1e-9) - DISCOUNT * np.log(leading + 1)
    low, middle, high = np.quantile(scores, [0.16, 0.5, 0.84]).tolist()
    return (scores - middle) / max((high - low) / 2, 1e-6)


def best_first(scores: FloatArray, count: int | None) -> IntArray:
    """Return the rows of so many of the highest scores, or of all, without those that are minus infinity."""
    rows = np.flatnonzero(scores > -np.inf)
    if count is not None and count < len(rows):
        rows = np.sort(rows[np.argpartition(-scores[rows], count)[:count]])
    return rows[np.argsort(-scores[rows], kind="stable")]
