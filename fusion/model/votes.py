"""Volunteers' votes as a target: each answer's fraction within its question, with an interval."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from torch import Tensor

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.surveys.schemas import Schema
from fusion.model.dirichlet import mean_loss, within_questions
from fusion.model.probe import Probe
from fusion.model.quantities import Quantities
from fusion.model.regression import Reader, mixed, regress
from fusion.model.rows import drawn
from fusion.model.target import Loss

# The logarithm of a concentration stays within this, where float32 can still tell its log-gammas apart.
LOG_LIMITS = (-6.0, 7.0)
# With so many votes, a fraction's counting error is about as large as a probe's own.
EVEN_VOTES = 10
# The map from a probe's fractions to concentrations is fitted on so many rows, with Gaussian priors of these widths.
MOST_JUDGED, MIXING_PRIOR, OFFSET_PRIOR, MOST_STEPS = 4096, 3.0, 2.0, 40
# Means are matched in so many steps, as if so many more galaxies had agreed with the net on each answer.
OFFSET_STEPS, OFFSET_GALAXIES = 3, 10


def _concentrations(logits: Tensor) -> Tensor:
    return logits.clamp(*LOG_LIMITS).exp()


@dataclass(frozen=True)
class Votes(Quantities):
    """The votes on a ``schema``. The truth has a count for each answer, and all 0 for a question that was not asked.

    The net's outputs are the logarithms of a Dirichlet's concentrations.
    """

    schema: Schema

    @property
    def names(self) -> Sequence[str]:
        return self.schema.columns

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def leading(self) -> Sequence[str]:
        return [question.columns[0] for question in self.schema.questions]

    def record(self) -> dict[str, Any]:
        return {"questions": [asdict(question) for question in self.schema.questions]}

    def truth(self, galaxies: pd.DataFrame) -> FloatArray:
        counts: FloatArray = galaxies.reindex(columns=self.names).fillna(0).to_numpy(np.float32)
        return counts

    def columns(self, name: str) -> tuple[str, str, str]:
        return f"{name}_fraction", f"{name}_low", f"{name}_high"

    def observed(self, truth: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the fractions, and as weights the share of a galaxy's volunteers who were asked each question."""
        fractions, totals = within_questions(truth.astype(float), self.schema)
        return fractions, totals / totals.max(axis=1, keepdims=True).clip(1e-12)

    def loss(self, truth: FloatArray) -> Loss:
        votes = torch.tensor(truth, dtype=torch.float32)
        return lambda logits, rows: mean_loss(_concentrations(logits), votes[rows], self.schema)

    def probe(self, read: Reader, truth: FloatArray, groups: IntArray) -> Probe:
        """Fit each question's fractions on the galaxies that it was asked of, and then map those to concentrations."""
        fractions, totals = within_questions(truth.astype(float), self.schema)
        usual = within_questions(truth.sum(axis=0, dtype=float) + 1, self.schema)[0]
        weights = totals / (totals + EVEN_VOTES)
        probes = [
            regress(read, (fractions - usual)[:, span], weights[:, span.start], groups) for span in self.schema.spans
        ]
        judged = drawn(len(truth), MOST_JUDGED)
        return mixed(probes, *self._mixing(np.hstack([each.left_out[judged] for each in probes]), truth[judged], usual))

    def _mixing(self, scores: FloatArray, truth: FloatArray, usual: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the likeliest linear map, within each question, from left-out scores to the net's outputs."""
        question = self.schema.spread(np.arange(len(self.schema.questions)))
        # The offsets are the map's last row, which multiplies a column of ones.
        free = np.vstack([question[:, None] == question, np.ones(self.outputs, bool)])
        design, votes = torch.tensor(np.column_stack([scores, np.ones(len(scores))])), torch.tensor(truth).double()
        start = torch.tensor(np.vstack([np.zeros((self.outputs,) * 2), np.log(EVEN_VOTES * usual)]))
        priors = torch.tensor([MIXING_PRIOR] * self.outputs + [OFFSET_PRIOR])[:, None]
        # Each number is searched for in units of its rough error, so that rare answers converge as fast as common ones.
        steps = (design.square().T @ torch.tensor(self.observed(truth)[1] * usual**0.5) + priors**-2).rsqrt()

        def moved(point: Tensor) -> Tensor:
            return torch.zeros_like(start).masked_scatter(torch.tensor(free), point) * steps

        def loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
            change = moved(at := torch.tensor(point, requires_grad=True))
            loss = len(votes) * mean_loss(_concentrations(design @ (start + change)), votes, self.schema)
            loss = loss + (change / priors).square().sum() / 2
            return float(loss.detach()), torch.autograd.grad(loss, at)[0].numpy()

        options = {"maxiter": MOST_STEPS}
        best = minimize(loss_and_gradient, np.zeros(free.sum()), jac=True, method="L-BFGS-B", options=options).x
        found = (start + moved(torch.tensor(best))).numpy()
        return found[:-1], found[-1]

    def _dirichlets(self, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        return within_questions(_concentrations(torch.from_numpy(logits)).numpy(), self.schema)

    def passes(self, logits: FloatArray) -> FloatArray:
        return self._dirichlets(logits)[0]

    def offset(self, logits: FloatArray, truth: FloatArray) -> FloatArray:
        """Match each answer's mean. All answers share one concentration, which inflates one that is rare but steady."""
        (fractions, weights), offset = self.observed(truth), np.zeros(self.outputs, np.float32)
        for _ in range(OFFSET_STEPS):
            expected = (weights * self.passes(logits + offset).mean(axis=0)).sum(axis=0)
            offset += np.log((np.nansum(weights * fractions, axis=0) + OFFSET_GALAXIES) / (expected + OFFSET_GALAXIES))
        return offset

    def variance(self, logits: FloatArray, voters: float) -> FloatArray:
        """Return the Dirichlet's variance, and the counting error of as many people as would reach the question."""
        fractions, belief = self._dirichlets(logits)
        people = (voters * np.nan_to_num(self.schema.asked(fractions.mean(axis=0)), nan=1)).clip(1)
        scatter = (1 / (belief + 1)).mean(axis=0)
        return (scatter + (1 - scatter) / self.schema.spread(people)) / 4

    def even(self, values: FloatArray) -> FloatArray:
        """Return the angle on whose scale a fraction's counting error does not depend on the fraction."""
        return np.arcsin(np.sqrt(values.clip(0, 1)))

    def uneven(self, values: FloatArray) -> FloatArray:
        return np.sin(values.clip(0, np.pi / 2)) ** 2

    def limits(self, sample: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        return np.zeros(self.outputs), np.ones(self.outputs), float(np.median(self.schema.totals(sample).max(axis=1)))

    def further(self, estimates: FloatArray) -> dict[str, FloatArray]:
        shares = self.schema.asked(estimates).T
        return {f"{question.name}_asked": share for question, share in zip(self.schema.questions, shares, strict=True)}
