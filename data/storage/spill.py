"""Each galaxy's bytes kept on disk, so that memory does not grow with the images."""

import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO

from fusion.data.storage.cache import may_write

# A small sample stays in memory, and needs no file.
BYTES_IN_MEMORY = 2**27
HEAD_BYTES = 17


class Spilled:
    """Stands for some bytes on a `SpillFile`, which ``bytes()`` fetches. Their first few are at hand as ``head``."""

    __slots__ = ("_length", "_offset", "_spill", "head")

    def __init__(self, spill: SpillFile, offset: int, content: bytes) -> None:
        self._spill, self._offset, self._length, self.head = spill, offset, len(content), content[:HEAD_BYTES]

    def __len__(self) -> int:
        return self._length

    def __bytes__(self) -> bytes:
        return self._spill.read(self._offset, self._length)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, bytes | Spilled) and len(self) == len(other) and bytes(self) == bytes(other)

    def __hash__(self) -> int:
        return hash(bytes(self))

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)


class SpillFile:
    """A temporary file in ``folder``, or the system's. It has no name, and goes with the last `Spilled` on it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder if folder and may_write(folder) else None
        self._room, self._end = BYTES_IN_MEMORY, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, content: bytes) -> bytes | Spilled:
        """Return the bytes themselves while there is room in memory, and after that what stands for them."""
        with self._lock:
            if len(content) <= self._room:
                self._room -= len(content)
                return content
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset, self._end = self._end, self._end + len(content)
            self._file.seek(offset)
            self._file.write(content)
        return Spilled(self, offset, content)

    def read(self, offset: int, length: int) -> bytes:
        """Return what was kept at an offset."""
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)
