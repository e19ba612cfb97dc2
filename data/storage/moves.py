"""Several renames as one step: if a process dies among them, the next one finishes them from a journal."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fusion.data.errors import FusionError

UNFINISHED = ".unfinished"
JOURNAL = ".moves.json"

Move = tuple[Path, Path]


def remove(path: Path) -> None:
    """Delete a file, link or folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_names(folder: Path) -> None:
    """Make a folder's renames outlast a power cut, where the file system can."""
    with suppress(OSError):
        _sync(folder)


def sync(path: Path) -> None:
    """Put a file, or all that a folder holds, on the disk. Network disks report being full only now."""
    if path.is_dir():
        for inner in path.iterdir():
            sync(inner)
        sync_names(path)
    else:
        _sync(path)


def _make(moves: Sequence[Move], root: Path | None) -> None:
    """Make those of the moves that are still to be made, overwriting nothing, and close the journal."""
    for origin, target in moves:
        if os.path.lexists(origin) and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.replace(target)
    for folder in {path.parent for move in moves for path in move}:
        sync_names(folder)
    if root is not None:
        (root / JOURNAL).unlink(missing_ok=True)
        sync_names(root)


def move_all(moves: Sequence[Move], root: Path | None) -> None:
    """Rename in order, to names that are free by then. ``root`` is a locked folder that holds them and the journal."""
    if root is not None:
        draft = root / f"{JOURNAL}{UNFINISHED}"
        draft.write_text(json.dumps([[str(path.relative_to(root)) for path in move] for move in moves]), "utf-8")
        sync(draft)
        draft.replace(root / JOURNAL)
        sync_names(root)
    try:
        _make(moves, root)
    except KeyboardInterrupt:
        _make(moves, root)
        raise


def finish_moves(root: Path) -> None:
    """Finish the renames of a `move_all` that was cut short in a folder, which the caller has locked."""
    journal = root / JOURNAL
    if not journal.exists():
        return
    try:
        moves = [(root / origin, root / target) for origin, target in json.loads(journal.read_text("utf-8"))]
        if not all(
            root in path.parents and ".." not in path.relative_to(root).parts for move in moves for path in move
        ):
            raise ValueError("it names a file outside the work folder")
    except (ValueError, TypeError) as error:
        raise FusionError(f"{journal}: damaged ({error}). Delete it, and run the last command again.") from error
    _make(moves, root)
