"""No command replaces or deletes a user's work, takes a damaged store for a whole one, or forgets its settings."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import fusion
from fusion.data.storage import layout
from fusion.data.storage.receipts import RECEIPT

MINE = "my own work\n"


@pytest.fixture(params=["today", "format-2"])
def folder(request, tmp_path):
    """A finished work folder of this release, or of one that kept no receipts."""
    if request.param == "today":
        return request.getfixturevalue("job")
    with tarfile.open(Path(__file__).parent / "fixtures/format-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def texts(folder, name):
    return [path.read_text() for path in folder.rglob(name)]


def test_typed_labels_and_added_or_edited_files_outlive_uncertainty_and_training(folder, command):
    pd.read_csv(folder / "label-next.csv").assign(label="ring").to_csv(folder / "label-next.csv", index=False)
    typed = (folder / "label-next.csv").read_text()
    added = [folder / "figures/notes.txt", folder / "figures/scores/notes.txt", folder / "figures/sample/a/notes.txt"]
    for path in (*added, folder / "figures/scores/confusion.pdf", folder / "report.html"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(MINE)

    status, _, errors = command("uncertainty", "-w", folder)
    assert (status, "label-next-2.csv" in errors) == (0, True)
    assert (folder / "label-next.csv").read_text() == typed
    assert "ring" not in set(pd.read_csv(folder / "label-next-2.csv")["label"])
    assert [path.read_text() for path in added] == [MINE] * 3
    assert texts(folder / "earlier", "confusion.pdf") == texts(folder / "earlier", "report.html") == [MINE]
    assert (folder / "figures/scores/confusion.pdf").read_bytes().startswith(b"%PDF")

    assert command("train", "--seed", 1, "-w", folder)[0] == 0
    assert (folder / "label-next.csv").read_text() == typed
    assert texts(folder / "figures", "notes.txt") + texts(folder / "earlier/model-1", "notes.txt") == [MINE] * 3


def test_an_untouched_ranking_is_renewed_in_its_place(folder):
    before = (folder / "label-next.csv").read_text()
    fusion.estimate_uncertainty(folder, passes=5)
    assert (folder / "label-next.csv").read_text() != before
    assert not (folder / "label-next-2.csv").exists()


@pytest.mark.parametrize("name", ["report.html", "metrics.json", "run.json", "model/notes.txt", "figures/audit/a.txt"])
def test_a_users_file_with_one_of_our_names_stops_the_job_before_any_work(name, command, survey, backbone):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(MINE)
    status, _, errors = command("run", survey[0], "--backbone", backbone, "-w", ".")
    assert (status, name.split("/")[0] in errors, "will not be replaced" in errors) == (1, True, True)
    assert (Path(name).read_text(), Path("features.zarr").exists()) == (MINE, False)


def test_a_users_database_is_not_taken_for_the_cache(command, survey):
    with closing(sqlite3.connect("cache.sqlite")) as database:
        database.execute("CREATE TABLE results (name, value)")
    before, (status, _, errors) = Path("cache.sqlite").read_bytes(), command("split", survey[0], "-w", ".")
    assert (status, "cache.sqlite" in errors, Path("cache.sqlite").read_bytes()) == (1, True, before)


def test_colours_do_not_replace_their_own_input(command, survey):
    pd.read_csv(survey[1]).to_parquet("colours.parquet")
    before = Path("colours.parquet").read_bytes()
    status, _, errors = command("colours", survey[0], "--photometry", "colours.parquet", "-w", ".")
    assert (status, "colours.parquet: this will not be replaced" in errors) == (1, True)
    assert Path("colours.parquet").read_bytes() == before


def test_files_that_are_not_ours_stay_where_they_are_when_a_model_is_set_aside(job):
    (job / "ablation.json").write_text(MINE)
    (job / "report.html").write_text(MINE)
    (job / f".report.html{RECEIPT}").unlink()
    fusion.train(job, seed=1)
    assert (job / "ablation.json").read_text() == (job / "report.html").read_text() == MINE


@pytest.mark.parametrize("words", [("predict",), ("split", "--no-grouping")], ids=lambda words: words[0])
def test_out_replaces_only_our_own_unedited_table(words, command, job, survey):
    def write(out):
        return command(words[0], survey[0], *words[1:], "--out", out, "-w", job)

    shutil.copy(survey[0], "mine.csv")
    assert write("ours.csv")[0] == write("ours.csv")[0] == 0
    with Path("ours.csv").open("a") as stream:
        stream.write(MINE)
    for out in (Path("mine.csv"), Path("ours.csv"), job / "morphometry.parquet", job / "split.csv"):
        before, (status, _, errors) = out.read_bytes(), write(out)
        assert (status, str(out) in errors, out.read_bytes()) == (1, True, before)


def test_predictions_that_became_the_training_catalogue_are_not_replaced(job, survey, own_survey, tmp_path):
    catalogue = own_survey.with_name("predicted.csv")
    fusion.predict(own_survey, job, out=catalogue)
    fusion.make_split(catalogue, tmp_path / "second", grouping=False)
    with pytest.raises(fusion.FusionError, match="one of the inputs"):
        fusion.predict(survey[0], tmp_path / "second", model=job, out=catalogue)


def test_a_lost_chunk_of_embeddings_is_refused_by_name(folder):
    (folder / "features.zarr/embedding/0.0").unlink()
    with pytest.raises(fusion.FusionError, match=r"features.zarr: damaged"):
        fusion.train(folder, seed=1)


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[: len(content) // 4] + bytes(len(content) // 4) + content[len(content) // 2 :],
    "hollow": lambda content: json.dumps({"format_version": 2}).encode(),
}
STORES = (
    *("source.json", "split.json", "morphometry.parquet", "colours.parquet", "metrics.json", "model/model.json"),
    *("features.zarr/embedding/0.0", "features.zarr/.zmetadata", "model/weights.safetensors", "model/held-out.parquet"),
)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", STORES)
def test_a_damaged_store_is_refused_by_name(name, damage, job):
    (job / name).write_bytes(DAMAGE[damage]((job / name).read_bytes()))
    step = fusion.train if name == "split.json" else fusion.estimate_uncertainty
    with pytest.raises(fusion.FusionError, match=name.split("/")[0]):
        step(job)


@pytest.mark.parametrize("name", ["run.json", "features.zarr/embedding/0.0", "model/weights.safetensors"])
def test_run_rebuilds_a_damaged_store(name, job, finished, survey):
    (job / name).write_bytes(b"{")
    fusion.run(survey[0], job)
    pd.testing.assert_frame_equal(*(pd.read_parquet(each / layout.UNCERTAINTY_TABLE) for each in (job, finished)))
    assert len(fusion.run(survey[0], job).skipped) == 5


def test_run_keeps_the_options_that_it_or_a_single_step_was_given(command, job, survey, backbone):
    assert command("extract-features", survey[0], "--backbone", backbone, "--views", 2, "-w", job)[0] == 0
    assert command("train", "--cv", 2, "--seed", 7, "--modalities", "image", "-w", job)[0] == 0
    weights = (job / "model/weights.safetensors").read_bytes()
    assert command("run", survey[0], "-w", job)[0] == 0
    assert (job / "model/weights.safetensors").read_bytes() == weights
    assert not (job / "earlier/model-2").exists()
    assert command("run", survey[0], "--cv", 0, "-w", job)[0] == 0
    record = json.loads((job / "model/model.json").read_text())
    assert (record["folds"], record["seed"], record["inputs"]["image"]["recipe"]["views"]) == (None, 7, 2)


def test_training_again_renews_the_model_of_an_earlier_release_and_no_other(folder, request):
    fusion.train(folder)
    assert (folder / "earlier/model-1").exists() == (request.node.callspec.id == "format-2")
    assert json.loads((folder / "model/model.json").read_text())["versions"]["galaxy-fusion"] == fusion.__version__
