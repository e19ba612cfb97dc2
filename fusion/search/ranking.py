"""Rank a sample by its likeness to some examples."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.search.space import Space


def likeness(space: Space, like: FloatArray, unlike: FloatArray) -> FloatArray:
    """Score every galaxy by how much it is like some vectors and unlike others, of which there may be none."""
    return space.vectors @ (like.mean(axis=0) - (unlike.mean(axis=0) / 2 if len(unlike) else 0))


def best_first(scores: FloatArray, count: int | None) -> IntArray:
    """Return the rows of so many of the highest scores, or of all, without those that are minus infinity."""
    rows = np.flatnonzero(scores > -np.inf)
    if count is not None and count < len(rows):
        rows = np.sort(rows[np.argpartition(-scores[rows], count)[:count]])
    return rows[np.argsort(-scores[rows], kind="stable")]


def most_like(space: Space, like: Iterable[str], unlike: Iterable[str] = (), top: int | None = None) -> pd.Series:
    """Return by id the ``top`` scores for galaxies named by id, best first and without the examples."""
    liked, unliked = space.rows(like), space.rows(unlike)
    scores = likeness(space, space.vectors[liked], space.vectors[unliked])
    scores[liked] = scores[unliked] = -np.inf
    rows = best_first(scores, top)
    return pd.Series(scores[rows], space.ids[rows], name="score")
