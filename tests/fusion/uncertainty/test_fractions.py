import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import beta

from fusion.data.errors import FusionError
from fusion.uncertainty.bins import OUTSIDE, UNKNOWN, divide
from fusion.uncertainty.census import Census
from fusion.uncertainty.fractions import Confusion
from fusion.uncertainty.selection import purity_and_completeness

EQUAL, TRUTH = np.full(3, 1 / 3), np.array([0.02, 0.28, 0.7])


def galaxies(counts, rng, apart=2.0, sharpness=1.0):
    """Probabilities that are exact for equal classes, unless they are made sharper, and the true classes."""
    codes = np.repeat(np.arange(len(counts)), counts)
    seen = apart * np.eye(len(counts))[codes] + rng.normal(size=(len(codes), len(counts)))
    return softmax(sharpness * apart * seen, axis=1), codes


def confusion(each, rng, **looks):
    return Confusion(*galaxies([each] * 3, rng, **looks), EQUAL)


def census(probabilities, rng, **given):
    nobody = np.zeros(len(probabilities), bool)
    plain = {"unlike": nobody, "trained": nobody, "labels": np.full(len(nobody), -1)}
    return Census(confusion(2000, rng), probabilities, **plain | given)


@pytest.mark.parametrize("sharpness", [1, 3])
def test_a_rare_class_is_not_inflated_even_by_overconfident_probabilities(sharpness):
    rng = np.random.default_rng(0)
    probabilities, _ = galaxies((20_000 * TRUTH).astype(int), rng, sharpness=sharpness)
    assert (probabilities.argmax(axis=1) == 0).mean() > 0.07
    assert confusion(3000, rng, sharpness=sharpness).correct(probabilities).fraction == pytest.approx(TRUTH, abs=0.01)


def test_intervals_hold_the_truth_where_the_calibration_sample_is_the_limit():
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(60):
        found = confusion(40, rng).correct(galaxies(rng.multinomial(3000, TRUTH), rng)[0])
        held.append((found.low <= TRUTH) & (found.high >= TRUTH))
        widths.append(found.high - found.low)
    assert np.mean(held, axis=0).min() >= 0.93
    surer = confusion(4000, rng).correct(galaxies(rng.multinomial(3000, TRUTH), rng)[0])
    assert (surer.high - surer.low < np.mean(widths, axis=0) / 2).all()


def test_a_perfect_classifier_gives_the_interval_of_clopper_and_pearson():
    rng, counts = np.random.default_rng(0), np.array([0, 3, 17])
    found = confusion(3000, rng, apart=12).correct(galaxies(counts, rng, apart=12)[0])
    assert found.fraction == pytest.approx(counts / 20, abs=1e-6)
    assert found.low == pytest.approx(np.nan_to_num(beta.ppf(0.025, counts, 21 - counts)), abs=0.02)
    assert found.high == pytest.approx(beta.ppf(0.975, counts + 1, 20 - counts), abs=0.02)


def test_classes_that_cannot_be_told_apart_get_the_whole_range():
    rng = np.random.default_rng(0)
    found = confusion(100, rng, apart=0.01).correct(galaxies([100, 200, 700], rng, apart=0.01)[0])
    assert (found.high - found.low > 0.95).all()


@given(*[st.lists(st.integers(0, 30), min_size=3, max_size=3).filter(any)] * 2, st.sampled_from([0, 1, 40]))
def test_fractions_sum_to_one_inside_their_intervals(calibrated, surveyed, apart):
    rng = np.random.default_rng(0)
    found = Confusion(*galaxies(calibrated, rng, apart), EQUAL).correct(galaxies(surveyed, rng, apart)[0])
    assert found.fraction.sum() == pytest.approx(1)
    assert (np.diff([np.zeros(3), found.low, found.fraction, found.high, np.ones(3)], axis=0) >= 0).all()


