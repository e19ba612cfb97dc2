"""Files that appear whole or not at all, alone or together, and never in the place of one that is the user's."""

import itertools
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from fusion.data.errors import FusionError, is_full_disk
from fusion.data.storage.layout import EARLIER
from fusion.data.storage.moves import JOURNAL, UNFINISHED, finish_moves, move_all, remove, sync, sync_names
from fusion.data.storage.receipts import State, file_digest, files_in, hashes, read_receipt, receipt_path, state

# A writer that holds no lock signs its file. It may still be at work, unless the file has lain this long.
_SIGNED = re.compile(rf"\.[0-9a-f]{{8}}{re.escape(UNFINISHED)}$")
SECONDS_UNTIL_ABANDONED = 24 * 3600


def _tidy(path: Path) -> None:
    # Failing to tidy up must not hide the error that called for it. `sweep` tries again.
    with suppress(OSError):
        remove(path)


def sweep(folder: Path) -> None:
    """Delete what killed writers left in a folder, which the caller has locked."""
    for left in list(folder.glob(f".*{UNFINISHED}")):
        with suppress(OSError):
            if not _SIGNED.search(left.name) or time.time() - left.lstat().st_mtime > SECONDS_UNTIL_ABANDONED:
                remove(left)


def place_for_earlier(root: Path, what: str) -> Path:
    """Return a new folder of a work folder, such as ``earlier/model-1``, for what would otherwise be lost."""
    places = (root / EARLIER / f"{what}-{number}" for number in itertools.count(1))
    return next(place for place in places if not place.exists())


def require_replaceable(path: Path, *, even_if_changed: bool = False) -> State:
    """Refuse to write in the place of what this package did not write, or of what has been changed since."""
    found = state(path)
    if found is State.FOREIGN or (found is State.CHANGED and not even_if_changed):
        cause = "there is no record that galaxy-fusion wrote it" if found is State.FOREIGN else "it has been edited"
        remedy = "another --workdir" if even_if_changed else "another name"
        raise FusionError(f"{path}: this will not be replaced, as {cause}. Move it, or choose {remedy}.")
    return found


def write_receipt(path: Path, receipt: Mapping[str, list[str]]) -> None:
    """Store the receipt of a file or folder."""
    with atomic_path(receipt_path(path), scratch=True) as partial:
        partial.write_text(json.dumps(receipt), "utf-8")


@dataclass
class _Changes:
    """Files to move ``away``, by their new names, and files ``written`` under other names, to put in place."""

    away: dict[Path, Path] = field(default_factory=dict)
    written: dict[Path, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def protect(self, path: Path, partial: Path, root: Path | None) -> None:
        """Give a new file its receipt, and keep whatever a user did to the one that it replaces."""
        found = State.ABSENT if path in self.away else require_replaceable(path, even_if_changed=root is not None)
        added = set() if found is State.ABSENT else set(files_in(path)) - set(read_receipt(path) or ())
        new = set(files_in(partial))
        if root and (found is State.CHANGED or added & new):
            self.away[path] = place_for_earlier(root, "changed") / path.relative_to(root)
            self.notes.append(f"{path} was edited or damaged after it was written. It is kept as {self.away[path]}.")
        for name in added - new:
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path / name, partial / name, follow_symlinks=False)
        if partial.is_file():
            # The receipt changes first, so it must hold for the old file too.
            versions = [partial, path] if found is State.INTACT else [partial]
            write_receipt(path, {".": list(map(file_digest, versions))})

    def apply(self, root: Path | None, protected: bool) -> None:
        for path, partial in self.written.items() if protected else ():
            self.protect(path, partial, root)
        replaced = [path for path in self.written if os.path.lexists(path) and path not in self.away]
        if len(self.written) == 1 and not self.away:
            ((path, partial),) = self.written.items()
            # A rename can replace a file, but not a folder.
            if not (replaced and partial.is_dir()):
                partial.replace(path)
                sync_names(path.parent)
                return
        old = {path: self.written[path].with_suffix(f".old{UNFINISHED}") for path in replaced}
        for path in old.values():
            remove(path)
        # All that is old leaves, conclusions first, before any of the new arrives: the two never stand side by side.
        moves = [*reversed((old | self.away).items()), *((partial, path) for path, partial in self.written.items())]
        if moves:
            move_all(moves, root)
        for message in self.notes:
            logging.getLogger(__name__).info(message)
        for path in old.values():
            _tidy(path)


