"""A linear probe in closed form: ridge regression on the classes, then a discriminant on its held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.posterior import Belief
from fusion.model.ridge import fit_ridge
from fusion.model.rows import drawn

# The logits are scaled by a gain up to this, found in so many halvings.
MAX_GAIN, HALVINGS = 2.0, 9
# So many rows choose the penalty and the gain.
MOST_JUDGED = 8192


@dataclass(frozen=True)
class Probe:
    """Logits are ``values @ weight.T + bias``. ``left_out`` has each training row's logits from a fit without it.

    The ``belief`` says how far the logits may be from those of a fit to endless labels.
    """

    weight: FloatArray
    bias: FloatArray
    left_out: FloatArray
    belief: Belief | None = None


def class_weights(codes: IntArray, classes: int) -> FloatArray:
    """Return a weight for each class that makes them all count equally, with a mean of 1 over the rows."""
    counts = np.bincount(codes, minlength=classes)
    return np.where(counts > 0, len(codes) / np.count_nonzero(counts) / np.maximum(counts, 1), 0)


def _prior(covariance: FloatArray, count: int) -> float:
    """Return the variance to add for a round prior, which is worth as many galaxies as the matrix has numbers."""
    return float((np.trace(covariance) / len(covariance) + 1e-6) * covariance.size / count)


def _discriminant(scores: FloatArray, codes: IntArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the linear map from scores to the logits of Gaussian classes that share one covariance.

    Ridge scores alone treat every pair of classes as equally far apart, which makes poor probabilities.
    """
    count, classes = scores.shape
    members = np.eye(classes)[codes]
    means = members.T @ scores / members.sum(axis=0).clip(1)[:, None]
    # Left-out scores of noise lean away from the true class, and that must not be learned as a signal.
    if np.trace(means) <= 0:
        return np.zeros((classes, classes)), np.zeros(classes)
    within = scores - means[codes]
    covariance = (within.T * weights) @ within / count
    mixing = np.linalg.solve(covariance + _prior(covariance, count) * np.eye(classes), means.T)
    return mixing, -0.5 * (means * mixing.T).sum(axis=1)


def _best_gain(logits: FloatArray, codes: IntArray, weights: FloatArray) -> tuple[float, float]:
    """Return the least log loss of the logits times a gain, and that gain. The loss is convex in it."""
    # Classes go first, because sums over a short last axis are not vectorised.
    below = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T)
    true, low, high = below[codes, np.arange(len(codes))], 0.0, MAX_GAIN
    for _ in range(HALVINGS):
        gain = (low + high) / 2
        odds = np.exp(gain * below)
        rising = weights @ ((odds * below).sum(axis=0) / odds.sum(axis=0) - true) > 0
        low, high = (low, gain) if rising else (gain, high)
    return float(weights @ (np.log(odds.sum(axis=0)) - gain * true)), gain


def of_classes(belief: Belief, logits: FloatArray, codes: IntArray, weights: FloatArray) -> Belief:
    """Widen a belief for galaxies whose logits are those of no class, given the left-out ones."""
    classes, present = logits.shape[1], np.unique(codes)
    kinds = np.array([logits[codes == code].mean(axis=0) for code in np.resize(present, classes)])
    # What all of a galaxy's logits share says nothing.
    level = np.eye(classes) - 1 / classes
    within = (logits - kinds[np.searchsorted(present, codes)]) @ level
    covariance = (within.T * weights) @ within / len(codes)
    variances, axes = np.linalg.eigh(covariance + _prior(covariance, len(codes)) * np.eye(classes))
    metric = level @ axes / np.sqrt(variances)
    growth = 1 + np.average(cdist(logits @ metric, kinds @ metric, "sqeuclidean").min(axis=1), weights=weights)
    variance = belief.usual * np.square(belief.scatter @ level).sum() / max(classes - 1, 1)
    # MacKay's approximation to the mean of a logistic over a Gaussian, turned round.
    sharpening = float(np.sqrt(1 + np.pi / 8 * variance))
    return replace(belief, scatter=belief.scatter / np.sqrt(growth), kinds=kinds, metric=metric, sharpening=sharpening)


def fit_probe(read: Callable[[IntArray], FloatArray], codes: IntArray, groups: IntArray, classes: int) -> Probe:
    """Fit the standardised values that ``read`` gives for some row numbers, with classes weighted equally.

    Rows that share a group are left out together.
    """
    weights = class_weights(codes, classes)[codes]
    ridge = fit_ridge(read, np.eye(classes)[codes] - 1 / classes, weights, groups)
    judged, tried = drawn(len(codes), MOST_JUDGED), []
    for scores in ridge.left_out:
        mixing, offset = _discriminant(scores, codes, weights)
        tried.append((*_best_gain(scores[judged] @ mixing + offset, codes[judged], weights[judged]), mixing, offset))
    best = min(range(len(tried)), key=lambda penalty: tried[penalty][0])
    _, gain, mixing, offset = tried[best]
    weight, left_out = gain * (ridge.solutions[best] @ mixing).T, gain * (ridge.left_out[best] @ mixing + offset)
    belief = of_classes(ridge.belief(best, gain * mixing), left_out[judged], codes[judged], weights[judged])
    return Probe(weight[:, :-1], weight[:, -1] + gain * offset, left_out, belief)
