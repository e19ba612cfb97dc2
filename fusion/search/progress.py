"""How far the labelling has come, judged by the randomly chosen galaxies alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincc, betainccinv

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
    a random galaxy is labelled. While ``at_random`` is 0, trust only ``total.high`` and ``found.low``.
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


def _class_progress(members: BoolArray, random: BoolArray, galaxies: int) -> ClassProgress:
    """Take Jeffreys' posterior of the class's share of the random galaxies, cut to what all the labels leave open."""
    labelled, drawn = int(members.sum()), int((members & random).sum())
    if not random.any():
        return ClassProgress(labelled, 0, None, None)
    shape, possible = (drawn + 0.5, random.sum() - drawn + 0.5), (labelled, labelled + galaxies - len(members))
    above = betaincc(*shape, np.divide(possible, galaxies))
    # The lower end is not raised by the cut, since a good search does leave the total next to what it has found.
    shares = betainccinv(*shape, [*np.interp([0.5, 0.975], [0, 1], above), 0.975])[[0, 2, 1]]
    total = Estimate(*np.clip(galaxies * shares, *possible).tolist())
    return ClassProgress(
        labelled, drawn, total, Estimate(*(labelled / n for n in (total.value, total.high, total.low)))
    )


def progress(classes: Sequence[str], codes: IntArray, held_out: IntArray, random: BoolArray, galaxies: int) -> Progress:
    """Sum up the labels of a sample of so many ``galaxies``. ``held_out`` has the random ones' predicted classes."""
    each = {name: _class_progress(codes == code, random, galaxies) for code, name in enumerate(classes)}
    count, counts = int(random.sum()), np.bincount(codes[random])
    if np.count_nonzero(counts) < 2:
        return Progress(len(codes), count, each, None, None)
    right = float((codes[random] == held_out).mean())
    return Progress(len(codes), count, each, Estimate(right, *wilson(right, count)), float(counts.max() / count))
