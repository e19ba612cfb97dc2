import errno
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import fusion
from fusion.cli.app import report_failure
from fusion.data.sources.binding import bound_source
from fusion.data.sources.simulate import simulate_survey
from fusion.data.storage.workdir import Workdir

ALL_STEPS = "colours, extract-features, morphometry, train, audit-leakage, uncertainty"


def test_help_loads_nothing_heavy():
    check = "import sys, fusion.cli.app; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_the_steps_one_by_one_give_what_run_gives(command, survey, backbone, finished, tmp_path):
    steps = [
        ("extract-features", survey[0], "--backbone", backbone),
        ("morphometry", survey[0]),
        ("colours", survey[0], "--photometry", survey[1]),
        ("train", "--stratified"),
        ("audit-leakage",),
        ("uncertainty",),
    ]
    results = [command(*step) for step in steps]
    assert [status for status, _, _ in results] == [0] * 6
    assert ("150 computed" in results[0][1], "150/150" in results[0][2]) == (True, True)
    ours, theirs = (pd.read_parquet(folder / "uncertainty.parquet") for folder in (tmp_path / "fusion-run", finished))
    pd.testing.assert_frame_equal(ours, theirs)


def test_run_repeats_only_what_changed(command, job, survey, backbone, tmp_path):
    def skipped(photometry):
        status, out, _ = command("run", survey[0], "--photometry", photometry, "--backbone", backbone, "-w", job)
        assert status == 0
        return out.split("Skipped as unchanged: ")[1].split(".")[0]

    assert skipped(survey[1]) == ALL_STEPS
    (job / "uncertainty.parquet").unlink()
    assert skipped(survey[1]) == ALL_STEPS.removesuffix(", uncertainty")
    pd.read_csv(survey[1])[:60].to_csv(tmp_path / "fewer.csv", index=False)
    assert skipped(tmp_path / "fewer.csv") == "extract-features, morphometry"


def test_run_stops_before_any_work_if_its_colours_are_out_of_date(command, job, own_survey, backbone):
    (job / "source.json").unlink()
    pd.read_csv(own_survey, dtype=str)[:-5].to_csv(own_survey, index=False)
    before = (job / "features.zarr" / ".zattrs").read_bytes()
    status, _, err = command("run", own_survey, "--backbone", backbone, "-w", job)
    assert (status, "Give --photometry TABLE or --sdss again" in err) == (1, True)
    assert "145 galaxies, 145 of them labelled: barred spiral 29, edge-on 29" in err
    assert (job / "features.zarr" / ".zattrs").read_bytes() == before


def test_predict_names_the_class_of_one_image_and_why_one_is_doubted(command, job, survey):
    image = survey[0].parent / "images" / "sim-000002.jpg"
    status, out, _ = command("predict", image, "--out", "one.csv", "-w", job)
    assert (status, f"sim-000002: {pd.read_csv('one.csv')['predicted'][0]}, with a confidence" in out) == (0, True)
    assert "No colours were used" in out
    with Image.open(image) as picture:
        picture.point(lambda level: min(level + 90, 255)).save("pale.png")
    assert "another survey or stretch" in command("predict", "pale.png", "--out", "one.csv", "-w", job)[1]


def test_the_version_and_short_help_and_no_folder_left_by_a_mistyped_source(command, tmp_path):
    assert command("--version")[:2] == (0, f"galaxy-fusion {version('galaxy-fusion')}\n")
    assert command("run", "-h")[:2] == command("run", "--help")[:2]
    assert (command("run", "nowhere.csv")[0], list(tmp_path.iterdir())) == (1, [])


def test_the_demo_says_it_is_simulated_and_makes_way_for_real_work(command, backbone, survey, tmp_path):
    status, out, _ = command("demo", "--galaxies", 60, "--backbone", backbone)
    assert (status, "Simulated galaxies" in out) == (0, True)
    assert command("split", survey[0])[0] == 0
    assert (tmp_path / "fusion-run" / "earlier" / "demo-1" / "report.html").exists()
    assert "holds work on" in command("demo", "--backbone", backbone)[2]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["extract-features", "nowhere.csv"], 1, "nowhere.csv: no such file"),
        (["train", "--stratified"], 1, "Run `fusion extract-features SOURCE` first"),
        (["uncertainty", "-w", "."], 1, "Run `fusion train --stratified` first"),
        (["audit-leakage", "-w", "."], 1, "Run `fusion extract-features SOURCE` first"),
        (["predict", ".", "--out", "p.csv"], 1, "holds no trained model"),
        (["morphometry", "."], 1, "no PNG, JPEG or FITS images"),
        (["train", "--stratified", "--permutation"], 2, "not both"),
        (["extract-features", ".", "--pooling", "mean"], 2, "mean"),
        (["split", ".", "--column", "z"], 2, "write ROLE=NAME"),
        (["split", ".", "--column", "ra=a", "--column", "ra=b"], 2, "named twice"),
        (["colours", "."], 2, "either --photometry TABLE or --sdss"),
        (["run", ".", "--photometry-column", "r=R"], 2, "needs --photometry"),
        (["run", ".", "--photometry", "p.csv", "--sdss"], 2, "not both"),
        (["audit-leakage", "--column", "id=a"], 2, "needs --source"),
    ],
)
def test_mistakes_get_a_message_and_a_status(arguments, status, message, command):
    result = command(*arguments)
    assert (result[0], result[1], message in result[2]) == (status, "", True)


