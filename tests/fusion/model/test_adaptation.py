import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.errors import FusionError
from fusion.data.surveys.schemas import Question, Schema
from fusion.model.adaptation.fitting import fit_adapted
from fusion.model.adaptation.outputs import match_classes
from fusion.model.adaptation.rewiring import Correction, corrected, reading_only
from fusion.model.calibration import Calibration, cautious
from fusion.model.classes import Classes
from fusion.model.classifier import Classifier
from fusion.model.fitting import fit_for, tensors
from fusion.model.looks import MEASURES
from fusion.model.number import Number
from fusion.model.parallel import threads_for
from fusion.model.posterior import Belief
from fusion.model.rows import Rows, withheld
from fusion.model.sampling import sample_logits
from fusion.model.target import Coverage
from fusion.model.votes import Votes

WIDTH, NAMES = 60, ("a", "b", "c", "d")
CENTRES, MOVES = np.random.default_rng(0).normal(size=(2, len(NAMES), WIDTH)) * 0.3


@pytest.fixture(autouse=True)
def one_thread():
    with threads_for(0):
        yield


def survey(count, seed, moved=0.0, classes=4):
    """Gaussian classes. In another survey each has ``moved`` its own way, and all of them towards the first."""
    rng, codes = np.random.default_rng(seed), np.arange(count) % classes
    values = (CENTRES + moved * (0.7 * MOVES + CENTRES[0]))[codes] + rng.normal(size=(count, WIDTH))
    return Rows({"image": values.astype(np.float32)}, Classes(NAMES[:classes]), codes, np.arange(count))


def answers(classifier, rows):
    return classifier.assess(rows.stored, np.full((len(rows), len(MEASURES)), np.nan), Coverage(), 30, 0)


def accuracy(net, rows):
    return (sample_logits(net, rows.stored).mean(axis=0).argmax(axis=1) == rows.truth).mean()


@pytest.fixture(scope="module")
def old():
    return fit_for(survey(2000, 0), 0, 0)


def test_few_labels_beat_the_old_model_and_themselves_alone_and_are_calibrated(old, tmp_path):
    labelled, rest = survey(100, 1, moved=1), survey(3000, 2, moved=1)
    fit_adapted(old, labelled, np.eye(4), 0).write(tmp_path / "weights.safetensors")
    adapted = Classifier.read(tmp_path / "weights.safetensors", old.widths, labelled.target)
    table, arrays = answers(adapted, rest)
    right = (table["predicted"] == np.array(NAMES)[rest.truth]).mean()
    assert right > accuracy(old, rest) + 0.1
    # In so few dimensions, 100 labels alone come close to the best that can be done.
    assert right > accuracy(fit_for(labelled, 0, 0), rest)
    assert table["confidence"].mean() == pytest.approx(right, abs=0.05)
    assert arrays["sets"][np.arange(len(rest)), rest.truth].mean() > 0.87
    assert arrays["sets"].sum(axis=1).mean() < 2
    assert answers(replace(adapted, adapted_on=0), rest[:20])[1]["sets"].all()


def test_a_model_that_needs_no_correction_loses_little_by_one(old):
    rest = survey(3000, 2)
    assert accuracy(fit_adapted(old, survey(40, 1), np.eye(4), 0).net, rest) > accuracy(old, rest) - 0.02


def test_a_class_that_the_model_lacks_is_learned_and_one_without_labels_is_kept():
    three, rest = fit_for(survey(900, 0, classes=3), 0, 0), survey(1200, 2)
    grown = fit_adapted(three, survey(100, 1), np.eye(3, 4), 0)
    assert accuracy(grown.net, rest[rest.truth == 3]) > 0.6
    labelled, rest = survey(45, 1, classes=3), rest[rest.truth == 2]
    kept = fit_adapted(three, labelled[labelled.truth < 2], np.eye(3), 0)
    assert accuracy(kept.net, rest) > 0.6
    assert kept.calibration.frequencies[2] < 0.02


@pytest.mark.parametrize("target", [Number("mass"), Votes(Schema((Question("disc", ("yes", "no")),)))])
def test_numbers_and_votes_are_adapted_through_their_target(target):
    def drawn(count, seed, offset):
        rows, rng = survey(count, seed), np.random.default_rng(seed)
        signal = rows.inputs["image"][:, :4].sum(axis=1) / 2 + offset * (1 + rows.inputs["image"][:, 5] / 2)
        yes = rng.binomial(40, 1 / (1 + np.exp(-signal)))
        truth = np.column_stack([yes, 40 - yes]) if isinstance(target, Votes) else rng.normal(signal, 0.3)[:, None]
        return replace(rows, target=target, truth=truth)

    net, rest = fit_for(drawn(800, 0, 0), 0, 0), drawn(1500, 2, 1)
    adapted, values = fit_adapted(net, drawn(100, 1, 1), np.eye(2), 0), target.observed(rest.truth)[0]
    found, before = answers(adapted, rest)[1], target.passes(sample_logits(net, rest.stored)).mean(axis=0)
    assert np.square(found["estimate"] - values).mean() < 0.3 * np.square(before - values).mean()
    assert 0.87 < ((found["low"] <= values) & (values <= found["high"])).mean() < 0.99


