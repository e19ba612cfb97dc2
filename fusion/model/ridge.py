"""Ridge regression at many penalties at once, with each row's left-out prediction and the posterior of the weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.posterior import Belief, root_of_scatter
from fusion.model.rows import BLOCK

# Penalties tried, as multiples of the number of features.
PENALTIES = np.geomspace(0.01, 10, 10)


@dataclass(frozen=True)
class Ridge:
    """A fit for each of `PENALTIES`, which is the first axis of the first three arrays.

    Attributes
    ----------
    solutions
        Shaped (penalties, values + 1, outputs). The last row is the intercept.
    left_out
        Shaped (penalties, rows, outputs): each row's prediction by a fit without its group.
    leverages
        Shaped (penalties, rows): the share of a row's own target in its prediction by the whole fit.
    targets, weights
        What was fitted.
    centre, spectrum, axes
        The weighted mean of the values, and the eigenvalues and eigenvectors of their scatter, largest first. Axes
        that the rows do not span may be left out.
    """

    solutions: FloatArray
    left_out: FloatArray
    leverages: FloatArray
    targets: FloatArray
    weights: FloatArray
    centre: FloatArray
    spectrum: FloatArray
    axes: FloatArray

    def belief(self, penalty: int, mixing: FloatArray) -> Belief:
        """Return the posterior of one fit's outputs times ``mixing``, reading its penalty as a Gaussian prior."""
        # A left-out error has 1 / (1 − leverage) times the variance of the noise.
        share = (1 - self.leverages[penalty]).clip(1e-6)
        noise = (self.targets - self.left_out[penalty]) @ mixing * np.sqrt(self.weights * share)[:, None]
        precisions = self.spectrum + PENALTIES[penalty] * len(self.spectrum)
        usual = float(np.median((1 - share) / share / self.weights))
        scatter = root_of_scatter(noise / np.sqrt(len(noise)))
        return Belief.of(self.centre, self.axes, precisions, float(self.weights.sum()), usual, scatter)


def _whole_groups(groups: IntArray) -> list[IntArray]:
    """Divide the rows into blocks, in which the rows of a group stand together."""
    order = np.argsort(groups, kind="stable")
    cuts = np.unique(np.searchsorted(groups[order], groups[order][BLOCK::BLOCK]))
    return np.split(order, cuts[cuts > 0])


def _left_out_errors(
    columns: FloatArray, residuals: FloatArray, inverses: FloatArray, leverages: FloatArray, groups: IntArray
) -> FloatArray:
    """Turn a block's residuals, shaped (penalties, rows, outputs), into those of fits without each row's group."""
    errors = residuals / (1 - leverages)[..., None]
    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        rows = slice(start, start + size)
        for penalty, inverse in enumerate(inverses):
            influence = (columns[rows] * inverse) @ columns[rows].T
            errors[penalty, rows] = np.linalg.solve(np.eye(size) - influence, residuals[penalty, rows])
    return errors


def fit_ridge(
    read: Callable[[IntArray], FloatArray], targets: FloatArray, weights: FloatArray, groups: IntArray
) -> Ridge:
    """Fit ``targets``, shaped (rows, outputs), to the standardised values that ``read`` gives for some row numbers.

    The rows' ``weights`` are positive, with a mean of 1. Rows that share a group are left out together. The values are
    read a block at a time, twice.
    """
    pieces, root, total = _whole_groups(groups), np.sqrt(weights)[:, None], weights.sum()
    wanted = targets * root

    def weighted(rows: IntArray) -> FloatArray:
        """Return the design, whose last column is the intercept's."""
        values = read(rows)
        return np.hstack([values, np.ones_like(values[:, :1])]) * root[rows].astype(values.dtype)

    gram = moments = np.zeros(())
    for rows in pieces:
        design = weighted(rows)
        gram, moments = gram + (design.T @ design).astype(float), moments + design.T @ wanted[rows].astype(design.dtype)
    centre, width, kind = gram[-1, :-1] / total, len(gram) - 1, design.dtype
    if len(pieces) == 1 and len(root) <= width // 2:
        # A few rows span few axes, which are much quicker to find from the rows themselves.
        _, lengths, spanned = np.linalg.svd(design[:, :-1] - root[rows] * centre, full_matrices=False)
        spectrum, turn = lengths**2, spanned.T
    else:
        spectrum, turn = np.linalg.eigh(gram[:-1, :-1] - total * np.outer(centre, centre))
        spectrum, turn = spectrum[::-1], np.ascontiguousarray(turn[:, ::-1])
    # On these axes the values are centred and uncorrelated, so the intercept stands apart and is never shrunk.
    axes = np.block([[turn, np.zeros((width, 1))], [-centre @ turn, 1]])
    inverses = 1 / np.array([np.append(spectrum + penalty, total) for penalty in PENALTIES * width])
    solutions = inverses[..., None] * (axes.T @ moments)

    left_out, leverages = np.empty((len(PENALTIES), *targets.shape), kind), np.empty((len(PENALTIES), len(root)), kind)
    for rows in pieces:
        columns = weighted(rows) @ axes.astype(kind)
        residuals = wanted[rows] - columns @ solutions.astype(kind)
        leverages[:, rows] = inverses.astype(kind) @ (columns**2).T
        errors = _left_out_errors(columns, residuals, inverses.astype(kind), leverages[:, rows], groups[rows])
        left_out[:, rows] = (wanted[rows] - errors) / root[rows]
    spectrum = np.pad(spectrum, (0, width - len(spectrum)))
    return Ridge(axes @ solutions, left_out, leverages, targets, weights, centre, spectrum, turn)
