"""``labels.sqlite``: the labels that a user has given, and how each galaxy came to be looked at.

The file is a log. A row is added for every label and none is deleted, so a correction or an undo loses nothing.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from fusion.data.errors import FusionError, GalaxyError, NewerFormatError, examples, require_choice
from fusion.data.sources.source import Source
from fusion.data.storage import layout
from fusion.data.storage.migration import FORMAT_VERSION
from fusion.data.tables.labels import read_labels

# How a galaxy was chosen. Only those drawn at random can be scored on.
RANDOM, MODEL, HAND = CHOSEN = ("random", "model", "hand")
LONGEST_CLASS = 60
# "GFLB", by which SQLite's header says whose file this is.
_APPLICATION = 0x47464C42
# A row whose label is NULL says only that the random draw has reached its galaxy.
_SCHEMA = (
    "CREATE TABLE labels (action INTEGER NOT NULL, id TEXT NOT NULL, label TEXT, chosen TEXT NOT NULL, "
    "labelled_at TEXT, image TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0)",
    "CREATE INDEX actions ON labels (action)",
    "CREATE TABLE classes (name TEXT NOT NULL UNIQUE)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_COLUMNS = ["id", "label", "chosen", "labelled_at", "image"]


@dataclass(frozen=True)
class LabelStore:
    """The labels given in a work ``folder`` to the galaxies of its ``source``.

    Every call is one transaction, and is on the disk when it returns. Any number of threads and processes may use the
    store at once, and none needs the work folder's lock. Reading never makes the file.
    """

    folder: Path
    source: Source

    @property
    def path(self) -> Path:
        """The file."""
        return self.folder / layout.LABELS

    def current(self) -> pd.DataFrame:
        """Return by id, in the order first labelled, each galaxy's ``label``, ``chosen`` and ``labelled_at``.

        ``chosen`` is one of `CHOSEN`. A correction does not change it, except that a galaxy that was ever drawn at
        random counts as such. Galaxies that have left the source are left out, and their labels stay in the file.
        """
        rows = self._read(f"SELECT {', '.join(_COLUMNS)} FROM labels WHERE NOT undone ORDER BY rowid")
        log = pd.DataFrame(rows, columns=_COLUMNS, dtype=str)
        log["id"] = pd.Series(self._ids_today(list(log["id"]), list(log["image"])), dtype=str)
        log = log[log["id"] != ""]
        latest = log.groupby("id", sort=False).agg({"label": "last", "chosen": "first", "labelled_at": "last"})
        latest.loc[latest.index.isin(log["id"][log["chosen"] == RANDOM]), "chosen"] = RANDOM
        return latest[latest["label"].fillna("") != ""]

    def classes(self) -> tuple[str, ...]:
        """Return the source's classes, and then those that were added here, in the order that they were added."""
        added = [name for (name,) in self._read("SELECT name FROM classes ORDER BY rowid")]
        return tuple(dict.fromkeys([*self.source.classes, *added]))

    def add_class(self, name: str) -> str:
        """Add a class unless it exists, and return its name. Another spelling of a class is that class."""
        if name in (known := self.classes()):
            return name
        if len(name) > LONGEST_CLASS or not name.isprintable():
            raise FusionError(f"A class's name is one line of at most {LONGEST_CLASS} characters.")
        # Known names stand twice, as the commonest spelling wins.
        spelled = str(read_labels(pd.DataFrame({"label": [*known, *known, name]}), "label").iloc[-1])
        if not spelled:
            raise FusionError(f"{name!r} means that there is no label, so it cannot name a class. Choose another name.")
        with self._writing() as connection:
            connection.execute("INSERT OR IGNORE INTO classes VALUES (?)", [spelled])
        return spelled

    def remove_class(self, name: str) -> None:
        """Remove a class that was added here and that no galaxy has."""
        if name in self.source.classes or (self.current()["label"] == name).any():
            raise FusionError(f"Galaxies are labelled {name!r}. Give them another label first.")
        with self._writing() as connection:
            connection.execute("DELETE FROM classes WHERE name = ?", [name])

    def add(self, labels: Mapping[str, str], chosen: str | Mapping[str, str] = HAND, drawn: Iterable[str] = ()) -> int:
        """Record labels by id, all or none, and return the number by which to `undo` them. "" takes a label away.

        ``chosen`` is one of `CHOSEN`, for all of the galaxies or by id. Galaxies that are ``drawn`` count as random
        from now on, whatever label they have.
        """
        ways = {name: chosen if isinstance(chosen, str) else chosen[name] for name in labels}
        for way in set(ways.values()):
            require_choice("chosen", way, CHOSEN)
        if unknown := [name for name in labels if name not in self.source.table.index]:
            raise FusionError(f"{self.source.path} has no galaxy with the id {examples(unknown)}.")
        spelled = {label: label and self.add_class(label) for label in dict.fromkeys(labels.values())}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        rows: list[tuple[str | None, ...]] = [(name, None, RANDOM, None, self._image(name)) for name in drawn]
        rows += [(name, spelled[label], ways[name], now, self._image(name)) for name, label in labels.items()]
        with self._writing() as connection:
            (action,) = connection.execute("SELECT coalesce(max(action), 0) + 1 FROM labels").fetchone()
            connection.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?, ?, 0)", [(action, *row) for row in rows])
        return int(action)

    def undo(self, action: int | None = None) -> list[str]:
        """Take back one `add`, by default the last that still stands, and return the ids that it labelled."""
        last = "SELECT max(action) FROM labels WHERE NOT undone"
        with self._writing() as connection:
            rows = connection.execute(
                f"UPDATE labels SET undone = 1 WHERE action = coalesce(?, ({last})) AND NOT undone "
                "RETURNING id, image, label",
                [action],
            ).fetchall()
            # A label that stands again may be of a class that has since been removed.
            connection.execute(
                "INSERT OR IGNORE INTO classes SELECT label FROM labels WHERE label != '' AND rowid IN "
                "(SELECT max(rowid) FROM labels WHERE NOT undone AND label IS NOT NULL GROUP BY id)"
            )
        rows = [row for row in rows if row[2] is not None]
        return list(filter(None, self._ids_today([row[0] for row in rows], [row[1] for row in rows])))

    def revision(self) -> int:
        """Return a number that grows whenever a label is given or taken back."""
        return int(sum(row[0] for row in self._read("SELECT count(*) + total(undone) FROM labels")))

    def _image(self, name: str) -> str:
        """Return the hash of a galaxy's image, or "" if there is none."""
        with suppress(KeyError, IndexError, GalaxyError):
            return str(self.source.cutouts[self.source.table.index.get_loc(name)].image_key)
        return ""

    def _ids_today(self, ids: list[str], images: Iterable[str]) -> list[str]:
        """Return the ids that galaxies have now, or "" for any that has gone.

        Ids that are row numbers or file names can change as a source grows, so a label follows its image.
        """
        pairs = list(zip(ids, images, strict=True))
        changed = {(name, image) for name, image in set(pairs) if image and image != self._image(name)}
        by_image = {image: name for name, image in self.source.image_keys().items()} if changed else {}
        present = self.source.table.index
        # A new image under an old id is the same galaxy rendered again, unless ids have been dealt out anew.
        renumbered = any(image in by_image and name in present for name, image in changed)
        moved = {(name, image): by_image.get(image, "" if renumbered else name) for name, image in changed}
        today = [moved.get(pair, pair[0]) for pair in pairs]
        return [name if name in present else "" for name in today]

    def _read(self, query: str) -> list[Any]:
        if not self.path.exists():
            return []
        with self._connected() as connection:
            connection.execute("BEGIN")
            return connection.execute(query).fetchall() if self._is_made(connection) else []

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection:
            # With less, a power cut just after a commit can bring back the journal that reverses it.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("BEGIN IMMEDIATE")
            for statement in () if self._is_made(connection) else _SCHEMA:
                connection.execute(statement)
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, autocommit=True)) as connection:
                yield connection
        except sqlite3.Error as error:
            raise FusionError(
                f"{self.path}: {error}. This file holds your labels, so do not delete it. Check that the disk has "
                "room and that you may write there, or put a backup in its place."
            ) from error

    def _is_made(self, connection: sqlite3.Connection) -> bool:
        """Tell whether the file has its tables, and refuse one that is another program's or a later release's."""
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise FusionError(f"{self.path}: galaxy-fusion did not make this database. Move it to another folder.")
        if connection.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise NewerFormatError(f"{self.path}: a newer release wrote these labels. Upgrade galaxy-fusion.")
        return True
