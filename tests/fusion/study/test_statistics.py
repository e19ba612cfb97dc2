import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.surveys.schemas import Question, Schema
from fusion.report.study import advice
from fusion.study import scoring
from fusion.study.comparisons import cheapest_within_error, estimate
from fusion.study.curves import PowerLaw, learning_curve
from fusion.study.findings import findings

TREE = Schema((Question("disc", ("yes", "no")), Question("bar", ("yes", "no"), ("disc_yes",))))
FRACTIONS = [0.1, 0.25, 0.5, 1.0]


def made_up(accuracy, galaxies=4000, seconds=None):
    """Results whose cells are right at given rates, on galaxies of a shared difficulty."""
    rates, cell = np.array(list(accuracy.values()))[..., None], ("augmentation", "fraction", "seed")
    ease = np.random.default_rng(0).random((galaxies, 1))
    return xr.Dataset(
        {
            "correct": ((*cell, "galaxy", "question"), ease < rates[..., None, None]),
            "counted": (("galaxy", "question", "sample"), np.ones((galaxies, 1, 1), bool)),
            "baseline_correct": (("galaxy", "question"), ease < 0.5),
            "training_galaxies": ("fraction", [100, 250, 500, 1000]),
            "seconds": (cell, np.ones_like(rates) if seconds is None else np.array(seconds)[..., None]),
            "epochs": (cell, [[[20 if name == "None" else 40]] * 4 for name in accuracy]),
            "capped": (cell, np.zeros_like(rates, bool)),
        },
        {"augmentation": list(accuracy), "fraction": FRACTIONS, "question": ["disc"], "sample": ["all"]},
    )


def test_which_galaxies_count():
    votes = np.array([[17, 17, 14, 3], [16, 18, 16, 0], [30, 3, 30, 0], [32, 8, 25, 7]], float)
    counted = scoring.counted(votes, votes[:, :2].sum(axis=1), TREE, scoring.MIN_VOTES)
    assert counted[..., 0].tolist() == [[True, True], [True, False], [False, False], [True, True]]
    assert counted[..., 1].tolist() == [[False, True], [False, False], [False, False], [True, False]]
    right = scoring.correct(np.tile([0.4, 0.6, 0.9, 0.1], (4, 1)), votes, TREE)
    assert right.tolist() == [[True, True], [True, True], [False, True], [False, True]]


@given(st.lists(st.tuples(st.integers(1, 4), st.floats(0, 1)), min_size=2, max_size=30))
def test_the_jackknife_is_that_of_leaving_each_galaxy_out(rows):
    trials, hits = np.array([(n, round(n * share)) for n, share in rows]).T
    each = np.array([np.delete(hits, i).sum() / np.delete(trials, i).sum() for i in range(len(rows))])
    value, error = scoring.jackknife(*(xr.DataArray([*values, 0], dims="galaxy") for values in (hits, trials)))
    assert (value, error) == pytest.approx((hits.sum() / trials.sum(), ((len(rows) - 1) * each.var()) ** 0.5), abs=1e-9)


def test_intervals_cover_the_truth_when_seeds_scatter():
    rng, trials, covered = np.random.default_rng(0), xr.DataArray(np.ones(400, int), dims="galaxy"), 0
    for _ in range(100):
        hits = rng.random(400) < rng.normal(0.7, 0.05, (3, 1))
        found = estimate(xr.DataArray(hits.astype(int), dims=("seed", "galaxy")), trials)
        covered += found.low < 0.7 < found.high
    assert 88 <= covered <= 99


def test_a_power_law_is_recovered():
    law = PowerLaw.fit(np.array(FRACTIONS), PowerLaw(0.9, 0.05, 0.5)(np.array(FRACTIONS)))
    assert law.gain == pytest.approx(0.05 * (1 - 2**-0.5), rel=0.05)


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [([0.6, 0.7, 0.76, 0.82], "still rising"), ([0.8, 0.89, 0.9, 0.9], "saturated"), ([0.5] * 4, "not learned yet")],
)
def test_curves_say_whether_labels_would_help(rates, verdict):
    assert learning_curve(made_up({"Flips": rates}), "disc").verdict == verdict


def test_a_first_point_on_the_baseline_does_not_flatten_the_curve():
    curve = learning_curve(made_up({"Flips": [0.5, 0.771, 0.786, 0.831]}), "disc")
    assert (curve.verdict, curve.law.gain > 0.01) == ("still rising", True)


def test_cells_that_learned_nothing_neither_tie_nor_are_recommended():
    results = made_up({"Flips": [0.5] * 4, "Zoom": [0.5] * 4})
    assert [each.verdict for each in findings(results)] == ["cannot tell"]
    assert advice(results).startswith("No cell")


def test_findings_can_hold_and_fail():
    good, better = [0.7, 0.75, 0.8, 0.85], [0.7, 0.75, 0.8, 0.9]
    papers = made_up({"Flips": good, "Zoom": good, "None": [0.55, 0.65, 0.75, 0.83]})
    assert [each.verdict for each in findings(papers)] == ["held"] * 4
    other = made_up({"Flips": better, "Zoom": [0.7, 0.7, 0.7, 0.85], "None": [0.75, 0.76, 0.8, 0.82]})
    assert [each.verdict for each in findings(other)][:3] == ["did not hold"] * 3


def test_the_cheapest_cell_within_error():
    results = made_up(
        {"Original": [0.6, 0.7, 0.85, 0.85], "Flips": [0.6, 0.7, 0.8, 0.85]}, seconds=[[2, 4, 8, 16], [1, 2, 3, 6]]
    )
    choice = cheapest_within_error(results)
    assert (choice.cheapest, choice.time_share) == (("Flips", 1.0), 6 / 8)
