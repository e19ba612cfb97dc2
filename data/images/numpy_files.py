"""NumPy's files: a .npy stack with its labels beside it, or a .npz of images and columns. Nothing is unpickled."""

import bisect
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fusion.data.errors import FusionError, examples
from fusion.data.images.container import Listing
from fusion.data.images.rows import Row, Stack, slab_rows
from fusion.data.images.stack_layout import IMAGE_NAMES, list_arrays
from fusion.data.limits import UNPACKING_ERRORS, check_unpacked
from fusion.data.storage.receipts import file_state
from fusion.data.tables import columns
from fusion.data.tables.reading import read_table

IMAGE_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(IMAGE_NAMES)})(?![a-z])", re.IGNORECASE)
LABEL_WORDS = ("labels", "label", "y", "targets")
BLOCK_BYTES, MOST_BOOKMARKS = 2**16, 512


@dataclass(frozen=True)
class NpyStack(Stack):
    """The array of a .npy file, or one field of it if it holds records."""

    def load(self, rows: range) -> Any:
        """Copy the rows out of a memory map, which is then let go."""
        array = np.load(self.path, mmap_mode="r")
        return np.array((array[self.name] if array.dtype.names else array)[rows.start : rows.stop])


@dataclass(frozen=True)
class _Member:
    """An array in a .npz file, whose values start at byte ``start`` of its entry."""

    path: Path
    entry: str
    start: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    def __getitem__(self, _: object) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise FusionError(f"{self.path}: {self.entry} is pickled, so it is not read. Save it with .astype(str).")
        with np.load(self.path) as file:
            return file[self.entry]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)


@dataclass(frozen=True)
class NpzStack(Stack):
    """One array of a .npz file."""

    member: _Member

    def load(self, rows: range) -> Any:
        """Read only the rows' own bytes."""
        count, *shape = self.member.shape
        row_bytes = math.prod(shape) * self.member.dtype.itemsize
        start, size = self.member.start + rows.start * row_bytes, (min(rows.stop, count) - rows.start) * row_bytes
        with self.path.open("rb") as stream:
            content = _open_entry(self.path, self.member.entry, file_state(self.path)).read(stream, start, size)
        return np.frombuffer(content, self.member.dtype).reshape(-1, *shape)


class _Entry:
    """Reads any part of a ZIP entry. To go back in a compressed one, `zipfile` would unpack it all again."""

    def __init__(self, path: Path, name: str, state: tuple[int, ...]) -> None:
        with zipfile.ZipFile(path) as archive, path.open("rb") as stream:
            self._about = archive.getinfo(name)
            # An entry's header has 30 bytes, of which the last four give the lengths of two fields that follow.
            stream.seek(self._about.header_offset + 26)
            self._first = self._about.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
        # Each holds a place in the content, the place in the file, and the state of unpacking there.
        self._bookmarks = [(0, self._first, zlib.decompressobj(-zlib.MAX_WBITS))]
        self._last = self._bookmarks[0]

    def read(self, stream: IO[bytes], start: int, size: int) -> bytes:
        if self._about.compress_type == zipfile.ZIP_STORED:
            stream.seek(self._first + start)
            return stream.read(size)
        nearest = self._bookmarks[bisect.bisect(self._bookmarks, start, key=lambda mark: mark[0]) - 1]
        at, place, unpacker = self._last if nearest[0] <= self._last[0] <= start else nearest
        unpacker, blocks = unpacker.copy(), []
        stream.seek(place)
        while at < start + size:
            packed = unpacker.unconsumed_tail or stream.read(BLOCK_BYTES)
            block = unpacker.decompress(packed, min(16 * BLOCK_BYTES, start + size - at))
            if not block and (unpacker.eof or not packed):
                raise EOFError("the array ends early")
            if at + len(block) > start:
                blocks.append(block[max(0, start - at) :])
            at += len(block)
            if at - self._bookmarks[-1][0] > max(16 * BLOCK_BYTES, self._about.file_size / MOST_BOOKMARKS):
                self._bookmarks.append((at, stream.tell(), unpacker.copy()))
        self._last = at, stream.tell(), unpacker
        return b"".join(blocks)


