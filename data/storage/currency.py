"""The one rule for whether a stored result is current: its key is the one that it would be given today.

A key is a hash of everything that shaped the result. For a step of a job, that includes the release. Results for single
galaxies cost too much to compute again for every release, so they carry the revision of their own method instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fusion.data.errors import FusionError
from fusion.data.storage import layout
from fusion.data.storage.atomic import pending
from fusion.data.storage.receipts import hashes, read_receipt
from fusion.data.storage.stores import digest, read_json, write_json

# Raise one when the same input would give another result. tests/test_revisions.py fails until that is done.
REVISIONS = {"pictures": 1, "fits": 3, "embedding": 1, "morphometry": 3, "matching": 3, "outline": 1, "light": 1}


def result_key(method: str, *inputs: object) -> str:
    """Return the key under which the result of one of `REVISIONS` is cached."""
    return digest(method, REVISIONS[method], *inputs)


def signature(folder: Path, names: Sequence[str]) -> list[Any]:
    """Return hashes of some of a work folder's outputs as they are now, without what a user added to a folder."""
    paths = [pending(folder / name) for name in names]
    return [hashes(path, read_receipt(path) or ["."]) for path in paths]


@dataclass(frozen=True)
class Step:
    """A step called ``name``, which turns ``inputs`` into the named ``outputs`` of a work ``folder``."""

    folder: Path
    name: str
    inputs: object
    outputs: Sequence[str]

    def _key(self) -> str:
        return digest(version("galaxy-fusion"), REVISIONS, self.inputs, signature(self.folder, self.outputs))

    def _finished(self) -> dict[str, str]:
        try:
            return dict(read_json(pending(self.folder / layout.RUN_RECORD))["steps"])
        # Without the record, every step is done again.
        except FusionError, TypeError, ValueError:
            return {}

    def is_current(self) -> bool:
        """Tell whether this release made the outputs, from these inputs, and they are as it left them."""
        return (recorded := self._finished().get(self.name)) is not None and recorded == self._key()

    def finish(self) -> None:
        """Record that the outputs have just been made."""
        write_json({"steps": self._finished() | {self.name: self._key()}}, self.folder / layout.RUN_RECORD)
