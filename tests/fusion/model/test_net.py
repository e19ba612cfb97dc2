import copy
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import fusion
from fusion.model.calibration import Calibration
from fusion.model.classes import Classes
from fusion.model.classifier import Classifier, fit_classifier
from fusion.model.fitting import fit_for, fit_until_best, tensors
from fusion.model.net import Scaler
from fusion.model.probe import class_weights, fit_probe
from fusion.model.ridge import PENALTIES
from fusion.model.rows import BLOCK, Picked, Rows, withheld
from fusion.model.sampling import sample_logits
from fusion.morphometry.result import STATISTICS
from fusion.uncertainty.quality import calibration_error

# Galaxy10's class counts.
IMBALANCED = np.array([1081, 1853, 2645, 2027, 334, 2043, 1829, 2628, 1423, 1873]) / 17736


def blobs(count, seed=0, shares=(0.25,) * 4, signal=(0.35, 0.6, 1.0)):
    """Gaussian classes in three modalities, with a fifth of the table values missing."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(99)
    codes, inputs = rng.choice(len(shares), count, p=shares), {}
    for (name, width), strength in zip({"image": 24, "morphometry": 5, "colours": 3}.items(), signal, strict=True):
        values = strength * centres.normal(size=(len(shares), width))[codes] + rng.normal(size=(count, width))
        inputs[name] = np.where(rng.random(values.shape) < 0.2 * (name != "image"), np.nan, values).astype(np.float32)
    return Rows(inputs, Classes(tuple("abcdefghij"[: len(shares)])), codes, np.arange(count))


@pytest.fixture(scope="module")
def net():
    return fit_for(blobs(300), 4, seed=0)


def accuracy(net, rows, inputs=None):
    return (sample_logits(net, inputs or rows.inputs).mean(axis=0).argmax(axis=1) == rows.truth).mean()


def test_scalers_use_known_values_and_make_the_rest_zero():
    scaler = Scaler(3)
    scaler.fit(torch.tensor([[1, torch.nan, 5], [3, torch.nan, 5], [torch.nan, torch.nan, 5]]))
    scaled, known = scaler(torch.tensor([[4, 7, 9], [torch.inf, torch.nan, 5]]))
    assert scaled.tolist() == [[2, 0, 0], [0, 0, 0]]
    assert known.tolist() == [[True, False, False], [False] * 3]


def test_rows_without_colours_cannot_change_batchnorm_or_any_output(net):
    values = torch.randn(20, 3)
    outputs, statistics = [], []
    for padding in (torch.zeros(0, 3), torch.full((30, 3), torch.nan), torch.full((5, 3), torch.inf)):
        branch = copy.deepcopy(net.branches["colours"]).train()
        branch.second.linear.dropout = 0
        result = branch(*branch.scaler(torch.cat([values, padding])), None)
        assert not result[20:].any()
        outputs.append(result[:20])
        statistics.append(torch.cat([buffer.flatten() for buffer in branch.buffers()]))
    assert all(torch.allclose(outputs[0], other, atol=1e-5) for other in outputs)
    assert all(torch.allclose(statistics[0], other, atol=1e-5) for other in statistics)


@pytest.mark.parametrize("known", [0, 1])
def test_a_table_that_almost_no_galaxy_has_does_no_harm(known):
    rows = blobs(120)
    for name in ("morphometry", "colours"):
        rows.stored[name][2 * known :] = np.nan
    assert accuracy(fit_for(rows, 2, 0), blobs(500, 1)) > 0.5


def rings(count, seed):
    """Two classes that the image barely tells apart, one of which lies round the other in a morphometric plane."""
    rows = blobs(count, seed, (0.5, 0.5), (0.15, 0, 0)).only(["image", "morphometry"])
    plane = np.random.default_rng(seed).normal(size=(count, 2))
    plane *= (1 + 2 * rows.truth[:, None]) / np.linalg.norm(plane, axis=1, keepdims=True)
    return replace(rows, stored={**rows.stored, "morphometry": plane})


def test_the_joint_probe_draws_curved_borders_and_yields_to_the_image_probe_without_morphometry():
    train, test = rings(200, 0), rings(500, 1)
    joint, alone = fit_for(train, 0, 0), fit_for(train.only(["image"]), 0, 0)
    assert accuracy(alone, test) < 0.8 < 0.95 < accuracy(joint, test)
    inputs = tensors(withheld(test.stored, "morphometry"))
    assert torch.allclose(joint(inputs), alone(inputs), atol=1e-5)


def test_a_share_of_the_correction_lies_between_the_probe_and_the_net(net):
    inputs = tensors(blobs(20, 1).stored)
    none, half, whole = (net.trusted(share)(inputs) for share in (0, 0.5, 1))
    assert torch.allclose(none, net.probed(net.scale(inputs)))
    assert torch.allclose(half, (none + whole) / 2, atol=1e-5)
    assert not torch.allclose(none, whole, atol=0.01)


def test_a_selection_sends_only_its_own_rows_to_another_process():
    rows = blobs(2000)
    sent = pickle.dumps(rows[100:][[7, 3]])
    assert len(sent) < 2000
    np.testing.assert_array_equal(pickle.loads(sent).inputs["image"], rows.inputs["image"][[107, 103]])


# Training a first net imports more of torch, which must not be counted.
@pytest.mark.usefixtures("net")
def test_training_never_copies_all_the_embeddings():
    few, count = blobs(2000), 20 * BLOCK
    places, wide = np.arange(count) % 2000, np.tile(few.inputs["image"], 12)
    rows = Rows({"image": Picked(wide, places)}, few.target, few.truth[places], np.arange(count))
    tracemalloc.start()
    try:
        fit_classifier(rows, 0, max_epochs=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count * wide[0].nbytes


def test_a_partly_known_branch_uses_what_it_has(net):
    inputs = {**withheld(blobs(3).inputs, "colours"), "image": np.zeros((3, 24)), "morphometry": np.zeros((3, 5))}
    inputs["colours"][1:, 0] = -2, 2
    logits = net(tensors(inputs))
    assert torch.pdist(logits).min() > 0.01


def test_the_seed_decides_the_net():
    first, again, other = (fit_for(blobs(100), 2, seed).out.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_tables_help_and_withholding_them_is_no_worse_than_never_having_them():
    train, val, test = blobs(600), blobs(150, 1), blobs(4000, 2)
    full, epochs = fit_until_best(train, val, 0)
    never, _ = fit_until_best(*(rows.only(["image", "morphometry"]) for rows in (train, val)), 0)
    assert 0 < epochs < 100
    assert accuracy(full, test) > accuracy(never, test) + 0.02
    assert accuracy(full, test, withheld(test.inputs, "colours")) > accuracy(never, test) - 0.015


def test_the_probes_left_out_scores_are_those_of_refitting_without_each_group():
    rows = blobs(60, shares=(0.6, 0.3, 0.1))
    values, groups = rows.inputs["image"].astype(float), np.append(np.arange(55), [0, 0, 1, 2, 3])
    probe, weights = fit_probe(values.__getitem__, rows.truth, groups, 3), class_weights(rows.truth, 3)[rows.truth]
    targets = np.eye(3)[rows.truth] - 1 / 3

    def ridge(penalty, kept):
        return Ridge(24 * penalty).fit(values[kept], targets[kept], weights[kept])

    def mapping(penalty):
        """The affine map from the full ridge fit's scores to the probe's logits, and how badly it fits."""
        scores, logits = ridge(penalty, groups >= 0).predict(values), values @ probe.weight.T + probe.bias
        fitted = LinearRegression().fit(scores[:, :2], logits)
        return 1 - fitted.score(scores[:, :2], logits), fitted

    penalty = min(PENALTIES, key=lambda each: mapping(each)[0])
    assert probe.left_out.std() > 0.5
    for group in (0, 1, 30):
        expected = mapping(penalty)[1].predict(ridge(penalty, groups != group).predict(values[groups == group])[:, :2])
        np.testing.assert_allclose(probe.left_out[groups == group], expected, atol=1e-6)


def test_the_probe_does_not_depend_on_which_rows_share_a_block():
    rows, rng = blobs(2 * BLOCK + 100), np.random.default_rng(0)
    values, groups = rows.inputs["image"].astype(float), np.append(np.arange(2 * BLOCK), rng.integers(BLOCK, size=100))
    # Blocks are filled in order of group.
    whole, pieces = (
        fit_probe(values.__getitem__, rows.truth, each, 4) for each in (groups, rng.permutation(2 * BLOCK)[groups])
    )
    np.testing.assert_allclose(pieces.weight, whole.weight, atol=1e-8)
    np.testing.assert_allclose(pieces.left_out, whole.left_out, atol=1e-8)


def test_passes_differ_but_not_with_the_batch_and_batchnorm_stays_frozen(net):
    rows, before = blobs(400, 3), copy.deepcopy(net.state_dict())
    logits = sample_logits(net.train(), rows.inputs, seed=5)
    assert logits.std(axis=0).min() > 0
    np.testing.assert_allclose(sample_logits(net, rows[[399]].inputs, seed=5)[:, 0], logits[:, 399], atol=1e-4)
    assert not np.allclose(sample_logits(net, rows.inputs, seed=6), logits)
    assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())


def test_batched_passes_spread_as_ordinary_dropout_does(net):
    inputs, plain = blobs(50, 3).inputs, copy.deepcopy(net).eval()
    for layer in plain.thinned(lambda width, rate: 1):
        layer.train()
    with torch.no_grad():
        looped = torch.stack([plain(tensors(inputs)) for _ in range(300)]).numpy()
    plain.posteriors.clear()
    batched = sample_logits(plain, inputs, 300)
    assert batched.std(axis=0).mean() == pytest.approx(looped.std(axis=0).mean(), rel=0.08)
    np.testing.assert_allclose(batched.mean(axis=0), looped.mean(axis=0), atol=0.25)


def drawn_from(logits, seed):
    return (logits + np.random.default_rng(seed).gumbel(size=logits.shape)).argmax(axis=1)


@given(st.floats(0.2, 5))
def test_the_temperature_is_recovered(temperature):
    logits = 2 * np.random.default_rng(0).normal(size=(3000, 4))
    fitted = Calibration.fit(temperature * logits[None], drawn_from(logits, 1), np.full(4, 0.25))
    assert fitted.temperature == pytest.approx(temperature, rel=0.06)


def test_stray_labels_are_counted_and_do_not_raise_the_temperature():
    rng = np.random.default_rng(0)
    logits = 6 * rng.normal(size=(6000, 4))
    codes = np.where(rng.random(6000) < 0.1, rng.integers(4, size=6000), drawn_from(logits, 1))
    fitted = Calibration.fit(logits[None], codes, np.full(4, 0.25))
    assert (fitted.temperature, fitted.stray) == pytest.approx((1, 0.1), rel=0.15)
    np.testing.assert_allclose(fitted.probabilities(logits[None], np.array([0.7, 0.1, 0.1, 0.1])).sum(axis=-1), 1)


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_sets_reach_their_coverage_overall_and_by_class(coverage):
    logits = np.random.default_rng(0).normal(size=(30000, 4)) + np.array([1.5, 0.5, 0, -1])
    codes = drawn_from(logits, 1)
    fitted = Calibration.fit(logits[None, :10000], codes[:10000], np.full(4, 0.25))
    probabilities, codes = fitted.probabilities(logits[None, 10000:])[0], codes[10000:]
    marginal, by_class = (
        pd.Series(fitted.sets(probabilities, coverage, each)[np.arange(20000), codes]) for each in (False, True)
    )
    assert marginal.mean() == pytest.approx(coverage, abs=0.01)
    assert marginal[codes == 3].mean() < coverage - 0.1
    assert by_class.groupby(codes).mean().min() > coverage - 0.03


def test_too_few_calibration_galaxies_give_every_class():
    fitted = Calibration.fit(np.float32([[[9, 0], [0, 9]] * 4]), np.array([0, 1] * 4), np.full(2, 0.5))
    assert fitted.sets(np.array([[0.99, 0.01]]), 0.9).tolist() == [[True, True]]
    assert fitted.sets(np.array([[0.99, 0.01]]), 0.8).tolist() == [[True, False]]


def test_class_weights_do_not_distort_probabilities_and_frequencies_can_be_corrected(tmp_path):
    train = blobs(3000, shares=IMBALANCED)
    fit_classifier(train, 0).classifier.write(tmp_path / "weights")
    classifier = Classifier.read(tmp_path / "weights", {"image": 24, "morphometry": 5, "colours": 3}, train.target)
    other_survey = IMBALANCED[::-1] ** 2 / (IMBALANCED**2).sum()
    for shares, correction in ((IMBALANCED, None), (other_survey, other_survey)):
        rows = blobs(8000, 1, shares)
        logits = sample_logits(classifier.net, rows.inputs)
        probabilities = classifier.calibration.probabilities(logits, correction).mean(axis=0)
        sets = classifier.calibration.sets(probabilities, 0.9, frequencies=correction)
        assert calibration_error(probabilities.max(axis=1), probabilities.argmax(axis=1) == rows.truth) < 0.03
        np.testing.assert_allclose(probabilities.mean(axis=0), shares, atol=0.012, rtol=0.1)
        assert sets[np.arange(8000), rows.truth].mean() == pytest.approx(0.9, abs=0.025)
    assert np.abs(classifier.calibration.probabilities(logits).mean(axis=(0, 1)) - other_survey).max() > 0.03


def test_the_estimator_passes_scikit_learns_checks():
    results = check_estimator(fusion.FusionClassifier(max_epochs=1), on_skip=None)
    # That check runs only if SCIPY_ARRAY_API was set before SciPy was imported. The estimator takes NumPy arrays alone.
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {"check_array_api_input"}
    assert len(results) > 50


def test_the_estimator_works_in_cross_val_score():
    rows = blobs(300)
    matrix, labels = np.hstack(list(rows.inputs.values())), np.array(list("abcd"))[rows.truth]
    estimator = fusion.FusionClassifier(morphometry=range(24, 29), colours=[-3, -2, -1])
    assert cross_val_score(estimator, matrix, labels, cv=2, error_score="raise").min() > 0.7
    assert estimator.fit(matrix, labels).columns_["colours"] == [29, 30, 31]


def test_the_estimator_finds_a_work_folders_tables_by_name(finished):
    table, labels, groups = fusion.feature_table(finished)
    assert list(table)[-9:] == [*STATISTICS, "g_r", "u_r", "abs_mag_r", "ellipticity"]
    fitted = fusion.FusionClassifier().fit(table, labels, groups)
    assert fitted.classifier_.net.widths == {"image": 48, "morphometry": 6, "colours": 3}
    np.testing.assert_allclose(fitted.predict_proba(table).sum(axis=1), 1, atol=1e-5)
