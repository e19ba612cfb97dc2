"""Find images of one galaxy by their pixels, also after a flip, rotation, shift, zoom or recompression.

Each image is compared with only a few others: those nearest by a descriptor that ignores the pose. A cheap
correlation then gives the pose of a candidate, and the pairs that pass are aligned and verified.
"""

import cmath
import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from fusion.data import copies_describe as describe
from fusion.data.copies_align import Pose, best_turns, compare
from fusion.data.fingerprint import SIDE, digest, thumbnail

__all__ = ["Copy", "find_copies"]

Indices = NDArray[np.intp]

_CANDIDATES = 6
_MIN_SIMILARITY = 0.12
_MIN_PEAK = 0.33
# Agreement may be faint over the whole field, or close over a few sources, but never confined to one or two.
_CHANCE_SPREAD = 2.5
_MIN_EVIDENCE = 1.9
_MAX_SHIFT = 0.1  # of the side; cutouts further apart are centred on neighbours, not on one galaxy
_MAX_SHIFT_IF_CENTRED = 0.05  # when both have a source of their own in the middle, as a merger's two members do
_CENTRED = 1.5  # thumbnail pixels
_BLANK_RANGE = 2.5  # grey levels
_SMALL_GROUP = 8
_BATCH = 64
_SEARCH_BLOCK = 2**22  # similarities held at once


class Copy(NamedTuple):
    """Two images of one galaxy, by their places in the sequences searched.

    `exact` means equal pixels. `score` is the correlation of their fine detail once aligned, at most 1. To lay the
    first over the second: mirror it left to right if `flip`, rotate it anticlockwise by `angle` degrees, and magnify
    it by `scale` relative to the frame. Their centres are then `shift` apart, as a fraction of the wider field.
    """

    first: int
    second: int
    exact: bool
    score: float
    angle: float = 0.0
    flip: bool = False
    scale: float = 1.0
    shift: float = 0.0


def find_copies(first: Sequence[bytes], second: Sequence[bytes] | None = None) -> list[Copy]:
    """Return the pairs of fingerprints that show one galaxy: within `first` (i < j), or between the two sequences.

    The pairs are sorted. Among many copies of one galaxy they connect all the copies but do not list every pair, so
    take connected components for groups. Blank images are copies of nothing.
    """
    records = [*first, *(() if second is None else second)]
    left = _identical_sets(records, range(len(first)))
    if second is None:
        sets = list(left.values())
        exact = [pair for same in sets for pair in _pairs_within(same)]
        near = _Search([records[same[0]] for same in sets], None).run()
    else:
        right = _identical_sets(records, range(len(first), len(records)))
        sets = [*left.values(), *right.values()]
        exact = [pair for key in left.keys() & right.keys() for pair in _pairs_between(left[key], right[key])]
        near = _Search([records[same[0]] for same in sets], len(left)).run() if left and right else []

    copies = [Copy(i, j, True, 1.0) for i, j in exact]
    for a, b, score, pose in near:
        for i, j in _pairs_between(sets[a], sets[b]):
            copies.append(_copy(i, j, score, pose) if i < j else _copy(j, i, score, pose.inverse()))
    offset = 0 if second is None else len(first)
    return sorted(copy._replace(second=copy.second - offset) for copy in copies)


def _identical_sets(records: list[bytes], places: range) -> dict[bytes, list[int]]:
    """Return the places of each distinct image that is not blank."""
    sets: dict[bytes, list[int]] = {}
    for place in places:
        if np.ptp(thumbnail(records[place])) > _BLANK_RANGE:
            sets.setdefault(digest(records[place]), []).append(place)
    return sets


def _pairs_within(places: list[int]) -> list[tuple[int, int]]:
    return [*combinations(places[:_SMALL_GROUP], 2), *product(places[:1], places[_SMALL_GROUP:])]


def _pairs_between(left: list[int], right: list[int]) -> list[tuple[int, int]]:
    few = _SMALL_GROUP
    return [*product(left[:few], right[:few]), *product(left[:1], right[few:]), *product(left[few:], right[:1])]


def _copy(first: int, second: int, score: float, pose: Pose) -> Copy:
    # Rows run downwards, so a positive phase is clockwise; and a pose mirrors top to bottom, a half turn from `flip`.
    angle = (180 * pose.flip - math.degrees(cmath.phase(pose.turn))) % 360
    return Copy(first, second, False, min(score, 1.0), angle, pose.flip, abs(pose.turn), _shift(pose))


def _shift(pose: Pose) -> float:
    return abs(pose.apply(describe.CENTRE) - describe.CENTRE) / (SIDE * max(abs(pose.turn), 1))


class _Match(NamedTuple):
    first: int
    second: int
    score: float
    pose: Pose


