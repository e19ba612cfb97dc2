"""Find images of one galaxy by their pixels, also after a flip, rotation, shift, zoom or recompression.

Each image is compared with only a few others: those nearest by a descriptor that ignores the pose. A cheap
correlation then gives the pose of a candidate, and the pairs that pass are aligned and verified.
"""

import cmath
import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from fusion.data import copies_describe as describe
from fusion.data.arrays import IntArray
from fusion.data.cluster import run_here
from fusion.data.copies_align import Pose, best_turns, compare
from fusion.data.copies_search import Indices, Neighbours, quantised
from fusion.data.fingerprint import SIDE, Record, digest, is_blank, thumbnail

__all__ = ["Copy", "find_copies", "through_equals"]

_CANDIDATES = 6
_MIN_SIMILARITY = 0.12
_MIN_PEAK = 0.33
# Agreement may be faint over the whole field, or close over a few sources, but never confined to one or two.
_CHANCE_SPREAD = 2.5
_MIN_EVIDENCE = 1.9
_MAX_SHIFT = 0.1  # of the side; cutouts further apart are centred on neighbours, not on one galaxy
_MAX_SHIFT_IF_CENTRED = 0.05  # when both have a source of their own in the middle, as a merger's two members do
_CENTRED = 1.5  # thumbnail pixels
_SMALL_GROUP = 8
_BATCH = 64
_PER_TASK = 512
_FEWEST_TO_SHARE = 8000  # images; fewer are described sooner than other processes could start
_WAVE_LEVELS = 127 * describe.HARMONICS**0.5  # so that the largest possible part of a harmonic fits a byte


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


def find_copies(first: Sequence[Record], second: Sequence[Record] | None = None) -> list[Copy]:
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


def through_equals(first: Sequence[Record], second: Sequence[Record], within: IntArray) -> list[tuple[int, int]]:
    """Return the pairs between two sequences with no search, given those ``within`` the second, a row each.

    Every image of the first must be in the second too. It is paired with its equals and with all their copies.
    """
    groups = DisjointSet(range(len(second)))
    for i, j in within.tolist():
        groups.merge(i, j)
    equal = {digest(record): place for place, record in enumerate(second)}
    members: dict[int, list[int]] = {}
    for key, places in _identical_sets(first, range(len(first))).items():
        members.setdefault(groups[equal[key]], []).extend(places)
    return sorted(
        pair for root, places in members.items() for pair in _pairs_between(places, sorted(groups.subset(root)))
    )


def _identical_sets(records: Sequence[Record], places: range) -> dict[bytes, list[int]]:
    """Return the places of each distinct image that is not blank."""
    sets: dict[bytes, list[int]] = {}
    for place in places:
        if not is_blank(records[place]):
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


def _describe(records: list[Record]) -> tuple[list[list[complex]], NDArray[np.int8], NDArray[np.int8]]:
    """Return each image's anchors, and for each anchor its harmonics and its descriptor, both cut down to bytes."""
    anchors, waves, vectors = [], [], []
    for start in range(0, len(records), _BATCH):
        maps = []
        for grey in map(thumbnail, records[start : start + _BATCH]):
            anchors.append(describe.anchors(grey))
            detail = describe.detail(grey, describe.footprint(grey))
            maps += [describe.log_polar(detail, point) for point in anchors[-1]]
        harmonics = describe.harmonics(np.stack(maps))
        waves.append(np.rint(harmonics.view(np.float32) * _WAVE_LEVELS).astype(np.int8))
        vectors.append(quantised(describe.descriptors(harmonics)))
    return anchors, np.concatenate(waves), np.concatenate(vectors)


class _Search:
    """A search among distinct images, or between those before `boundary` and the rest.

    An image has a *view* for each point that could be its galaxy's centre. Views are stored in image order.
    """

    def __init__(self, records: list[Record], boundary: int | None) -> None:
        self.records = records
        self.boundary = boundary
        self.groups = DisjointSet(range(len(records)))
        self.matches: dict[tuple[int, int], _Match] = {}
        self.tried = np.empty(0, np.int64)

        # These two are the largest arrays, and a bytearray grows without being copied.
        anchors, waves, vectors = [], bytearray(), bytearray()
        tasks = [records[start : start + _PER_TASK] for start in range(0, len(records), _PER_TASK)]
        workers = 1 if len(records) < _FEWEST_TO_SHARE else None
        for described in run_here(_describe, tasks, workers=workers, prefer="processes", ordered=True):
            anchors += described[0]
            waves += described[1].data
            vectors += described[2].data
        self.waves = np.frombuffer(waves, np.int8).reshape(-1, describe.RINGS, 2 * describe.HARMONICS)
        self.neighbours = Neighbours(np.frombuffer(vectors, np.int8).reshape(-1, describe.DESCRIPTOR_LENGTH))
        # The frame's exact centre is listed as a last resort, whether or not a source lies there.
        self.centred = [any(0 < abs(point - describe.CENTRE) < _CENTRED for point in points) for points in anchors]
        self.anchor = [point for points in anchors for point in points]
        self.image = np.repeat(np.arange(len(records)), [len(points) for points in anchors])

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
        pairs = np.concatenate([self.neighbours.nearest(*side, group, _CANDIDATES, _MIN_SIMILARITY) for side in sides])
        new = np.setdiff1d(pairs.min(axis=1) * count + pairs.max(axis=1), self.tried)
        self.tried = np.concatenate([self.tried, new])
        return np.column_stack(np.divmod(np.sort(new), count))

    def _promising(self, pairs: Indices) -> list[tuple[float, int, int, complex, bool]]:
        promising = []
        for start in range(0, len(pairs), _BATCH):
            batch = pairs[start : start + _BATCH]
            peaks, turns, flips = best_turns(*(self.waves[batch.T] / np.float32(_WAVE_LEVELS)).view(np.complex64))
            for k in np.flatnonzero(peaks > _MIN_PEAK):
                a, b = batch[k].tolist()
                promising.append((float(peaks[k]), a, b, complex(turns[k]), bool(flips[k])))
        return promising

    def _verify(self, pairs: Indices) -> None:
        tasks = [pairs[start : start + _PER_TASK] for start in range(0, len(pairs), _PER_TASK)]
        promising = [entry for found in run_here(self._promising, tasks, ordered=True) for entry in found]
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