def wrapped(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "w/split.csv"), 1, "w/split.csv: the disk is full"),
        (Exception(f"I/O error: {os.strerror(errno.ENOSPC)} (os error 28)"), 1, "the disk is full"),
        (MemoryError(), 1, "out of memory"),
        (RuntimeError("CUDA out of memory.\nSee the documentation"), 1, "out of memory"),
        (wrapped(ImportError("initialization failed"), KeyboardInterrupt()), 130, "Interrupted"),
        (wrapped(ValueError("I/O on a closed file"), OSError(errno.EDQUOT, "Quota")), 1, "the disk is full (Quota)"),
    ],
)
def test_a_fault_ends_with_one_line(fault, status, message, capsys):
    assert report_failure(fault) == status
    out, err = capsys.readouterr()
    assert (out, message in err, len(err.splitlines())) == ("", True, 1)


@pytest.mark.parametrize("arguments", [["extract-features"], ["morphometry"], ["run"], ["predict", "--out", "p.csv"]])
def test_the_scheduler_is_passed_on(arguments, command, survey, job):
    status, _, errors = command(*arguments, survey[0], "--scheduler", " ", "-w", job)
    assert (status, "The scheduler's address is empty" in errors) == (1, True)


def test_results_print_in_an_encoding_that_lacks_their_signs(survey, tmp_path):
    words = [Path(sys.executable).with_name("fusion"), "colours", survey[0], "--photometry", survey[1], "-w", tmp_path]
    done = subprocess.run(words, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"Colours: matched" in done.stdout


def test_named_columns_give_the_same_job_and_are_remembered(command, job, survey, own_survey, backbone, tmp_path):
    ours = {"id": "key", "file": "png", "label": "type", "ra": "A", "dec": "D", "redshift": "z"}
    bands = {"ra": "A", "dec": "D", "u": "U1", "g": "G1"}
    pd.read_csv(survey[0], dtype=str).rename(columns=ours).to_csv(own_survey, index=False)
    pd.read_csv(survey[1], dtype=str).rename(columns=bands).to_csv(tmp_path / "p.csv", index=False)
    (job / "source.json").unlink()
    before = pd.read_parquet(job / "colours.parquet")
    column = [f"--column={role}={name}" for role, name in ours.items()]
    photometry = ["--photometry", "p.csv", *(f"--photometry-column={role}={name}" for role, name in bands.items())]

    assert command("run", own_survey, *column, *photometry, "--backbone", backbone, "-w", job)[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(job / "colours.parquet"), before)
    assert command("split", own_survey, "-w", job)[0] == 0
    parts = pd.read_csv(job / "split.csv", index_col="id")["split"].to_dict()
    assert fusion.make_split(own_survey, job).to_dict() == parts
    assert fusion.make_split(own_survey, job, out="parts.csv").to_dict() == parts
    assert command("predict", own_survey, *photometry, "--out", "out.parquet", "-w", job)[0] == 0
    np.testing.assert_equal(pd.read_parquet("out.parquet")["abs_mag_r"].to_numpy(), before["abs_mag_r"].to_numpy())
    assert "one of the inputs" in command("predict", own_survey, *photometry, "--out", "p.csv", "-w", job)[2]
    audit = command("audit-leakage", "--source", own_survey, *column, "--fusion-split", job / "split.csv")
    assert (audit[0], "position" in audit[1]) == (0, True)


def test_every_kind_of_picture_is_embedded_and_measured_alike(command, survey, backbone, tmp_path):
    with Image.open(survey[0].parent / "images" / "sim-000000.jpg") as picture:
        grey = picture.convert("L")
    wide = np.pad(np.asarray(grey), ((0, 0), (16, 16)), mode="reflect")
    kinds = {"grey": grey, "rgb": grey.convert("RGB"), "rgba": grey.convert("RGBA"), "palette": grey.convert("P")}
    kinds |= {"deep": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "wide": Image.fromarray(wide)}
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / ".DS_Store").write_bytes(b"\0")
    for name, picture in kinds.items():
        picture.save(tmp_path / "images" / f"{name}.png")
    shutil.copy(survey[0].parent / "images" / "sim-000001.jpg", tmp_path / "images" / "other.jpg")
    assert command("extract-features", "images", "--backbone", backbone, "--precision", "fp32")[0] == 0
    assert command("morphometry", "images", "--workers", 1)[0] == 0
    embeddings = xr.open_zarr("fusion-run/features.zarr", chunks=None)["embedding"].to_pandas()
    measured = pd.read_parquet("fusion-run/morphometry.parquet").set_index("id")[["concentration", "gini"]]
    assert measured.notna().all(axis=None)
    for name in kinds:
        # A wider image shows more sky, which moves its sky level, size and morphometry a little.
        np.testing.assert_allclose(measured.loc[name], measured.loc["rgb"], rtol=0.1 if name == "wide" else 0)
        np.testing.assert_allclose(embeddings.loc[name], embeddings.loc["rgb"], atol=0.03 if name == "wide" else 1e-3)
    assert (embeddings.loc["other"] - embeddings.loc["rgb"]).abs().max() > 0.09


