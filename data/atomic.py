"""Files that appear whole or not at all, and sets of them that change together."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from fusion.data.errors import FusionError, is_full_disk
from fusion.data.moves import JOURNAL, UNFINISHED, finish_moves, move_all, remove, sync, sync_names
from fusion.data.progress import note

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


@dataclass
class _Changes:
    """Files to move ``away``, by their new names, and files ``written`` under other names, to put in place."""

    away: dict[Path, Path] = field(default_factory=dict)
    written: dict[Path, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def apply(self, root: Path | None) -> None:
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
            note(message)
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
def _applying(root: Path | None) -> Iterator[_Changes]:
    changes = _Changes()
    try:
        yield changes
        changes.apply(root)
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
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and move it to ``path`` once that has succeeded.

    In the open work folder the block is a `together` block.
    """
    target, root = path.absolute(), _root.get()
    inside = target.relative_to(root).parts if root and root in target.parents else ()
    hidden = any(part.startswith(".") for part in inside)
    # Under the work folder's lock there is one writer, which takes over what a killed one left.
    writer = "" if inside else f".{uuid4().hex[:8]}"
    partial = target.with_name(f".{path.name}{writer}{UNFINISHED}")
    with (
        nullcontext() if hidden else _needing_room(path),
        _gathering() if inside and not hidden else _applying(None) as changes,
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        changes.written.pop(target, None)
        remove(partial)
        try:
            yield partial
            if path.is_dir() and not partial.is_dir():
                raise FusionError(f"{path}: this is a folder, so a file cannot be written in its place.")
            sync(partial)
            changes.written[target] = partial
        finally:
            if target not in changes.written:
                _tidy(partial)
