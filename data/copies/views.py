"""Hold the *views* of many images, each a log-polar map about one anchor, and propose the pairs worth aligning."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fusion.data.compute.cluster import run_here
from fusion.data.copies import describe
from fusion.data.copies.align import Pose, best_turns
from fusion.data.copies.anchor import Anchor
from fusion.data.copies.describe import Floats
from fusion.data.copies.neighbours import Indices, Neighbours, quantised

_MIN_SIMILARITY = 0.12
_MIN_PEAK = 0.33
_MAX_STRETCH = 2.8  # between two copies, each stretched and sheared
_BATCH = 64
_PER_TASK = 512
_WAVE_LEVELS = 127 * describe.HARMONICS**0.5  # so that the largest possible part of a harmonic fits a byte


class Described(NamedTuple):
    """Some views: the image and anchor of each, and its harmonics and descriptor, both cut down to bytes."""

    images: list[int]
    anchors: list[Anchor]
    waves: bytes
    vectors: bytes


class Candidate(NamedTuple):
    """Two images whose views correlate by `peak` at the pose `guess`."""

    peak: float
    first: int
    second: int
    guess: Pose


def described(images: Iterable[tuple[int, Floats, Sequence[Anchor]]]) -> Described:
    """Return the views of a few images, given the number, `detail` and anchors of each."""
    views = [(image, detail, anchor) for image, detail, anchors in images for anchor in anchors]
    harmonics = describe.harmonics(np.stack([describe.log_polar(detail, *anchor) for _, detail, anchor in views]))
    return Described(
        [image for image, _, _ in views],
        [anchor for _, _, anchor in views],
        np.rint(harmonics.view(np.float32) * _WAVE_LEVELS).astype(np.int8).tobytes(),
        quantised(describe.descriptors(harmonics)).tobytes(),
    )


class Views:
    """Views of one kind, of the images of one set, or of two sets that part at image `boundary`."""

    def __init__(self, boundary: int | None) -> None:
        self.boundary = boundary
        self.images: list[int] = []
        self.anchors: list[Anchor] = []
        # These two are the largest arrays, and a bytearray grows without being copied.
        self.waves, self.vectors = bytearray(), bytearray()
        self.targets = 0
        self.tried = np.empty(0, np.int64)

    def add(self, views: Described, *, sought: bool) -> None:
        """Add views. Those that are `sought` come first and in image order; the rest only look for them."""
        self.images += views.images
        self.anchors += views.anchors
        self.waves += views.waves
        self.vectors += views.vectors
        self.targets += sought * len(views.images)

    def candidates(self, active: Indices, group: Indices, most: int) -> list[Candidate]:
        """Return new pairs that join each `active` view to its `most` nearest in other groups of images."""
        images = np.array(self.images)
        if self.boundary is None:
            sides = [(active, slice(0, self.targets))]
        else:
            cut, left = int(np.searchsorted(images[: self.targets], self.boundary)), images[active] < self.boundary
            sides = [(active[left], slice(cut, self.targets)), (active[~left], slice(0, cut))]
        search = Neighbours(np.frombuffer(self.vectors, np.int8).reshape(-1, describe.DESCRIPTOR_LENGTH))
        pairs = np.concatenate([search.nearest(*side, group[images], most, _MIN_SIMILARITY) for side in sides])
        new = np.setdiff1d(pairs.min(axis=1) << 32 | pairs.max(axis=1), self.tried)
        self.tried = np.concatenate([self.tried, new])
        pairs = np.column_stack(np.divmod(np.sort(new), 2**32))
        tasks = [pairs[start : start + _PER_TASK] for start in range(0, len(pairs), _PER_TASK)]
        return [candidate for found in run_here(self._promising, tasks, ordered=True) for candidate in found]

    def _promising(self, pairs: Indices) -> list[Candidate]:
        waves = np.frombuffer(self.waves, np.int8).reshape(-1, describe.RINGS, 2 * describe.HARMONICS)
        promising = []
        for start in range(0, len(pairs), _BATCH):
            batch = pairs[start : start + _BATCH]
            peaks, turns, flips = best_turns(*(waves[batch.T] / np.float32(_WAVE_LEVELS)).view(np.complex64))
            for k in np.flatnonzero(peaks > _MIN_PEAK):
                a, b = batch[k].tolist()
                i, j = self.images[a], self.images[b]
                guess = Pose.between(self.anchors[a], self.anchors[b], complex(turns[k]), bool(flips[k]))
                if guess.stretch < _MAX_STRETCH:
                    promising.append(Candidate(float(peaks[k]), *((i, j, guess) if i < j else (j, i, guess.inverse()))))
        return promising
