"""A linear probe in closed form: ridge regression on the classes, then a discriminant on its held-out scores."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fusion.data.arrays import FloatArray, IntArray

# Penalties tried, as multiples of the number of features.
PENALTIES = np.geomspace(0.01, 10, 10)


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


def fit_probe(values: FloatArray, codes: IntArray, groups: IntArray, classes: int) -> Probe:
    """Fit standardised values with classes weighted equally. Rows that share a group are left out together."""
    weights = class_weights(codes, classes)[codes]
    root = np.sqrt(weights)[:, None]
    centre = weights @ values / len(values)
    design = (values - centre) * root
    targets = (np.eye(classes)[codes] - 1 / classes) * root
    spectrum, axes = np.linalg.eigh(design.T @ design)
    # The intercept is one more column, orthogonal to the rest and never shrunk.
    columns = np.hstack([design @ axes, root])
    projected, squares = columns.T @ targets, columns**2
    order = np.argsort(groups, kind="stable")
    twins = [rows for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(rows) > 1]

    def attempt(penalty: float) -> tuple[float, Probe]:
        inverse = 1 / np.append(spectrum + penalty, len(values))
        solution = projected * inverse[:, None]
        residuals = targets - columns @ solution
        errors = residuals / (1 - squares @ inverse)[:, None]
        for rows in twins:
            influence = (columns[rows] * inverse) @ columns[rows].T
            errors[rows] = np.linalg.solve(np.eye(len(rows)) - influence, residuals[rows])
        scores = (targets - errors) / root
        mixing, offset = _discriminant(scores, codes, weights)
        scores = scores @ mixing + offset

        def loss(gain: float) -> float:
            return -float(weights @ log_softmax(gain * scores, axis=1)[np.arange(len(codes)), codes])

        best = minimize_scalar(loss, bounds=(0, 2), method="bounded", options={"xatol": 0.005})
        weight = (axes @ (solution[:-1] @ mixing)).T
        bias = solution[-1] @ mixing + offset - weight @ centre
        return best.fun, Probe(best.x * weight, best.x * bias, best.x * scores)

    return min((attempt(penalty) for penalty in PENALTIES * values.shape[1]), key=lambda tried: tried[0])[1]
