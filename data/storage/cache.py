"""Results by key, kept across runs."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fusion.data.errors import FusionError

_TABLE = "CREATE TABLE results (key TEXT PRIMARY KEY, value BLOB NOT NULL)"


class Cache:
    """Bytes by key. Each write is a transaction, so a killed run keeps what it had finished."""

    def __init__(self, connection: sqlite3.Connection, path: Path | None, *, read_only: bool = False) -> None:
        self._connection, self._read_only = connection, read_only
        if connection.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND sql != ?", [_TABLE]).fetchone():
            raise FusionError(f"{path}: galaxy-fusion did not make this database. Choose another --workdir.")
        connection.execute("PRAGMA page_size = 16384")
        connection.execute(_TABLE.replace("TABLE", "TABLE IF NOT EXISTS"))

    def get(self, key: str) -> bytes | None:
        """Return what was stored under a key, if anything."""
        row = self._connection.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return None if row is None else row[0]

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        """Store values under their keys, all or none. A read-only cache stores nothing."""
        if self._read_only:
            return
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", entries)


def may_write(path: Path) -> bool:
    """Tell whether this process may change a file or folder."""
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _connect(path: Path | None) -> tuple[sqlite3.Connection, bool]:
    """Return a connection, and whether it is read-only."""
    # SQLite keeps its journal beside the file, so it must be able to write to both.
    if path is None or all(may_write(each) for each in (path.parent, path) if os.path.exists(each)):  # noqa: PTH110
        return sqlite3.connect(path or ":memory:", timeout=60), False
    with suppress(sqlite3.Error), ExitStack() as stack:
        address = f"{path.absolute().as_uri()}?mode=ro"
        connection = stack.enter_context(closing(sqlite3.connect(address, timeout=60, uri=True)))
        connection.execute("SELECT key FROM results LIMIT 1").fetchall()
        stack.pop_all()
        return connection, True
    return _connect(None)


@contextmanager
def open_cache(path: Path | None) -> Iterator[Cache]:
    """Open the cache in a file, or with no path one that lasts for this block only.

    A cache that cannot be written is only read, and if it cannot be read either, it is done without.
    """
    try:
        connection, read_only = _connect(path)
        with closing(connection):
            yield Cache(connection, path, read_only=read_only)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise FusionError(f"{path}: no room on the disk. Free some space and run the command again.") from error
        raise FusionError(f"{path}: {error}. This file is only a cache, and can be deleted if damaged.") from error
