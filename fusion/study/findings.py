"""Whether the paper's four findings hold in a user's grid."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import xarray as xr

from fusion.study.comparisons import Estimate, estimate, has_learned, tally

# Configurations tie only if a difference of this much accuracy would have shown.
TIE = 0.03


class Finding(NamedTuple):
    """A ``claim``, the ``verdict`` on it, and the ``evidence`` in words."""

    claim: str
    verdict: str
    evidence: str


def in_words(difference: Estimate) -> str:
    """Write a difference with its interval."""
    return f"{difference.value:+.3f} ({difference.low:+.3f} to {difference.high:+.3f})"


def _verdict(difference: Estimate) -> str:
    return "held" if difference.low > 0 else "did not hold" if difference.high < 0 else "cannot tell"


def findings(results: xr.Dataset) -> Iterator[Finding]:
    """Yield the findings that the grid has the cells to test. Accuracy is pooled over all questions."""
    hits, trials = tally(results)
    others = [name for name in results["augmentation"].values if name != "None"]
    least, most = (f"{100 * float(results['fraction'][end]):g}%" for end in (0, -1))
    compared = bool(others) and len(others) < results.sizes["augmentation"]
    if compared:
        gaps = hits.sel(augmentation=others) - hits.sel(augmentation="None", drop=True)
        leads = {name: estimate(gaps.sel(augmentation=name).mean("fraction"), trials) for name in others}
        weakest = min(others, key=lambda name: leads[name].value)
        gap = gaps.mean("augmentation")
        yield Finding(
            "None is the worst",
            _verdict(leads[weakest]),
            f"over all fractions the others lead it by {in_words(estimate(gap.mean('fraction'), trials))}; "
            f"the weakest, {weakest}, by {in_words(leads[weakest])}",
        )
    if compared and results.sizes["fraction"] > 1:
        first, last = (gap.isel(fraction=end, drop=True) for end in (0, -1))
        yield Finding(
            "Its gap shrinks with more data",
            _verdict(estimate(first - last, trials)),
            f"the gap is {in_words(estimate(first, trials))} at {least} "
            f"and {in_words(estimate(last, trials))} at {most}",
        )
    if len(others) > 1:
        full = {name: hits.sel(augmentation=name, drop=True).isel(fraction=-1) for name in others}
        ranked = sorted(others, key=lambda name: -float(full[name].sum()))
        names = list(itertools.combinations(ranked, 2))
        pairs = {(a, b): estimate(full[a] - full[b], trials, len(names)) for a, b in names}
        sharp = all(difference.high - difference.value < TIE for difference in pairs.values())
        telling = sharp and has_learned(results.sel(augmentation=others).isel(fraction=-1))
        apart = sum(difference.low > 0 for difference in pairs.values())
        yield Finding(
            f"The others tie at {most}",
            "did not hold" if apart else "held" if telling else "cannot tell",
            f"{apart} of {len(pairs)} pairs differ, allowing for their number; {ranked[0]} leads "
            f"{ranked[-1]} by {in_words(pairs[ranked[0], ranked[-1]])}",
        )
    if compared:
        epochs = results["epochs"].sel(augmentation=others).mean(), results["epochs"].sel(augmentation="None").mean()
        verdict = "cannot tell" if results["capped"].any() else "held" if epochs[0] > epochs[1] else "did not hold"
        capped = ", but some cells were capped" if results["capped"].any() else ""
        evidence = f"a mean of {float(epochs[0]):.0f} epochs against {float(epochs[1]):.0f} for None{capped}"
        yield Finding("Augmentation costs epochs", verdict, evidence)
