"""Volunteers' votes over a decision tree, as a Dirichlet-multinomial for each question."""

import numpy as np
import torch
from torch import Tensor

from fusion.data.arrays import FloatArray
from fusion.data.surveys.schemas import Schema


def log_likelihood(alpha: Tensor, votes: Tensor, schema: Schema) -> Tensor:
    """Return ln p(votes | α, number of votes) for each galaxy and question, which is 0 where nobody was asked.

    ln p = ln n! + ln Γ(A) − ln Γ(n + A) + Σ [ln Γ(k + α) − ln Γ(α) − ln k!], where n = Σ k and A = Σ α.
    """
    membership = torch.from_numpy(schema.totals(np.eye(votes.shape[1]))).to(alpha)
    asked, belief = votes @ membership, alpha @ membership
    by_answer = (votes + alpha).lgamma() - alpha.lgamma() - (votes + 1).lgamma()
    return (asked + 1).lgamma() + belief.lgamma() - (asked + belief).lgamma() + by_answer @ membership


def mean_loss(alpha: Tensor, votes: Tensor, schema: Schema) -> Tensor:
    """Return the negative log-likelihood, summed over questions and averaged over galaxies."""
    return -log_likelihood(alpha, votes, schema).sum(dim=1).mean()


def within_questions(values: FloatArray, schema: Schema) -> tuple[FloatArray, FloatArray]:
    """Return each answer's fraction of its question's votes or concentrations, NaN if it has none, and that total."""
    totals = schema.spread(schema.totals(values))
    return values / np.where(totals > 0, totals, np.nan), totals
