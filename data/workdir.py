"""The work folder: where each step's files are, and which SOURCE they belong to."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fusion.data import layout
from fusion.data.adoption import adopt
from fusion.data.atomic import journalled, move_away, place_for_earlier, require_replaceable, sweep
from fusion.data.errors import FusionError, GalaxyError
from fusion.data.keys import fill_keys
from fusion.data.migration import FORMAT_VERSION
from fusion.data.progress import note
from fusion.data.receipts import RECEIPT, State, read_receipt, state
from fusion.data.sources import Source, open_source
from fusion.data.stores import read_json, write_json
from fusion.data.tables import check_output

LANDMARKS = 16


def _landmark(source: Source, name: str) -> list[str]:
    """Return what tells a galaxy from another with its id: its image and its position, each "" if unknown."""
    row, image = source.table.index.get_loc(name), ""
    if source.cutouts:
        with suppress(GalaxyError):
            image = source.cutouts[row].image_key
    position = source.table[["ra", "dec"]].iloc[row]
    return [image, "{:.4f} {:.4f}".format(*position) if position.notna().all() else ""]


def _landmarks(source: Source) -> dict[str, list[str]]:
    """Describe a few galaxies, by which the source is known again under another path."""
    ids = source.table.index
    return {name: _landmark(source, name) for name in ids[:: max(1, math.ceil(len(ids) / LANDMARKS))]}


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

    def check_output(self, path: str | Path, *inputs: object) -> Path:
        """Refuse, before any work is done, a table that would take the place of an input, a result or a user's file."""
        keep = [Path(each) for each in inputs if isinstance(each, str | Path)]
        with suppress(FusionError):
            keep.append(self._remembered())
        path = check_output(path, keep)
        if path.name in layout.OUTPUTS and (path.parent / layout.SOURCE_RECORD).exists():
            raise FusionError(f"{path}: the work folder needs this name for a result of its own. Choose another.")
        require_replaceable(path)
        return path

    def free_name(self, name: str) -> str:
        """Return the name for a table that users write in: its own, or a numbered one while theirs has that."""
        numbered = (Path(name).with_stem(f"{Path(name).stem}-{number}").name for number in itertools.count(2))
        names = itertools.chain([name], numbered)
        return next(each for each in names if state(self / each) in (State.ABSENT, State.INTACT))

    @property
    def _record(self) -> Path:
        return self / layout.SOURCE_RECORD

    def _remembered(self) -> Path:
        record = read_json(self._record)
        relative = Path(os.path.normpath(self.path.resolve() / record["relative_source"]))
        absolute = Path(record["source"])
        if not relative.exists() or relative.resolve() == absolute.resolve():
            return absolute
        # A source that was moved or copied together with the work folder is the one that is meant. A namesake is not.
        with suppress(FusionError):
            if self._recognises(open_source(relative, record["column_names"]), record):
                return relative
        return absolute

    def _holds_work(self) -> bool:
        return self._record.exists() and any((self / name).exists() for name in layout.OUTPUTS)

    def _recognises(self, source: Source, record: dict[str, Any]) -> bool:
        """Tell whether a source holds the galaxies that this folder's work was done on, under the same ids."""
        if not record["landmarks"]:
            return record["image_digest"] in (None, source.image_digest)
        agreeing = [
            not any(marks)
            or any(then and then == now for then, now in zip(marks, _landmark(source, name), strict=True))
            for name, marks in record["landmarks"].items()
            if name in source.table.index
        ]
        return 2 * sum(agreeing) > len(agreeing)

    def refuse_another(self, path: Path, opened: Source | None = None) -> None:
        """Refuse a source while the folder holds work on another. A demo is set aside.

        If the folder's source has moved, it is known again by the galaxies in ``opened``.
        """
        if not self._holds_work():
            return
        record, remembered = read_json(self._record), self._remembered()
        if Path(record["relative_source"]) == layout.DEMO_CATALOGUE:
            if path.resolve() != (self.path / layout.DEMO_CATALOGUE).resolve():
                self.set_aside("demo", *layout.OUTPUTS)
        elif remembered.exists() and remembered.resolve() != path.resolve():
            raise FusionError(
                f"{self.path} holds work on {remembered}, not {path}. Choose another folder with --workdir. "
                "To add galaxies to this job, add them to its own source; only they are computed."
            )
        elif Path(record["source"]).resolve() != path.resolve() and not (opened and self._recognises(opened, record)):
            raise FusionError(
                f"{self.path} holds work on {record['source']}, and {path} does not have the same galaxies under the "
                "same ids. Choose another folder with --workdir."
            )

    def column_names(
        self, source: str | Path, given: Mapping[str, str], *, may_have_moved: bool = False
    ) -> dict[str, str]:
        """Add to the ``given`` columns those named before, if the source is this folder's or may be as that is gone."""
        if not self._record.exists():
            return dict(given)
        remembered = self._remembered()
        moved = may_have_moved and not remembered.exists() and self._holds_work()
        ours = moved or remembered.resolve() == Path(source).resolve()
        return {**(read_json(self._record)["column_names"] if ours else {}), **given}

    def open(self, source: str | Path | Source, *, may_have_moved: bool = False) -> Source:
        """Open a source with the columns that it names, and any others that were named for it here."""
        if not isinstance(source, str | os.PathLike | Source):
            raise FusionError(
                f"this step needs a source on disk, for the work folder to remember; got a {type(source).__name__}. "
                "Save it as a catalogue, and give its path."
            )
        path, given = (source.path, source.column_names) if isinstance(source, Source) else (source, {})
        names = self.column_names(path, given, may_have_moved=may_have_moved)
        return open_source(source, None if names == given else names)

    def bind(self, source: str | Path | Source) -> Source:
        """Open a source and remember it as this folder's."""
        opened = self.open(source, may_have_moved=True)
        self.refuse_another(opened.path, opened)
        fill_keys(opened.cutouts, self.cache)
        record = {
            "format_version": FORMAT_VERSION,
            "source": str(opened.path),
            "relative_source": os.path.relpath(opened.path, self.path.resolve()),
            "column_names": dict(opened.column_names),
            "landmarks": _landmarks(opened),
        }
        if not self._record.exists() or read_json(self._record) != record:
            write_json(record, self._record)
        return opened

    def source(self) -> Source:
        """Open the remembered source as it is now."""
        if not self._record.exists():
            raise FusionError(f"{self.path} holds no work yet. Run `fusion extract-features SOURCE` first.")
        remembered = self._remembered()
        if not remembered.exists():
            raise FusionError(
                f"{remembered}, the source of {self.path}, is gone. "
                "If it moved, run `fusion extract-features` on its new place; nothing is computed twice."
            )
        opened = open_source(remembered, read_json(self._record)["column_names"])
        fill_keys(opened.cutouts, self.cache)
        return opened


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
        note(f"Waiting for another command to finish with {path}.")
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
