"""From the probabilities of MC dropout passes to a row a galaxy."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import entr

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import FusionError, examples

Frequencies = Mapping[str, float] | str | None


def entropies(passes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return in nats the entropy of the mean over passes, and the mean entropy of a pass.

    The second is the aleatoric part. What the first has more is the mutual information, the epistemic part.
    """
    total = entr(passes.mean(axis=0, dtype=float)).sum(axis=-1)
    aleatoric = -np.einsum("pgc,pgc->g", passes, np.log(np.maximum(passes, 1e-30))) / len(passes)
    return total, np.minimum(aleatoric, total)


def describe(passes: FloatArray, sets: BoolArray, classes: Sequence[str]) -> pd.DataFrame:
    """Tabulate probabilities shaped (passes, galaxies, classes), and each galaxy's prediction set."""
    mean, names = passes.mean(axis=0, dtype=float), np.array(classes, object)
    total, aleatoric = entropies(passes)
    ranks = np.argsort(-mean, axis=1, kind="stable")
    ranked, kept = names[ranks], np.take_along_axis(sets, ranks, axis=1)
    return pd.DataFrame(
        {
            "predicted": ranked[:, 0],
            "confidence": mean.max(axis=1),
            "entropy": total,
            "aleatoric_entropy": aleatoric,
            "mutual_information": total - aleatoric,
            "prediction_set": [row[keep].tolist() for row, keep in zip(ranked, kept, strict=True)],
            **{f"p_{name}": mean[:, code] for code, name in enumerate(classes)},
        }
    )


def class_frequencies(given: Frequencies, classes: Sequence[str]) -> FloatArray | None:
    """Return shares in the order of ``classes`` from counts or shares by name, or from "equal"."""
    if given is None:
        return None
    if isinstance(given, str):
        if given != "equal":
            raise FusionError(f"class frequencies must be 'equal' or a number for each class; got {given!r}.")
        given = dict.fromkeys(classes, 1.0)
    if set(given) != set(classes):
        raise FusionError(f"class frequencies must name exactly {examples(classes, 20)}; got {examples(given, 20)}.")
    shares = np.array([given[name] for name in classes], float)
    if not (np.isfinite(shares) & (shares > 0)).all():
        raise FusionError(f"class frequencies must be positive; got {shares.tolist()}.")
    return shares / shares.sum()
