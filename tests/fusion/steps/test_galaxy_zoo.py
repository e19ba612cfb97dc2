"""The model in the package, with the real DINOv2."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fusion
from fusion.data.sources.simulate import simulate_galaxy
from fusion.data.surveys.schemas import read_schema
from fusion.features.framing.outline import LEVELS, outline
from fusion.model.saved import SHIPPED, SavedModel


@given(st.floats(0.25, 1), st.floats(0, np.pi), st.floats(8, 20))
def test_an_outline_has_the_axis_ratio_of_an_ellipse_at_any_angle_and_size(ratio, angle, size):
    y, x = np.mgrid[:160, :160] - 80
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    light = 20 + 200 * np.exp(-(along**2 + (across / ratio) ** 2) / (2 * size**2))
    picture = np.random.default_rng(0).normal(light[..., None], 1, (160, 160, 3)).astype(np.uint8)
    assert np.exp(outline(picture)[: len(LEVELS) - 1]) == pytest.approx(ratio, abs=0.07)


def test_it_needs_no_labels_and_no_work_folder_and_lists_a_bad_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    images = [simulate_galaxy("spiral", rng).rgb(), np.zeros((128, 128, 3), np.uint8)]
    table = fusion.predict(images, model="galaxy-zoo")
    assert not list(tmp_path.iterdir())
    assert table.attrs["classes"] == ["round", "in-between", "cigar", "edge-on", "spiral"]
    assert (table["leakage"] == "unverifiable").all()
    assert table["predicted"][1] == "" or table["unlike_training"][1]
    for question in read_schema("gz2").questions:
        low, fraction, high = (
            table.loc[0, [f"{name}_{end}" for name in question.columns]].to_numpy(float)
            for end in ("low", "fraction", "high")
        )
        assert fraction.sum() == pytest.approx(1, abs=1e-4)
        assert ((low >= 0) & (low <= fraction) & (fraction <= high) & (high <= 1)).all()


def test_it_classifies_real_galaxies_of_another_survey(real_data, command):
    names = {"Round Smooth": "round", "Edge-on without Bulge": "edge-on", "Unbarred Tight Spiral": "spiral"}
    catalogue = pd.read_csv(real_data / "galaxy10-1000" / "catalogue.csv")
    some = catalogue[catalogue["label"].isin(names)].groupby("label").head(8)
    some[["id"]].assign(file=[real_data / "galaxy10-1000" / name for name in some["file"]]).to_csv(
        "new.csv", index=False
    )
    assert command("predict", "new.csv", "--model", "galaxy-zoo", "--out", "zoo.csv")[0] == 0
    table, truth = pd.read_csv("zoo.csv"), some["label"].map(names).to_numpy()
    assert (table["predicted"] == truth).mean() >= 0.8
    assert not table["unlike_batch"].any()
    means = table.groupby(truth)[["smooth-or-features_smooth_fraction", "edgeon_yes_fraction"]].mean()
    assert means.idxmax().tolist() == ["round", "edge-on"]
    # The model keeps no class means, so it must not claim that a survey lies among them.
    status, said, _ = command("adapt", "new.csv", "--model", "galaxy-zoo")
    assert (status, "no other test applies" in said, "nearest mix" in said) == (0, True, False)


def test_a_folder_of_that_name_is_the_users_own_only_if_it_holds_a_model(job, monkeypatch):
    monkeypatch.chdir(job.parent)
    (job.parent / "galaxy-zoo").mkdir()
    assert SavedModel.open("galaxy-zoo").folder == SHIPPED / "galaxy-zoo"
    job.replace(job.parent / "galaxy-zoo")
    assert SavedModel.open("galaxy-zoo").folder.resolve() == (job.parent / "galaxy-zoo" / "model").resolve()


def test_outlines_are_read_only_when_asked_for(job, survey):
    assert "outline" not in SavedModel.open(job).record["modalities"]
    assert fusion.train(job, modalities=["outline"])["balanced_accuracy"] > 0.4
    assert fusion.predict(survey[0], job).attrs["modalities"] == ["outline"]
