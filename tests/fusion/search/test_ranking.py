import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion.search.loop import advise
from fusion.search.progress import progress
from fusion.search.ranking import best_first, likeness, oddness
from fusion.search.space import Space


def sample(sizes, seed=0, apart=0.8):
    """Gaussian classes of these sizes in 40 dimensions: their space, their labels by id, and their embeddings."""
    rng = np.random.default_rng(seed)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    embeddings = apart * rng.normal(size=(len(sizes), 40))[codes] + rng.normal(size=(len(codes), 40))
    ids = pd.Index([f"{seed}-{row}" for row in range(len(codes))], name="id")
    return Space.of(ids, embeddings), pd.Series([f"c{code}" for code in codes], ids), embeddings


def labelled(space, truth, looks, seek=None, start=()):
    labels = pd.DataFrame({"label": truth[list(start)], "chosen": "hand"})
    for _ in range(looks // 8):
        queue = advise(space, labels, seek=seek, count=8).queue
        new = pd.DataFrame({"label": truth[queue.index], "chosen": queue["chosen"]})
        labels = pd.concat([labels.drop(new.index, errors="ignore"), new])
    return labels


def test_a_counter_example_lowers_its_own_kind():
    space, _, _ = sample([50, 50, 50])
    plain, with_it = (likeness(space, space.vectors[:3], space.vectors[rows]) for rows in ([], [50, 51]))
    assert plain[3:50].mean() > plain[50:].mean() + 0.2
    assert with_it[52:100].mean() < plain[52:100].mean() - 0.05


@given(st.integers(3, 30), st.integers(1, 200), st.integers(0, 2), st.floats(1e-6, 1e6))
def test_scores_are_finite_for_any_shape_and_scale(count, width, constant, scale):
    embeddings = scale * np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)
    embeddings[:, :constant] = 1
    space = Space.of(pd.Index(map(str, range(count))), embeddings)
    assert (np.abs(likeness(space, space.vectors[:1], space.vectors[1:2])) <= 1.001).all()
    assert np.isfinite(oddness(space)).all()


def test_a_galaxy_off_the_samples_plane_is_odder_than_an_extreme_within_it():
    rng = np.random.default_rng(0)
    plane = rng.normal(size=(5, 200))
    embeddings = rng.normal(size=(500, 5)) @ plane + 0.5 * rng.normal(size=(500, 200))
    embeddings[0] += 4 * plane[0]
    embeddings[1] += rng.normal(size=200)
    assert best_first(oddness(Space.of(pd.Index(map(str, range(500))), embeddings)), 1) == [1]


def test_the_loop_finds_a_rare_class_and_one_in_four_is_random():
    space, truth, _ = sample([20, 490, 490])
    labels = labelled(space, truth, 80, "c0", truth.index[:1])
    assert (labels["label"] == "c0").sum() >= 18
    assert 19 <= (labels["chosen"] == "random").sum() <= 21


def test_the_random_sample_is_the_same_whatever_the_model_has_taken():
    space, truth, _ = sample([60, 70, 70])
    drawn = [
        labelled(space, truth, 96, seek, truth.index[[0, -1]]).query("chosen == 'random'") for seek in ("c0", "c2")
    ]
    for each in drawn:
        assert len(each) > 20 and set(each.index) == set(space.ids[space.random_order[: len(each)]])


def test_labels_that_were_not_drawn_at_random_give_no_estimate():
    space, truth, _ = sample([50, 50])
    found = advise(space, pd.DataFrame({"label": truth[::3], "chosen": "model"})).progress
    assert found.accuracy is None
    assert found.classes["c0"].total is None


def test_accuracy_is_not_flattered_by_a_galaxys_own_label():
    space, truth, _ = sample([30, 30], apart=0)
    assert advise(space, pd.DataFrame({"label": truth, "chosen": "random"})).progress.accuracy.low < 0.5


def test_a_sample_that_is_all_labelled_has_an_empty_queue_and_exact_totals():
    space, truth, _ = sample([5, 15])
    advice = advise(space, pd.DataFrame({"label": truth, "chosen": "random"}))
    assert advice.queue.empty
    assert vars(advice.progress.classes["c0"].total) == {"value": 5, "low": 5, "high": 5}


@pytest.mark.parametrize("members", [20, 200, 2000])
def test_the_interval_of_a_classs_total_holds_the_truth(members):
    rng, held = np.random.default_rng(0), []
    for drawn in rng.hypergeometric(members, 10_000 - members, 100, 200):
        codes = np.repeat([0, 1, 0], [drawn, 100 - drawn, members // 2])
        total = (
            progress(["rare", "rest"], codes, codes[:100], np.arange(len(codes)) < 100, 10_000).classes["rare"].total
        )
        held.append(total.low <= members <= total.high)
    assert np.mean(held) >= 0.92
