"""Fit a linear correction to an old model's outputs, under a prior that leaves them nearly as they are."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.data.splits.assignment import assign_folds
from fusion.model.adaptation.rewiring import Correction, corrected
from fusion.model.classifier import CROSS_FIT_FOLDS, MOST_CALIBRATED, Classifier, fit_novelty
from fusion.model.fitting import tensors
from fusion.model.modalities.registry import IMAGE
from fusion.model.net import FusionNet
from fusion.model.posterior import Belief
from fusion.model.rows import Rows, drawn
from fusion.model.sampling import PASSES, sample_logits
from fusion.model.target import Target

# How far the old model may be trusted: the share of its outputs that is expected to hold, and how much a typical
# galaxy's outputs may change through its embedding. The fits under each are averaged by how well they cross-validate.
PRIORS = np.array([(1.0, 0.3), (0.85, 1.2), (0.5, 4.0)])
# The widths of the priors on that share, on each output's offset, and on what one output may take from the others.
GAIN_PRIOR, OFFSET_PRIOR, MIXING_PRIOR, NEW_MIXING_PRIOR = 0.3, 2.0, 0.5, 3.0
MOST_STEPS = 30
# The branches travel worse than the probes, so the labels choose which of these shares of their correction is kept.
BRANCH_SHARES = (1.0, 0.5, 0.0)


@dataclass(frozen=True)
class Evidence:
    """Labelled galaxies as an old net sees them: its ``logits`` and its scaled embeddings, the ``values``.

    ``neutral`` has its outputs for its average training galaxy, and ``carried`` is that of `Outputs`.
    """

    logits: FloatArray
    values: FloatArray
    neutral: FloatArray
    carried: FloatArray
    target: Target[object]
    truth: np.ndarray

    @classmethod
    def of(cls, net: FusionNet, rows: Rows, carried: FloatArray) -> Self:
        """Run a net on some galaxies, whose truth is that of the new target."""
        assert net.probe is not None
        with torch.no_grad():
            blocks = (tensors(block.stored) for block in rows.in_blocks())
            pieces = [(net(inputs), net.scaler(IMAGE)(inputs[IMAGE])[0]) for inputs in blocks]
        logits, values = (torch.cat(each).numpy() for each in zip(*pieces, strict=True))
        return cls(logits, values, net.probe.bias.detach().numpy(), carried, rows.target, rows.truth)

    def __getitem__(self, rows: BoolArray) -> Evidence:
        return Evidence(self.logits[rows], self.values[rows], self.neutral, self.carried, self.target, self.truth[rows])

    @cached_property
    def principal(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The values' mean, and the eigenvalues and eigenvectors of their scatter, largest first."""
        centre = self.values.mean(axis=0)
        offsets = self.values - centre
        # With more galaxies than values, the scatter is the smaller matrix.
        tall = len(offsets) > offsets.shape[1]
        _, singular, axes = np.linalg.svd(offsets.T @ offsets if tall else offsets, full_matrices=False)
        return centre, singular if tall else singular**2, axes.T

    @property
    def length(self) -> float:
        """A typical galaxy's distance from the values' mean."""
        return float(np.sqrt(self.principal[1].sum() / len(self.truth))) + 1e-6

    def loss(self, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the negative log likelihood of these galaxies' truth, and each output's Fisher information."""
        at = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
        loss = len(logits) * self.target.likelihood(self.truth)(at, slice(None))
        return loss.detach().numpy(), torch.autograd.grad(loss, at)[0].square().mean(dim=0).numpy() + 1e-4

    def likeliest(self, gain: float, width: float) -> Correction:
        """Return the correction at the peak of the posterior, under one of `PRIORS`."""
        (centre, _, axes), known = self.principal, self.carried.any(axis=0)
        moved, start = (self.logits - self.neutral) @ self.carried, self.neutral @ self.carried
        start[~known] = start[known].mean() if known.any() else 0
        usual = self.logits.mean(axis=0)
        scale = (MIXING_PRIOR if known.all() else NEW_MIXING_PRIOR) / (np.sqrt(self.logits.var(axis=0).sum()) + 1e-6)
        parts = (self.values - centre) @ axes * (width / self.length), (self.logits - usual) * scale
        # In these units every number has a standard normal prior.
        design = np.column_stack([*parts, np.full(len(moved), OFFSET_PRIOR)])
        weights, more = self._peak(design, start + gain * moved, GAIN_PRIOR * moved)
        gain += GAIN_PRIOR * more
        weight, mixing = axes @ weights[: axes.shape[1]] * (width / self.length), weights[axes.shape[1] : -1] * scale
        bias = (
            start - gain * self.neutral @ self.carried + OFFSET_PRIOR * weights[-1] - centre @ weight - usual @ mixing
        )
        return Correction(gain * self.carried + mixing, weight, bias)

    def _peak(self, design: FloatArray, start: FloatArray, moved: FloatArray) -> tuple[FloatArray, float]:
        """Return the likeliest weights and factor in start + design @ weights + factor × moved."""
        likelihood, information = self.target.likelihood(self.truth), self.loss(start)[1]
        # Each number is searched for in units of its rough error, so that a few steps suffice.
        curvatures = np.append(
            np.outer(np.square(design).sum(axis=0), information), np.square(moved).sum(0) @ information
        )
        steps, columns = 1 / np.sqrt(1 + curvatures), design.astype(np.float32)

        def loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
            at = point * steps
            logits = start + columns @ at[:-1].reshape(design.shape[1], -1).astype(np.float32) + at[-1] * moved
            outputs = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
            loss = len(start) * likelihood(outputs, slice(None))
            slopes = torch.autograd.grad(loss, outputs)[0].numpy()
            return loss.item() + at @ at / 2, (np.append(columns.T @ slopes, (moved * slopes).sum()) + at) * steps

        options = {"maxiter": MOST_STEPS, "ftol": 1e-5}
        best = steps * minimize(loss_and_gradient, np.zeros(len(steps)), jac=True, method="L-BFGS-B", options=options).x
        return best[:-1].reshape(design.shape[1], -1), float(best[-1])

    def belief(self, width: float, information: float) -> Belief:
        """Return Laplace's posterior of a correction, taking every output to have the same Fisher ``information``."""
        centre, spectrum, axes = self.principal
        # Along the axes that no labelled galaxy spans, the prior stands.
        spectrum = np.pad(spectrum, (0, len(centre) - len(spectrum)))
        precisions, outputs = spectrum + (self.length / width) ** 2 / information, self.carried.shape[1]
        leverage = (spectrum / precisions).sum() / len(self.truth)
        usual = leverage / (1 - leverage) + 1 / len(self.truth)
        return Belief.of(centre, axes, precisions, len(self.truth), usual, np.eye(outputs) / np.sqrt(information))


def _blended(corrections: list[Correction], shares: FloatArray) -> Correction:
    return Correction(*(np.tensordot(shares, part, 1) for part in zip(*map(astuple, corrections), strict=True)))


def _most_useful(net: FusionNet, rows: Rows, carried: FloatArray) -> tuple[FusionNet, Evidence]:
    """Return the net with that of `BRANCH_SHARES` which fits best when it is hardly corrected, and its evidence."""

    def loss(pair: tuple[FusionNet, Evidence]) -> float:
        evidence = pair[1]
        return float(evidence.loss(evidence.likeliest(*PRIORS[0])(evidence.logits, evidence.values))[0])

    return min(((each, Evidence.of(each, rows, carried)) for each in map(net.trusted, BRANCH_SHARES)), key=loss)


def folds_of(rows: Rows, seed: int) -> IntArray:
    """Return each galaxy's fold."""
    return assign_folds(rows.strata, rows.groups, CROSS_FIT_FOLDS, seed)


def fit_adapted(net: FusionNet, rows: Rows, carried: FloatArray, seed: int) -> Classifier:
    """Correct an old net by some labelled galaxies, and calibrate it on each as scored by a fit without it."""
    (net, evidence), folds, target = _most_useful(net, rows, carried), folds_of(rows, seed), rows.target
    outs = [folds == fold for fold in range(folds.max() + 1)]
    parts = [evidence[~out] for out in outs]
    tried = [[part.likeliest(*prior) for prior in PRIORS] for part in parts]
    left_out = np.empty((len(PRIORS), len(rows), target.outputs))
    for out, corrections in zip(outs, tried, strict=True):
        left_out[:, out] = [each(evidence.logits[out], evidence.values[out]) for each in corrections]
    shares = softmax([-float(evidence.loss(logits)[0]) for logits in left_out])
    blended = np.tensordot(shares, left_out, 1)
    information = float(evidence.loss(blended)[1].mean())

    def adapted(part: Evidence, corrections: list[Correction]) -> FusionNet:
        belief = target.belief(part.belief(shares @ PRIORS[:, 1], information), blended, rows.truth)
        return corrected(net, _blended(corrections, shares), belief)

    logits = np.empty((PASSES, len(rows), target.outputs), np.float32)
    for out, part, corrections in zip(outs, parts, tried, strict=True):
        logits[:, out] = sample_logits(adapted(part, corrections), rows[out].stored)
    kept = drawn(len(rows), MOST_CALIBRATED)
    calibration = target.recalibrate(logits[:, kept], rows.truth[kept])
    final = adapted(evidence, [evidence.likeliest(*prior) for prior in PRIORS])
    return Classifier(final, target, calibration, fit_novelty(rows, rows[:0]), adapted_on=len(kept))
