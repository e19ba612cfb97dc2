"""Kills, Ctrl-C and full disks in every command, and commands that meet in one work folder.

A *point* is a moment at which a command is about to change a file. A kill there leaves what is on the disk at that
moment, so one run, copied at each point, gives the outcome of every kill. All of those are checked. Running a command
again is dear, so a few points are taken for that: ``FUSION_FAULT_POINTS=1000`` takes them all.
"""

import errno
import hashlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest

import fusion
from fusion.data.sources.simulate import simulate_survey
from fusion.data.storage.atomic import SECONDS_UNTIL_ABANDONED, atomic_path, pending, together
from fusion.data.storage.moves import remove
from fusion.data.storage.receipts import RECEIPT
from fusion.data.storage.stores import read_json, write_json
from fusion.data.storage.workdir import open_workdir

POINTS = int(os.environ.get("FUSION_FAULT_POINTS", 1))
CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.link", "shutil.rmtree", "sqlite3.connect"}
DELETIONS = {"os.remove", "os.rmdir", "shutil.rmtree"}
# Folders that hold stores. Any other folder is one store.
SHELVES = {"run", "figures", "earlier", "panels", "study", "cells", "galaxy10"}
# A study records how long its cells took, so of these files only the presence is compared.
TIMED = re.compile(r"study/(report\.html|figures/paper/\.section\.json|results\.zarr/seconds\w*/[\d.]+)$")
# What is left of the files that --out names, which lie outside the work folder and its lock.
OUTSIDE = re.compile(r"\.\.?out(-artefacts)?\.")
_watchers = []


def _audit(event, arguments):
    if _watchers and event in CHANGES:
        _watchers[-1](event, arguments)


sys.addaudithook(_audit)


@contextmanager
def at_each_point(folder, act):
    """Call ``act(number, event)`` before each change under a folder."""
    lock, busy, count = threading.RLock(), [], iter(range(10**9))

    def watch(event, arguments):
        if not isinstance(arguments[0], str | os.PathLike) or folder not in Path(arguments[0]).absolute().parents:
            return
        # What compiled libraries write is seen when it is opened to be put on the disk.
        if event == "open" and not (arguments[2] & (os.O_WRONLY | os.O_RDWR) or ".unfinished" in str(arguments[0])):
            return
        with lock:
            if not busy:
                busy.append(True)
                try:
                    act(next(count), event)
                finally:
                    busy.clear()

    _watchers.append(watch)
    try:
        yield
    finally:
        _watchers.remove(watch)


def ctrl_c(point):
    pressed = []

    def act(number, event):
        if number >= point and not pressed and threading.current_thread() is threading.main_thread():
            pressed.append(True)
            raise KeyboardInterrupt

    return act


def full_disk(point):
    def act(number, event):
        if number >= point and event not in DELETIONS:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return act


def _content(path):
    if TIMED.search(path.as_posix()) or path.name == RECEIPT:
        return b""
    if path.suffix == ".json" or path.name.startswith(".z"):
        # The key of the step "backbone" is a hash of its record, which has each epoch's seconds.
        timed = {"seconds": None} | ({"backbone": None} if path.name == "run.json" else {})
        untimed = json.loads(path.read_bytes(), object_hook=lambda record: record | timed)
        return json.dumps(untimed, sort_keys=True).encode()
    return path.read_bytes()


def stores(folder):
    """Return a hash of each file or folder that a user would take for a result."""
    found = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "cache.sqlite")) or path.name == "source.json":
            continue
        if path.is_dir() and (path.name in SHELVES or folder.name == "earlier"):
            found |= {f"{path.name}/{name}": value for name, value in stores(path).items()}
        else:
            files = sorted(each for each in (path, *path.rglob("*")) if each.is_file())
            parts = (str(each.relative_to(path)).encode() + _content(each) for each in files)
            found[path.name] = hashlib.sha256(b"".join(parts)).hexdigest()
    return found


def listing(folder):
    """Return each file's size and time, by which to tell cheaply that nothing has changed."""
    found = {}
    for parent, folders, files in os.walk(folder):
        found |= {(parent, name): os.lstat(f"{parent}/{name}")[6:9:2] for name in files} | {parent: len(folders)}
        # One moment in the writing of a hidden folder is much like the next.
        if POINTS == 1 and parent.endswith(".unfinished"):
            found = {key: value for key, value in found.items() if key[0] != parent} | {parent: bool(files)}
            folders.clear()
    return found


def hidden(folder):
    """Return what is out of sight, other than the locks and the insides of stores."""
    names, kept = (path.relative_to(folder) for path in folder.rglob(".*")), (".lock", ".z", ".section.json")
    return {
        str(name)
        for name in names
        if not (name.name.startswith(kept) or name.name.endswith(RECEIPT)) and f"/{name}".count("/.") == 1
    }


