import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from astropy.table import Table
from PIL import Image

import fusion
from fusion.data.sources.simulate import CLASSES, simulate_galaxy, simulate_survey
from fusion.data.storage.cache import open_cache
from fusion.model.saved import SavedModel
from fusion.steps.prediction import SAMPLED_AT_ONCE

PROBABILITIES = [f"p_{name}" for name in CLASSES]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return simulate_survey(tmp_path_factory.mktemp("fresh"), 30, seed=5, size=128)


def test_a_copied_model_repeats_the_test_predictions_and_marks_its_training_set(finished, survey, tmp_path):
    model = shutil.copytree(finished / "model", tmp_path / "elsewhere")
    assert (model / "backbone" / "model.safetensors").exists()
    table = fusion.predict(survey[0], tmp_path / "none", model=model, photometry=survey[1]).set_index("id")
    held_out = pd.read_parquet(finished / "uncertainty.parquet").set_index("id")
    assert set(table.index[~table["in_training"]]) == set(held_out.index)
    np.testing.assert_allclose(table.loc[held_out.index, PROBABILITIES], held_out[PROBABILITIES], atol=1e-3)


def test_uncertainty_and_predict_agree_on_a_flagged_galaxy(own_survey, backbone, tmp_path):
    fusion.make_split(own_survey, tmp_path / "run")
    name = pd.read_csv(tmp_path / "run/split.csv").query("split == 'test'")["id"].iloc[0]
    star = simulate_galaxy("star", np.random.default_rng(0), 128).rgb()
    Image.fromarray(star).save(own_survey.parent / "images" / f"{name}.jpg")
    fusion.extract_features(own_survey, tmp_path / "run", backbone=backbone)
    fusion.train(tmp_path / "run")
    scored = fusion.estimate_uncertainty(tmp_path / "run")
    ours = scored.table.set_index("id").loc[[name]]
    assert ours["unlike_training"].all() and len(ours["prediction_set"].iloc[0]) == 5
    shared = [*PROBABILITIES, "entropy", "prediction_set", "novelty", "unlike_reason"]
    predicted = fusion.predict([own_survey.parent / "images" / f"{name}.jpg"], tmp_path / "run").set_index("id")
    pd.testing.assert_frame_equal(predicted[shared], ours[shared], atol=1e-3, check_dtype=False)
    np.testing.assert_allclose(ours[PROBABILITIES], scored.passes["probability"].sel(galaxy=[name]).mean("pass"), 1e-4)


def test_a_work_folder_stands_for_its_model_and_colleagues_can_read_all_of_it(finished, fresh, tmp_path):
    first, second = (fusion.predict(fresh[0], tmp_path / "no", model=each) for each in (finished, finished / "model"))
    pd.testing.assert_frame_equal(first, second)
    (tmp_path / "usual").touch()
    modes = {path.stat().st_mode for path in (finished / "model").rglob("*") if path.is_file()}
    assert modes == {(tmp_path / "usual").stat().st_mode}


def test_new_galaxies_with_the_same_ids_need_no_photometry(job, fresh):
    table = fusion.predict(fresh[0], job)
    assert (table["predicted"] == pd.read_csv(fresh[0])["label"]).mean() > 0.5
    assert not table["in_training"].any()
    assert table["unlike_training"].mean() < 0.1
    assert not table["unlike_batch"].any() and table.attrs["batch_warning"] == ""
    assert set(table["pixel_kind"]) == {"display"}
    assert set(table["leakage"]) == {"clean"}
    assert table["g_r"].isna().all()
    assert table["gini"].notna().all()


def test_arrays_and_dataframes_give_what_files_give(job, fresh):
    catalogue, photometry = (pd.read_csv(path) for path in fresh)
    catalogue["file"] = [str(fresh[0].parent / name) for name in catalogue["file"]]
    images = np.stack([np.asarray(Image.open(name)) for name in catalogue["file"]])
    expected = fusion.predict(fresh[0], job, photometry=fresh[1])
    assert expected[["file", "label"]].to_dict("list") == pd.read_csv(fresh[0])[["file", "label"]].to_dict("list")
    files, described = list(catalogue["file"]), catalogue.drop(columns="file")
    for table, names in (
        (fusion.predict(catalogue, job, photometry=photometry), files),
        (fusion.predict(Table.from_pandas(catalogue), job, photometry=Table.from_pandas(photometry)), files),
        (fusion.predict(files, job, catalogue=described, photometry=photometry), files),
        (fusion.predict(images, job, catalogue=catalogue, photometry=photometry), ""),
    ):
        pd.testing.assert_frame_equal(table, expected.assign(file=names), atol=1e-4)
    np.testing.assert_allclose(*(fusion.predict(each, job)[PROBABILITIES] for each in (images[:1], images[0] / 255)))


