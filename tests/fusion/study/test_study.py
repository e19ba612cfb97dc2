import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fusion
from fusion.data.storage.stores import read_json
from fusion.features.backbones.backbone import open_backbone
from fusion.features.framing.grey import cut_frame

TINY = {"architecture": "test_efficientnet", "image_size": 32, "batch_size": 16, "learning_rate": 3e-3}
GRID = {"augmentations": ["none", "original"], "fractions": [0.25, 0.5, 1], "max_epochs": 4, **TINY}
ONE = {**GRID, "augmentations": ["original"], "fractions": [1]}


@pytest.fixture(scope="module")
def votes(survey, tmp_path_factory):
    """Simulated volunteers who mostly see what the simulator drew."""
    table, rng = pd.read_csv(survey[0]), np.random.default_rng(0)
    smooth = rng.binomial(40, np.where(table["label"] == "elliptical", 0.9, 0.1))
    edge_on = rng.binomial(40 - smooth, np.where(table["label"] == "edge-on", 0.95, 0.05))
    counts = {
        "smooth-or-featured_smooth": smooth,
        "smooth-or-featured_featured-or-disk": 40 - smooth,
        "smooth-or-featured_artifact": 0,
        "disk-edge-on_yes": edge_on,
        "disk-edge-on_no": 40 - smooth - edge_on,
    }
    path = tmp_path_factory.mktemp("votes") / "votes.parquet"
    pd.DataFrame({"iauname": table["id"], **counts}).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def study(survey, votes, tmp_path_factory):
    return fusion.run_study(survey[0], tmp_path_factory.mktemp("study"), votes=votes, **GRID)


@pytest.fixture
def run(study, tmp_path):
    return shutil.copytree(study.folder.parent, tmp_path / "run")


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("fusion.report.study.write_report", lambda *arguments: None)


def predictions(folder, cell="original-100-seed0"):
    return pd.read_parquet(folder / "cells" / cell / "test.parquet").set_index("id")


def test_results_and_report(study):
    with xr.open_zarr(study.folder / "results.zarr") as stored:
        sizes = {"augmentation": 2, "fraction": 3, "seed": 1, "question": 2, "sample": 2}
        assert dict(stored["accuracy"].sizes) == sizes
        xr.testing.assert_equal(stored["error"].load(), study.results["error"])
    assert study.results["capped"].all()
    loss = study.results["val_loss"].sel(augmentation="Original", seed=0)
    assert loss[-1] < loss[0]
    page = (study.folder / "report.html").read_text()
    for words in (*(f"Table {n}." for n in range(1, 5)), *(f"Figure {n}." for n in range(3, 9)), "Capped", "Simulated"):
        assert words in page


def test_subsets_are_nested_shared_and_apart_from_the_test_galaxies(study):
    def seen(cell, role):
        galaxies = open_backbone(study.folder / "cells" / f"{cell}-seed0").provenance.galaxies
        return set(galaxies.index[galaxies["role"] == role])

    quarter, half, whole = (seen(f"original-{percent}", "trained") for percent in (25, 50, 100))
    assert quarter < half < whole
    assert (len(quarter), len(whole), seen("none-25", "trained")) == (27, 108, quarter)
    test, val = set(study.results["galaxy"].values), seen("none-25", "selected")
    assert (len(test), len(val), len(test | val | whole)) == (30, 12, 150)


def test_a_killed_grid_resumes_to_the_same_result(study, survey, votes, tmp_path, at_each_note, no_report):
    options, epochs = {**ONE, "fractions": [0.25, 1]}, []

    def die_in_the_sixth_epoch(message):
        if "Epoch" in message:
            epochs.append(message)
            if len(epochs) == 6:
                raise KeyboardInterrupt

    at_each_note(die_in_the_sixth_epoch)
    with pytest.raises(KeyboardInterrupt):
        fusion.run_study(survey[0], tmp_path, votes=votes, **options)
    assert not (tmp_path / "study" / "results.zarr").exists()
    resumed = fusion.run_study(survey[0], tmp_path, votes=votes, **options)
    assert resumed.trained == ["original-100-seed0"]
    pd.testing.assert_frame_equal(predictions(resumed.folder), predictions(study.folder))


def test_a_grid_grows_and_capped_cells_go_on_until_they_stop(run, survey, votes, no_report):
    assert fusion.run_study(survey[0], run, votes=votes, **GRID).trained == []
    options = {**GRID, "augmentations": ["none"], "fractions": [0.25], "max_epochs": 300}
    before = read_json(run / "study/cells/none-25-seed0/backbone.json")["history"]
    results = fusion.run_study(survey[0], run, votes=votes, **options).results
    assert read_json(run / "study/cells/none-25-seed0/backbone.json")["history"][:5] == before
    assert (results["epochs"].item() - results["best_epoch"].item(), results["capped"].item()) == (8, False)


def test_other_settings_begin_a_new_study_and_keep_the_old(run, survey, no_report):
    done = fusion.run_study(survey[0], run, **{**ONE, "max_epochs": 1}, seeds=2)
    assert list(done.results["question"]) == ["class"]
    assert not predictions(done.folder).equals(predictions(done.folder, "original-100-seed1"))
    assert (run / "earlier/study-1/study/cells/none-25-seed0/model.safetensors").exists()


