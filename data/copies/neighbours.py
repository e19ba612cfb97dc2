"""Find each descriptor's nearest among many.

Small sets are compared exactly. In large ones a descriptor is first cut down to 1,024 signs, which are compared
some ten times as fast, and only those that agree best are compared exactly.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fusion.data.compute.cluster import run_here
from fusion.data.copies.describe import DESCRIPTOR_SPLIT, Floats

Indices = NDArray[np.intp]

# Descriptors are held as bytes. No entry of one is much above a quarter.
_LEVELS = 400
MOST_EXACT_PAIRS = 10**9
_SHORTLIST = 48
_SIGNS = 512  # for each half of a descriptor
_WHITENING_SAMPLE, _WHITENING_FLOOR = 8192, 0.3
_QUERIES_AT_ONCE = 512
_SIMILARITIES_AT_ONCE = 2**22
_HALVES = slice(DESCRIPTOR_SPLIT), slice(DESCRIPTOR_SPLIT, None)


def quantised(descriptors: Floats) -> NDArray[np.int8]:
    """Return descriptors as `Neighbours` takes them."""
    return np.rint(descriptors * _LEVELS).clip(-127, 127).astype(np.int8)


class Neighbours:
    """A search among `quantised` descriptors, in which an image and its mirror image are the same."""

    def __init__(self, vectors: NDArray[np.int8], most_exact_pairs: int = MOST_EXACT_PAIRS) -> None:
        self.vectors, self.most_exact_pairs = vectors, most_exact_pairs

    def nearest(self, queries: Indices, targets: slice, group: Indices, most: int, least: float) -> Indices:
        """Pair each query, a row a pair, with the ``most`` similar targets outside its group, if above ``least``."""
        many = len(queries) * (targets.stop - targets.start) > self.most_exact_pairs
        found = [np.empty((0, 2), np.intp)]
        for views, others, similarity in (self._shortlisted if many else self._exact)(queries, targets, group):
            similarity[group[views, None] == group[others]] = -np.inf
            rows, others = np.arange(len(views)), np.broadcast_to(others, similarity.shape)
            for _ in range(most):
                best = similarity.argmax(axis=1)
                close = similarity[rows, best] > least * _LEVELS**2
                found.append(np.column_stack([views, others[rows, best]])[close])
                similarity[rows, best] = -np.inf
        return np.concatenate(found)

    def _exact(self, queries: Indices, targets: slice, group: Indices) -> Iterator[tuple[Indices, Indices, Floats]]:
        others = np.arange(targets.start, targets.stop)
        even, odd = (self.vectors[targets, half].astype(np.float32).T for half in _HALVES)
        block = min(max(64, _SIMILARITIES_AT_ONCE // len(others)), 4096)
        for start in range(0, len(queries), block):
            views = queries[start : start + block]
            ours = self.vectors[views].astype(np.float32)
            # The absolute value takes the better of the image and its mirror image.
            similarity = ours[:, _HALVES[1]] @ odd
            np.abs(similarity, out=similarity)
            similarity += ours[:, _HALVES[0]] @ even
            yield views, others, similarity

    def _shortlisted(
        self, queries: Indices, targets: slice, group: Indices
    ) -> Iterator[tuple[Indices, Indices, Floats]]:
        from fusion.data.copies import signs as counting

        signs = self._signs
        tiles = counting.tiled(signs[targets])

        def compare(views: Indices) -> tuple[Indices, Indices, Floats]:
            places = counting.closest(signs[views], group[views], tiles, group[targets], _SHORTLIST)
            # A list with room to spare is filled with the query itself, which is in its own group.
            others = np.where(places < 0, views[:, None], places + targets.start)
            ours, theirs = self.vectors[views, :, None].astype(np.float32), self.vectors[others].astype(np.float32)
            even, odd = ((theirs[..., half] @ ours[:, half])[..., 0] for half in _HALVES)
            return views, others, even + np.abs(odd)

        starts = range(0, len(queries), _QUERIES_AT_ONCE)
        return run_here(compare, [queries[start : start + _QUERIES_AT_ONCE] for start in starts])

    @cached_property
    def _signs(self) -> NDArray[np.uint64]:
        """Which side of fixed random planes each half lies on, once what all descriptors share is played down."""
        rng, count = np.random.default_rng(0), len(self.vectors)
        sample = self.vectors[:: max(1, count // _WHITENING_SAMPLE)].astype(float)
        # The odd half is not centred, so that a mirror image flips every one of its signs.
        centre = np.where(np.arange(sample.shape[1]) < DESCRIPTOR_SPLIT, sample.mean(axis=0), 0).astype(np.float32)
        planes = []
        for half in _HALVES:
            values = (sample - centre)[:, half]
            spectrum, axes = np.linalg.eigh(values.T @ values)
            whitening = axes / np.sqrt(spectrum / (spectrum.mean() + 1e-9) + _WHITENING_FLOOR) @ axes.T
            turn = np.linalg.qr(rng.standard_normal((_SIGNS, len(axes))))[0]
            planes.append((whitening @ turn.T).astype(np.float32))
        signs = np.empty((count, 2 * _SIGNS // 8), np.uint8)
        for start in range(0, count, 4096):
            block = self.vectors[start : start + 4096] - centre
            sides = [block[:, half] @ each > 0 for half, each in zip(_HALVES, planes, strict=True)]
            signs[start : start + 4096] = np.packbits(np.hstack(sides), axis=1)
        return signs.view(np.uint64)
