"""Classes as a target: probabilities, entropies and conformal prediction sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import entr
from torch.nn import functional

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import FusionError, examples
from fusion.data.splits.assignment import class_codes
from fusion.data.splits.scores import balanced_accuracy, bootstrap, classification_scores
from fusion.model.calibration import Calibration
from fusion.model.posterior import Belief
from fusion.model.probe import Probe, class_weights, fit_probe, of_classes
from fusion.model.target import Coverage, Frequencies, Loss, Target

# Laplace's posterior of a softmax fit to few labels is too wide, and would cap every confidence. This much is kept.
LAPLACE_SHARE = 0.4
# Such a fit has its scale and offsets from the same labels already, so a free calibration would add mostly noise.
REFIT_FREEDOM = 0.5
# What an ablation keeps of a galaxy's probabilities: the most probable class, and the log loss of the true one.
OUTCOME = np.dtype([("predicted", np.int32), ("nll", np.float32)])

# Choosing galaxies by their looks alone leaves the odds at a given look as they were, so the logits for equal classes
# need the training set's shares back, and not the sky's. Picks by hand do overstate a class, so they get this much.
PICKED_LEAN = 0.75


@dataclass(frozen=True)
class Classes(Target[Calibration]):
    """One of some ``names`` a galaxy. The truth is its place among them, and the logits are for equal classes."""

    names: tuple[str, ...]
    calibration_type = Calibration

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def headline(self) -> Sequence[str]:
        return "label", "predicted", "confidence", "entropy"

    def record(self) -> dict[str, Any]:
        return {"classes": self.names}

    def truth(self, galaxies: pd.DataFrame) -> IntArray:
        return class_codes(galaxies["label"], self.names)

    def strata(self, truth: IntArray) -> IntArray:
        return truth

    def probe(self, read: Callable[[IntArray], FloatArray], truth: IntArray, groups: IntArray) -> Probe:
        return fit_probe(read, truth, groups, self.outputs)

    def loss(self, truth: IntArray) -> Loss:
        codes, balance = torch.tensor(truth), torch.tensor(class_weights(truth, self.outputs), dtype=torch.float32)
        return lambda logits, rows: functional.cross_entropy(logits, codes[rows], balance)

    def likelihood(self, truth: IntArray) -> Loss:
        codes, offsets = torch.tensor(truth), torch.tensor(self._frequencies(truth), dtype=torch.float32).log()
        return lambda logits, rows: functional.cross_entropy(logits + offsets, codes[rows])

    def belief(self, belief: Belief, logits: FloatArray, truth: IntArray) -> Belief:
        return of_classes(replace(belief, scatter=LAPLACE_SHARE * belief.scatter), logits, truth, np.ones(len(truth)))

    def calibrate(self, logits: FloatArray, truth: IntArray, sample: IntArray) -> Calibration:
        return Calibration.fit(logits, truth, self._frequencies(sample))

    def calibrate_among(self, logits: FloatArray, truth: IntArray, known: IntArray, sampled: BoolArray) -> Calibration:
        usual = self._frequencies(known[sampled])
        return Calibration.fit(logits, truth, usual, lean=PICKED_LEAN * np.log(self._frequencies(known) / usual))

    def recalibrate(self, logits: FloatArray, truth: IntArray) -> Calibration:
        return Calibration.fit(logits, truth, self._frequencies(truth), REFIT_FREEDOM)

    def _frequencies(self, sample: IntArray) -> FloatArray:
        counts = np.bincount(sample, minlength=self.outputs).clip(0.5)
        frequencies: FloatArray = counts / counts.sum()
        return frequencies

    def softened(self, calibration: Calibration, logits: FloatArray) -> tuple[Calibration, dict[str, float]]:
        both = {"before": calibration, "after": (new := calibration.softened(logits))}
        means = {name: float(each.confidences(logits).mean()) for name, each in both.items()}
        return new, {} if new is calibration else means

    def about(self, calibration: Calibration) -> dict[str, float]:
        return {"temperature": calibration.temperature, "stray_labels": calibration.stray}

    def metrics(
        self, folds: Sequence[tuple[BoolArray, Calibration, FloatArray]], truth: IntArray, exposure: np.ndarray
    ) -> dict[str, Any]:
        predicted, for_equal = np.empty((2, len(truth)), int)
        for rows, calibration, logits in folds:
            predicted[rows] = calibration.probabilities(logits).mean(axis=0).argmax(axis=1)
            for_equal[rows] = calibration.probabilities(logits, self.shares("equal")).mean(axis=0).argmax(axis=1)
        scores = classification_scores(truth, predicted, self.names)
        scores["balanced_accuracy_for_equal_classes"] = balanced_accuracy(truth, for_equal == truth)
        if (exposure != "unseen").any():
            scores["by_exposure"] = _by_exposure(truth, predicted, exposure, self.names)
        return scores

    def outcomes(self, logits: FloatArray, truth: IntArray) -> np.ndarray:
        probabilities = torch.from_numpy(logits).softmax(dim=-1).mean(dim=0).numpy()
        outcomes = np.empty(len(truth), OUTCOME)
        outcomes["predicted"] = probabilities.argmax(axis=1)
        outcomes["nll"] = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-12))
        return outcomes

    def coverage(self, share: float, by_class: bool = False, frequencies: Frequencies = None) -> Coverage:
        return Coverage(share, by_class, self.shares(frequencies))

    def marks(self, calibration: Calibration, coverage: Coverage) -> dict[str, Any]:
        shares = calibration.frequencies if coverage.frequencies is None else coverage.frequencies
        return {"classes": list(self.names), "class_frequencies": shares.tolist()}

    def assumptions(self, coverage: Coverage) -> dict[str, str]:
        shares = coverage.frequencies
        return {"assumed_frequencies": "training" if shares is None else "|".join(f"{share:.6g}" for share in shares)}

    def describe(
        self, calibration: Calibration, logits: FloatArray, unlike: BoolArray, coverage: Coverage
    ) -> tuple[pd.DataFrame, Mapping[str, np.ndarray]]:
        passes = calibration.probabilities(logits, coverage.frequencies)
        sets = calibration.sets(passes.mean(axis=0), coverage.share, coverage.by_class, coverage.frequencies)
        sets[unlike] = True
        return tabulate(passes, sets, self.names), {"passes": passes, "sets": sets}

    def with_gaps(self, table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
        table = table.reindex(ids).fillna({"predicted": ""})
        return table.assign(prediction_set=[each if isinstance(each, list) else [] for each in table["prediction_set"]])

    def shares(self, given: Frequencies) -> FloatArray | None:
        """Return the classes' shares in order, from counts or shares by name, or from "equal"."""
        if given is None:
            return None
        if isinstance(given, str):
            if given != "equal":
                raise FusionError(f"class frequencies must be 'equal' or a number for each class; got {given!r}.")
            given = dict.fromkeys(self.names, 1.0)
        if set(given) != set(self.names):
            raise FusionError(
                f"class frequencies must name exactly {examples(self.names, 20)}; got {examples(given, 20)}."
            )
        shares = np.array([given[name] for name in self.names], float)
        if not (np.isfinite(shares) & (shares > 0)).all():
            raise FusionError(f"class frequencies must be positive; got {shares.tolist()}.")
        return shares / shares.sum()


