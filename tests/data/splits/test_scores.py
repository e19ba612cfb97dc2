import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from fusion.data.splits.scores import balanced_accuracy, balanced_interval, classification_scores, wilson


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilsons_interval_agrees_with_scipy(count, share):
    right = round(share * count)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson(right / count, count), expected, atol=1e-4)


@given(st.lists(st.tuples(st.integers(1, 40), st.sampled_from([0, 0.1, 0.5, 1])), min_size=1, max_size=6))
def test_an_interval_holds_its_own_score(classes):
    codes = np.repeat(np.arange(len(classes)), [size for size, _ in classes])
    correct = np.array([recall for _, recall in classes])[codes]
    low, high = balanced_interval(codes, correct)
    assert low - 1e-9 <= balanced_accuracy(codes, correct) <= high + 1e-9
    assert high > low


def test_a_few_right_answers_do_not_prove_a_perfect_model():
    codes = np.arange(20) % 4
    scores = classification_scores(codes, codes, list("abcd"))
    for low, high in (scores["accuracy_interval"], scores["balanced_accuracy_interval"]):
        # A model that is right 85 times in 100 gets all of 20 right in one trial of 26.
        assert (0.75 < low < 0.85, high) == (True, pytest.approx(1))


@pytest.mark.parametrize(
    ("sizes", "recalls"),
    [
        ([5] * 4, [0.93] * 4),
        ([15] * 10, np.linspace(0.5, 0.99, 10)),
        ([400, 300, 12], [0.97, 0.95, 0.5]),
        ([400, 300, 12], [0.7, 0.6, 0.95]),
    ],
)
def test_the_interval_of_balanced_accuracy_holds_the_truth_95_times_in_100(sizes, recalls):
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    draws = rng.random((2000, len(codes))) < np.array(recalls)[codes]
    low, high = np.transpose([balanced_interval(codes, correct) for correct in draws])
    assert ((low <= np.mean(recalls)) & (np.mean(recalls) <= high)).mean() >= 0.93
    # Nor is it much wider than the scatter calls for.
    scatter = np.std([draws[:, codes == code].mean(axis=1) for code in range(len(sizes))], axis=1)
    assert np.mean(high - low) < 2 * 3.92 * np.linalg.norm(scatter) / len(sizes)