_root: ContextVar[Path | None] = ContextVar("root", default=None)
_changes: ContextVar[_Changes | None] = ContextVar("changes", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def _needing_room(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, FusionError) or not is_full_disk(error):
            raise
        raise FusionError(f"{path}: no room on the disk. Free some space and run the command again.") from error


@contextmanager
def journalled(folder: Path) -> Iterator[None]:
    """Finish any changes that were cut short in a folder, which the caller has locked, and guard this block's."""
    with _needing_room(folder), _setting(_root, folder.absolute()), _setting(_changes, None):
        finish_moves(folder.absolute())
        yield


@contextmanager
def _applying(root: Path | None, protected: bool = True) -> Iterator[_Changes]:
    changes = _Changes()
    try:
        yield changes
        changes.apply(root, protected)
    finally:
        # Once they are in the journal, the next command puts the files in place.
        if root is None or not (root / JOURNAL).exists():
            for partial in changes.written.values():
                _tidy(partial)


@contextmanager
def _gathering() -> Iterator[_Changes]:
    if (changes := _changes.get()) is not None:
        yield changes
        return
    with _applying(_root.get()) as changes, _setting(_changes, changes):
        yield changes


def together() -> AbstractContextManager[object]:
    """Hold back what a block writes or sets aside in the open work folder, and make it all happen at the end.

    If the block fails, none of it happens. Until then a new file is read at `pending`. Files in hidden folders,
    such as checkpoints, are not held back.
    """
    return _gathering()


def pending(path: Path) -> Path:
    """Return where the newest content of a path is, which inside `together` may not be in its place yet."""
    changes = _changes.get()
    return path if changes is None else changes.written.get(path.absolute(), path)


def move_away(moves: Mapping[Path, Path], message: str) -> None:
    """Move files, all or none, to free names in the open work folder, and say so when it is done."""
    with _gathering() as changes:
        changes.away |= {origin.absolute(): target.absolute() for origin, target in moves.items()}
        changes.notes.append(message)


@contextmanager
def atomic_path(path: Path, *, scratch: bool = False) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and move it to ``path`` once that has succeeded.

    In the open work folder the block is a `together` block, and an output that was edited moves to ``earlier``.
    Anything else that is not as this package left it is refused. A ``scratch`` file is simply replaced.
    """
    target, root = path.absolute(), _root.get()
    inside = target.relative_to(root).parts if root and root in target.parents else ()
    hidden = scratch or any(part.startswith(".") for part in inside) or UNFINISHED in (p.suffix for p in target.parents)
    # Under the work folder's lock there is one writer, which takes over what a killed one left.
    writer = "" if inside else f".{uuid4().hex[:8]}"
    partial = target.with_name(f".{path.name}{writer}{UNFINISHED}")
    with (
        nullcontext() if hidden else _needing_room(path),
        _gathering() if inside and not hidden else _applying(None, not hidden) as changes,
    ):
        if not (hidden or target in changes.away):
            require_replaceable(path, even_if_changed=bool(inside))
        path.parent.mkdir(parents=True, exist_ok=True)
        changes.written.pop(target, None)
        remove(partial)
        try:
            yield partial
            if path.is_dir() and not partial.is_dir():
                raise FusionError(f"{path}: this is a folder, so a file cannot be written in its place.")
            if partial.is_dir() and not hidden:
                write_receipt(partial, hashes(partial, files_in(partial)))
            sync(partial)
            changes.written[target] = partial
        finally:
            if target not in changes.written:
                _tidy(partial)
