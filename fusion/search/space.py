"""A sample's embeddings, reduced to short vectors whose dot product says how alike two galaxies look."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import FusionError, examples
from fusion.model.rows import blocks, drawn

# So many principal components are kept, found from so many galaxies.
WIDTH, MOST_FITTED = 128, 20_000


@dataclass(frozen=True)
class Space:
    """``vectors`` has a row of unit length for each of ``ids``, with the components of most variance first."""

    ids: pd.Index
    vectors: FloatArray
    mean: FloatArray
    axes: FloatArray

    @classmethod
    def of(cls, ids: pd.Index, embeddings: FloatArray) -> Space:
        """Reduce embeddings, which are not kept."""
        some = embeddings[drawn(len(ids), MOST_FITTED)]
        mean, spread = some.mean(axis=0), some.std(axis=0)
        scale = 1 / np.where(spread > 0, spread, np.inf)
        scaled = (some - mean) * scale
        axes = scale[:, None] * np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :WIDTH]
        space = cls(ids, np.empty((len(ids), axes.shape[1]), np.float32), mean, axes)
        for rows in blocks(len(ids)):
            space.vectors[rows] = space.place(embeddings[rows])
        return space

    def place(self, embeddings: FloatArray) -> FloatArray:
        """Return the vectors of embeddings, which need not be the sample's."""
        projected = (embeddings - self.mean) @ self.axes
        return projected / np.linalg.norm(projected, axis=1, keepdims=True).clip(1e-12)

    def rows(self, ids: Iterable[str]) -> IntArray:
        """Return the row of each id, and refuse any that has no embedding."""
        ids = list(ids)
        rows = self.ids.get_indexer(ids)
        if missing := [name for name, row in zip(ids, rows, strict=True) if row < 0]:
            raise FusionError(f"no galaxy with an embedding has the id {examples(missing)}.")
        return rows

    @cached_property
    def random_order(self) -> IntArray:
        """All rows, shuffled by a hash of the id, so that new galaxies or sorted rows leave the order as it was."""
        return np.argsort(pd.util.hash_array(self.ids.to_numpy(object)), kind="stable")
