"""A head that predicts volunteers' votes over a decision tree, as a Dirichlet-multinomial for each question."""

import numpy as np
import torch
from torch import Tensor, nn

from fusion.data.arrays import FloatArray
from fusion.data.surveys.schemas import Schema

DROPOUT = 0.2
MOST_CONCENTRATION = 100
# How many votes' worth of belief in the average galaxy an untrained head starts with.
PRIOR_VOTES = 5


def concentrations(logits: Tensor) -> Tensor:
    """Map a head's outputs to between 1 and 101."""
    return 1 + MOST_CONCENTRATION * logits.sigmoid()


def log_likelihood(alpha: Tensor, votes: Tensor, schema: Schema) -> Tensor:
    """Return ln p(votes | α, number of votes) for each galaxy and question, which is 0 where nobody was asked.

    ln p = ln n! + ln Γ(A) − ln Γ(n + A) + Σ [ln Γ(k + α) − ln Γ(α) − ln k!], where n = Σ k and A = Σ α.
    """
    membership = torch.from_numpy(schema.totals(np.eye(votes.shape[1]))).to(alpha)
    asked, belief = votes @ membership, alpha @ membership
    by_answer = (votes + alpha).lgamma() - alpha.lgamma() - (votes + 1).lgamma()
    return (asked + 1).lgamma() + belief.lgamma() - (asked + belief).lgamma() + by_answer @ membership


def vote_loss(schema: Schema, logits: Tensor, votes: Tensor) -> Tensor:
    """Return the negative log-likelihood, summed over questions and averaged over galaxies."""
    return -log_likelihood(concentrations(logits), votes, schema).sum(dim=1).mean()


class VoteHead(nn.Linear):
    """Dropout, then a logit for each answer."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(nn.functional.dropout(features, DROPOUT, self.training))

    def start_from_average(self, votes: FloatArray, schema: Schema) -> None:
        """Start near the mean vote fractions. At logits of 0 the head would be very sure that all answers tie."""
        totals = votes.sum(axis=0) + 1
        share = totals / schema.spread(schema.totals(totals))
        self.bias.data = torch.from_numpy(PRIOR_VOTES * share / MOST_CONCENTRATION).float().logit()

    def sample(self, features: Tensor, passes: int) -> FloatArray:
        """Return concentrations shaped (pass, galaxy, answer), with dropout on.

        All galaxies share the same seeded masks, so none's prediction depends on its place or company.
        """
        kept = np.random.default_rng(0).random((passes, 1, self.in_features)) >= DROPOUT
        with torch.no_grad():
            weights = self.weight.cpu() * torch.from_numpy(kept / (1 - DROPOUT)).float()
            return concentrations(features @ weights.mT + self.bias.cpu()).numpy()


def vote_fractions(alpha: FloatArray, schema: Schema) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation of each answer's fraction, over passes and each pass's Dirichlet."""
    belief = schema.spread(schema.totals(alpha))
    means = alpha / belief
    return means.mean(axis=0), np.sqrt((means * (1 - means) / (belief + 1)).mean(axis=0) + means.var(axis=0))
