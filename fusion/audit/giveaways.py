"""A user's input that gives the label away, as a class code does, or the vote fraction that a label was cut from.

Every useful input predicts the label better than chance, so significance would accuse them all. But a measurement
leaves the classes overlapping. An input is accused only if it sorts the galaxies almost without error.
"""

from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.splits.scores import balanced_accuracy, balanced_interval

# The share of errors that is allowed for each border between two classes, and in all.
ERRORS_A_BORDER, MOST_ERRORS = 0.05, 0.25
# A few galaxies can be sorted by luck, so the score's interval must not reach further than this below the limit.
LUCK = 0.1
# One class is given away if its correlation with the guesses of it is this high, and it has so many galaxies.
LEAST_CORRELATION, SMALLEST_CLASS = 0.95, 10


def guess_from_values(values: FloatArray, codes: IntArray, folds: IntArray) -> IntArray:
    """Guess each galaxy's class from a few cuts on its value, chosen in the other folds. A gap is a value too."""
    from sklearn.tree import DecisionTreeClassifier

    ranks, guesses = pd.Series(values).rank(method="dense").fillna(-1).to_numpy()[:, None], np.empty_like(codes)
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * int(codes.max() + 1), class_weight="balanced", random_state=0)
    for fold in np.unique(folds):
        out = folds == fold
        guesses[out] = tree.fit(ranks[~out], codes[~out]).predict(ranks[out])
    return guesses


def given_away(guesses: IntArray, codes: IntArray, classes: pd.Index[Any]) -> str:
    """Say what the guesses tell almost without error, "the label" or some classes, or else return ""."""
    present, correct = np.unique(codes), guesses == codes
    if len(present) < 2:
        return ""
    limit = 1 - min(ERRORS_A_BORDER * (len(present) - 1), MOST_ERRORS)
    if balanced_accuracy(codes, correct) >= limit and balanced_interval(codes, correct)[0] >= limit - LUCK:
        return "the label"

    def is_told(code: int) -> bool:
        members, guessed = codes == code, guesses == code
        enough = min(members.sum(), (~members).sum()) >= SMALLEST_CLASS and 0 < guessed.mean() < 1
        return bool(enough and np.corrcoef(members, guessed)[0, 1] >= LEAST_CORRELATION)

    told = [repr(classes[code]) for code in present if is_told(code)]
    return f"the class{'es' * (len(told) > 1)} {', '.join(told)}" if told else ""
