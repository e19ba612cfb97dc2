"""The work folder: where each step's files are, and which SOURCE they belong to."""

import itertools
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
# A model, then everything that was concluded from it.
MODEL_OUTPUTS = (
    *("model", "metrics.json", "audit.json", "report.html"),
    *("uncertainty.parquet", "uncertainty.json", "uncertainty.zarr", "label-next.csv"),
    *(f"figures/{section}" for section in ("scores", "uncertainty", "sample", "galaxies", "audit", "methods")),
)
ABLATION_OUTPUTS = ("ablation.json", "figures/ablation")
OUTPUTS = (
    *("features.zarr", "morphometry.parquet", "colours.parquet", "backbone"),
    *("split.csv", "split.json", "split-leak-free.csv", "run.json", "study", *MODEL_OUTPUTS, *ABLATION_OUTPUTS),
)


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

    @property
    def demo_source(self) -> Path:
        """The folder of the demo's galaxies. A job on them makes way for one on any other source."""
        return self / "simulated"

    def set_aside(self, what: str, *names: str) -> None:
        """Move those of the named files that exist to a new folder under ``earlier``, so that nothing is lost."""
        if present := [name for name in names if (self / name).exists()]:
            kept = next(path for n in itertools.count(1) if not (path := self / "earlier" / f"{what}-{n}").exists())
            for name in present:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (self / name).replace(kept / name)
            note(f"The earlier {what} is kept in {kept}.")

    def _remembered(self) -> Path:
        record = read_json(self / "source.json")
        # A source that was moved or copied together with the work folder is the one that is meant.
        relative = Path(os.path.normpath(self.path.resolve() / record["relative_source"]))
        absolute = Path(record["source"])
        return relative if relative.exists() and relative.resolve() != absolute.resolve() else absolute

    def refuse_another(self, path: Path) -> None:
        """Refuse a source while the folder holds work on another that is still in place. A demo is set aside."""
        if not (self / "source.json").exists() or not any((self / name).exists() for name in OUTPUTS):
            return
        remembered = self._remembered()
        if not remembered.exists() or remembered.resolve() == path.resolve():
            return
        if remembered.parent.resolve() != self.demo_source.resolve():
            raise FusionError(
                f"{self.path} holds work on {remembered}, not {path}. Choose another folder with --workdir."
            )
        self.set_aside("demo", *OUTPUTS)

    def column_names(self, source: str | Path) -> dict[str, str]:
        """Return the columns that were named for a source, if it is this folder's."""
        if not (self / "source.json").exists() or self._remembered().resolve() != Path(source).resolve():
            return {}
        return read_json(self / "source.json").get("column_names", {})

    def bind(self, source: str | Path | Source) -> Source:
        """Open a source and remember it as this folder's."""
        opened = source if isinstance(source, Source) else open_source(source, self.column_names(source))
        self.refuse_another(opened.path)
        relative = os.path.relpath(opened.path, self.path.resolve())
        record = {"source": str(opened.path), "relative_source": relative, "column_names": dict(opened.column_names)}
        write_json(record, self / "source.json")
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
        return open_source(remembered, self.column_names(remembered))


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