@pytest.mark.parametrize(
    ("name", "cause", "column", "first_id"),
    [
        ("gz2-table5.fits.gz", "", "", "8647474690312307154"),
        ("skyserver-resaved.csv", "", "", "1237649918432116905"),
        ("skyserver-table1.csv", "", "", "323189382297184256"),
        ("gzd5-vote-columns.csv", "", "", "20242667"),
        ("vizier-votable.xml", "no column for ids", "Seq", "1"),
        ("sdss-sentinels.csv", "ids must be unique", "Name", "A0"),
        ("sdss-rounded-objids.csv", "rounded by a spreadsheet", "", ""),
    ],
)
def test_a_real_table_is_a_source_or_the_message_says_how(name, cause, column, first_id, command, real_data):
    split = ["split", real_data / "tables" / name, "--permutation", "--no-grouping", "--out", "s.csv"]
    status, _, err = command(*split)
    assert (status, cause in err, "--column id=NAME" in err) == (int(bool(cause)), True, bool(cause))
    if column:
        assert command(*split, "--column", f"id={column}")[0] == 0
    if first_id:
        assert pd.read_csv("s.csv", dtype=str)["id"][0] == first_id


def test_real_photometry_with_rounded_ids_matches_by_position(command, real_data):
    path = real_data / "tables" / "sdss-rounded-objids.csv"
    theirs = pd.read_csv(path)
    theirs[["ra", "dec"]].rename_axis("id").to_csv("c.csv")
    assert "rounded" in command("colours", "c.csv", "--photometry", path, "--match", "id")[2]
    assert command("colours", "c.csv", "--photometry", path)[0] == 0
    np.testing.assert_allclose(pd.read_parquet("fusion-run/colours.parquet")["g_r"], theirs["g"] - theirs["r"])


@pytest.fixture
def odd_columns(own_survey):
    table = pd.read_csv(own_survey).rename(columns={"label": "morph", "redshift": "z"})
    table.assign(**{"class": ["GALAXY", "QSO"] * 75}).to_csv(own_survey, index=False)
    return own_survey


def test_a_second_named_column_keeps_the_first(odd_columns, survey, command):
    command("colours", odd_columns, "--photometry", survey[1], "--column", "label=morph")
    command("colours", odd_columns, "--photometry", survey[1], "--column", "redshift=z")
    fusion.add_colours(fusion.open_source(odd_columns, {"pxscale": ""}), photometry=survey[1])
    source = bound_source(Workdir(Path("fusion-run")))
    assert ("elliptical" in source.classes, source.table["redshift"].notna().any()) == (True, True)


def test_new_galaxies_do_not_get_the_columns_of_a_source_that_is_gone(odd_columns, survey, finished, command):
    command("colours", odd_columns, "--photometry", survey[1], "--column", "redshift=z")
    odd_columns.unlink()
    image = next((survey[0].parent / "images").iterdir())
    assert command("predict", image, "--model", finished / "model", "--out", "one.csv")[0] == 0


def test_a_work_folder_copied_beside_a_namesake_keeps_its_source(own_survey, survey, tmp_path):
    fusion.add_colours(own_survey, own_survey.parent / "w", photometry=survey[1])
    simulate_survey(tmp_path / "other", 5, size=64, seed=9)
    assert bound_source(Workdir(shutil.copytree(own_survey.parent / "w", tmp_path / "other/w"))).path == own_survey
