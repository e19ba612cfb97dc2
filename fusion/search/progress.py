"""How far the labelling has come, judged by the randomly chosen galaxies alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import BoolArray, IntArray
from fusion.data.splits.scores import wilson


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassProgress:
    """So many galaxies are ``labelled`` with a class, and so many of those were chosen ``at_random``.

    ``total`` is how many the whole sample holds, and ``found`` the share of those that is labelled. Both are None until
    a random galaxy is labelled. While ``at_random`` is 0, only ``total.high`` and ``found.low`` say anything.
    """

    labelled: int
    at_random: int
    total: Estimate | None
    found: Estimate | None


@dataclass(frozen=True)
class Progress:
    """The numbers of labels, and by name the progress with each of the ``classes``.

    ``accuracy`` is on the random galaxies, each classified without its own label, and ``chance`` is the share of the
    commonest class among them. Both are None until the random galaxies are of two classes.
    """

    labelled: int
    at_random: int
    classes: dict[str, ClassProgress]
    accuracy: Estimate | None
    chance: float | None


def _share(hits: int, count: int) -> Estimate:
    return Estimate(hits / count, *wilson(hits / count, count))


def _class_progress(members: BoolArray, random: BoolArray, galaxies: int) -> ClassProgress:
    labelled, drawn = int(members.sum()), int((members & random).sum())
    if not random.any():
        return ClassProgress(labelled, 0, None, None)
    share = _share(drawn, int(random.sum()))
    most = labelled + galaxies - len(members)
    total = Estimate(*np.clip(galaxies * np.array([share.value, share.low, share.high]), labelled, most).tolist())
    found = Estimate(labelled / total.value, labelled / total.high, labelled / total.low)
    return ClassProgress(labelled, drawn, total, found)


def progress(classes: Sequence[str], codes: IntArray, left_out: IntArray, random: BoolArray, galaxies: int) -> Progress:
    """Sum up the labels of a sample of so many ``galaxies``. ``left_out`` is each one's class from the other labels."""
    each = {name: _class_progress(codes == code, random, galaxies) for code, name in enumerate(classes)}
    count, counts = int(random.sum()), np.bincount(codes[random])
    if np.count_nonzero(counts) < 2:
        return Progress(len(codes), count, each, None, None)
    accuracy = _share(int((codes == left_out)[random].sum()), count)
    return Progress(len(codes), count, each, accuracy, float(counts.max() / count))
