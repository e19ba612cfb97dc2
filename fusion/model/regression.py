"""The linear probe's ridge regression, for targets that are numbers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.posterior import Belief, root_of_scatter
from fusion.model.probe import Probe
from fusion.model.ridge import fit_ridge
from fusion.model.rows import blocks

# With fewer distinct galaxies than this, a probe predicts 0.
FEWEST_GALAXIES = 5

type Reader = Callable[[IntArray], FloatArray]


def regress(read: Reader, targets: FloatArray, weights: FloatArray, groups: IntArray) -> Probe:
    """Fit ``targets``, shaped (rows, columns), with the penalty that has the least left-out squared error.

    Rows with no weight are not fitted, and their ``left_out`` is what the fit predicts. A constant there would tell
    whatever reads it that nobody was asked, and so how they answered the question before.
    """
    used, left_out = np.flatnonzero(weights > 0), np.zeros(targets.shape)
    if len(np.unique(groups[used])) < FEWEST_GALAXIES:
        width = read(np.arange(1)).shape[1]
        return Probe(np.zeros((targets.shape[1], width)), np.zeros(targets.shape[1]), left_out)
    targets, shares = targets[used], weights[used] / weights[used].mean()
    ridge = fit_ridge(lambda rows: read(used[rows]), targets, shares, groups[used])
    best = int(np.argmin([shares @ np.square(each - targets).sum(axis=1) for each in ridge.left_out]))
    solution, left_out[used] = ridge.solutions[best].T, ridge.left_out[best]
    unused = np.flatnonzero(weights <= 0)
    for rows in blocks(len(unused)):
        left_out[unused[rows]] = read(unused[rows]) @ solution[:, :-1].T + solution[:, -1]
    return Probe(solution[:, :-1], solution[:, -1], left_out, ridge.belief(best, np.eye(targets.shape[1])))


def mixed(probes: list[Probe], mixing: FloatArray, offset: FloatArray) -> Probe:
    """Return the probe whose outputs are those of some others, side by side, times ``mixing`` plus ``offset``."""
    return Probe(
        mixing.T @ np.vstack([probe.weight for probe in probes]),
        np.concatenate([probe.bias for probe in probes]) @ mixing + offset,
        np.hstack([probe.left_out for probe in probes]) @ mixing + offset,
        _mixed_belief(probes, mixing),
    )


def _mixed_belief(probes: list[Probe], mixing: FloatArray) -> Belief | None:
    """Keep the first probe's leverages alone, to which each other's are taken to be proportional."""
    if (first := next((probe.belief for probe in probes if probe.belief), None)) is None:
        return None
    scatters = [
        belief.scatter * np.sqrt(belief.usual / first.usual)
        if (belief := probe.belief)
        else np.zeros((len(probe.bias),) * 2)
        for probe in probes
    ]
    return replace(first, scatter=root_of_scatter(block_diag(*scatters) @ mixing))
