"""Paired differences between cells, and the cheapest cell that is as good as the best."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import stats

from fusion.study.scoring import jackknife


@dataclass(frozen=True)
class Estimate:
    """A ``value``, its standard ``error``, and its 95% interval from ``low`` to ``high``."""

    value: float
    error: float
    low: float
    high: float


def tally(results: xr.Dataset, question: str | None = None, of: str = "correct") -> tuple[xr.DataArray, xr.DataArray]:
    """Return how many answers each cell got right for each galaxy, and how many counted: of one question, or all."""
    chosen = results.sel(sample="all", question=results["question"] if question is None else [question])
    return (chosen[of] & chosen["counted"]).sum("question", dtype="int16"), chosen["counted"].sum("question")


def estimate(hits: xr.DataArray, trials: xr.DataArray, among: int = 1) -> Estimate:
    """Estimate an accuracy from hits by seed and galaxy, or a paired difference from a difference of hits.

    The error is the jackknife's over galaxies and, given several seeds, that of the mean over seeds, in quadrature.
    The interval is widened so that ``among`` of them all hold together 95% of the time (Bonferroni).
    """
    seeds = hits.sizes.get("seed", 1)
    value, error = map(float, jackknife(hits.mean("seed") if "seed" in hits.dims else hits, trials))
    between = float(jackknife(hits, trials)[0].var(ddof=1)) / seeds if seeds > 1 and np.isfinite(value) else 0
    variance = error**2 + between
    # Welch and Satterthwaite's degrees of freedom, which widen the interval where few seeds dominate it.
    freedom = (seeds - 1) * (variance / between) ** 2 if between > 0 else np.inf
    reach = stats.t.ppf(1 - 0.025 / among, freedom) * variance**0.5
    return Estimate(value, variance**0.5, value - reach, value + reach)


def has_learned(cells: xr.Dataset, question: str | None = None) -> bool:
    """Tell whether some cells, on average, clearly beat giving the commonest answer."""
    hits, trials = tally(cells, question)
    mean = hits.mean([name for name in ("augmentation", "fraction") if name in hits.dims])
    return bool(estimate(mean - tally(cells, question, "baseline_correct")[0], trials).low > 0)


@dataclass(frozen=True)
class Choice:
    """The ``best`` cell and the ``cheapest`` within one standard error of it, each an augmentation and a fraction.

    ``loss`` is the accuracy that the cheapest gives up, and ``time_share`` its training time over the best's.
    """

    best: tuple[str, float]
    cheapest: tuple[str, float]
    loss: Estimate
    time_share: float


def cheapest_within_error(results: xr.Dataset) -> Choice:
    """Compare the cells' accuracy over all questions, averaged over seeds."""
    hits, trials = tally(results)
    hits = hits.stack(cell=("augmentation", "fraction"))
    seconds = results["seconds"].mean("seed").to_series().sort_values()
    best = hits.sum(["seed", "galaxy"]).to_series().idxmax()
    losses = {
        cell: estimate(hits.sel(cell=best, drop=True) - hits.sel(cell=cell, drop=True), trials)
        for cell in seconds.index
    }
    cheapest = next(cell for cell, loss in losses.items() if loss.value <= loss.error or cell == best)
    return Choice(best, cheapest, losses[cheapest], seconds[cheapest] / seconds[best])
