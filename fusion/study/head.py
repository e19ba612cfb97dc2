"""A head that predicts volunteers' votes over a decision tree, as a Dirichlet-multinomial for each question."""

import numpy as np
import torch
from torch import Tensor, nn

from fusion.data.arrays import FloatArray
from fusion.data.surveys.schemas import Schema
from fusion.model.dirichlet import mean_loss, within_questions

DROPOUT = 0.2
MOST_CONCENTRATION = 100
# How many votes' worth of belief in the average galaxy an untrained head starts with.
PRIOR_VOTES = 5


def concentrations(logits: Tensor) -> Tensor:
    """Map a head's outputs to between 1 and 101."""
    return 1 + MOST_CONCENTRATION * logits.sigmoid()


def vote_loss(schema: Schema, logits: Tensor, votes: Tensor) -> Tensor:
    """Return the Dirichlet-multinomial loss of a head's outputs."""
    return mean_loss(concentrations(logits), votes, schema)


class VoteHead(nn.Linear):
    """Dropout, then a logit for each answer."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(nn.functional.dropout(features, DROPOUT, self.training))

    def start_from_average(self, votes: FloatArray, schema: Schema) -> None:
        """Start near the mean vote fractions. At logits of 0 the head would be very sure that all answers tie."""
        share, _ = within_questions(votes.sum(axis=0) + 1, schema)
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
    means, belief = within_questions(alpha, schema)
    return means.mean(axis=0), np.sqrt((means * (1 - means) / (belief + 1)).mean(axis=0) + means.var(axis=0))
