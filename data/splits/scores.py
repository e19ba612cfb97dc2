"""Accuracy and RMSE, with intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray

RESAMPLES = 500
Z_95 = 1.96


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


def wilson(share: Any, count: Any) -> list[Any]:
    """Return the ends of Wilson's 95% interval of a share of ``count`` galaxies, or of arrays of them.

    Unlike a bootstrap interval, it keeps a width when all of a few galaxies are right.
    """
    centre = share * count + Z_95**2 / 2
    half = Z_95 * np.sqrt(share * (1 - share) * count + Z_95**2 / 4)
    return np.clip([(centre + side) / (count + Z_95**2) for side in (-half, half)], 0, 1).tolist()


def balanced_interval(codes: IntArray, correct: BoolArray | FloatArray) -> list[float]:
    """Return an adjusted Wald 95% interval of `balanced_accuracy`, which holds for small and perfect classes too.

    For its centre, two right and two wrong answers are shared among the classes. For its width each gets half of each.
    """
    counts = np.bincount(codes)
    counts, right = counts[counts > 0], np.bincount(codes, correct)[counts > 0]
    if len(counts) == 1:
        return wilson(right[0] / counts[0], counts[0])
    centre, recalls = ((right + 2 / len(counts)) / (counts + 4 / len(counts))).mean(), (right + 0.5) / (counts + 1)
    half = Z_95 * np.sqrt((recalls * (1 - recalls) / counts).sum()) / len(counts)
    score = (right / counts).mean()
    return np.clip([min(centre - half, score), max(centre + half, score)], 0, 1).tolist()


def chance_scores(codes: IntArray) -> dict[str, float]:
    """Return the best scores without a look at the galaxies: the commonest class's share, and one over the classes."""
    counts = np.bincount(codes)
    return {
        "accuracy_chance": float(counts.max() / len(codes)),
        "balanced_accuracy_chance": 1 / int((counts > 0).sum()),
    }


def classification_scores(codes: IntArray, predicted: IntArray, classes: Sequence[str]) -> dict[str, Any]:
    """Return accuracy and balanced accuracy with 95% intervals and chance levels, and the recall of each class."""
    correct = codes == predicted
    return {
        "galaxies": len(codes),
        "accuracy": float(correct.mean()),
        "accuracy_interval": wilson(correct.mean(), len(codes)),
        "balanced_accuracy": balanced_accuracy(codes, correct),
        "balanced_accuracy_interval": balanced_interval(codes, correct),
        **chance_scores(codes),
        "recall": {name: float(correct[codes == code].mean()) for code, name in enumerate(classes) if code in codes},
    }


def squared_errors(values: FloatArray, estimates: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each galaxy's weighted squared error and its weight, summed over any further axis, in two columns."""
    errors = np.where(weights > 0, weights * np.square(estimates - values), 0)
    return np.column_stack([each.sum(axis=tuple(range(1, each.ndim))) for each in (errors, weights)])


def rmse(errors: FloatArray) -> float:
    """Return the root of the weighted mean of some `squared_errors`, or NaN if they have no weight."""
    error, weight = errors[:, 0].sum(), errors[:, 1].sum()
    return float(np.sqrt(error / weight)) if weight > 0 else np.nan


def rmse_interval(errors: FloatArray) -> list[float]:
    """Return a 95% interval of `rmse`, which is normal in the logarithm, with the error of a ratio of sums."""
    if np.count_nonzero(errors[:, 1]) < 2 or not errors[:, 0].any():
        return [np.nan, np.nan]
    shares = errors / errors.sum(axis=0)
    reach = Z_95 * np.linalg.norm(shares[:, 0] - shares[:, 1]) / 2
    return (rmse(errors) * np.exp([-reach, reach])).tolist()


def regression_scores(
    values: FloatArray, estimates: FloatArray, chance: FloatArray, weights: FloatArray
) -> dict[str, Any]:
    """Return the weighted RMSE with its 95% interval, that of the ``chance`` guesses, and the mean error.

    The last is NaN for several quantities, since the errors of fractions that add up to 1 cancel.
    """
    errors, single = squared_errors(values, estimates, weights), weights.size == len(weights) and weights.any()
    return {
        "galaxies": int(np.count_nonzero(errors[:, 1])),
        "rmse": rmse(errors),
        "rmse_interval": rmse_interval(errors),
        "rmse_chance": rmse(squared_errors(values, chance, weights)),
        "bias": float(np.nansum(weights * (estimates - values)) / weights.sum()) if single else np.nan,
    }
