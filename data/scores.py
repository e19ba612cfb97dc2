"""Accuracy with intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray

RESAMPLES = 500


def bootstrap(statistic: Callable[[IntArray], Any], count: int) -> list[Any]:
    """Return the ends of the central 95% of a statistic of row numbers, over seeded resamplings of ``count`` rows.

    The statistic may be an array. Resamplings in which it is NaN are ignored.
    """
    rng = np.random.default_rng(0)
    values = np.array([statistic(rng.integers(count, size=count)) for _ in range(RESAMPLES)])
    undefined = np.isnan(values).all(axis=0)
    return np.where(undefined, np.nan, np.nanquantile(np.where(undefined, 0, values), [0.025, 0.975], axis=0)).tolist()


def balanced_accuracy(codes: IntArray, correct: BoolArray | FloatArray) -> float:
    """Return the mean recall of the classes that are present. ``correct`` may also be a mean over repeats."""
    counts = np.bincount(codes)
    return float((np.bincount(codes, correct)[counts > 0] / counts[counts > 0]).mean())


def classification_scores(codes: IntArray, predicted: IntArray, classes: Sequence[str]) -> dict[str, Any]:
    """Return accuracy and balanced accuracy with 95% bootstrap intervals, and the recall of each class."""
    correct = codes == predicted
    return {
        "galaxies": len(codes),
        "accuracy": float(correct.mean()),
        "accuracy_interval": bootstrap(lambda rows: correct[rows].mean(), len(codes)),
        "balanced_accuracy": balanced_accuracy(codes, correct),
        "balanced_accuracy_interval": bootstrap(lambda rows: balanced_accuracy(codes[rows], correct[rows]), len(codes)),
        "recall": {name: float(correct[codes == code].mean()) for code, name in enumerate(classes) if code in codes},
    }
