"""The labelling loop: from the labels so far, which galaxies to show next and how far the work has come."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.sources.label_store import MODEL, RANDOM
from fusion.search.learner import Learner, leads
from fusion.search.progress import Progress, progress
from fusion.search.ranking import best_first, ridge_direction
from fusion.search.space import Space

# One in so many of the galaxies shown is a random one.
RANDOM_EVERY = 4


@dataclass(frozen=True)
class Advice:
    """What `advise` returns.

    Attributes
    ----------
    queue
        By id, in the order to show them: how each was ``chosen`` ("random" or "model"), which must be stored with its
        label, and the ``predicted`` class ("" without labels). A random draw can fall on a galaxy that was labelled
        for another reason. Show it again and store it as random, or the random sample would lack what the model found.
    scores
        By id, a column for each class. Higher is likelier, but these are not probabilities.
    progress
        The counts, and estimates with their intervals.
    """

    queue: pd.DataFrame
    scores: pd.DataFrame
    progress: Progress


def _worth(space: Space, learner: Learner, scores: FloatArray, sought: int | None) -> FloatArray:
    """Return what each galaxy's label is worth: its likeness to a class, or else how close its best two classes are."""
    if sought is None and learner.classes > 1:
        return -scores.max(axis=0)
    members = learner.codes == (sought or 0)
    worth = space.vectors @ ridge_direction(learner.vectors[members], learner.vectors[~members])
    # A lone class that came up at random is the common one, and what is missing is something else.
    return -worth if sought is None and learner.random.any() else worth


def _mixed(random: IntArray, picked: IntArray, labelled: int, at_random: int, count: int) -> dict[int, str]:
    """Return by row how each of so many galaxies is chosen, with random ones wherever they fall behind their share."""
    queue: dict[int, str] = {}
    waiting = {RANDOM: iter(random.tolist()), MODEL: iter(picked.tolist())}
    while len(queue) < count:
        behind = RANDOM_EVERY * (at_random + 1) <= labelled + len(queue) + 1
        # After much labelling by hand, the random ones catch up in every second place.
        due = behind and (labelled + len(queue)) % 2
        offers = ((row, how) for how in ((RANDOM, MODEL) if due else (MODEL, RANDOM)) for row in waiting[how])
        # A draw that falls on one of the model's offers makes that a random one.
        if (offer := next((each for each in offers if each[1] == RANDOM or each[0] not in queue), None)) is None:
            break
        queue[offer[0]], at_random = offer[1], at_random + (offer[1] == RANDOM)
    return queue


def advise(
    space: Space, labels: pd.DataFrame, *, seek: str | None = None, count: int = 24, skip: tuple[str, ...] = ()
) -> Advice:
    """Refit on the labels so far, and choose ``count`` galaxies to label next. The same input gives the same advice.

    ``labels`` has by id a ``label`` and how the galaxy was ``chosen``. Only "random" counts towards the estimates, and
    only a galaxy that a queue offered as random may be called so. ``seek`` is a class to find more of. Without it, or
    while it has no member, the choice is of galaxies that would improve the classifier. It leaves out ids to ``skip``.
    """
    rows = space.ids.get_indexer(labels.index)
    usable = (rows >= 0) & (labels["label"] != "").to_numpy()
    labels, rows, skipped = labels[usable], rows[usable], space.ids.get_indexer(list(skip))
    codes, classes = pd.factorize(labels["label"], sort=True)
    random, skipped = (labels["chosen"] == RANDOM).to_numpy(), skipped[skipped >= 0]
    learner = Learner(space, rows, codes, len(classes), random)
    scores, picked = leads(learner.logits(space.vectors)), np.empty(0, int)
    if len(classes):
        worth = _worth(space, learner, scores, classes.get_loc(seek) if seek in classes else None)
        worth[rows] = worth[skipped] = -np.inf
        picked = best_first(worth, count)
    undrawn = space.random_order[~np.isin(space.random_order, np.append(rows[random], skipped))]
    chosen = _mixed(undrawn[: 2 * count], picked, len(rows), int(random.sum()), count)
    predicted = classes[scores[:, list(chosen)].argmax(axis=0)] if len(classes) else ""
    return Advice(
        pd.DataFrame({"chosen": list(chosen.values()), "predicted": predicted}, space.ids[list(chosen)]),
        pd.DataFrame(scores.T, space.ids, classes, copy=False),
        progress(list(classes), codes, learner.held_out(), random, len(space.ids)),
    )
