import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

import fusion
from fusion.data.copies.provenance import Provenance
from fusion.data.sources.simulate import simulate_galaxy
from fusion.features.backbones.backbone import describe_backbone, open_backbone
from fusion.features.backbones.networks.encoder import save_weights
from fusion.features.backbones.registry import families
from fusion.features.backbones.settings import EncoderSettings
from fusion.features.framing.frames import frame_with_margin
from fusion.features.training.augment import Seeded, finetuning_transforms

SMALL = EncoderSettings("cls", 64, 1.0)
QUICK = {"epochs": 2, "learning_rate": 1e-3, "blocks": 1}


@pytest.fixture(scope="module")
def tuned(survey, backbone, tmp_path_factory):
    """A work folder whose backbone was fine-tuned on the permutation split."""
    workdir = tmp_path_factory.mktemp("tuned")
    fusion.make_split(survey[0], workdir, protocol="permutation")
    fusion.finetune(survey[0], workdir, backbone=backbone, **QUICK)
    fusion.extract_features(survey[0], workdir, backbone=workdir / "backbone")
    return workdir


@pytest.fixture
def run(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / "run")


def changed(before, after):
    old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
    assert old.keys() == new.keys()
    return {name for name in old if not torch.equal(old[name], new[name])}


def test_augmentation_depends_on_the_seed_alone():
    image = frame_with_margin(SMALL, simulate_galaxy("edge-on", np.random.default_rng(0)).rgb())
    augment, fresh = (Seeded(finetuning_transforms(SMALL)) for _ in range(2))
    other, first, again = augment(image, 2), augment(image, 1), fresh(image, 1)
    assert np.array_equal(first, again)
    assert np.abs(first.astype(int) - other).mean() > 1


@pytest.mark.parametrize(
    ("method", "moved", "still"),
    [
        ("last", "blocks.2.fc1.weight", "blocks.1.qkv.weight"),
        ("lora", "blocks.0.qkv.weight", "blocks.2.fc1.weight"),
        ("full", "projection.weight", "positions"),
    ],
)
def test_each_method_trains_its_own_weights(method, moved, still, survey, backbone, tmp_path):
    done = fusion.finetune(survey[0], tmp_path, backbone=backbone, method=method, blocks=1, epochs=1)
    assert done.record["best_epoch"] == 1
    assert moved in changed(backbone, done.folder)
    assert still not in changed(backbone, done.folder)


def test_a_resumed_run_with_loader_workers_ends_as_an_unbroken_one(survey, tmp_path):
    (start := tmp_path / "start").mkdir()
    torch.manual_seed(0)
    save_weights(families()["simple-cnn"].build({}, SMALL, None).network, start / "model.safetensors")
    describe_backbone(start, "simple-cnn", {}, SMALL, Provenance())
    steps = []

    def train(name, die_after=None, **options):
        def count(*arguments):
            if len(steps) == die_after:
                raise KeyboardInterrupt
            steps.append(1)

        steps.clear()
        with register_optimizer_step_pre_hook(count):
            return fusion.finetune(survey[0], tmp_path / name, model="simple-cnn", backbone=start, epochs=2, **options)

    whole, an_epoch = train("whole"), len(steps) // 2
    with pytest.raises(KeyboardInterrupt):
        train("broken", die_after=an_epoch + 1)
    assert not (tmp_path / "broken" / "backbone").exists()
    resumed = train("broken", workers=2)
    losses = [[epoch.get("train_loss") for epoch in done.record["history"]] for done in (whole, resumed)]
    assert (losses[0], len(steps)) == (losses[1], an_epoch)
    assert losses[0][2] < losses[0][1]
    assert not changed(whole.folder, resumed.folder)


def test_training_stops_early_and_keeps_the_best_epoch(survey, backbone, tmp_path):
    done = fusion.finetune(survey[0], tmp_path, backbone=backbone, epochs=9, learning_rate=1, blocks=1)
    assert (done.record["best_epoch"], len(done.record["history"])) == (0, 5)
    assert not changed(backbone, done.folder)


def test_finetune_and_train_share_a_split_and_calibrate_on_unseen_galaxies(run):
    assert fusion.train(run)["leakage"] == "clean"
    uses = pd.read_parquet(run / "model" / "held-out.parquet").set_index("id")
    calibrated = uses[uses["calibrated"]]
    assert len(calibrated) == 11
    assert set(calibrated["part"]) == {"val"}
    assert not calibrated[["trained", "selected"]].any(axis=None)
    assert calibrated.index.intersection(open_backbone(run / "backbone").provenance.galaxies.index).empty