_open_entry = lru_cache(maxsize=3)(_Entry)


class NumpyRow(Row):
    """Opens NumPy's files."""

    @classmethod
    def as_source(cls, path: Path, named: Iterable[str]) -> Listing | None:
        """Open a file that ends in .npy or .npz."""
        lister = {".npy": _list_npy, ".npz": _list_npz}.get(path.suffix.lower())
        try:
            return lister(path, named) if lister and path.is_file() else None
        except (OSError, ValueError, *UNPACKING_ERRORS) as error:
            raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> FusionError:
    if "pickle" in str(error) or "Python objects" in str(error):
        return FusionError(f"{path}: it is pickled or is not NumPy's, so it is not read. Save plain numbers or text.")
    return FusionError(f"{path}: truncated, damaged or not NumPy's ({error}).")


def _rows_at_once(array: Any) -> int:
    return slab_rows(math.prod(array.shape[1:]) * array.dtype.itemsize)


def _list_npz(path: Path, named: Iterable[str]) -> Listing:
    check_unpacked(path, math.inf)
    members = {}
    with zipfile.ZipFile(path) as archive:
        for entry in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(entry) as stream:
                first = npy.read_magic(stream) == (1, 0)
                header = npy.read_array_header_1_0(stream) if first else npy.read_array_header_2_0(stream)
                members[entry.removesuffix(".npy")] = _Member(path, entry, stream.tell(), *header)

    def stack(name: str) -> Stack:
        if members[name].fortran_order:
            raise FusionError(f"{path}: {name!r} is in Fortran order. Save it with np.ascontiguousarray.")
        return NpzStack(path, name, _rows_at_once(members[name]), members[name])

    return list_arrays(path, members, named, stack)


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return npy.open_memmap(path, "r")
    except ValueError as error:
        raise _unreadable(path, error) from error


def _list_npy(path: Path, named: Iterable[str]) -> Listing:
    array = _mapped(path)
    arrays = {name: array[name] for name in array.dtype.names} if array.dtype.names else {"images": array}
    units = {}
    if labels := None if array.dtype.names else _labels_beside(path):
        table = None if labels.suffix.lower() == ".npy" else read_table(labels)
        if (count := len(np.atleast_1d(_mapped(labels)) if table is None else table)) != len(np.atleast_1d(array)):
            raise FusionError(f"{labels} has {count} rows, but {path.name} beside it is shaped {array.shape}.")
        if table is None:
            arrays["labels"] = _mapped(labels)
        else:
            arrays = {name: columns.texts(table, name).to_numpy(object) for name in table} | arrays
            units = {key: table.attrs[key] for key in ("units", "separator") if key in table.attrs}
    listing = list_arrays(path, arrays, named, lambda name: NpyStack(path, name, _rows_at_once(arrays[name])))
    listing.table.attrs |= units
    return listing


def _labels_beside(path: Path) -> Path | None:
    """Find the file whose name says that it belongs to a stack, as y_train.npy does to x_train.npy."""
    stems = {f"{path.stem}_{word}" for word in LABEL_WORDS} | {IMAGE_WORD.sub(word, path.stem) for word in LABEL_WORDS}
    others = [each for each in path.parent.iterdir() if each.suffix.lower() in (".npy", ".csv") and each != path]
    # A plain name could belong to any stack, so it counts only if there is one.
    if not any(each.suffix == ".npy" and each.stem.lower() not in LABEL_WORDS for each in others):
        stems |= set(LABEL_WORDS)
    found = sorted(each for each in others if each.stem.lower() in map(str.lower, (*stems, path.stem)))
    if len(found) > 1:
        raise FusionError(f"{path}: {examples(each.name for each in found)} could each hold its labels. Keep one.")
    return found[0] if found else None
