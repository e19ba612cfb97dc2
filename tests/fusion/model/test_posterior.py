import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion.model.classes import Classes, entropies
from fusion.model.classifier import Classifier, fit_classifier
from fusion.model.fitting import fit_for
from fusion.model.number import Number
from fusion.model.posterior import RANK, Posterior
from fusion.model.regression import regress
from fusion.model.ridge import PENALTIES, fit_ridge
from fusion.model.rows import Rows
from fusion.model.sampling import sample_logits


def galaxies(count, seed, width=40):
    rng, centres = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, width))
    codes = np.arange(count) % 3
    values = (centres[codes] * 2 / width**0.5 + rng.normal(size=(count, width))).astype(np.float32)
    return Rows({"image": values}, Classes(("a", "b", "c")), codes, np.arange(count))


def information(net, rows):
    total, aleatoric = entropies(torch.from_numpy(sample_logits(net, rows.stored)).softmax(dim=-1).numpy())
    return total - aleatoric


@settings(max_examples=8)
@given(st.sampled_from([5, RANK, RANK + 60]), st.integers(20, 400), st.integers(3, 9))
def test_the_leverage_is_that_of_bayesian_regression(width, count, penalty):
    rng = np.random.default_rng(count)
    values, new = np.split(rng.normal(size=(count + 50, width)) * np.geomspace(3, 0.2, width) + 1, [count])
    weights = rng.uniform(0.5, 1.5, count)
    weights /= weights.mean()
    ridge = fit_ridge(values.__getitem__, rng.normal(size=(count, 2)), weights, np.arange(count))
    posterior = Posterior(width, 2)
    posterior.hold(ridge.belief(penalty, np.eye(2)))
    design, new_design = (np.column_stack([each, np.ones(len(each))]) for each in (values, new))
    precision = (design.T * weights) @ design + np.diag([PENALTIES[penalty] * width] * width + [0])
    exact = (new_design * np.linalg.solve(precision, new_design.T).T).sum(axis=1)
    np.testing.assert_allclose(
        posterior.leverage(torch.tensor(new).float()), exact, rtol=0.05 if width > RANK else 2e-3
    )


@settings(max_examples=10)
@given(st.integers(4, 60), st.sampled_from([8, 130]))
def test_a_ridge_fit_is_exact_with_fewer_rows_than_values_and_with_more(count, width):
    rng = np.random.default_rng(count)
    values, targets = rng.normal(size=(count, width)) + 1, rng.normal(size=(count, 2))
    design, penalty = np.column_stack([values, np.ones(count)]), np.diag([PENALTIES[3] * width] * width + [0])

    def solved(rows):
        return np.linalg.solve(design[rows].T @ design[rows] + penalty, design[rows].T @ targets[rows])

    ridge = fit_ridge(values.__getitem__, targets, np.ones(count), np.arange(count)[::-1])
    np.testing.assert_allclose(ridge.solutions[3], solved(slice(None)), atol=1e-8)
    np.testing.assert_allclose(ridge.left_out[3, 0], design[0] @ solved(slice(1, None)), atol=1e-8)


def test_dropout_does_not_swamp_a_probe_whose_large_weights_cancel():
    rng = np.random.default_rng(0)
    codes, shared = rng.integers(2, size=3000), rng.normal(size=(3000, 1))
    values = shared + 0.1 * (rng.normal(size=(3000, 8)) + np.outer(2 * codes - 1, [0.8, -0.8] * 4))
    net = fit_for(Rows({"image": values.astype(np.float32)}, Classes(("a", "b")), codes, np.arange(3000)), 0, 0)
    assert net.probe.weight.norm(dim=1).min() > 10
    assert (sample_logits(net, {"image": values}).argmax(axis=-1) == codes).mean() > 0.95


def test_the_passes_of_a_number_scatter_as_far_as_the_fit_is_from_the_truth():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1400, 100)).astype(np.float32)
    exact = values @ rng.normal(size=100) / 10
    truth = (exact + rng.normal(size=1400))[:400, None]
    net = fit_for(Rows({"image": values[:400]}, Number("mass"), truth, np.arange(400)), 0, 0)
    net.probe.dropout = 0
    passes = sample_logits(net, {"image": values[400:]})[..., 0]
    assert passes.var(axis=0).mean() == pytest.approx(np.square(passes.mean(axis=0) - exact[400:]).mean(), rel=0.3)


def test_mutual_information_falls_as_labels_grow_and_exceeds_that_of_dropout():
    test, nets = galaxies(600, 1), [fit_for(galaxies(count, 0), 0, 0) for count in (90, 600, 6000)]
    few, more, many = (information(net, test).mean() for net in nets)
    assert few > 1.5 * more > 2 * many
    nets[0].posteriors.clear()
    assert few > 2 * information(nets[0], test).mean()


def test_a_galaxy_unlike_any_label_has_a_wider_posterior_though_its_logits_are_the_same():
    net, usual = fit_for(galaxies(300, 0), 0, 0), galaxies(50, 1).inputs["image"]
    net.probe.dropout, scale = 0, net.scaler("image").scale.numpy()
    unread = np.linalg.svd(net.probe.weight.numpy())[2][3:].sum(axis=0) * scale
    near, far = (sample_logits(net, {"image": each}) for each in (usual, usual + 1.5 * unread))
    assert np.median(np.abs(far.mean(axis=0) - near.mean(axis=0))) < 1e-3
    assert (far.std(axis=0) > 1.2 * near.std(axis=0)).all()


@pytest.mark.parametrize("passes", [2, 3, 31])
def test_any_number_of_passes_has_the_posteriors_mean(passes):
    net, test = fit_for(galaxies(90, 0), 0, 0), galaxies(20, 1)
    plain = copy.deepcopy(net)
    plain.posteriors.clear()
    spread, alone = (sample_logits(each, test.stored, passes).mean(axis=0) for each in (net, plain))
    np.testing.assert_allclose(spread, alone * float(net.posterior("probe").sharpening), atol=1e-4)


def test_a_stored_model_is_small_and_keeps_its_posterior(tmp_path):
    rows = galaxies(90, 0, 768)
    classifier = fit_classifier(rows, 0, seen=np.arange(90) < 1, max_epochs=0).classifier
    classifier.write(tmp_path / "weights.safetensors")
    read = Classifier.read(tmp_path / "weights.safetensors", {"image": 768}, rows.target)
    assert (tmp_path / "weights.safetensors").stat().st_size < 2e6
    np.testing.assert_array_equal(sample_logits(read.net, rows.stored), sample_logits(classifier.net, rows.stored))


def test_left_out_values_do_not_tell_which_rows_had_no_weight():
    values = np.random.default_rng(0).normal(size=(200, 3))
    weights = np.arange(200) % 2
    probe = regress(values.__getitem__, values[:, :1] * weights[:, None], weights, np.arange(200))
    assert probe.left_out[weights == 0] == pytest.approx(values[weights == 0, :1], abs=0.02)
