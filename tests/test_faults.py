"""Kills, Ctrl-C and full disks in every command, and commands that meet in one work folder."""

import hashlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from faults import POINTS, Trial, at_each_point, ctrl_c, full_disk, hidden, stores

import fusion
from fusion.data.sources.simulate import simulate_survey
from fusion.data.storage.atomic import SECONDS_UNTIL_ABANDONED, atomic_path, pending, together
from fusion.data.storage.stores import read_json, write_json
from fusion.data.storage.workdir import open_workdir


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="module")
def small(backbone, tmp_path_factory):
    """A folder with a small ``survey``, an ``other`` with the same ids, and the first one's finished ``run``."""
    folder = tmp_path_factory.mktemp("small")
    catalogue, photometry = simulate_survey(folder / "survey", 60, size=64)
    simulate_survey(folder / "other", 60, size=64, seed=1)
    fusion.run(catalogue, folder / "run", photometry=photometry, backbone=backbone, precision="fp32")
    fusion.predict(catalogue, folder / "none", model=folder / "run", out=folder / "predictions.csv")
    return folder


@pytest.fixture
def here(small, tmp_path, command, monkeypatch):
    """The current folder, with a copy of the finished ``run``."""
    shutil.copytree(small / "run", tmp_path / "here" / "run")
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


STUDY = "--fractions 100 --max-epochs 1 --image-size 32 --architecture test_efficientnet"
# Each changes what the finished work folder holds.
COMMANDS = {
    "split": "split {source} --seed 1",
    "split-out": "split {source} --no-grouping --out out.csv",
    "finetune": "finetune {source} --backbone {backbone} --epochs 2 --blocks 1",
    "extract-features": "extract-features {source} --backbone {backbone} --precision fp32 --views 2",
    "morphometry": "morphometry {source} --invert",
    "panel": "morphometry {source} --panel sim-000001",
    "colours": "colours {source} --photometry {photometry} --radius 1",
    "train": "train --permutation --seed 1",
    "audit-leakage": "audit-leakage --scaler-rows {source}",
    "uncertainty": "uncertainty --passes 5",
    "ablate": "ablate --seeds 1 --cv 2 --no-colour-blind",
    "predict": "predict {source} --out out.fits",
    "adapt": "adapt {source} --model {model}",
    "similar": "similar sim-000001 --out out.csv",
    "outliers": "outliers --top 5 --out out.csv",
    "fractions": "fractions {predictions} --out out.csv",
    "download": "download galaxy10 --from {source}",
    "study": "study {source} --augmentations none " + STUDY,
    "larger-study": "study {source} --augmentations none,flips " + STUDY,
    "predict-votes": "predict-votes {source} --out out.csv",
    "run": "run {source} --backbone {backbone} --precision fp32 --views 2",
    "demo": "demo --galaxies 60 --backbone {backbone}",
}
# The last three write several files outside the work folder, where only each file can be whole.
IN_STEPS = {"study", "larger-study", "run", "demo", "adapt", "similar", "outliers", "fractions"}


@pytest.fixture
def named(small, backbone, command):
    """Run one of `COMMANDS`."""

    def run(name, survey="survey"):
        files = {"source": small / survey / "catalogue.csv", "photometry": small / survey / "photometry.csv"}
        files |= {"predictions": small / "predictions.csv", "model": small / "run" / "model"}
        return command(*(word.format(**files, backbone=backbone) for word in COMMANDS[name].split()), "-w", "run")

    return run


def test_every_command_is_tried():
    from typer.main import get_command

    from fusion.cli.app import app

    # The labels' store has its own tests of kills.
    others = {"explore", "export-labels"}
    assert {line.split()[0] for line in COMMANDS.values()} | others == set(get_command(app).commands)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_leaves_no_false_result_and_a_rerun_is_the_same(name, here, small, named, monkeypatch, record_property):
    source = small / "survey/catalogue.csv"
    monkeypatch.setenv("FUSION_GALAXY10_SHA256", hashlib.sha256(source.read_bytes()).hexdigest())
    if name in ("demo", "adapt"):
        shutil.rmtree("run")
    if name in ("predict-votes", "larger-study"):
        named("study")
    trial = Trial(here, lambda: named(name, "other" if name == "adapt" else "survey"), steps=name in IN_STEPS)
    assert trial.status == (3 if name == "audit-leakage" else 0)
    trial.kill(POINTS)
    # The steps of these are the other commands.
    if POINTS > 1 or name not in ("run", "demo", "adapt", "larger-study"):
        trial.fail(ctrl_c, POINTS, 130, "Interrupted")
        trial.fail(full_disk, POINTS, 1, "Free some space")
    faults = min(POINTS, trial.points)
    record_property(
        "tried", {"kills": len(trial.kills), "of each other fault": faults, "reruns": len(trial.resumed) - 1}
    )


def change_several_files(version):
    with open_workdir("run") as folder:
        if (folder / "metrics.json").exists() and read_json(folder / "metrics.json")["version"] == version:
            return
        with together():
            with atomic_path(folder / "model") as written:
                write_json({"version": version}, written / "model.json")
                folder.set_aside("model", "model", "audit.json")
            with atomic_path(folder / "figures" / "scores") as written:
                write_json({"version": version}, written / ".section.json")
            write_json(read_json(pending(folder / "model") / "model.json"), folder / "metrics.json")