@pytest.fixture(scope="module")
def fused():
    rows, rng = survey(200, 0), np.random.default_rng(0)
    tables = {name: rng.normal(rows.truth[:, None], size=(200, 3)) for name in ("morphometry", "colours")}
    rows = replace(rows, stored={**rows.stored, **tables})
    return fit_for(rows, 2, 0), rows[:30]


@pytest.mark.parametrize("dropped", ["morphometry", "colours"])
def test_a_net_without_a_modality_answers_as_it_did_when_that_was_unknown(fused, dropped):
    net, rows = fused
    smaller = reading_only(net, net.widths.keys() - {dropped})
    assert dropped not in smaller.widths
    assert torch.allclose(smaller(tensors(rows.stored)), net(tensors(withheld(rows.stored, dropped))), atol=1e-5)
    assert not torch.allclose(smaller(tensors(rows.stored)), net(tensors(rows.stored)), atol=1e-2)


@given(st.integers(2, 6))
def test_a_correction_folded_into_a_net_gives_the_same_logits(fused, outputs):
    (net, rows), rng = fused, np.random.default_rng(outputs)
    correction = Correction(*(rng.normal(size=(*size, outputs)) for size in ((4,), (WIDTH,), ())))
    belief = Belief.of(np.zeros(WIDTH), np.eye(WIDTH), np.ones(WIDTH), 1, 1, np.eye(outputs))
    inputs = tensors(rows.inputs)
    inputs["morphometry"][::2] = torch.nan
    with torch.no_grad():
        expected = correction(net(inputs).numpy(), net.scale(inputs)["image"][0].numpy())
        np.testing.assert_allclose(corrected(net, correction, belief)(inputs), expected, atol=1e-3)


def test_without_labels_confidence_is_lowered_towards_the_accuracy_and_never_raised():
    def logits(separation, seed):
        codes = np.arange(4000) % 3
        return 2.5 * (separation * np.eye(3)[codes] + np.random.default_rng(seed).normal(size=(4000, 3)))[None], codes

    calibration, (worse, codes) = Calibration.fit(*logits(2.5, 0), np.full(3, 1 / 3)), logits(1.2, 1)
    softened, best = calibration.softened(worse), calibration.probabilities(worse)[0].argmax(axis=1)
    before, after = (each.confidences(worse).mean() - (best == codes).mean() for each in (calibration, softened))
    assert abs(after) < before - 0.02
    np.testing.assert_array_equal(softened.probabilities(worse)[0].argmax(axis=1), best)
    assert calibration.softened(logits(3.5, 2)[0]).temperature >= calibration.temperature
    assert calibration.softened(worse[:, :20]) is calibration


@given(st.floats(0.5, 0.999), st.integers(1, 10_000))
def test_caution_never_lowers_a_coverage_or_makes_it_unreachable(coverage, galaxies):
    assert coverage <= cautious(coverage, galaxies) <= max(coverage, galaxies / (galaxies + 1))


@pytest.mark.parametrize(
    ("labels", "names", "carried"),
    [
        (["Edge on", "ROUND"], ("ROUND", "Edge on", "spiral"), "[[1,0,0],[0,1,0],[0,0,1]]"),
        (["spiral", "round", *["ring"] * 3], ("round", "spiral", "ring"), "[[1,0,0],[0,0,0],[0,1,0]]"),
        (["E", "Sb"] * 3, ("E", "Sb"), "[[0,0],[0,0],[0,0]]"),
    ],
)
def test_labels_are_matched_to_the_models_classes(labels, names, carried):
    outputs = match_classes(Classes(("round", "edge-on", "spiral")), pd.Series(labels), "new.csv")
    assert (outputs.target.names, outputs.carried.tolist()) == (names, json.loads(carried))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["round", "spiral", "sprial"], "new.csv: 1 of the labels is 'sprial'.*means 'spiral'"),
        (["round"], "every label"),
    ],
)
def test_a_mistyped_label_or_one_class_alone_is_refused(labels, message):
    with pytest.raises(FusionError, match=message):
        match_classes(Classes(("round", "spiral")), pd.Series(labels), "new.csv")


def test_the_fewest_labels_that_a_fold_can_have_give_sets_that_rule_nothing_out(old):
    table, arrays = answers(fit_adapted(old, survey(8, 1, moved=1), np.eye(4), 0), survey(50, 2, moved=1))
    assert np.isfinite(table["mutual_information"]).all()
    assert arrays["sets"].all()
