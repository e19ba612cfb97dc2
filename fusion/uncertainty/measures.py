"""From the probabilities of MC dropout passes to a row a galaxy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import FusionError, examples
from fusion.model.classifier import Classifier
from fusion.model.rows import Stored
from fusion.model.sampling import PASSES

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


@dataclass(frozen=True)
class Assessor:
    """The one way from a classifier to a galaxy's row, so that what is scored is what is predicted."""

    classes: Sequence[str]
    passes: int = PASSES
    seed: int = 0
    coverage: float = 0.9
    by_class: bool = False
    frequencies: FloatArray | None = None

    def __call__(
        self, classifier: Classifier, inputs: Stored, looks: FloatArray
    ) -> tuple[pd.DataFrame, FloatArray, BoolArray]:
        """Return a row for each galaxy, and the passes and sets behind them.

        A galaxy unlike the training set keeps the model's probabilities, but its set holds every class.
        """
        sampled = classifier.sample(inputs, self.passes, self.seed, self.frequencies)
        novelty, reasons = classifier.unlike(inputs, looks)
        sets = classifier.calibration.sets(sampled.mean(axis=0), self.coverage, self.by_class, self.frequencies)
        sets[novelty > 1] = True
        table = describe(sampled, sets, self.classes)
        return table.assign(novelty=novelty, unlike_training=novelty > 1, unlike_reason=reasons), sampled, sets


def leakage_marks(record: Mapping[str, Any], doubt: str) -> dict[str, str]:
    """Return a model's ``leakage`` and ``doubt``, given any doubt that new galaxies can be told from its own."""
    unverifiable = doubt and record["leakage"] != "leak"
    return {"leakage": "unverifiable" if unverifiable else record["leakage"], "doubt": record["doubt"] or doubt}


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
