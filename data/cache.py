"""Results by key, kept across runs."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fusion.data.errors import FusionError


class Cache:
    """Bytes by key. Each write is a transaction, so a killed run keeps what it had finished."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("PRAGMA page_size = 16384")
        connection.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB NOT NULL)")

    def get(self, key: str) -> bytes | None:
        """Return what was stored under a key, if anything."""
        row = self._connection.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return None if row is None else row[0]

    def put(self, entries: Iterable[tuple[str, bytes]]) -> None:
        """Store values under their keys, all or none."""
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", entries)


@contextmanager
def open_cache(path: Path | None) -> Iterator[Cache]:
    """Open the cache in a file, or with no path one that lasts for this block only."""
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=60)) as connection:
            yield Cache(connection)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            raise FusionError(f"{path}: no room on the disk. Free some space and run the command again.") from error
        raise FusionError(f"{path}: {error}. This file is only a cache, and can be deleted if damaged.") from error
