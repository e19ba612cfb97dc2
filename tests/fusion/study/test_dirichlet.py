import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fusion.data.surveys.schemas import read_schema
from fusion.model.dirichlet import log_likelihood
from fusion.study.head import VoteHead, concentrations, vote_fractions, vote_loss

GZD5 = read_schema("gzd5")


@given(st.integers(0, 2**31), st.integers(1, 80))
def test_the_likelihood_is_scipys(seed, most):
    rng = np.random.default_rng(seed)
    alpha, votes = rng.uniform(1, 101, (3, 34)), rng.integers(1, most + 1, (3, 34))
    ours = log_likelihood(torch.tensor(alpha), torch.tensor(votes).double(), GZD5)
    theirs = [stats.dirichlet_multinomial.logpmf(votes[:, s], alpha[:, s], votes[:, s].sum(axis=1)) for s in GZD5.spans]
    np.testing.assert_allclose(ours.T, theirs, atol=1e-8)


@pytest.mark.parametrize("logit", [-1e4, 0.3, 1e4])
def test_a_question_without_votes_adds_no_loss_and_no_gradient(logit):
    logits, votes = torch.full((2, 34), logit, requires_grad=True), torch.zeros(2, 34)
    votes[:, :3] = torch.tensor([30.0, 7, 0])
    loss = vote_loss(GZD5, logits, votes)
    loss.backward()
    alone = stats.dirichlet_multinomial.logpmf([30, 7, 0], concentrations(logits)[0, :3].detach(), 37)
    assert loss.item() == pytest.approx(-alone, abs=1e-2)
    assert logits.grad.isfinite().all()
    assert logits.grad[:, 3:].abs().max() < 1e-5


def test_dropout_passes_differ_but_not_by_company():
    head, features = VoteHead(16, 34), torch.randn(5, 16, generator=torch.Generator().manual_seed(0))
    alpha = head.sample(features, 5)
    assert alpha.std(axis=0).min() > 0
    np.testing.assert_allclose(head.sample(features[3:], 5), alpha[:, 3:], rtol=1e-5)
    np.testing.assert_allclose(GZD5.totals(vote_fractions(alpha, GZD5)[0]), 1, rtol=1e-5)
    np.testing.assert_allclose(
        vote_fractions(alpha[:1], GZD5)[1][0, :3] ** 2, stats.dirichlet.var(alpha[0, 0, :3]), 1e-4
    )
