"""Find images of one galaxy by their pixels, also after a flip, rotation, shift, zoom, stretch or recompression.

Each image is compared with only a few others: those nearest by a descriptor that ignores the pose. A cheap
correlation then gives the pose of a candidate, and the pairs that pass are aligned and verified.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fusion.data.arrays import IntArray
from fusion.data.copies import describe
from fusion.data.copies.align import Pose, compare
from fusion.data.copies.anchor import Anchor, Layout, restretched
from fusion.data.copies.descriptions import descriptions
from fusion.data.copies.neighbours import Indices
from fusion.data.copies.views import Candidate, Views, described
from fusion.data.fingerprint import SIDE, Record, digest, is_blank, thumbnail

__all__ = ["Copy", "find_copies", "through_equals"]

_CANDIDATES = 6
# Agreement may be faint over the whole field, or close over a few sources, but never confined to one or two.
_CHANCE_SPREAD = 2.5
_MIN_EVIDENCE = 1.9
_MIN_EVIDENCE_IF_STRETCHED = 3.2  # a stretch can lay any edge-on disc over another
_SAME_PLACE = 0.05  # of the side; galaxies further apart are two, as a merger's members are
_NEIGHBOUR_SHIFT = 0.1  # of the side; from here on even a faint source in the centre can be another galaxy
_STRETCHED = 1.04  # ratio of the axes
_FREE_SECOND_LOOKS = 8
_SMALL_GROUP = 8


class Copy(NamedTuple):
    """Two images of one galaxy, by their places in the sequences searched.

    `exact` means equal pixels. `score` is the correlation of their fine detail once aligned, at most 1. To lay the
    first over the second: mirror it left to right if `flip`, rotate it anticlockwise by `angle` degrees, and magnify
    it by `scale` relative to the frame. Their centres are then `shift` apart, as a fraction of the wider field. For a
    stretched or sheared copy, `angle` and `scale` are those that come closest.
    """

    first: int
    second: int
    exact: bool
    score: float
    angle: float = 0.0
    flip: bool = False
    scale: float = 1.0
    shift: float = 0.0


def find_copies(
    first: Sequence[Record], second: Sequence[Record] | None = None, *, cache: Path | None = None
) -> list[Copy]:
    """Return the pairs of fingerprints that show one galaxy: within `first` (i < j), or between the two sequences.

    The pairs are sorted. Among many copies of one galaxy they connect all the copies but do not list every pair, so
    take connected components for groups. Blank images are copies of nothing. What is worked out about each
    image of `first` is kept in the `cache`.
    """
    records = [*first, *(() if second is None else second)]
    left = _identical_sets(records, range(len(first)))
    if second is None:
        sets = list(left.values())
        exact = [pair for same in sets for pair in _pairs_within(same)]
        near = _Search([records[same[0]] for same in sets], None, cache).run()
    else:
        right = _identical_sets(records, range(len(first), len(records)))
        sets = [*left.values(), *right.values()]
        exact = [pair for key in left.keys() & right.keys() for pair in _pairs_between(left[key], right[key])]
        near = _Search([records[same[0]] for same in sets], len(left), cache).run() if left and right else []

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


def _shift(pose: Pose, ours: complex = describe.CENTRE, theirs: complex = describe.CENTRE) -> float:
    """Return the distance between a point of each image, as a fraction of the wider field."""
    return abs(pose.apply(ours) - theirs) / (SIDE * max(abs(pose.turn), 1))


class _Match(NamedTuple):
    first: int
    second: int
    score: float
    pose: Pose


class _Search:
    """A search among distinct images, or between those before `boundary` and the rest."""

    def __init__(self, records: list[Record], boundary: int | None, cache: Path | None) -> None:
        self.records = records
        self.groups = DisjointSet(range(len(records)))
        self.poses: dict[int, dict[int, Pose]] = defaultdict(dict)
        self.matches: list[_Match] = []
        self.refused: set[tuple[int, int]] = set()
        self.layouts: list[Layout] = []
        self.circular, self.fitted = Views(boundary), Views(boundary)

        # The second set is new galaxies, which may be millions and are sought once.
        for found, circular, fitted in descriptions(records, cache, kept=boundary):
            self.layouts.append(found)
            self.circular.add(circular, sought=True)
            self.fitted.add(fitted, sought=True)
        # Where an image's own galaxy lies: in its centre, or where a centred copy puts it.
        self.galaxy = {image: describe.CENTRE for image, each in enumerate(self.layouts) if each.centred}

    def run(self) -> list[_Match]:
        """Return the verified pairs.

        Close copies can fill each other's lists of candidates and hide a more distant one. So groups that have grown
        are searched again, passing over their own members, until none grows.
        """
        group = np.arange(len(self.records))
        active = np.ones(len(group), bool)
        while active.any():
            before = np.bincount(group)[group]
            self._verify(
                candidate
                for views in (self.circular, self.fitted)
                for candidate in views.candidates(np.flatnonzero(active[views.images]), group, _CANDIDATES)
            )
            group = self._group_numbers()
            active = np.bincount(group)[group] > np.maximum(before, 2)
        self._look_again(group)
        return self.matches

    def _group_numbers(self) -> Indices:
        return np.array([self.groups[image] for image in range(len(self.records))], np.intp)

    def _look_again(self, group: Indices) -> None:
        """Try many stretches of the images that are still alone, whose shape a neighbour or a glare may have misled.

        That is dear, so it is done for no more images than there are stretched copies found: for all that are alone,
        or else for those that are off centre.
        """
        most = _FREE_SECOND_LOOKS + sum(match.pose.stretch > _STRETCHED for match in self.matches)
        alone = np.flatnonzero(np.bincount(group)[group] == 1).tolist()
        if len(alone) > most:
            alone = [image for image in alone if not self.layouts[image].centred]
        if not 0 < len(alone) <= most:
            return
        for image in alone:
            grey, found = thumbnail(self.records[image]), self.layouts[image]
            detail = describe.detail(grey, describe.footprint(grey))
            circular = [each for point, _ in found.fitted[:2] for each in restretched(Anchor(point), 3)]
            fitted = [each for anchor in found.fitted[:2] for each in restretched(anchor, 1)]
            self.circular.add(described([(image, detail, circular)]), sought=False)
            self.fitted.add(described([(image, detail, fitted)]), sought=False)
        self._verify(
            candidate
            for views in (self.circular, self.fitted)
            for candidate in views.candidates(np.arange(views.targets, len(views.images)), group, most=2)
        )

    def _verify(self, candidates: Iterable[Candidate]) -> None:
        # Small shifts go first, so that a copy of one of two neighbours joins the one that it is nearer to.
        ordered = sorted(candidates, key=lambda each: (_shift(each.guess) // _SAME_PLACE, -each.peak))
        for _, i, j, guess in ordered:
            if j in self.poses[i] or (i, j) in self.refused:
                continue
            if self.groups.connected(i, j) and self.groups.subset_size(i) > _SMALL_GROUP:
                continue
            if digest(self.records[i]) == digest(self.records[j]):
                self.groups.merge(i, j)
                continue
            correlation, spread, pose = compare(thumbnail(self.records[i]), thumbnail(self.records[j]), guess)
            needed = _MIN_EVIDENCE_IF_STRETCHED if pose.stretch > _STRETCHED else _MIN_EVIDENCE
            if correlation * max(spread - _CHANCE_SPREAD, 0) <= needed:
                continue
            if self._are_neighbours(i, j, pose):
                self.refused.add((i, j))
            else:
                self._join(_Match(i, j, correlation, pose))

    def _are_neighbours(self, i: int, j: int, pose: Pose) -> bool:
        """Tell whether two images of one field are of different galaxies in it."""
        if i in self.galaxy and j in self.galaxy:
            return _shift(pose, self.galaxy[i], self.galaxy[j]) > _SAME_PLACE
        if pose.stretch > _STRETCHED or _shift(pose) < _NEIGHBOUR_SHIFT:
            return False
        if not pose.flip and abs(cmath.phase(pose.turn)) < math.radians(2):
            # Without fill these are two cutouts of one survey, whose targets may be too faint or blended to be seen.
            return not any(describe.is_padded(thumbnail(self.records[image])) for image in (i, j))
        return self.layouts[i].occupied and self.layouts[j].occupied

    def _join(self, match: _Match) -> None:
        """Record a pair, and pass on where the galaxy lies, so that no shifted copy can join two neighbours."""
        i, j, _, pose = match
        self.matches.append(match)
        self.groups.merge(i, j)
        self.poses[i][j], self.poses[j][i] = pose, pose.inverse()
        known = [image for image in (i, j) if image in self.galaxy]
        for image in known:
            for other, onto in self.poses[image].items():
                if other not in self.galaxy:
                    self.galaxy[other] = onto.apply(self.galaxy[image])
                    known.append(other)
