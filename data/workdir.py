"""The work folder: where each step's files are, and which SOURCE they belong to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fusion.data.errors import FusionError
from fusion.data.progress import note
from fusion.data.sources import Source, open_source
from fusion.data.stores import read_json, write_json

DEFAULT_WORKDIR = "fusion-run"


@dataclass(frozen=True)
class Workdir:
    """The files of one job. ``workdir / name`` is the path of one."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def cache(self) -> Path:
        """Per-galaxy results of every step, by content."""
        return self / "cache.sqlite"

    def require(self, name: str, command: str) -> Path:
        """Return the path of a file that an earlier step must have written."""
        if not (self / name).exists():
            raise FusionError(f"{self / name} does not exist yet. Run `fusion {command}` first.")
        return self / name

    def _remembered(self) -> Path:
        record = read_json(self / "source.json")
        # The relative path finds a source that moved together with the work folder.
        absolute, relative = Path(record["source"]), (self.path / record["relative_source"]).resolve()
        return relative if relative.exists() and not absolute.exists() else absolute

    def bind(self, source: str | Path | Source) -> Source:
        """Open a source and remember it. Another is refused while the remembered one is still in place."""
        opened = open_source(source)
        if (self / "source.json").exists():
            remembered = self._remembered()
            if remembered.exists() and not remembered.samefile(opened.path):
                raise FusionError(
                    f"{self.path} holds work on {remembered}, not {opened.path}. Choose another folder with --workdir."
                )
        relative = os.path.relpath(opened.path, self.path.resolve())
        write_json({"source": str(opened.path), "relative_source": relative}, self / "source.json")
        return opened

    def source(self) -> Source:
        """Open the remembered source as it is now."""
        if not (self / "source.json").exists():
            raise FusionError(f"{self.path} holds no work yet. Run `fusion extract-features SOURCE` first.")
        remembered = self._remembered()
        if not remembered.exists():
            raise FusionError(
                f"{remembered}, the source of {self.path}, is gone. "
                "If it moved, run `fusion extract-features` on its new place; nothing is computed twice."
            )
        return open_source(remembered)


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
    lock = FileLock(workdir.path.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        note(f"Waiting for another command to finish with {path}.")
        lock.acquire()
    try:
        yield workdir
    finally:
        lock.release()