@pytest.mark.parametrize(("stars", "left_out"), [(20, 0), (400, 400)])
def test_intervals_hold_whether_flagged_rows_are_galaxies_or_not(stars, left_out):
    rng = np.random.default_rng(0)
    probabilities = np.vstack([galaxies([40, 560, 1400], rng)[0], np.tile([0.98, 0.01, 0.01], (stars, 1))])
    rows = np.arange(len(probabilities))
    taken = census(probabilities, rng, unlike=rows >= 2000)
    found = taken.shares(rows)
    assert (~taken.used).sum() == left_out
    assert found.low[0] <= 0.02 < (40 + stars) / len(rows) <= found.high[0]


def test_training_galaxies_count_by_their_labels_and_widen_the_interval_without_them():
    rng = np.random.default_rng(0)
    probabilities, codes = galaxies([2000, 3000, 15_000], rng, apart=4)
    rows, everyone = np.arange(20_000), np.ones(20_000, bool)
    assert census(probabilities, rng, trained=everyone, labels=codes).shares(rows).fraction == pytest.approx(
        [0.1, 0.15, 0.75]
    )
    unaware, aware = (census(probabilities, rng, trained=marked).shares(rows) for marked in (~everyone, everyone))
    assert (unaware.low[2] < 0.75 < unaware.high[2], aware.low[2] < 0.75 < aware.high[2]) == (False, True)


def test_bins_of_what_the_model_sees_are_told_from_bins_of_other_class_frequencies():
    rng = np.random.default_rng(0)
    parts = [galaxies(counts, rng) for counts in ([100, 900, 2000], [2000, 500, 500])]
    probabilities, codes = (np.concatenate(each) for each in zip(*parts, strict=True))
    taken, rows = census(probabilities, rng), np.arange(6000)
    assert taken.pooling([rows[:3000], rows[3000:]]) is None
    bins = [rows[probabilities[:, 0] > 0.3], rows[probabilities[:, 0] <= 0.3]]
    found = taken.pooled(bins[0], taken.shares(rows), taken.pooling(bins))
    assert found.low[0] < (codes[bins[0]] == 0).mean() < taken.shares(bins[0]).low[0]


@given(
    st.lists(st.floats(-50, 50) | st.sampled_from([np.nan, -99.0, 1.0]), max_size=60),
    st.sampled_from([None, 1, 4, [-10, 0, 1], [0, np.inf]]),
)
def test_bins_hold_every_row_once(values, bins):
    values = np.array([*values, 0.5])
    found = divide(pd.DataFrame({"x": values}), "x", bins)
    assert sorted(np.concatenate([each.rows for each in found])) == list(range(len(values)))
    assert len({each.name for each in found}) == len(found)
    for each in found:
        assert (np.isnan(values) | (values == -99))[each.rows].tolist() == [each.name == UNKNOWN] * len(each.rows)
        assert not ((values[each.rows] < each.start) | (values[each.rows] > each.end)).any()


def test_bins_of_text_of_few_numbers_and_between_edges():
    table = pd.DataFrame({"field": ["b", "", "all", "b"], "flag": [1, 0, 0, 1], "z": [0.1, 0.2, 0.3, 0.9]})

    def rows(column, bins=None):
        return {each.name: each.rows.tolist() for each in divide(table, column, bins)}

    assert rows("field") == {"'all'": [2], "b": [0, 3], UNKNOWN: [1]}
    assert rows("flag") == {"0": [1, 2], "1": [0, 3]}
    assert rows("z", [0, 0.1, 0.2, 0.3]) == {"0 to 0.1": [], "0.1 to 0.2": [0], "0.2 to 0.3": [1, 2], OUTSIDE: [3]}
    for column, bins, cause in (("z", [1, 0], "rising"), ("z", 0, "between 1"), ("field", 3, "leave --bins out")):
        with pytest.raises(FusionError, match=cause):
            rows(column, bins)


def test_purity_and_completeness_of_a_known_table():
    table = pd.DataFrame({"label": list("aabb"), "p_a": [0.9, 0.5, 0.6, 0.1]})
    found = purity_and_completeness(table, ["a"]).set_index("threshold").loc[[0.5, 0.7, 0.95]]
    np.testing.assert_allclose(found[["purity", "completeness"]], [[2 / 3, 1], [1, 0.5], [np.nan, 0]])
    assert found["purity_low"].iloc[1] == pytest.approx(0.2065, abs=1e-3)