@pytest.mark.parametrize("options", [["--stratified"], ["--cv", "3"]])
def test_a_leaking_score_is_refused_with_the_command_that_mends_it(options, run, command):
    status, out, error = command("train", "-w", run, *options)
    assert (status, out) == (3, "")
    assert not (run / "metrics.json").exists()
    assert command(*error.split("\n  fusion ")[1].split())[0] == 0
    assert command("audit-leakage", "-w", run)[0] == 0


def test_allowed_leakage_marks_every_output(run, survey, tmp_path):
    metrics = fusion.train(run, protocol="stratified", allow_leakage=True)
    assert metrics["leakage"] == "leak"
    assert fusion.audit_leakage(run).test_seen_in_training == metrics["by_exposure"]["trained"]["galaxies"] > 5
    assert set(fusion.estimate_uncertainty(run).table["leakage"]) == {"leak"}
    assert set(fusion.predict(survey[0].parent / "images" / "sim-000000.jpg", run)["leakage"]) == {"leak"}
    assert "Do not publish" in (run / "report.html").read_text()


@pytest.mark.parametrize("evidence", ["pixels", "positions"])
def test_provenance_survives_moving_renaming_and_renumbering(evidence, tuned, own_survey, tmp_path):
    moved = shutil.copytree(tuned / "backbone", tmp_path / "moved")
    table = pd.read_csv(own_survey).sample(frac=1, random_state=0)
    was_trained = table["id"].isin(open_backbone(moved).provenance.galaxies.query("role == 'trained'").index).to_numpy()
    for row, (name, kind) in enumerate(table[["file", "label"]].to_numpy()):
        other_survey = Image.fromarray(simulate_galaxy(kind, np.random.default_rng(row), 128).rgb())
        picture = (
            Image.open(own_survey.parent / name).transpose(Image.ROTATE_90) if evidence == "pixels" else other_survey
        )
        picture.save(own_survey.parent / f"new-{row}.jpg")
    table = table.assign(id=sorted(table["id"]), file=[f"new-{row}.jpg" for row in range(len(table))])
    table.drop(columns=["ra", "dec"] if evidence == "pixels" else []).to_csv(own_survey, index=False)
    fusion.extract_features(own_survey, tmp_path / "run", backbone=moved)
    shutil.rmtree(moved)
    test = fusion.make_split(own_survey, tmp_path / "run").to_numpy() == "test"
    with pytest.raises(fusion.LeakageError, match=f" {(was_trained & test).sum()} trained the backbone"):
        fusion.train(tmp_path / "run")
    assert fusion.audit_leakage(tmp_path / "run").test_seen_in_training == (was_trained & test).sum()


def test_equal_ids_of_another_source_are_other_galaxies(tuned, tmp_path):
    from fusion.data.sources.simulate import simulate_survey

    catalogue, _ = simulate_survey(tmp_path / "other", 60, seed=1, size=128)
    fusion.extract_features(catalogue, tmp_path / "run", backbone=tuned / "backbone")
    assert fusion.train(tmp_path / "run")["leakage"] == "clean"


def test_provenance_accumulates_and_the_earlier_backbone_is_kept(run, survey):
    first = set(open_backbone(run / "backbone").provenance.galaxies.index)
    split = fusion.make_split(survey[0], run, seed=7)
    done = fusion.finetune(survey[0], run, backbone=run / "backbone", **{**QUICK, "epochs": 1})
    assert set(open_backbone(done.folder).provenance.galaxies.index) >= first | set(split.index[split == "train"])
    assert done.record["test_left_out_as_seen"] == len(first & set(split.index[split == "test"])) > 0
    assert set(open_backbone(run / "earlier" / "backbone-1" / "backbone").provenance.galaxies.index) == first


def test_the_model_carries_the_backbone_of_its_features_wherever_that_went(survey, backbone, tmp_path):
    first = fusion.finetune(survey[0], tmp_path / "run", backbone=backbone, **{**QUICK, "epochs": 1})
    fusion.extract_features(survey[0], tmp_path / "run", backbone=first.folder)
    fusion.finetune(survey[0], tmp_path / "run", model="simple-cnn", epochs=1)
    renamed = (tmp_path / "run").rename(tmp_path / "renamed")
    fusion.train(renamed)
    assert open_backbone(renamed / "model" / "backbone").weights_digest == first.record["weights_digest"]


def test_a_model_with_nothing_to_calibrate_on_says_so(run, command):
    split = pd.read_csv(run / "split.csv")
    split.loc[split["split"] == "val", "split"] = "train"
    trained = open_backbone(run / "backbone").provenance.galaxies.query("role == 'trained'").index[:20]
    split.loc[split["id"].isin(trained), "split"] = "val"
    split.to_csv(run / "split.csv", index=False)
    assert "only 0 val galaxies" in command("train", "-w", run)[1]
    assert set(fusion.estimate_uncertainty(run).table["prediction_set"].map(len)) == {5}
