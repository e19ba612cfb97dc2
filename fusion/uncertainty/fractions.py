"""The fraction of a sample in each class, corrected for the classifier's confusion and for other class frequencies.

Give each galaxy a score for each class. The sample's mean scores are a mix of the mean scores of the true classes,
which the calibration galaxies measure, and the fractions are the weights of that mix. This holds for any score, so it
does not rest on the probabilities being calibrated. It needs only that a class looks the same in both samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtrc

from fusion.data.arrays import FloatArray, IntArray
from fusion.model.calibration import Calibration

DRAWS, TAIL = 2000, 0.025
# Beside its labelled galaxies, each class gets so many that are spread as the probabilities say. Many steady the
# estimate. The interval takes few, which are enough to allow for a confusion that no calibration galaxy showed.
PRIOR_GALAXIES, PRIOR_GALAXIES_OF_INTERVAL = 50, 2
# A calibration galaxy counts as so much of one in the interval. It is usually scored by a sibling of the saved net,
# which was trained without it and errs a little differently. With 1, the intervals were too narrow on real galaxies.
CALIBRATION_WORTH = 0.5
EM_STEPS = 30
LOG_FLOOR, FEW_TO_TEST = 1e-3, 30


@dataclass(frozen=True)
class Shares:
    """Each class's ``fraction``, and the ends of its 95% interval."""

    fraction: FloatArray
    low: FloatArray
    high: FloatArray

    def widened(self, other: Shares) -> Shares:
        """Return these fractions, with intervals that hold the other's too."""
        return Shares(self.fraction, np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class Confusion:
    """The ``probabilities`` and true ``codes`` of calibration galaxies, and the class ``frequencies`` assumed.

    If those are not the training set's, ``as_trained`` has the same galaxies at the frequencies that are. A mean over
    passes is calibrated only there, and reweighting does not bring it back.
    """

    probabilities: FloatArray
    codes: IntArray
    frequencies: FloatArray
    as_trained: Confusion | None = None

    @classmethod
    def of(cls, calibration: Calibration, frequencies: FloatArray | None = None) -> Self:
        """Give a model's calibration galaxies the probabilities that `predict` would with these frequencies."""
        probabilities = calibration.held_out(frequencies).astype(float)
        if frequencies is None:
            return cls(probabilities, calibration.codes, calibration.frequencies)
        return cls(probabilities, calibration.codes, frequencies, cls.of(calibration))

    def reweighted(self, probabilities: FloatArray, shares: FloatArray) -> FloatArray:
        """Return the probabilities for classes that are as common as ``shares``."""
        weighted = (probabilities + 1e-12) * (shares / self.frequencies)
        return weighted / weighted.sum(axis=1, keepdims=True)

    def correct(self, probabilities: FloatArray, known: IntArray | None = None) -> Shares:
        """Return the fractions among galaxies with these probabilities, and so many more whose class is ``known``.

        The intervals are for the population that the galaxies were drawn from. They come from a Bayesian bootstrap of
        both samples, and are those of Clopper and Pearson if the classifier is never wrong.
        """
        count, rng = len(probabilities), np.random.default_rng(0)
        known = np.zeros(len(self.frequencies), int) if known is None else known
        estimate, drawn = self._unmixed(probabilities, rng) if count else (0 * known, 0 * known)
        fraction = (count * estimate + known) / (count + known.sum())
        unknown, counted = rng.gamma(count, size=(DRAWS, 1)), rng.gamma(known, size=(DRAWS, len(known)))
        members, everyone = unknown * drawn + counted, unknown + counted.sum(axis=1, keepdims=True)
        # One galaxy more, of another class or of this one, keeps a width where a class is absent or alone.
        extra = rng.exponential(size=(DRAWS, 1))
        low = np.quantile(members / (everyone + extra), TAIL, axis=0)
        high = np.quantile((members + extra) / (everyone + extra), 1 - TAIL, axis=0)
        # The draws lean less on the probabilities than the estimate does, so the interval reaches as far from both.
        offset = fraction - np.median(members / everyone, axis=0)
        low, high = low + offset.clip(max=0), high + offset.clip(min=0)
        return Shares(fraction, np.clip(low, 0, fraction), np.clip(high, fraction, 1))

    def chance_of_bins(self, probabilities: FloatArray, bins: Sequence[IntArray]) -> float:
        """Return the p-value that bins of these rows differ only in how common each class is.

        A bin of faint or of concentrated galaxies may also differ in how its classes look. What the mix of classes
        leaves unexplained of the log probabilities then differs from bin to bin.
        """
        weights, members = self._best_weights(probabilities), self._members(PRIOR_GALAXIES_OF_INTERVAL)
        scores, labelled = self.reweighted(probabilities, weights), self.reweighted(self.probabilities, weights)
        logs, labelled_logs = np.log(probabilities + LOG_FLOOR), np.log(self.probabilities + LOG_FLOOR)
        average = (members / members.sum(axis=0)).T
        unmix = np.linalg.pinv(average @ labelled)
        explained = unmix @ average @ labelled_logs
        rest, labelled_rest = logs - scores @ explained, labelled_logs - labelled @ explained
        centre, middle, spread, least = rest.mean(axis=0), scores.mean(axis=0), np.cov(rest.T, ddof=0), 1.0
        tested = [rows for rows in bins if FEW_TO_TEST <= len(rows) <= len(rest) - FEW_TO_TEST]
        for rows in tested:
            change, offset = (scores[rows].mean(axis=0) - middle) @ unmix, rest[rows].mean(axis=0) - centre
            variance = (spread + np.cov(rest[rows].T)) / 2 * (1 / len(rows) - 1 / len(rest))
            variance += (labelled_rest.T * (change @ average) ** 2) @ labelled_rest
            least = min(least, chdtrc(len(offset), offset @ np.linalg.pinv(variance) @ offset))
        return min(1.0, least * max(len(tested), 1))

    def _unmixed(self, probabilities: FloatArray, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Return the fractions, and draws of them that may stray outside 0 to 1."""
        weights = self._best_weights(probabilities)
        scores, labelled = self.reweighted(probabilities, weights), self.reweighted(self.probabilities, weights)
        members = self._members(PRIOR_GALAXIES)
        estimate = _mixture((members / members.sum(axis=0)).T @ labelled, scores.mean(axis=0))
        members = CALIBRATION_WORTH * self._members(PRIOR_GALAXIES_OF_INTERVAL)
        means = np.stack([_means(labelled, each, rng) for each in members.T], axis=2)
        sample = _means(scores, np.ones(len(scores)), rng)
        # The ridge matters only for classes that cannot be told apart at all, whose draws then fill the whole range.
        drawn = np.linalg.solve(means + 1e-9 * np.eye(len(weights)), sample[..., None])[..., 0]
        # A fit below zero is no evidence that a class is rarer than one at zero, so it must not shorten the interval.
        middle = np.median(drawn, axis=0)
        return estimate, drawn + middle.clip(0, 1) - middle

    def _best_weights(self, probabilities: FloatArray) -> FloatArray:
        """Return the class frequencies at which the probabilities are the scores that give the least variance.

        A class counts by the noise that it brings from both samples. Rough fractions, by maximum likelihood, will do.
        """
        count, shares, ratios = len(probabilities), self.frequencies, probabilities / self.frequencies
        for _ in range(EM_STEPS):
            shares = (shares * (ratios.T @ (1 / (ratios @ shares))) + 0.5) / (count + 0.5 * len(shares))
        return shares / count + shares**2 / np.bincount(self.codes, minlength=len(shares)).clip(1)

    def _members(self, prior_galaxies: float) -> FloatArray:
        """Return how much each calibration galaxy counts towards each true class."""
        labels = np.eye(len(self.frequencies))[self.codes]
        trusted = self.as_trained or self
        expected = trusted.reweighted(trusted.probabilities, labels.sum(axis=0) + 0.5)
        return labels + prior_galaxies * expected / expected.sum(axis=0)


def _mixture(means: FloatArray, mean: FloatArray) -> FloatArray:
    """Return the fractions, none negative, whose mix of the rows of ``means`` is nearest to ``mean``."""
    scale = 1 / np.sqrt(mean + 1e-3)
    shares: FloatArray = nnls(means.T * scale[:, None], mean * scale)[0]
    return shares / shares.sum()


def _means(scores: FloatArray, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return Bayesian bootstrap draws of the weighted mean of the rows, in a time that hardly depends on their number.

    Rows with the same highest score are drawn as one, which keeps rare confusions skewed. The rest is Gaussian.
    """
    cells, width = scores.argmax(axis=1), scores.shape[1]
    sizes = np.bincount(cells, weights, width)
    centres = np.transpose([np.bincount(cells, weights * each, width) for each in scores.T])
    centres /= sizes.clip(1e-300)[:, None]
    rest = scores - centres[cells]
    variances, axes = np.linalg.eigh((rest.T * weights) @ rest)
    noise = rng.normal(size=(DRAWS, width)) @ (axes * np.sqrt(variances.clip(0))).T
    drawn = rng.gamma(sizes, size=(DRAWS, width))
    return drawn @ centres / drawn.sum(axis=1, keepdims=True) + noise / weights.sum()
