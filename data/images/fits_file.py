"""Open a FITS file, packed or not, and read windows of its image extensions without loading them."""

import copy
import math
import mmap
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray
from fusion.data.errors import FusionError, GalaxyError, is_full_disk
from fusion.data.limits import MAX_CHUNK_BYTES, UNPACKERS, check_content

STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
# Compressed tiles are unpacked in blocks of about this many pixels, which neighbouring windows share.
BLOCK_PIXELS, BLOCK_COLUMNS, KEPT_BLOCKS = 2**19, 512, 96
# Python's warning filters and astropy's place in a file are shared between threads.
_ASTROPY = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Hold astropy for this thread, and silence its remarks on untidy headers."""
    from astropy.utils.exceptions import AstropyWarning

    with _ASTROPY, warnings.catch_warnings(action="ignore", category=AstropyWarning):
        yield


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into a `GalaxyError` that names it."""
    try:
        yield
    except FusionError, MemoryError:
        raise
    # Each of astropy's decompressors has errors of its own, some of them private.
    except Exception as error:
        if is_full_disk(error):
            raise FusionError(f"{path}: no room to unpack it in {tempfile.gettempdir()}. Set TMPDIR.") from error
        raise GalaxyError(f"{path}: truncated, damaged or not FITS ({error})") from error


def card(header: Any, key: str, default: Any = None) -> Any:
    """Return the value of a header's card, or ``default`` if it is absent or empty."""
    if key not in header:
        return default
    # Astropy cannot parse text that was written without quotes until it has mended the card.
    header.cards[key].verify("silentfix+ignore")
    return default if (value := header[key]) in (None, "") else value


def text(header: Any, key: str) -> str:
    """Return a card as text, or ""."""
    return str(card(header, key, "")).strip()


