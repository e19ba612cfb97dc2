"""From a net's logits to probabilities that mean what they say, and to conformal prediction sets."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from scipy.special import expit, ndtri

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.errors import require_range

# Widths of the Gaussian priors on the log temperature and on each class's offset. They keep the fit finite when
# the calibration galaxies are few or all correct, and are outweighed by a few dozen galaxies.
TEMPERATURE_PRIOR, OFFSET_PRIOR = 1.0, 0.4
# The centre and width of the prior on the log odds of a stray label.
STRAY_CENTRE, STRAY_PRIOR = -4.0, 2.0
COVERAGE_RANGE = (0.5, 0.999)
# Accuracy without labels is estimated from no fewer galaxies on either side, and raises a temperature no further.
FEWEST_COMPARED, MOST_SOFTENING = 50, 4.0
HALF_MAX = float(np.finfo(np.float16).max)


def _tempered(logits: FloatArray, temperature: float, bias: FloatArray) -> FloatArray:
    # Classes go first, because a softmax over a short last axis is not vectorised.
    scaled = torch.from_numpy(logits.astype(np.result_type(logits, np.float32), copy=False)).permute(2, 0, 1) / float(
        temperature
    )
    return (
        (scaled + torch.tensor(bias, dtype=scaled.dtype)[:, None, None])
        .contiguous()
        .softmax(0)
        .permute(1, 2, 0)
        .numpy()
    )


@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(logits / ``temperature`` + ``bias``), averaged over passes.

    A share of ``stray`` labels is taken to be drawn at random; without it, a few wild ones would cost every galaxy
    its confidence. The probabilities hold for the training ``frequencies`` of the classes. The ``logits`` and true
    ``codes`` of the calibration galaxies are kept, so that sets can be made for any coverage and any other frequencies.
    """

    temperature: float
    bias: FloatArray
    frequencies: FloatArray
    logits: FloatArray
    codes: IntArray
    stray: float = 0.0

    @classmethod
    def fit(
        cls,
        logits: FloatArray,
        codes: IntArray,
        frequencies: FloatArray,
        freedom: float = 1.0,
        lean: FloatArray | float = 0.0,
    ) -> Calibration:
        """Minimise the log loss of held-out logits, shaped (passes, galaxies, classes), for equally common classes.

        ``freedom`` multiplies the widths of the priors on the temperature and the offsets. The classes' offsets from
        their log ``frequencies`` are expected to be ``lean``.
        """
        # They are kept at half precision, which is far finer than the passes' scatter.
        logits = logits.clip(-HALF_MAX, HALF_MAX).astype(np.float16)
        samples, truth = torch.tensor(logits, dtype=torch.float64), torch.tensor(codes)
        log_frequencies = torch.tensor(frequencies).log()
        expected = log_frequencies + torch.tensor(lean)
        widths = torch.tensor([freedom * TEMPERATURE_PRIOR, STRAY_PRIOR, *[freedom * OFFSET_PRIOR] * len(frequencies)])

        def loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
            at = torch.tensor(point, requires_grad=True)
            each_pass = (samples * (-at[0]).exp() + expected + at[2:]).softmax(dim=-1)
            fitted, stray = each_pass[:, torch.arange(len(truth)), truth].mean(dim=0), (at[1] + STRAY_CENTRE).sigmoid()
            loss = -((1 - stray) * fitted + stray * log_frequencies[truth].exp()).log().sum()
            loss = loss + (at / widths).square().sum() / 2
            return float(loss.detach()), torch.autograd.grad(loss, at)[0].numpy()

        best = minimize(loss_and_gradient, np.zeros(len(widths)), jac=True, method="L-BFGS-B").x
        temperature, stray = float(np.exp(best[0])), float(expit(best[1] + STRAY_CENTRE))
        return cls(temperature, np.log(frequencies) + lean + best[2:], frequencies, logits, codes, stray)

    def probabilities(self, logits: FloatArray, frequencies: FloatArray | None = None) -> FloatArray:
        """Return each pass's probabilities, corrected to other class ``frequencies`` if they are given."""
        frequencies = self.frequencies if frequencies is None else frequencies
        probabilities = _tempered(logits, self.temperature, self.bias + np.log(frequencies / self.frequencies))
        probabilities *= 1 - self.stray
        probabilities += (self.stray * frequencies).astype(probabilities.dtype)
        return probabilities

    def held_out(self, frequencies: FloatArray | None = None) -> FloatArray:
        """Return the probabilities of the calibration galaxies, whose true classes are the ``codes``."""
        return self.probabilities(self.logits, frequencies).mean(axis=0)

    def softened(self, logits: FloatArray) -> Calibration:
        """Lower the mean confidence in some unlabelled galaxies to an estimate of their accuracy, if it is above that.

        The estimate is the share of them above the confidence that as many calibration galaxies exceed as are right
        (Garg et al. 2022). All that stands in the softmax is scaled alike, so no pass changes its most probable class.
        """
        if min(len(self.codes), logits.shape[1]) < FEWEST_COMPARED:
            return self
        known = self.held_out()
        limit = np.quantile(known.max(axis=1), np.mean(known.argmax(axis=1) != self.codes))
        accuracy = np.mean(self.confidences(logits) > limit)

        def by(factor: float) -> Calibration:
            return replace(self, temperature=self.temperature * factor, bias=self.bias / factor)

        def excess(factor: float) -> float:
            return float(by(factor).confidences(logits).mean() - accuracy)

        if excess(1) <= 0:
            return self
        return by(MOST_SOFTENING if excess(MOST_SOFTENING) >= 0 else brentq(excess, 1, MOST_SOFTENING, xtol=1e-3))

    def confidences(self, logits: FloatArray) -> FloatArray:
        """Return the probability of each galaxy's most probable class."""
        confidences: FloatArray = self.probabilities(logits).mean(axis=0).max(axis=1)
        return confidences

    def sets(
        self, probabilities: FloatArray, coverage: float, by_class: bool = False, frequencies: FloatArray | None = None
    ) -> BoolArray:
        """Return which classes are in each galaxy's set, which holds the truth with probability ``coverage`` or more.

        That is over all galaxies, or ``by_class`` within every true class. The most probable class is always in.
        """
        require_range("coverage", coverage, *COVERAGE_RANGE)
        known = _scores(self.held_out(frequencies))[np.arange(len(self.codes)), self.codes]
        weights = np.ones_like(self.frequencies) if frequencies is None else frequencies / self.frequencies
        if by_class:
            of_class = [known[self.codes == code] for code in range(len(weights))]
            limits = [conformal_quantile(scores, np.ones(len(scores)), 1, coverage) for scores in of_class]
        else:
            limits = [conformal_quantile(known, weights[self.codes], weight, coverage) for weight in weights]
        return _scores(probabilities) <= np.array(limits)


def cautious(coverage: float, galaxies: int) -> float:
    """Return the coverage to aim at with few calibration galaxies, which is above that asked for.

    A conformal guarantee is a mean over calibration samples, and a user has only one. With this, nine in ten reach it.
    """
    require_range("coverage", coverage, *COVERAGE_RANGE)
    raised = coverage + float(ndtri(0.9)) * (coverage * (1 - coverage) / galaxies) ** 0.5
    return float(max(coverage, min(raised, galaxies / (galaxies + 1), COVERAGE_RANGE[1])))


def _scores(probabilities: FloatArray) -> FloatArray:
    """Return how unexpected each class is: 0 for the most probable, and otherwise one minus its probability."""
    return np.where(probabilities == probabilities.max(axis=1, keepdims=True), 0, 1 - probabilities)


def conformal_quantile(scores: FloatArray, weights: FloatArray, own_weight: float, coverage: float) -> float:
    """Return the conformal quantile, in which the new galaxy counts with an infinite score."""
    order = np.argsort(scores)
    needed = coverage * (weights.sum() + own_weight) - 1e-9
    return float(np.append(scores[order], np.inf)[np.searchsorted(np.cumsum(weights[order]), needed)])