def _by_exposure(codes: IntArray, predicted: IntArray, roles: np.ndarray, classes: tuple[str, ...]) -> dict[str, Any]:
    """Score the galaxies that trained the backbone, selected it, or neither, and what training on one is worth."""
    result = {
        role: classification_scores(codes[roles == role], predicted[roles == role], classes)
        for role in ("trained", "selected", "unseen")
        if role in roles
    }
    if {"trained", "unseen"} <= result.keys():
        correct = pd.Series(predicted == codes)

        def gain(drawn: np.ndarray) -> float:
            return correct[drawn[roles[drawn] == "trained"]].mean() - correct[drawn[roles[drawn] == "unseen"]].mean()

        result["gain"] = {"accuracy": gain(np.arange(len(codes))), "accuracy_interval": bootstrap(gain, len(codes))}
    return result


def entropies(passes: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return in nats the entropy of the mean over passes, and the mean entropy of a pass.

    The second is the aleatoric entropy. What the first has more is the mutual information, which is epistemic.
    """
    total = entr(passes.mean(axis=0, dtype=float)).sum(axis=-1)
    aleatoric = -np.einsum("pgc,pgc->g", passes, np.log(np.maximum(passes, 1e-30))) / len(passes)
    return total, np.minimum(aleatoric, total)


def tabulate(passes: FloatArray, sets: BoolArray, classes: Sequence[str]) -> pd.DataFrame:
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
