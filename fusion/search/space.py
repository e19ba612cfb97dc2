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
    """The principal components of a sample's standardised embeddings, with those of most variance first.

    Attributes
    ----------
    ids, vectors
        Each galaxy's components, scaled to unit length.
    lengths, rest
        The length that each had, and that of the components that are not kept.
    mean, scale, axes
        What takes an embedding to its components.
    """

    ids: pd.Index
    vectors: FloatArray
    lengths: FloatArray
    rest: FloatArray
    mean: FloatArray
    scale: FloatArray
    axes: FloatArray

    @classmethod
    def of(cls, ids: pd.Index, embeddings: FloatArray) -> Space:
        """Reduce embeddings. They are read a block at a time, so they may be an array on the disk."""
        some = embeddings[drawn(len(ids), MOST_FITTED)].astype(float)
        mean, spread = some.mean(axis=0), some.std(axis=0)
        scale = 1 / np.where(spread > 0, spread, np.inf)
        some = (some - mean) * scale
        axes = np.linalg.eigh(some.T @ some)[1][:, ::-1][:, :WIDTH]
        vectors, (lengths, rest) = np.empty((len(ids), axes.shape[1]), np.float32), np.empty((2, len(ids)), np.float32)
        space = cls(ids, vectors, lengths, rest, *(each.astype(np.float32) for each in (mean, scale, axes)))
        for rows in blocks(len(ids)):
            vectors[rows], lengths[rows], rest[rows] = space._reduced(embeddings[rows])
        return space

    def _reduced(self, embeddings: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        scaled = (embeddings - self.mean) * self.scale
        components = scaled @ self.axes
        whole, kept = np.vecdot(scaled, scaled), np.vecdot(components, components)
        return components / np.sqrt(kept).clip(1e-12)[:, None], np.sqrt(kept), np.sqrt((whole - kept).clip(0))

    def place(self, embeddings: FloatArray) -> FloatArray:
        """Return the vectors of embeddings that need not be the sample's."""
        return self._reduced(embeddings)[0]

    def rows(self, ids: Iterable[str]) -> IntArray:
        """Return the row of each id, and refuse any that has no embedding."""
        ids = list(ids)
        rows = self.ids.get_indexer(ids)
        if missing := [name for name, row in zip(ids, rows, strict=True) if row < 0]:
            raise FusionError(f"no galaxy with an embedding has the id {examples(missing)}.")
        return rows

    @cached_property
    def variances(self) -> FloatArray:
        """The mean square of each component of the vectors. They sum to 1."""
        return np.square(self.vectors[drawn(len(self.ids), MOST_FITTED)]).mean(axis=0)

    @cached_property
    def random_order(self) -> IntArray:
        """All rows, shuffled by a hash of the id, so that new galaxies or sorted rows leave the order as it was."""
        return np.argsort(pd.util.hash_array(self.ids.to_numpy(object)), kind="stable")
