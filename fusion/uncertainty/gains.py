"""Which variants of an ablation are set against each other, and by how much one has the smaller errors."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.splits.scores import bootstrap, rmse, rmse_interval, squared_errors
from fusion.model.modalities.registry import IMAGE
from fusion.model.quantities import Quantities

PROBE, WITHHELD = "linear probe", "all, {} withheld"


def compared(variants: Collection[str]) -> tuple[str, list[tuple[str, str]]]:
    """Return the variant with the most inputs, and the pairs of variants on which conclusions are drawn."""
    full = max([IMAGE, *variants], key=lambda name: name.count("+"))
    names = full.split(" + ")
    return full, [(full, other) for other in (IMAGE, PROBE) if other != full] + [
        (WITHHELD.format(lost), " + ".join(name for name in names if name != lost))
        for lost in names
        if WITHHELD.format(lost) in variants
    ]


def conclusion(comparison: Mapping[str, Any], score: str = "in balanced accuracy", style: str = "+.3f") -> str:
    """Say what a comparison shows."""
    low, high = comparison["gain_interval"]
    outcome = "Gain" if low > 0 else "Loss" if high < 0 else "No gain or loss beyond the error"
    return (
        f"{outcome} for '{comparison['first']}' against '{comparison['second']}': "
        f"{comparison['gain']:{style}} {score} ({low:{style}} to {high:{style}})."
    )


def _gain(first: FloatArray, second: FloatArray) -> dict[str, Any]:
    """Return by how much the RMSE of the first `squared_errors` is the smaller, with its interval over galaxies."""

    def gain(rows: IntArray | slice) -> float:
        return rmse(second[rows]) - rmse(first[rows])

    return {"gain": gain(slice(None)), "gain_interval": bootstrap(gain, len(first))}


def compare_errors(outcomes: Mapping[str, np.ndarray], target: Quantities, truth: FloatArray) -> dict[str, Any]:
    """Compare the variants' `Target.outcomes`, each shaped (seeds, galaxies)."""
    values, weights = target.observed(truth)

    def errors(name: str, place: int | slice = slice(None)) -> FloatArray:
        seeds = outcomes[name]["estimate"]
        return np.mean([squared_errors(values[:, place], each[:, place], weights[:, place]) for each in seeds], axis=0)

    chance, found = (
        rmse(squared_errors(values, target.means(truth), weights)),
        {name: errors(name) for name in outcomes},
    )
    variants = {
        name: {"rmse": rmse(each), "rmse_interval": rmse_interval(each), "rmse_chance": chance}
        | _gain(each, found[IMAGE])
        for name, each in found.items()
    }
    full, pairs = compared(variants)
    comparisons = [{"first": a, "second": b, **_gain(found[a], found[b])} for a, b in pairs]
    each = {name: _gain(errors(full, place), errors(IMAGE, place)) for place, name in enumerate(target.names)}
    return {
        "conclusions": [conclusion(comparison, "less RMSE", "+.2g") for comparison in comparisons],
        "comparisons": comparisons,
        "reference": IMAGE,
        "variants": variants,
        "by_quantity": {} if full == IMAGE else {full: each},
    }
