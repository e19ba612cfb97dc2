import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from fusion.data.splits.assignment import value_bins
from fusion.data.splits.scores import rmse, rmse_interval, squared_errors
from fusion.data.surveys.schemas import Question, Schema
from fusion.model.classifier import Classifier, fit_classifier
from fusion.model.number import Number
from fusion.model.parallel import threads_for
from fusion.model.rows import Rows
from fusion.model.target import Coverage
from fusion.model.targets import target_of
from fusion.model.votes import Votes

TREE = Schema(
    (
        Question("disc", ("yes", "no")),
        Question("bar", ("yes", "no"), ("disc_yes",)),
        Question("never", ("a", "b", "c"), ("bar_yes",)),
    )
)
TRAINED, NEW = 600, 3000


def embeddings(seed):
    return np.random.default_rng(seed).normal(size=(TRAINED + NEW, 8)).astype(np.float32)


def fitted(values, target, truth):
    with threads_for(TRAINED):
        rows = Rows({"image": values}, target, truth, np.arange(len(truth)))[:TRAINED]
        return fit_classifier(rows, 0, max_epochs=2).classifier


def assessed(classifier, values, coverage=0.9):
    return classifier.assess({"image": values}, np.full((len(values), 4), np.nan), Coverage(coverage), 10, 0)[0]


@pytest.fixture(scope="module")
def voted():
    rng, values = np.random.default_rng(1), embeddings(0)
    chances = expit(1.5 * values[:, :2] + rng.normal(0, 0.4, (len(values), 2)))
    discs = rng.binomial(40, chances[:, 0])
    bars = rng.binomial(discs, chances[:, 1])
    counts = np.column_stack([discs, 40 - discs, bars, discs - bars, np.zeros((len(values), 3))]).astype(np.float32)
    # Half of the training galaxies come from a table that lacks the second question.
    counts[:TRAINED:2, 2:] = 0
    return fitted(values, Votes(TREE), counts), values[TRAINED:], counts[TRAINED:]


@pytest.mark.parametrize("coverage", [0.68, 0.9])
def test_intervals_hold_the_fractions_within_each_question(voted, coverage):
    classifier, values, counts = voted
    table, seen = assessed(classifier, values, coverage), classifier.target.observed(counts)[0]
    for name, fraction in (("disc_yes", seen[:, 0]), ("bar_yes", seen[:, 2])):
        inside = (table[f"{name}_low"] <= fraction) & (fraction <= table[f"{name}_high"])
        assert inside[np.isfinite(fraction)].mean() == pytest.approx(coverage, abs=0.05)
    asked = counts[:, 0] >= 20
    assert np.sqrt(np.mean((table["bar_yes_fraction"] - seen[:, 2])[asked] ** 2)) < 0.13
    np.testing.assert_allclose(table["bar_yes_fraction"] + table["bar_no_fraction"], 1, atol=1e-5)
    np.testing.assert_allclose(table["bar_asked"], table["disc_yes_fraction"])
    widths = table["bar_yes_high"] - table["bar_yes_low"]
    assert widths[table["bar_asked"] < 0.2].median() > 1.3 * widths[table["bar_asked"] > 0.8].median()


def test_nothing_is_ruled_out_for_junk_or_for_a_question_that_nobody_was_asked(voted):
    classifier, values, _ = voted
    table = assessed(classifier, np.vstack([values[:1], 30 * values[:1]]))
    assert table["unlike_training"].tolist() == [False, True]
    assert table.loc[0, ["never_a_low", "never_a_high"]].tolist() == [0, 1]
    assert table.loc[1, ["disc_yes_low", "disc_yes_high"]].tolist() == [0, 1]


def test_a_saved_model_answers_the_same(voted, tmp_path):
    classifier, values, _ = voted
    classifier.write(tmp_path / "weights.safetensors")
    target = target_of(json.loads(json.dumps(classifier.target.record())))
    again = Classifier.read(tmp_path / "weights.safetensors", classifier.net.widths, target)
    assert assessed(again, values[:20]).equals(assessed(classifier, values[:20]))


@pytest.mark.parametrize("unit", [lambda x: 1e-6 * x + 3, lambda x: 1e44 * np.exp(1.5 * x)], ids=["tiny", "erg/s"])
def test_a_number_is_learned_in_any_unit(unit):
    values = embeddings(2)
    truth = unit(values[:, :1] + np.random.default_rng(3).normal(0, 0.3, (len(values), 1)))
    table = assessed(fitted(values, Number.of("x", truth[:TRAINED, 0]), truth), values[TRAINED:])
    new = truth[TRAINED:, 0]
    assert ((table["low"] <= new) & (new <= table["high"])).mean() == pytest.approx(0.9, abs=0.035)
    assert (table["high"] - table["low"]).median() == pytest.approx(unit(0.49) - unit(-0.49), rel=0.15)


@given(st.lists(st.sampled_from([0.0, 0.0, 0.0, 1, 2, 3, 4, 5.5]), min_size=1, max_size=80), st.integers(1, 8))
def test_ranges_keep_order_and_ties_and_are_large_enough(values, least):
    bins = value_bins(np.array(values), least)
    order = np.argsort(values)
    assert (np.diff(bins[order]) >= 0).all()
    assert not np.diff(bins[order])[np.diff(np.sort(values)) == 0].any()
    assert np.bincount(bins).min() >= min(least, len(values))


def test_a_rare_value_has_a_range_of_its_own():
    assert np.bincount(value_bins(np.arange(100.0), 7)).tolist() == [25] * 4
    assert np.bincount(value_bins(np.arange(100.0) >= 92, 7)).tolist() == [92, 8]
    assert np.bincount(value_bins(np.arange(100.0) >= 8, 7)).tolist() == [8, 92]


def test_the_interval_of_an_rmse_holds_the_true_one():
    rng = np.random.default_rng(0)
    trials = [squared_errors(rng.normal(0, 2, 200), np.zeros(200), rng.random(200)) for _ in range(400)]
    assert np.mean([rmse(errors) for errors in trials]) == pytest.approx(2, rel=0.01)
    assert 0.92 <= np.mean([low <= 2 <= high for low, high in map(rmse_interval, trials)]) <= 0.98