def spread(items, count):
    """Take some items, evenly spaced."""
    return [items[at] for at in sorted({int((n + 0.5) * len(items) / count) for n in range(count)})]


class Trial:
    """A command that has run once, unbroken, in ``folder``. With ``steps`` it may stop between two of them."""

    def __init__(self, folder, run, steps=False):
        self.folder, self.run, self.steps = folder, run, steps
        self.start = Path(shutil.copytree(folder, folder.with_name("start")))
        self.before, self.resumed = stores(folder), {self.state()}
        self.kills, self.points, seen = [], 0, [listing(folder)]

        def copy(number, event):
            self.points = number + 1
            # Another thread may be in the middle of a rename.
            with suppress(FileNotFoundError, shutil.Error):
                if (now := listing(folder)) != seen[0]:
                    self.kills.append(Path(shutil.copytree(folder, folder.with_name(f"kill-{number}"))))
                    seen[0] = now

        with at_each_point(folder, copy):
            self.status, _, errors = run()
        self.after, self.left = stores(folder), hidden(folder)
        assert self.after != self.before and self.kills, errors

    def restore(self, copy):
        for path in self.folder.iterdir():
            remove(path)
        shutil.copytree(copy, self.folder, dirs_exist_ok=True)

    def check(self, folder):
        """Every store is the old or the new, whole; and once the folder is opened again, all are old or all are new."""
        now = stores(folder)
        rewritten = ("run/run.json", "run/report.html", "run/study/study.json") if self.steps else ()
        changed = {name for name in now if self.before.get(name) != self.after.get(name) and name not in rewritten}
        old, new = ({name for name in changed if now[name] == each.get(name)} for each in (self.before, self.after))
        kept = {name for name in now if now[name] == self.before.get(name) == self.after.get(name)}
        assert now.keys() - old - new - kept <= set(rewritten), folder
        if self.steps:
            return
        assert not (old and any("/earlier/" not in name for name in new)), folder
        if now not in (self.before, self.after):
            opened = Path(shutil.copytree(folder, folder.with_name("opened")))
            with open_workdir(opened / "run"):
                now = stores(opened)
            shutil.rmtree(opened)
        assert now in (self.before, self.after), folder

    def state(self):
        caches = [path.stat().st_size for path in self.folder.rglob("cache.sqlite")]
        return str((stores(self.folder), sorted(hidden(self.folder)), caches))

    def resume(self):
        """Run the command again, unless that has been tried from the same state."""
        if (state := self.state()) not in self.resumed:
            self.resumed.add(state)
            status, _, errors = self.run()
            assert status == self.status, errors
            assert stores(self.folder) == self.after
            # Only a writer that held no lock leaves anything: the next cannot know that it is dead.
            assert not [name for name in hidden(self.folder) - self.left if not OUTSIDE.match(name)]

    def kill(self, count):
        for copy in self.kills:
            self.check(copy)
        for copy in spread([copy for copy in self.kills if hidden(copy)], count):
            self.restore(copy)
            self.resume()

    def fail(self, fault, count, status, message):
        for point in spread(range(self.points), count):
            self.restore(self.start)
            with at_each_point(self.folder, fault(point)):
                ended, _, errors = self.run()
            self.check(self.folder)
            if ended != self.status or stores(self.folder) != self.after:
                assert (ended, message in errors) == (status, True), (point, errors)
                self.resume()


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
IN_STEPS = {"study", "larger-study", "run", "demo", "similar", "outliers", "fractions"}


@pytest.fixture
def named(small, backbone, command):
    """Run one of `COMMANDS`."""

    def run(name, survey="survey"):
        files = {"source": small / survey / "catalogue.csv", "photometry": small / survey / "photometry.csv"}
        files["predictions"] = small / "predictions.csv"
        return command(*(word.format(**files, backbone=backbone) for word in COMMANDS[name].split()), "-w", "run")

    return run


def test_every_command_is_tried():
    from typer.main import get_command

    from fusion.cli.app import app

    # The labels' store has its own tests of kills, and `adapt` writes its model as `train` does.
    others = {"explore", "export-labels", "adapt"}
    assert {line.split()[0] for line in COMMANDS.values()} | others == set(get_command(app).commands)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_leaves_no_false_result_and_a_rerun_is_the_same(name, here, small, named, monkeypatch, record_property):
    source = small / "survey/catalogue.csv"
    monkeypatch.setenv("FUSION_GALAXY10_SHA256", hashlib.sha256(source.read_bytes()).hexdigest())
    if name == "demo":
        shutil.rmtree("run")
    if name in ("predict-votes", "larger-study"):
        named("study")
    trial = Trial(here, lambda: named(name), steps=name in IN_STEPS)
    assert trial.status == (3 if name == "audit-leakage" else 0)
    trial.kill(POINTS)
    # The steps of these are the other commands.
    if POINTS > 1 or name not in ("run", "demo", "larger-study"):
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
