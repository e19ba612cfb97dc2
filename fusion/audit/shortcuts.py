"""Labels that can be told without looking at the galaxy: from where it is, or from what is missing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from fusion.audit.findings import Finding
from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.matching import directions
from fusion.data.sample import Sample
from fusion.data.scores import balanced_accuracy

PERMUTATIONS, SIGNIFICANCE = 199, 0.01
NEAREST, FOLDS = 10, 5
FEWEST_GALAXIES = 2 * NEAREST

# Takes every galaxy's class, and predicts each from the others.
Guesser = Callable[[IntArray], IntArray]


def _tally(cells: IntArray, codes: IntArray, cell_count: int, classes: int) -> IntArray:
    return np.bincount(cells * classes + codes, minlength=cell_count * classes).reshape(cell_count, classes)


def guess_from_masks(known: BoolArray, folds: IntArray) -> Guesser:
    """Guess the class that is likeliest, in the other folds, to have a galaxy's pattern of known values."""
    patterns = np.unique(known, axis=0, return_inverse=True)[1].ravel()
    shape = folds.max() + 1, patterns.max() + 1

    def guess(codes: IntArray) -> IntArray:
        counts = _tally(folds * shape[1] + patterns, codes, shape[0] * shape[1], codes.max() + 1).reshape(*shape, -1)
        others = counts.sum(axis=0) - counts
        return (others / others.sum(axis=1, keepdims=True).clip(1)).argmax(axis=-1)[folds, patterns]

    return guess


def guess_from_positions(vectors: FloatArray) -> Guesser:
    """Guess the class that is most over-represented among a galaxy's nearest neighbours on the sky."""
    nearest = KDTree(vectors).query(vectors, NEAREST + 1)[1][:, 1:].ravel()
    voters = np.repeat(np.arange(len(vectors)), NEAREST)

    def guess(codes: IntArray) -> IntArray:
        votes = _tally(voters, codes[nearest], len(codes), codes.max() + 1)
        return (votes / np.bincount(codes).clip(1)).argmax(axis=1)

    return guess


def permutation_test(guess: Guesser, codes: IntArray) -> dict[str, float]:
    """Compare a guesser's balanced accuracy with what it reaches on shuffled labels."""
    rng = np.random.default_rng(0)
    trials = [codes, *(rng.permutation(codes) for _ in range(PERMUTATIONS))]
    scores = np.array([balanced_accuracy(labels, guess(labels) == labels) for labels in trials])
    return {"balanced_accuracy": scores[0], "chance": scores[1:].mean(), "p_value": (scores >= scores[0]).mean()}


def shortcuts(sample: Sample, known: pd.DataFrame) -> tuple[dict[str, Any], list[Finding]]:
    """Test sky position, and the masks in ``known`` (by id), as predictors of the label. Twins count once."""
    roster = sample.roster[(sample.roster["label"] != "") & ~sample.groups.duplicated()]
    placed = roster[roster["ra"].notna()]
    tests = {}
    if len(placed) >= FEWEST_GALAXIES and placed["label"].nunique() > 1:
        tests["position"] = permutation_test(guess_from_positions(directions(placed)), pd.factorize(placed["label"])[0])
    masks = known.reindex(roster.index, fill_value=False).to_numpy(bool)
    if len(roster) >= FEWEST_GALAXIES and roster["label"].nunique() > 1 and (masks != masks[0]).any():
        folds = np.random.default_rng(0).permutation(len(roster)) % FOLDS
        tests["masks"] = permutation_test(guess_from_masks(masks, folds), pd.factorize(roster["label"])[0])
    clues = {"position": "sky position", "masks": "the pattern of missing values"}
    return tests, [
        Finding(
            f"shortcut_{name}",
            "warning",
            (),
            f"{clues[name]} alone predicts the label at a balanced accuracy of {test['balanced_accuracy']:.3f}, "
            f"against {test['chance']:.3f} for shuffled labels (p = {test['p_value']:.3f})",
        )
        for name, test in tests.items()
        if test["p_value"] <= SIGNIFICANCE
    ]