class Extension:
    """One HDU that holds pixels. Axes beyond the first two are counted through as ``planes``."""

    def __init__(self, path: Path, number: int, unit: Any, content: mmap.mmap) -> None:
        self.path, self.number, self.header, self.name = path, number, unit.header, unit.name
        self.shape: tuple[int, ...] = unit.shape[-2:]
        self.planes = math.prod(unit.shape[:-2])
        self._unit, self._content = unit, content
        self._cube: Extension | None = None
        self._planes = slice(None)
        self._tile = tuple(map(int, getattr(unit, "tile_shape", ())))
        self._type = np.dtype(STORED_TYPES[self.header["BITPIX"]])
        self._scale, self._zero = float(card(self.header, "BSCALE", 1)), float(card(self.header, "BZERO", 0))
        # The standard keeps BLANK for integers. Floats carry it too, but a zero there is left over from a conversion.
        self._blank = card(self.header, "BLANK") or (None if self._type.kind == "f" else card(self.header, "BLANK"))
        self._softening = float(card(self.header, "BSOFTEN", 0))
        self._offset = float(card(self.header, "BOFFSET", 0)) if self._softening else 0

    def plane(self, number: int) -> Extension:
        """Return one plane as an extension of its own."""
        single = copy.copy(self)
        single.planes, single._cube, single._planes = 1, self, slice(number, number + 1)
        return single

    def stored(self, rows: slice, columns: slice) -> NDArray[Any]:
        """Return a window's numbers as the file has them, shaped (planes, height, width). The slices lie inside."""
        if self._cube:
            return self._cube.stored(rows, columns)[self._planes]
        if not self._tile:
            return self._mapped[:, rows, columns]
        if math.prod(self._tile) * self._type.itemsize > MAX_CHUNK_BYTES:
            raise GalaxyError(f"{self.path}: it is compressed in tiles of over 1 GiB. Unpack it with funpack")
        width = min(self.shape[1], math.ceil(BLOCK_COLUMNS / self._tile[-1]) * self._tile[-1])
        height = math.ceil(BLOCK_PIXELS / width / self.planes / self._tile[-2]) * self._tile[-2]
        whole = (rows.stop - rows.start, columns.stop - columns.start) == self.shape
        if whole or self.planes * min(height, self.shape[0]) * width > 4 * BLOCK_PIXELS:
            return self.unpack(rows.start, rows.stop, columns.start, columns.stop)
        return np.block(
            [
                [
                    _block(self, top, top + height, left, left + width)[
                        :,
                        max(rows.start - top, 0) : rows.stop - top,
                        max(columns.start - left, 0) : columns.stop - left,
                    ]
                    for left in range(columns.start // width * width, columns.stop, width)
                ]
                for top in range(rows.start // height * height, rows.stop, height)
            ]
        )

    def values(self, rows: slice, columns: slice) -> FloatArray:
        """Return a window's linear values, with NaN for BLANK, shaped (planes, height, width)."""
        stored = self.stored(rows, columns)
        values = stored.astype(np.float64)
        if self._scale != 1:
            values *= self._scale
        if self._zero:
            values += self._zero
        if self._blank is not None:
            values[stored == self._blank] = np.nan
        if self._softening:
            # Pan-STARRS stacks hold asinh magnitudes.
            with np.errstate(over="ignore"):
                values = self._offset + 2 * self._softening * np.sinh(0.4 * math.log(10) * values)
        return values

    def bits(self, rows: slice, columns: slice) -> NDArray[np.int64]:
        """Return a window of a mask as whole numbers. One that is undefined has every bit set."""
        if self._type.kind != "f" and self._scale == 1 and abs(self._zero) < 2**63:
            return self.stored(rows, columns).astype(np.int64) + int(self._zero)
        return np.nan_to_num(np.ceil(self.values(rows, columns)).clip(-(2**62), 2**62), nan=-1).astype(np.int64)

    def unpack(self, top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        """Decompress the tiles under a window, and return the window."""
        with reading(self.path), quietly():
            window = self._unit.section[..., top : min(bottom, self.shape[0]), left : min(right, self.shape[1])]
        return window.reshape(self.planes, *window.shape[-2:])

    def release(self) -> None:
        """Unmap the pages of the file, which stay in the system's cache."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._content.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def _mapped(self) -> NDArray[Any]:
        with reading(self.path):
            return np.ndarray((self.planes, *self.shape), self._type, self._content, self._unit.fileinfo()["datLoc"])


_block = lru_cache(KEPT_BLOCKS)(Extension.unpack)


def open_units(path: Path) -> tuple[Any, list[Extension]]:
    """Return astropy's list of a file's HDUs, and those that are images. Neither holds a file descriptor."""
    from astropy.io import fits

    with reading(path):
        content = _content(path)
        # Astropy would unpack, with no limit, what is packed a second time or in another way.
        if content[:6] != b"SIMPLE":
            raise ValueError("it does not begin with SIMPLE")
        with quietly():
            units = fits.open(content, memmap=False, lazy_load_hdus=False, do_not_scale_image_data=True)
            last = units[-1].fileinfo()
            # Astropy passes over an extension whose header is cut short, which might be the mask.
            if content[(end := last["datLoc"] + last["datSpan"]) : end + 8] == b"XTENSION":
                raise EOFError(f"extension {len(units)} is incomplete")
            images = [(number, unit) for number, unit in enumerate(units) if unit.is_image and len(unit.shape) > 1]
            return units, [Extension(path, number, unit, content) for number, unit in images]


def _content(path: Path) -> mmap.mmap:
    """Map a file, or if it is packed, a nameless temporary file that it is unpacked into."""
    with path.open("rb") as stream:
        if (unpacker := UNPACKERS.get(stream.read(3))) is None:
            return _map(stream)
    with unpacker(path) as packed, tempfile.TemporaryFile() as unpacked:
        while piece := packed.read(2**20):
            check_content(path, unpacked.tell() + len(piece))
            unpacked.write(piece)
        unpacked.flush()
        return _map(unpacked)


def _map(stream: IO[bytes]) -> mmap.mmap:
    if sys.platform == "win32":
        return _Content(stream.fileno(), 0, access=mmap.ACCESS_READ)
    return _Content(stream.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)


class _Content(mmap.mmap):
    """A map that, like a file, lets astropy seek past its end."""

    def seek(self, pos: int, whence: Any = 0, /) -> Any:
        return super().seek(pos if whence else min(pos, len(self)), whence)
