import numpy as np
import pandas as pd
import pytest

from fusion.audit.giveaways import given_away, guess_from_values


def verdict(make, classes, count=400, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(classes, size=count)
    guesses = guess_from_values(make(codes, rng).astype(float), codes, np.arange(count) % 5)
    return given_away(guesses, codes, pd.Index(list("abcdefghij")))


@pytest.mark.parametrize(
    ("make", "classes", "told"),
    [
        (lambda codes, rng: codes * 7 % 10, 10, "the label"),
        (lambda codes, rng: codes + rng.normal(0, 0.15, len(codes)), 5, "the label"),
        (lambda codes, rng: np.where(rng.random(len(codes)) < 0.1, rng.permutation(codes), codes), 10, "the label"),
        (lambda codes, rng: (codes + rng.random(len(codes))) / 2, 2, "the label"),
        (lambda codes, rng: codes == 3, 10, "the class 'd'"),
        (lambda codes, rng: np.where(codes == 1, rng.random(len(codes)), np.nan), 5, "the class 'b'"),
    ],
    ids=["code", "noisy code", "older labels", "vote fraction", "flag", "measured for one class"],
)
def test_what_was_made_from_the_label_is_named(make, classes, told):
    assert verdict(make, classes) == told


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("count", [60, 2000])
def test_a_measurement_whose_classes_overlap_is_not_accused(classes, count):
    def sersic_index(codes, rng):
        """Discs at 1 and spheroids at 4, with a scatter of 0.25 dex: nine in ten of two classes are told apart."""
        return 4 ** (codes / (classes - 1)) * 10 ** rng.normal(0, 0.25, len(codes))

    assert [verdict(sersic_index, classes, count, seed) for seed in range(5)] == [""] * 5