@pytest.mark.parametrize("suffix", ["csv", "ecsv", "fits", "vot", "parquet"])
def test_a_bad_galaxy_is_a_row_with_a_reason_in_every_format(suffix, job, fresh, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(fresh[0].parent / "images" / "sim-000000.jpg", tmp_path / "new")
    (tmp_path / "new" / "text.png").write_text("not an image")
    out = tmp_path / f"out.{suffix}"
    fusion.predict(tmp_path / "new", job, out=out)
    table = pd.read_parquet(out) if suffix == "parquet" else Table.read(out)
    assert list(table["id"]) == ["sim-000000", "text"]
    assert table["predicted"][0] in CLASSES
    assert "not a PNG or JPEG" in table["failure"][1]
    if suffix in ("ecsv", "fits", "vot"):
        assert [str(table[name].unit) for name in ("ra", "r50", "abs_mag_r")] == ["deg", "pix", "mag"]


def test_junk_is_flagged_and_its_set_holds_every_class(job, fresh):
    rng = np.random.default_rng(0)
    junk = [simulate_galaxy(kind, rng, 128).rgb() for kind in ("sky", "star") for _ in range(10)]
    junk += list(rng.integers(256, size=(3, 128, 128, 3), dtype=np.uint8))
    darker_sky = np.asarray(Image.open(fresh[0].parent / "images" / "sim-000002.jpg")).clip(30) - 30
    table = fusion.predict([*junk, darker_sky], job)
    assert table["unlike_training"].all()
    assert set(table["prediction_set"].map(len)) == {5}


def test_a_blurred_batch_is_announced_first_and_recorded(job, fresh, command):
    Path("blurred").mkdir()
    for path in (fresh[0].parent / "images").iterdir():
        Image.fromarray(cv2.GaussianBlur(np.asarray(Image.open(path)), (0, 0), 3)).save(f"blurred/{path.stem}.png")
    status, said, _ = command("predict", "blurred", "-w", job, "--out", "out.ecsv")
    assert status == 0
    assert said.startswith("This batch is unlike the training set") and "coverage" in said.splitlines()[0]
    table = Table.read("out.ecsv")
    assert table["unlike_batch"].all()
    assert "This batch is unlike" in table.meta["comments"][0]


def test_repeats_of_one_galaxy_are_no_batch(job, fresh):
    image = np.asarray(Image.open(fresh[0].parent / "images" / "sim-000000.jpg"))
    assert not fusion.predict([image] * 40, job)["unlike_batch"].any()


def test_a_folder_takes_its_positions_from_a_catalogue(job, fresh):
    folder, shuffled = fresh[0].parent / "images", pd.read_csv(fresh[0]).sample(frac=1, random_state=0)
    joined = fusion.predict(folder, job, catalogue=shuffled, photometry=fresh[1])
    expected = fusion.predict(fresh[0], job, photometry=fresh[1])
    pd.testing.assert_frame_equal(joined.drop(columns="file"), expected.drop(columns="file"))


def test_another_survey_without_positions_is_unverifiable(job, fresh):
    paths = sorted((fresh[0].parent / "images").iterdir())
    alone = fusion.predict([np.asarray(Image.open(path)).clip(30) - 30 for path in paths], job)
    assert set(alone["leakage"]) == {alone.attrs["leakage"]} == {"unverifiable"}
    assert "no position" in alone.attrs["doubt"]


# Root may write anywhere, unless it gives up the capabilities that let it.
AS_A_READER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@pytest.mark.skipif(os.name == "nt" or (not os.geteuid() and not shutil.which("setpriv")), reason="needs permissions")
def test_a_read_only_work_folder_predicts_and_its_cache_is_read(job, fresh, tmp_path):
    expected = fusion.predict(fresh[0], job)
    with open_cache(job / "cache.sqlite") as cache:
        cache.put([("known", b"value")])
    script = f"""
import fusion, numpy, os, pathlib
from fusion.data.storage.cache import open_cache
assert not os.access({str(job)!r}, os.W_OK)
with open_cache(pathlib.Path({str(job / "cache.sqlite")!r})) as cache:
    assert cache.get("known") == b"value"
with open_cache(pathlib.Path({str(job / "absent.sqlite")!r})) as cache:
    cache.put([("new", b"value")])
fusion.predict({str(fresh[0].parent / "images")!r}, {str(job)!r}, out={str(tmp_path / "out.parquet")!r})
fusion.predict(numpy.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="uint8"), {str(job)!r})
"""
    subprocess.run(["chmod", "-R", "a-w", job], check=True)
    try:
        subprocess.run([*([] if os.geteuid() else AS_A_READER), sys.executable, "-c", script], check=True)
    finally:
        subprocess.run(["chmod", "-R", "u+w", job], check=True)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet")[PROBABILITIES], expected[PROBABILITIES])


def test_a_galaxy_gets_the_same_answer_in_any_block(job, fresh):
    images = [np.asarray(Image.open(path)) for path in sorted((fresh[0].parent / "images").iterdir())[:3]]
    repeats = SAMPLED_AT_ONCE // 1000 // 3 + 1
    table = fusion.predict(images * repeats, job, passes=1000)[[*PROBABILITIES, "novelty"]]
    np.testing.assert_allclose(table, np.tile(table[:3], (repeats, 1)), atol=1e-4)


def test_a_model_replaced_while_it_is_read_is_not_mixed_with_the_new_one(job, fresh, monkeypatch):
    # Nothing public happens between the reading of a model's record and of its weights.
    weights = SavedModel.weights

    def after_training(*arguments):
        monkeypatch.undo()
        fusion.train(job, modalities=["image"])
        return weights(*arguments)

    monkeypatch.setattr(SavedModel, "weights", after_training)
    pd.testing.assert_frame_equal(fusion.predict(fresh[0], job), fusion.predict(fresh[0], job))


def test_a_galaxy_off_centre_says_so_under_framing(job):
    centred = simulate_galaxy("elliptical", np.random.default_rng(1), 128).rgb()
    framing = fusion.predict([centred, np.roll(centred, 16, axis=1)], job)["framing"]
    assert framing[0] == ""
    assert "off centre" in framing[1]


def test_class_frequencies_move_the_probabilities(job, fresh):
    rare = fusion.predict(fresh[0], job, frequencies={**dict.fromkeys(CLASSES, 100), "merger": 1})
    usual = fusion.predict(fresh[0], job)
    odds = (rare["p_merger"] / rare["p_spiral"]) / (usual["p_merger"] / usual["p_spiral"])
    assert 0.005 < odds.median() < 0.05
    with pytest.raises(fusion.FusionError, match="must name exactly"):
        fusion.predict(fresh[0], job, frequencies={"merger": 1})


def test_other_conventions_pixels_and_backbones_are_refused(job, fresh, foreign_backbone):
    dereddened = pd.read_csv(fresh[1]).rename(columns={band: f"dered_{band}" for band in "ugr"})
    with pytest.raises(fusion.FusionError, match="extinction is 'dereddened', but the model was trained on 'not corr"):
        fusion.predict(fresh[0], job, photometry=dereddened)
    with pytest.raises(fusion.FusionError, match=r"pixels are linear, but .* display"):
        fusion.predict(simulate_galaxy("spiral", np.random.default_rng(0)).flux[..., 1], job)
    with pytest.raises(fusion.FusionError, match="not the one that made the model's features"):
        fusion.predict(fresh[0], job, backbone=foreign_backbone)
    with pytest.raises(fusion.FusionError, match="one of the inputs"):
        fusion.predict(fresh[0], job, out=fresh[0])


def test_a_model_without_images_flags_stars_too(job):
    fusion.train(job, modalities=["morphometry"])
    stars = [simulate_galaxy("star", np.random.default_rng(seed), 128).rgb() for seed in range(4)]
    assert set(fusion.predict(stars, job)["unlike_reason"]) == {"compact"}