class _Search:
    """A search among distinct images, or between those before `boundary` and the rest.

    An image has a *view* for each point that could be its galaxy's centre. Views are stored in image order.
    """

    def __init__(self, records: list[bytes], boundary: int | None) -> None:
        self.records = records
        self.boundary = boundary
        self.groups = DisjointSet(range(len(records)))
        self.matches: dict[tuple[int, int], _Match] = {}
        self.tried: set[tuple[int, int]] = set()

        anchors = [describe.anchors(thumbnail(record)) for record in records]
        # The frame's exact centre is listed as a last resort, whether or not a source lies there.
        self.centred = [any(0 < abs(point - describe.CENTRE) < _CENTRED for point in points) for points in anchors]
        self.anchor = [point for points in anchors for point in points]
        self.image = np.repeat(np.arange(len(records)), [len(points) for points in anchors])
        # Real and imaginary parts in half precision, because this is the largest array.
        self.waves = np.empty((len(self.image), describe.RINGS, 2 * describe.HARMONICS), np.float16)
        self.vectors = np.empty((len(self.image), describe.DESCRIPTOR_LENGTH), np.float32)
        for start in range(0, len(records), _BATCH):
            maps = []
            for record, points in zip(records[start : start + _BATCH], anchors[start : start + _BATCH], strict=True):
                grey = thumbnail(record)
                detail = describe.detail(grey, describe.footprint(grey))
                maps += [describe.log_polar(detail, point) for point in points]
            views = slice(*np.searchsorted(self.image, [start, start + _BATCH]))
            waves = describe.harmonics(np.stack(maps))
            self.waves[views] = waves.view(np.float32)
            self.vectors[views] = describe.descriptors(waves)

    def run(self) -> list[_Match]:
        """Return the verified pairs.

        Close copies can fill each other's lists of candidates and hide a more distant one. So groups that have grown
        are searched again, passing over their own members, until none grows.
        """
        group = self.image
        active = np.arange(len(self.image))
        while active.size:
            before = np.bincount(group)[group]
            self._verify(self._untried(active, group))
            group = np.array([self.groups[image] for image in range(len(self.records))])[self.image]
            active = np.flatnonzero(np.bincount(group)[group] > np.maximum(before, _CANDIDATES))
        return list(self.matches.values())

    def _untried(self, active: Indices, group: Indices) -> Indices:
        """Return new pairs of views, a row each, that join an active view to its nearest in other groups."""
        count = len(self.image)
        if self.boundary is None:
            sides = [(active, slice(0, count))]
        else:
            cut = int(np.searchsorted(self.image, self.boundary))
            sides = [(active[active < cut], slice(cut, count)), (active[active >= cut], slice(0, cut))]
        pairs = {
            (min(a, b), max(a, b)) for queries, targets in sides for a, b in self._nearest(queries, targets, group)
        }
        pairs -= self.tried
        self.tried |= pairs
        return np.array(sorted(pairs), np.intp).reshape(-1, 2)

    def _nearest(self, queries: Indices, targets: slice, group: Indices) -> Iterator[tuple[int, int]]:
        split = describe.DESCRIPTOR_SPLIT
        even, odd = self.vectors[targets, :split].T, self.vectors[targets, split:].T
        most = min(_CANDIDATES, even.shape[1])
        block = max(_BATCH, _SEARCH_BLOCK // even.shape[1])
        for start in range(0, len(queries), block):
            views = queries[start : start + block]
            # The absolute value takes the better of the image and its mirror image.
            similarity = self.vectors[views, split:] @ odd
            np.abs(similarity, out=similarity)
            similarity += self.vectors[views, :split] @ even
            similarity[group[views, None] == group[targets]] = -1
            rows = np.arange(len(views))
            for _ in range(most):
                best = similarity.argmax(axis=1)
                close = similarity[rows, best] > _MIN_SIMILARITY
                yield from zip(views[close].tolist(), (best[close] + targets.start).tolist(), strict=True)
                similarity[rows, best] = -1

    def _verify(self, pairs: Indices) -> None:
        promising: list[tuple[float, int, int, complex, bool]] = []
        for start in range(0, len(pairs), _BATCH):
            batch = pairs[start : start + _BATCH]
            peaks, turns, flips = best_turns(*self.waves[batch.T].astype(np.float32).view(np.complex64))
            for k in np.flatnonzero(peaks > _MIN_PEAK):
                a, b = batch[k].tolist()
                promising.append((float(peaks[k]), a, b, complex(turns[k]), bool(flips[k])))

        for _, a, b, turn, flip in sorted(promising, key=lambda entry: -entry[0]):
            i, j = int(self.image[a]), int(self.image[b])
            if (i, j) in self.matches or (self.groups.connected(i, j) and self.groups.subset_size(i) > _SMALL_GROUP):
                continue
            if digest(self.records[i]) == digest(self.records[j]):
                self.groups.merge(i, j)
                continue
            guess = Pose(self.anchor[a], self.anchor[b], turn, flip)
            correlation, spread, pose = compare(thumbnail(self.records[i]), thumbnail(self.records[j]), guess)
            max_shift = _MAX_SHIFT_IF_CENTRED if self.centred[i] and self.centred[j] else _MAX_SHIFT
            if correlation * max(spread - _CHANCE_SPREAD, 0) > _MIN_EVIDENCE and _shift(pose) < max_shift:
                self.matches[i, j] = _Match(i, j, correlation, pose)
                self.groups.merge(i, j)
