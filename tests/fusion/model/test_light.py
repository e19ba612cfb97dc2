import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from fusion.data.sources.source import in_memory
from fusion.model.classifier import Classifier, fit_classifier
from fusion.model.fitting import fit_for, tensors
from fusion.model.modalities.light import COLUMNS, Light, light_in_rings
from fusion.model.modalities.registry import Options
from fusion.model.number import Number
from fusion.model.parallel import threads_for
from fusion.model.rows import Rows, withheld
from fusion.model.sampling import sample_logits


def galaxy(size=12, x=106.0):
    down, across = np.indices((212, 212))
    light = np.exp(-np.hypot(across - x, 2 * (down - 105.3)) / size)
    return (light[..., None] * [240, 200, 120]).round().astype(np.uint8)


def measured(rgb):
    return pd.Series(light_in_rings(np.ascontiguousarray(rgb)), COLUMNS)


def test_light_follows_size_and_colour_but_not_angle_place_or_sampling():
    plain, levels = measured(galaxy()), [name for name in COLUMNS if name.startswith(("median", "major"))]
    for same in (np.rot90(galaxy()), galaxy(x=131), cv2.resize(galaxy(), (424, 424))):
        np.testing.assert_allclose(measured(same)[levels], plain[levels], atol=0.08)
    assert measured(galaxy(size=20))["major_10"] > plain["major_10"] + 0.4
    assert plain["blue_2"] == pytest.approx(np.log(120 / 200), abs=0.04)
    assert plain["m2_8"] > plain["m1_8"] + 1
    assert np.isfinite(measured(np.zeros((40, 60, 3), np.uint8))).all()


def test_a_cutout_of_another_size_goes_without_its_light():
    source = in_memory([galaxy(), galaxy()[50:-50, 50:-50]])
    assert list(Light().for_new(source, Options(), {"sides": [212, 212]}, None).index) == ["0"]


def rows_of(truth_of, trained=300):
    rng = np.random.default_rng(0)
    image, light = rng.normal(size=(2, trained + 500, 4)).astype(np.float32)
    truth = truth_of(image[:, :1], light[:, :1]) + rng.normal(0, 0.2, (len(image), 1))
    rows = Rows({"image": image, "light": light}, Number("x"), truth, np.arange(len(truth)))
    return rows[:trained], rows[trained:]


def test_the_refiner_learns_what_no_sum_can_and_is_saved(tmp_path):
    train, new = rows_of(lambda form, size: form * (1 + np.tanh(size)))
    with threads_for(1):
        classifier = fit_classifier(train, 0, max_epochs=0).classifier
    classifier.write(tmp_path / "weights.safetensors")
    net = Classifier.read(tmp_path / "weights.safetensors", classifier.net.widths, train.target).net
    errors = [
        np.std(sample_logits(net, stored).mean(axis=0)[:, :1] - new.truth)
        for stored in (new.stored, withheld(new.stored, "light"))
    ]
    # The best sum leaves the scatter of form × tanh(size), which with the noise is 0.66.
    assert errors[0] < 0.4
    assert errors[1] == pytest.approx(0.66, abs=0.08)


def test_a_refiner_that_is_switched_off_leaves_the_probe_as_it_is():
    train, new = rows_of(lambda form, size: form + size)
    net = fit_for(train, 0, 0)
    net.switch_off()
    with torch.no_grad():
        np.testing.assert_allclose(net(tensors(new.stored)), net(tensors(withheld(new.stored, "light"))), atol=1e-4)
