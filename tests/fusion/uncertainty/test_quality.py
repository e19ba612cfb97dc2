import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion.uncertainty.quality import Outcomes, calibration_error, calibration_interval


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=80))
def test_an_ece_lies_within_its_own_interval(answers):
    confidence, correct = map(np.array, zip(*answers, strict=True))
    low, high = calibration_interval(confidence, correct)
    assert 0 <= low <= calibration_error(confidence, correct) <= high <= 1
    assert low < high


@pytest.mark.parametrize("count", [20, 1000])
@pytest.mark.parametrize("power", [1, 0.3, 2.5])
def test_the_interval_holds_the_true_ece_and_narrows(count, power):
    rng = np.random.default_rng(0)
    many = 0.2 + 0.8 * rng.beta(3, 1, 10**5)
    true, draws = np.abs(many**power - many).mean(), rng.choice(many, (150, count))
    low, high = np.transpose([calibration_interval(each, rng.random(count) < each**power) for each in draws])
    assert ((low <= true) & (true <= high)).mean() >= 0.93
    assert (high - low).mean() < 3 / count**0.5


def test_a_model_that_knows_only_the_shares_scores_chance():
    codes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [600, 300, 100]))
    probabilities = np.tile([0.6, 0.3, 0.1], (1000, 1))
    summary = Outcomes.of(probabilities, np.ones(1000), probabilities > 0.2, codes).summary(np.arange(1000), True)
    for name in ("accuracy", "nll", "brier", "set_size", "auroc_confidence"):
        assert summary[f"{name}_chance"] == pytest.approx(summary[name])
    assert summary["aurc_chance"] == pytest.approx(summary["aurc"], abs=0.04)
