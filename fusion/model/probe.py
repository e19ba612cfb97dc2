"""A linear probe in closed form: ridge regression on the classes, then a discriminant on its held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.rows import BLOCK, drawn

# Penalties tried, as multiples of the number of features.
PENALTIES = np.geomspace(0.01, 10, 10)
# The logits are scaled by a gain up to this, found in so many halvings.
MAX_GAIN, HALVINGS = 2.0, 9
# So many rows choose the penalty and the gain.
MOST_JUDGED = 8192


@dataclass(frozen=True)
class Probe:
    """Logits are ``values @ weight.T + bias``. ``left_out`` has each training row's logits from a fit without it."""

    weight: FloatArray
    bias: FloatArray
    left_out: FloatArray


def class_weights(codes: IntArray, classes: int) -> FloatArray:
    """Return a weight for each class that makes them all count equally, with a mean of 1 over the rows."""
    counts = np.bincount(codes, minlength=classes)
    return np.where(counts > 0, len(codes) / np.count_nonzero(counts) / np.maximum(counts, 1), 0)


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
    # The prior, of a round covariance, is worth as many galaxies as the map has numbers.
    prior = (np.trace(covariance) / classes + 1e-6) * classes**2 / count
    mixing = np.linalg.solve(covariance + prior * np.eye(classes), means.T)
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


def _whole_groups(groups: IntArray) -> list[IntArray]:
    """Divide the rows into blocks, in which the rows of a group stand together."""
    order = np.argsort(groups, kind="stable")
    cuts = np.unique(np.searchsorted(groups[order], groups[order][BLOCK::BLOCK]))
    return np.split(order, cuts[cuts > 0])


def _left_out_errors(columns: FloatArray, residuals: FloatArray, inverses: FloatArray, groups: IntArray) -> FloatArray:
    """Turn a block's residuals, shaped (penalties, rows, classes), into those of fits without each row's group."""
    errors = residuals / (1 - inverses @ (columns**2).T)[..., None]
    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        rows = slice(start, start + size)
        for penalty, inverse in enumerate(inverses):
            influence = (columns[rows] * inverse) @ columns[rows].T
            errors[penalty, rows] = np.linalg.solve(np.eye(size) - influence, residuals[penalty, rows])
    return errors


@dataclass(frozen=True)
class Ridge:
    """A weighted ridge regression for each of `PENALTIES`.

    ``axes`` turns the values, followed by a 1, to where they are uncorrelated. There each penalty has its ``solutions``
    and the ``inverses`` of the penalised spectrum. ``left_out`` is shaped (penalties, rows, targets), and has each
    row's prediction from a fit without its group.
    """

    axes: FloatArray
    inverses: FloatArray
    solutions: FloatArray
    left_out: FloatArray


def fit_ridge(
    read: Callable[[IntArray], FloatArray], targets: FloatArray, weights: FloatArray, groups: IntArray
) -> Ridge:
    """Fit the standardised values that ``read`` gives for some row numbers. The ``weights`` have a mean of 1.

    Rows that share a group are left out together. The values are read a block at a time, twice.
    """
    pieces, root, count = _whole_groups(groups), np.sqrt(weights)[:, None], len(targets)
    targets = targets * root

    def weighted(rows: IntArray) -> FloatArray:
        """Return the design, whose last column is the intercept's."""
        values = read(rows)
        return np.hstack([values, np.ones_like(values[:, :1])]) * root[rows].astype(values.dtype)

    gram = moments = np.zeros(())
    for rows in pieces:
        design = weighted(rows)
        gram, moments = (
            gram + (design.T @ design).astype(float),
            moments + design.T @ targets[rows].astype(design.dtype),
        )
    centre, width = gram[-1, :-1] / count, len(gram) - 1
    spectrum, turn = np.linalg.eigh(gram[:-1, :-1] - count * np.outer(centre, centre))
    # On these axes the values are centred and uncorrelated, so the intercept stands apart and is never shrunk.
    axes = np.block([[turn, np.zeros((width, 1))], [-centre @ turn, 1]])
    inverses = 1 / np.array([np.append(spectrum + penalty, count) for penalty in PENALTIES * width])
    solutions = inverses[..., None] * (axes.T @ moments)

    scores = np.empty((len(PENALTIES), *targets.shape), design.dtype)
    for rows in pieces:
        columns = weighted(rows) @ axes.astype(design.dtype)
        residuals = targets[rows] - columns @ solutions.astype(design.dtype)
        errors = _left_out_errors(columns, residuals, inverses.astype(design.dtype), groups[rows])
        scores[:, rows] = (targets[rows] - errors) / root[rows]
    return Ridge(axes, inverses, solutions, scores)


def fit_probe(read: Callable[[IntArray], FloatArray], codes: IntArray, groups: IntArray, classes: int) -> Probe:
    """Fit the values that ``read`` gives, as `fit_ridge` does, with classes weighted equally."""
    weights = class_weights(codes, classes)[codes]
    ridge = fit_ridge(read, np.eye(classes)[codes] - 1 / classes, weights, groups)
    judged, tried = drawn(len(codes), MOST_JUDGED), []
    for left_out in ridge.left_out:
        mixing, offset = _discriminant(left_out, codes, weights)
        tried.append((*_best_gain(left_out[judged] @ mixing + offset, codes[judged], weights[judged]), mixing, offset))
    best = min(range(len(tried)), key=lambda penalty: tried[penalty][0])
    _, gain, mixing, offset = tried[best]
    weight = gain * (ridge.axes @ ridge.solutions[best] @ mixing).T
    return Probe(weight[:, :-1], weight[:, -1] + gain * offset, gain * (ridge.left_out[best] @ mixing + offset))