def test_files_change_together_at_every_point_of_every_fault(tmp_path, monkeypatch):
    def run():
        try:
            change_several_files(2)
        except (KeyboardInterrupt, OSError, fusion.FusionError) as error:
            return 1, "", f"stopped: {error}"
        return 0, "", ""

    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    change_several_files(1)
    write_json({}, here / "run/audit.json")
    trial = Trial(here, run)
    assert read_json(here / "run/earlier/model-1/model/model.json")["version"] == 1
    trial.kill(1000)
    trial.fail(ctrl_c, 1000, 1, "stopped")
    trial.fail(full_disk, 1000, 1, "stopped")


@pytest.mark.parametrize(
    "name", ["split", "finetune", "extract-features", "colours", "train", "uncertainty", "predict"]
)
def test_a_write_that_the_system_cuts_short_is_reported_and_loses_nothing(name, here, named):
    """A limit on the size of files fails the writes of compiled libraries too, half way through."""
    before, limits = stores(here), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        status, _, errors = named(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "Free some space" in errors) == (1, True), errors
    assert stores(here) == before


HOLD = """
import sys
from fusion.data.storage.atomic import together
from fusion.data.storage.stores import write_json
from fusion.data.storage.workdir import open_workdir
with open_workdir("run") as folder, together():
    folder.set_aside("model", "model")
    write_json({}, folder / "metrics.json")
    print("holding", flush=True)
    sys.stdin.read()
"""


def test_a_command_waits_for_another_and_goes_on_when_that_is_killed(here, small):
    before, pipes = stores(here), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    split = ["-c", "from fusion.cli.app import main; main()", "split", small / "survey/catalogue.csv", "-w", "run"]
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as first:
        assert first.stdout.readline() == b"holding\n"
        with subprocess.Popen([sys.executable, *split, "--seed", "1"], **pipes) as second:
            try:
                assert b"Waiting for another command" in second.stderr.readline()
                assert stores(here) == before
            finally:
                first.send_signal(signal.SIGKILL)
            assert second.wait() == 0
    assert {name for name, _ in stores(here).items() ^ before.items()} == {"run/split.csv", "run/split.json"}
    assert not hidden(here)


def test_of_two_sources_that_race_for_a_new_folder_one_is_refused(small, tmp_path):
    sources = [small / name / "catalogue.csv" for name in ("survey", "other")]
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(fusion.make_split, source, tmp_path, grouping=False) for source in sources]
    (refused,) = [call for call in calls if call.exception()]
    assert "holds work on" in str(refused.exception())
    assert read_json(tmp_path / "source.json")["source"] == str(sources[1 - calls.index(refused)])


def test_a_prediction_is_of_one_model_though_another_is_trained_meanwhile(here, small):
    source = small / "survey/catalogue.csv"
    expected = fusion.predict(source, "run")
    with at_each_point(here, lambda number, _: number or fusion.train("run", protocol="permutation", seed=1)):
        table = fusion.predict(source, "run")
    assert (here / "run/earlier/model-1").exists()
    pd.testing.assert_frame_equal(table, expected)


def test_opening_a_folder_spares_the_file_that_a_prediction_is_writing(tmp_path):
    with atomic_path(tmp_path / "classes.csv") as partial:
        partial.write_text("id\n")
        with open_workdir(tmp_path):
            assert partial.exists()
    partial.write_text("id\n")
    os.utime(partial, (0, partial.stat().st_mtime - SECONDS_UNTIL_ABANDONED - 1))
    with open_workdir(tmp_path):
        assert not hidden(tmp_path)


@pytest.mark.parametrize("name", ["split", "finetune", "extract-features", "morphometry", "colours", "study", "run"])
@pytest.mark.parametrize("first", ["in place", "gone"])
def test_a_second_source_is_refused(name, first, here, named):
    if first == "gone":
        record = read_json(here / "run/source.json")
        write_json(record | {"source": str(here / "gone.csv"), "relative_source": "gone.csv"}, here / "run/source.json")
    before, (status, _, errors) = stores(here), named(name, "other")
    assert (status, "holds work on" in errors, stores(here)) == (1, True, before)


def test_a_model_that_is_replaced_is_kept_and_the_user_told(here, command):
    before = stores(here)
    assert command("train", "-w", "run")[0] == 0 and stores(here) == before
    _, _, errors = command("train", "--seed", "1", "-w", "run")
    assert f"kept in {Path('run/earlier/model-1')}" in errors
    for name in ("model", "metrics.json", "uncertainty.parquet", "report.html"):
        assert stores(here)[f"run/earlier/model-1/{name}"] == before[f"run/{name}"]
    assert not (here / "run/report.html").exists()


def test_real_signals_in_the_middle_of_a_run(survey, backbone, finished, tmp_path):
    fusion_run = [Path(sys.executable).with_name("fusion"), "run", survey[0], "-w", tmp_path]
    fusion_run += ["--photometry", survey[1], "--backbone", backbone]
    for after, sent, status in (("features.zarr", signal.SIGINT, 130), ("morphometry.parquet", signal.SIGKILL, -9)):
        with subprocess.Popen(fusion_run, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            while not (tmp_path / after).exists() and process.poll() is None:
                time.sleep(0.01)
            os.killpg(process.pid, sent)
            assert ("Traceback" in process.stderr.read(), process.wait()) == (False, status)
    fusion.run(survey[0], tmp_path, photometry=survey[1], backbone=backbone)
    pd.testing.assert_frame_equal(*(pd.read_parquet(each / "uncertainty.parquet") for each in (tmp_path, finished)))
