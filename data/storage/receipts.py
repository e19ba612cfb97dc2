"""Receipts, by which a file is known to be one that this package wrote, and to be unchanged since.

A file's receipt is hidden beside it. A folder's is hidden inside it, and so goes wherever the folder is copied.
"""

import enum
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

RECEIPT = ".receipt"


class State(enum.Enum):
    """What stands at a path. An empty file or folder counts as absent, as it holds nothing to lose."""

    ABSENT = enum.auto()
    INTACT = enum.auto()
    CHANGED = enum.auto()
    FOREIGN = enum.auto()


def file_digest(path: Path) -> str:
    """Return a hash of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def file_state(path: Path) -> tuple[int, ...]:
    """Return numbers that change with a file. Unlike the date of modification, the first cannot be set back."""
    status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def receipt_path(path: Path) -> Path:
    """Return where the receipt of a file or folder is kept."""
    return path / RECEIPT if path.is_dir() else path.with_name(f".{path.name}{RECEIPT}")


def read_receipt(path: Path) -> dict[str, list[str]] | None:
    """Return the hashes that each file may have, by its name within ``path``, or None if there is no receipt."""
    try:
        return dict(json.loads(receipt_path(path).read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def files_in(path: Path) -> list[str]:
    """Return the names of the files in a folder, at any depth and without its receipt. A file itself is "."."""
    if not path.is_dir():
        return ["."]
    names = ((parent / name).relative_to(path).as_posix() for parent, _, files in path.walk() for name in files)
    return sorted(set(names) - {RECEIPT})


def hashes(path: Path, names: Iterable[str]) -> dict[str, list[str]]:
    """Return what a receipt would hold for some of `files_in`. A file that is missing has no hash."""
    return {name: [file_digest(path / name)] if (path / name).is_file() else [] for name in names}


def altered(path: Path, only: str | None = None) -> list[str]:
    """Return the files on a receipt, or the one named, that are missing or differ from it."""
    receipt = {name: known for name, known in (read_receipt(path) or {}).items() if only in (None, name)}
    return [name for name, now in hashes(path, receipt).items() if not set(now) & set(receipt[name])]


def state(path: Path) -> State:
    """Tell whose a file or folder is. Files that were added to a folder do not change its state."""
    if not os.path.lexists(path) or (path.exists() and not (files_in(path) if path.is_dir() else path.stat().st_size)):
        return State.ABSENT
    if read_receipt(path) is None:
        return State.FOREIGN
    return State.CHANGED if altered(path) else State.INTACT
