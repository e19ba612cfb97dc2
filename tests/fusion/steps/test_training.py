import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fusion
from fusion.data.storage.stores import read_parquet, write_parquet


def weights(workdir):
    return load_file(workdir / "model" / "weights.safetensors")


def test_the_model_learns_and_its_scalers_come_from_the_train_part(finished):
    assert json.loads((finished / "metrics.json").read_text())["balanced_accuracy"] > 0.55
    split = pd.read_csv(finished / "split.csv").set_index("id")["split"]
    colours = pd.read_parquet(finished / "colours.parquet").set_index("id")[["g_r", "u_r", "abs_mag_r"]]
    np.testing.assert_allclose(
        weights(finished)["net.branches.colours.scaler.mean"], colours[split == "train"].mean(), rtol=1e-5
    )


def test_test_galaxies_and_the_order_of_rows_shape_nothing(job, finished):
    split = pd.read_csv(job / "split.csv").set_index("id")["split"]
    table, metadata = read_parquet(job / "colours.parquet")
    table.loc[table["id"].map(split) == "test", "g_r"] = 3.0
    write_parquet(table.sample(frac=1, random_state=0), job / "colours.parquet", metadata)
    fusion.train(job)
    assert (job / "earlier" / "model-1" / "uncertainty.parquet").exists()
    assert not (job / "uncertainty.parquet").exists()
    for name, values in weights(finished).items():
        np.testing.assert_array_equal(weights(job)[name], values)


def test_training_without_a_table_or_without_images(job):
    assert fusion.train(job, modalities=["colours", "morphometry"])["modalities"] == ["morphometry", "colours"]
    assert len(fusion.estimate_uncertainty(job).table) == 23
    (job / "morphometry.parquet").unlink()
    assert fusion.train(job)["modalities"] == ["image", "colours"]
    with pytest.raises(fusion.FusionError, match="Run `fusion morphometry SOURCE` first"):
        fusion.train(job, modalities=["image", "morphometry"])


def test_greyscale_features_leave_colours_out(job, survey, backbone):
    fusion.extract_features(survey[0], job, backbone=backbone, greyscale=True)
    with pytest.raises(
        fusion.FusionError, match=r"trained on: greyscale is True, not False\. Run `fusion train` again"
    ):
        fusion.estimate_uncertainty(job)
    assert fusion.train(job)["modalities"] == ["image", "morphometry"]


def test_a_model_names_the_input_that_has_changed(job, survey, foreign_backbone):
    (job / "colours.parquet").unlink()
    with pytest.raises(fusion.FusionError, match=r"colours\.parquet are not those .* the file is missing"):
        fusion.estimate_uncertainty(job)
    fusion.extract_features(survey[0], job, backbone=foreign_backbone)
    with pytest.raises(fusion.FusionError, match=r"features\.zarr are not .* backbone is .*foreign-backbone.*, not "):
        fusion.estimate_uncertainty(job)


def test_cross_validation_scores_every_galaxy_and_keeps_duplicates_in_one_fold(own_survey, backbone, tmp_path):
    table = pd.read_csv(own_survey)
    pd.concat([table, table[:20].assign(id=table["id"] + "b", ra=np.nan)]).to_csv(own_survey, index=False)
    fusion.extract_features(own_survey, tmp_path, backbone=backbone)
    metrics = fusion.train(tmp_path, cv=3)
    result = fusion.estimate_uncertainty(tmp_path).table.set_index("id")
    assert metrics["galaxies"] == len(result) == 170
    assert metrics["accuracy"] == (result["label"] == result["predicted"]).mean()
    assert list(result.loc[table["id"][:20], "fold"]) == list(result.loc[table["id"][:20] + "b", "fold"])
    assert fusion.audit_leakage(tmp_path).verdict == "clean"
    fusion.make_split(own_survey, tmp_path, grouping=False)
    with pytest.raises(fusion.LeakageError, match="one galaxy in different parts"):
        fusion.train(tmp_path, protocol="stratified")


def test_features_of_renumbered_rows_are_refused(own_survey, backbone, tmp_path):
    fusion.extract_features(own_survey, tmp_path, backbone=backbone)
    table = pd.read_csv(own_survey)
    table.assign(id=np.roll(table["id"], 1)).to_csv(own_survey, index=False)
    with pytest.raises(fusion.FusionError, match="has changed since .*features.zarr"):  # noqa: RUF043
        fusion.train(tmp_path)
    assert fusion.extract_features(own_survey, tmp_path, backbone=backbone).computed == 0


def test_imported_features_are_unverifiable_wherever_a_score_is_shown(job, survey, command, tmp_path):
    codes = pd.factorize(pd.read_csv(survey[0])["label"])[0]
    np.save(tmp_path / "mine.npy", np.eye(5)[codes] + np.random.default_rng(0).normal(0, 0.3, (150, 5)))
    assert command("extract-features", survey[0], "--import", tmp_path / "mine.npy", "-w", job)[0] == 0
    predict = ("predict", survey[0], "--features", tmp_path / "mine.npy", "--out", "p.csv")
    for step in (("train",), ("uncertainty",), predict):
        status, out, _ = command(*step, "-w", job)
        assert (status, "Unverifiable" in out) == (0, True)
    assert command("audit-leakage", "-w", job)[0] == 4
    assert json.loads((job / "metrics.json").read_text())["leakage"] == "unverifiable"
    assert "Unverifiable" in (job / "report.html").read_text()


def test_a_users_own_split_is_used_counted_and_never_destroyed(job):
    own = pd.read_csv(job / "split.csv")[10:].assign(remark="mine")
    own.to_csv(job / "split.csv", index=False)
    assert len(fusion.train(job, modalities=["colours"])["left_out"]) == 10
    assert "mine" in (job / "split.csv").read_text()
    own[10:].to_csv(job / "other.csv", index=False)
    assert len(fusion.train(job, modalities=["colours"], split=job / "other.csv")["left_out"]) == 20
    assert "mine" in (job / "earlier" / "split-1" / "split.csv").read_text()
    assert fusion.train(job, modalities=["colours"], protocol="permutation")["left_out"] == []
