"""How well probabilities and sets hold on labelled galaxies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.splits.scores import Z_95, bootstrap, chance_scores, wilson

ECE_BINS = 10
COVARIATE_BINS = 4


def confidence_bins(confidence: FloatArray) -> IntArray:
    """Return which of `ECE_BINS` equal bins from 0 to 1 each confidence is in."""
    return np.minimum((confidence * ECE_BINS).astype(int), ECE_BINS - 1)


def calibration_error(confidence: FloatArray, correct: BoolArray) -> float:
    """Return the ECE: the mean over galaxies of the gap between accuracy and confidence in their bin."""
    return float(np.abs(np.bincount(confidence_bins(confidence), correct - confidence)).sum() / len(correct))


def calibration_interval(confidence: FloatArray, correct: BoolArray) -> list[float]:
    """Return a 95% interval for the ECE that endlessly many such galaxies would give. It holds `calibration_error`.

    Noise in a bin adds to the ECE whatever its sign, so resampled values lie too high. These bounds hold for any true
    gaps. The estimate exceeds the truth by at most the sum of the bins' absolute noise, which gives the lower end. It
    falls short by at most one signed sum of that noise, which is normal and gives the upper end.
    """
    bins, error = confidence_bins(confidence), calibration_error(confidence, correct)
    counts, right = np.bincount(bins), np.bincount(bins, correct)
    # As in Agresti and Coull's interval, a bin in which all are right, or all wrong, keeps some variance.
    accuracy = (right + 2) / (counts + 4)
    variance = np.maximum(np.bincount(bins, (correct - confidence) ** 2), counts * accuracy * (1 - accuracy))
    noise = np.sqrt(variance) / len(correct)
    excess = np.quantile(np.abs(np.random.default_rng(0).normal(size=(2000, len(noise)))) @ noise, 0.975)
    return np.clip([error - excess, error + Z_95 * np.linalg.norm(noise)], 0, 1).tolist()


def error_auroc(uncertainty: FloatArray, correct: BoolArray) -> float:
    """Return the chance that an error is more uncertain than a correct answer, NaN unless there are both."""
    right, wrong = np.sort(uncertainty[correct]), uncertainty[~correct]
    if not (len(right) and len(wrong)):
        return np.nan
    below = np.searchsorted(right, wrong, "left") + np.searchsorted(right, wrong, "right")
    return float(below.mean() / 2 / len(right))


def risk_curve(confidence: FloatArray, correct: BoolArray) -> FloatArray:
    """Return the error rate among the 1, 2, … most confident galaxies."""
    return np.cumsum(~correct[np.argsort(-confidence, kind="stable")]) / np.arange(1, len(correct) + 1)


class Scores(ABC):
    """Held-out galaxies, any selection of which can be scored."""

    @abstractmethod
    def summary(self, rows: IntArray) -> dict[str, Any]:
        """Return each score on some rows."""

    def by_group(self, names: pd.Series) -> dict[str, dict[str, Any]]:
        """Return a summary for each value of a Series with a row a galaxy."""
        return {str(name): self.summary(rows) for name, rows in names.groupby(names, observed=True).indices.items()}

    def against(self, values: FloatArray) -> list[dict[str, Any]]:
        """Return a summary for each quartile of a quantity, with its ``low``, ``median`` and ``high`` values."""
        known = np.flatnonzero(np.isfinite(values))
        if len(known) < 5 * COVARIATE_BINS:
            return []
        bins = np.array_split(known[np.argsort(values[known], kind="stable")], COVARIATE_BINS)
        return [
            {"low": values[rows[0]], "median": np.median(values[rows]), "high": values[rows[-1]], **self.summary(rows)}
            for rows in bins
        ]


@dataclass(frozen=True)
class Outcomes(Scores):
    """What each held-out galaxy contributes to the scores."""

    correct: BoolArray
    confidence: FloatArray
    entropy: FloatArray
    log_loss: FloatArray
    brier: FloatArray
    covered: BoolArray
    set_size: IntArray
    codes: IntArray

    @classmethod
    def of(cls, probabilities: FloatArray, entropy: FloatArray, sets: BoolArray, codes: IntArray) -> Outcomes:
        """Compare predictions with the true classes."""
        truth = np.eye(probabilities.shape[1], dtype=bool)[codes]
        return cls(
            correct=probabilities.argmax(axis=1) == codes,
            confidence=probabilities.max(axis=1),
            entropy=entropy,
            log_loss=-np.log(np.maximum(probabilities[truth], 1e-12)),
            brier=((probabilities - truth) ** 2).sum(axis=1),
            covered=sets[truth],
            set_size=sets.sum(axis=1),
            codes=codes,
        )

    def summary(self, rows: IntArray, ranking: bool = False) -> dict[str, Any]:
        """Return each score on some rows, with its 95% interval and chance level; with ``ranking``, AUROCs too."""
        statistics: dict[str, Callable[[IntArray], Any]] = {
            "nll": lambda at: self.log_loss[at].mean(),
            "brier": lambda at: self.brier[at].mean(),
            "set_size": lambda at: self.set_size[at].mean(),
            "aurc": lambda at: risk_curve(self.confidence[at], self.correct[at]).mean(),
        }
        if ranking:
            statistics["auroc_confidence"] = lambda at: error_auroc(-self.confidence[at], self.correct[at])
            statistics["auroc_entropy"] = lambda at: error_auroc(self.entropy[at], self.correct[at])

        order = np.argsort(-self.confidence[rows], kind="stable")
        ranked, ranks = rows[order], np.argsort(order).astype(np.int32)

        def all_of(drawn: IntArray) -> FloatArray:
            # Most confident first, which makes each later sort quick.
            at = ranked[np.sort(ranks[drawn])]
            return np.array([statistic(at) for statistic in statistics.values()])

        values, intervals = all_of(np.arange(len(rows))), np.transpose(bootstrap(all_of, len(rows)))
        # Resampling cannot tell the error of a score that never varies, as the risk does where no answer is wrong.
        intervals[intervals[:, 0] == intervals[:, 1]] = np.nan
        result: dict[str, Any] = {"galaxies": len(rows)}
        for name, share in (("accuracy", self.correct[rows].mean()), ("coverage", self.covered[rows].mean())):
            result |= {name: float(share), f"{name}_interval": wilson(share, len(rows))}
        for name, value, interval in zip(statistics, values, intervals, strict=True):
            result |= {name: float(value), f"{name}_interval": interval.tolist()}
        answers = self.confidence[rows], self.correct[rows]
        result |= {"ece": calibration_error(*answers), "ece_interval": calibration_interval(*answers)}
        chance = self._chance(rows, result["coverage"]) | {name: 0.5 for name in statistics if "auroc" in name}
        return result | {f"{name}_chance": float(value) for name, value in chance.items()}

    def _chance(self, rows: IntArray, coverage: float) -> dict[str, Any]:
        """Return the scores of a model that knows only the classes' shares. Rows of one class get a blind guess."""
        shares, codes = np.bincount(self.codes) / len(self.codes), self.codes[rows]
        accuracy = chance_scores(codes)["accuracy_chance"] if np.ptp(codes) else 1 / np.count_nonzero(shares)
        covered = np.cumsum([0, *np.sort(shares[shares > 0])[::-1]])
        return {
            "accuracy": accuracy,
            "aurc": 1 - accuracy,
            "nll": -np.log(shares[codes]).mean(),
            "brier": 1 - 2 * shares[codes].mean() + shares @ shares,
            "set_size": np.interp(coverage, covered, np.arange(len(covered))),
        }

    def risk_against_coverage(self) -> dict[str, Any]:
        """Return the error rate when only a most confident share of the galaxies is kept, with 95% intervals."""
        count, shares = len(self.correct), np.arange(1, 21) / 20
        kept = np.ceil(shares * count).astype(int).clip(1, count)
        risks = risk_curve(self.confidence, self.correct)[kept - 1]
        low, high = wilson(risks, kept)
        return {"kept": shares.tolist(), "risk": risks.tolist(), "low": low, "high": high}
