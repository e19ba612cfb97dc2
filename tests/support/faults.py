"""Stop a command at the moments when it changes files, and check what it leaves.

A *point* is a moment at which a command is about to change a file. A kill there leaves what is on the disk at that
moment, so one run, copied at each point, gives the outcome of every kill. All of those are checked. Running a command
again is dear, so a few points are taken for that: ``FUSION_FAULT_POINTS=1000`` takes them all.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from fusion.data.storage.moves import remove
from fusion.data.storage.receipts import RECEIPT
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
