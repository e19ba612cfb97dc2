"""The work folder: where each step's files are, and the lock on them."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fusion.data.errors import FusionError
from fusion.data.storage import layout
from fusion.data.storage.adoption import adopt
from fusion.data.storage.atomic import journalled, move_away, place_for_earlier, require_replaceable, sweep
from fusion.data.storage.receipts import RECEIPT, State, read_receipt, state


@dataclass(frozen=True)
class Workdir:
    """The files of one job. ``workdir / name`` is the path of one."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def cache(self) -> Path:
        """Per-galaxy results of every step, by content."""
        return self / layout.CACHE

    @property
    def cache_if_made(self) -> Path | None:
        """The cache for a step that needs no work folder. It is safe to share, so that step takes no lock."""
        return self.cache if self.path.is_dir() else None

    def require(self, name: str, command: str) -> Path:
        """Return the path of a file that an earlier step must have written."""
        if not (self / name).exists():
            raise FusionError(f"{self / name} does not exist yet. Run `fusion {command}` first.")
        return self / name

    @property
    def demo_source(self) -> Path:
        """The folder of the demo's galaxies. A job on them makes way for one on any other source."""
        return self.path / layout.DEMO_CATALOGUE.parent

    def set_aside(self, what: str, *names: str, even_foreign: bool = False) -> None:
        """Move those of the named outputs that exist to a new folder under ``earlier``, so that nothing is lost."""
        present = [name for name in names if (self / name).exists()]
        # A study and the panels are folders of outputs, each with a receipt of its own.
        ours = [name for name in present if read_receipt(self / name) or any((self / name).glob(f".*{RECEIPT}"))]
        if moving := present if even_foreign else ours:
            kept = place_for_earlier(self.path, what)
            move_away({self / name: kept / name for name in moving}, f"The earlier {what} is kept in {kept}.")

    def require_writable(self, *names: str) -> None:
        """Refuse, before any work is done, outputs whose place is taken by a file of the user's."""
        for name in names:
            if read_receipt(self / name) is None:
                require_replaceable(self / name, even_if_changed=True)

    def free_name(self, name: str) -> str:
        """Return the name for a table that users write in: its own, or a numbered one while theirs has that."""
        numbered = (Path(name).with_stem(f"{Path(name).stem}-{number}").name for number in itertools.count(2))
        names = itertools.chain([name], numbered)
        return next(each for each in names if state(self / each) in (State.ABSENT, State.INTACT))


@contextmanager
def open_workdir(path: str | Path, *, create: bool = True) -> Iterator[Workdir]:
    """Hold a work folder for one command, waiting for any other command that holds it."""
    workdir = Workdir(Path(path))
    if workdir.path.exists() and not workdir.path.is_dir():
        raise FusionError(f"{path}: the work folder must be a folder, but this is a file.")
    if not create and not workdir.path.exists():
        raise FusionError(
            f"{path}: no such work folder. Run `fusion extract-features SOURCE` first, or pass --workdir."
        )
    workdir.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(workdir.path.resolve() / layout.LOCK, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logging.getLogger(__name__).info(f"Waiting for another command to finish with {path}.")
        lock.acquire()
    try:
        with journalled(workdir.path):
            if lock.lock_counter == 1:
                studied = (workdir / layout.STUDY).glob("**/")
                for folder in (workdir.path, workdir / layout.FIGURES, workdir / layout.PANELS, *studied):
                    sweep(folder)
                adopt(workdir.path)
            yield workdir
    finally:
        lock.release()