def test_going_back_to_earlier_settings_trains_nothing_again(run, survey, votes, no_report):
    fusion.run_study(survey[0], run, votes=votes, **{**ONE, "max_epochs": 1, "patience": 3})
    assert fusion.run_study(survey[0], run, votes=votes, **GRID, dry_run=True).cost.empty
    assert fusion.run_study(survey[0], run, votes=votes, **GRID).trained == []


def test_a_worker_that_outlives_its_command_writes_nothing(survey, votes, tmp_path, monkeypatch):
    sent = []

    def interrupted(trainer, cells, **options):
        sent.extend((trainer, cells[0]))
        raise KeyboardInterrupt

    monkeypatch.setattr("fusion.steps.study.run_all", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fusion.run_study(survey[0], tmp_path, votes=votes, **ONE)
    trainer, cell = sent
    with pytest.raises(fusion.FusionError, match="was stopped"):
        trainer(cell)
    assert not list(tmp_path.rglob(f"*{cell.name}*"))
    # It would have been scored at the mean zoom of its training.
    plate = trainer.pixels[trainer.design.rows("test")[0]]
    np.testing.assert_array_equal(
        next(trainer.examples(cell, "test").batches(trainer.prepare(cell)[2]))[0][0], cut_frame(plate, 32, 1.34)
    )


def test_a_split_without_a_val_part_gives_up_a_tenth_of_its_training_side(study, survey, votes, tmp_path):
    pd.read_csv(study.folder / "split.csv").replace("val", "train").to_csv(tmp_path / "own.csv", index=False)
    done = fusion.run_study(survey[0], tmp_path, votes=votes, split=tmp_path / "own.csv", dry_run=True, **ONE)
    assert done.about["galaxies"] == {"train": 108, "val": 12, "test": 30}


def test_cells_on_a_cluster_equal_local_ones(study, survey, votes, tmp_path, scheduler, no_report, at_each_note):
    at_each_note(lambda message: "Epoch" in message and pytest.fail("a cell was trained locally"))
    with fusion.on_cluster(scheduler):
        done = fusion.run_study(survey[0], tmp_path, votes=votes, **{**ONE, "fractions": [0.25, 1]})
    np.testing.assert_allclose(predictions(done.folder), predictions(study.folder), atol=2e-3)


def test_a_cell_predicts_as_it_was_scored(study, run, survey, command):
    status, out, _ = command("predict-votes", survey[0], "-w", run, "--cell", "original-100-seed0", "--out", "v.csv")
    assert (status, "120 of them shaped this cell" in out) == (0, True)
    table, scored = pd.read_csv("v.csv").set_index("id"), predictions(study.folder)
    assert set(table.index[~table["in_training"]]) == set(scored.index)
    np.testing.assert_allclose(table.loc[scored.index, scored.columns + "_fraction"], scored, atol=1e-4)
    np.testing.assert_allclose(table["disk-edge-on_asked"], table["smooth-or-featured_featured-or-disk_fraction"], 1e-5)


def test_a_cell_is_a_backbone_whose_galaxies_stay_out_of_the_test(run, survey):
    fusion.extract_features(survey[0], run, backbone=run / "study/cells/original-100-seed0")
    with pytest.raises(fusion.LeakageError):
        fusion.train(run, protocol="stratified")
    metrics = fusion.train(run, split=run / "study/fusion-split.csv")
    assert (metrics["leakage"], metrics["calibration"]["galaxies"]) == ("clean", 15)
    assert fusion.estimate_uncertainty(run).summary["galaxies"] == 15


def test_a_cell_can_start_a_study_of_the_same_galaxies(run, survey, votes):
    done = fusion.run_study(
        survey[0], run, votes=votes, backbone=run / "study/cells/none-100-seed0", dry_run=True, **ONE
    )
    assert done.about["galaxies"] == {"train": 108, "val": 12, "test": 30}


def test_starting_weights_are_used_and_what_they_saw_is_not_held_out(run, survey, votes, tmp_path, no_report):
    start = run / "study/cells/original-25-seed0"
    options = {**ONE, "max_epochs": 1, "learning_rate": 1e-9, "split_seed": 1}
    done = fusion.run_study(survey[0], tmp_path / "next", votes=votes, backbone=start, **options)
    assert not set(done.results["galaxy"].values) & set(open_backbone(start).provenance.galaxies.index)
    from safetensors.numpy import load_file

    old, new = (load_file(each / "model.safetensors") for each in (start, done.folder / "cells/original-100-seed0"))
    np.testing.assert_allclose(new["conv_stem.weight"], old["conv_stem.weight"], atol=1e-6)


def test_a_dry_run_trains_nothing(survey, votes, command, tmp_path):
    small = "--architecture", "test_efficientnet", "--image-size", 32, "--fractions", "25%,100%"
    status, out, _ = command("study", survey[0], "--votes", votes, *small, "--dry-run")
    assert (status, "12 cells to train: about" in out) == (0, True)
    assert not (tmp_path / "fusion-run" / "study").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"architecture": "alexnet9"}, "not a timm model"),
        ({"fractions": [0.01]}, "larger --fractions"),
        ({"min_votes": 41}, "Lower --min-votes"),
        ({"architecture": "inception_v3"}, "another --image-size"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_a_hopeless_study_is_refused_before_training(options, cause, run, survey, votes):
    with pytest.raises(fusion.FusionError, match=cause):
        fusion.run_study(survey[0], run, votes=votes, **{**ONE, **options})
    assert (run / "study" / "report.html").exists()
