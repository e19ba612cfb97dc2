"""Limits on cutouts, tables and packed files, checked before their content is held in memory."""

import bz2
import gzip
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fusion.data.errors import FusionError, GalaxyError

MIN_SIDE, MAX_SIDE, MAX_PLANES, MAX_VALUES = 8, 8192, 16, 2**28
# What is cut out of a field needs some sky about its galaxy. The field itself is never held, and may have any size.
MIN_CUT_SIDE = 16
MAX_ROWS, MAX_COLUMNS, MAX_TABLE_BYTES = 10**8, 10_000, 2**33
LONGEST_LINE, MAX_CHUNK_BYTES = 2**20, 2**30
# Survey data shrink tenfold or so. A small file may be all zeros, as a mask is, and is let through.
MAX_RATIO, SMALL_BYTES = 200, 2**28
# Astropy unpacks by these first bytes, whatever a file is called.
UNPACKERS: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
# What those raise on a damaged file, besides OSError.
UNPACKING_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def check_size(where: object, height: int, width: int, planes: int = 1) -> None:
    """Refuse an image too small to show a galaxy or too large to be a cutout."""
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise GalaxyError(f"{where}: the image is {width}×{height} pixels; a side must be {MIN_SIDE} to {MAX_SIDE}")
    if not 1 <= planes <= MAX_PLANES:
        raise GalaxyError(f"{where}: the image has {planes} planes; the limit is {MAX_PLANES}")
    if height * width * planes > MAX_VALUES:
        raise GalaxyError(f"{where}: the cube is {width}×{height}×{planes}; the limit is {MAX_VALUES:,} values")


def check_table(where: object, rows: int = 0, columns: int = 0, size_bytes: int = 0) -> None:
    """Refuse a table that is too long, too wide or too large."""
    amounts = {"rows": (rows, MAX_ROWS), "columns": (columns, MAX_COLUMNS), "bytes": (size_bytes, MAX_TABLE_BYTES)}
    for unit, (amount, limit) in amounts.items():
        if amount > limit:
            raise FusionError(
                f"{where}: the table has {amount:,} {unit}; the limit is {limit:,}. Keep what you need, or divide it."
            )


def check_unpacked(path: Path, limit_bytes: float = MAX_TABLE_BYTES) -> None:
    """Refuse a file that is, or unpacks to, more than a limit or far more than data of its size would."""
    size, allowed = path.stat().st_size, _allowed_bytes(path, limit_bytes)
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
    elif start[:3] in UNPACKERS:
        # Seeking unpacks a block at a time and keeps nothing.
        with UNPACKERS[start[:3]](path) as stream:
            size = stream.seek(int(allowed) + 1)
    check_content(path, size, limit_bytes)


def _allowed_bytes(path: Path, limit_bytes: float) -> float:
    return min(limit_bytes, max(SMALL_BYTES, MAX_RATIO * path.stat().st_size))


def check_content(path: Path, size_bytes: int, limit_bytes: float = MAX_TABLE_BYTES) -> None:
    """Refuse a file whose content, once unpacked, is more than a limit or far more than data of its size would be."""
    if size_bytes > (allowed := _allowed_bytes(path, limit_bytes)):
        raise GalaxyError(f"{path}: the file holds more than {allowed / 2**20:,.0f} MiB, the limit for one of its size")


def check_hdf5(file: Any) -> None:
    """Refuse an open HDF5 file or group whose datasets declare too many rows, or chunks too large to unpack."""
    for name in file:
        if shape := getattr(dataset := file.get(name), "shape", None):
            width = dataset.dtype.itemsize
            check_table(file.file.filename, shape[0], size_bytes=shape[0] * width)
            if math.prod(dataset.chunks or ()) * width > MAX_CHUNK_BYTES:
                raise FusionError(f"{file.file.filename}: {name!r} has chunks of over 1 GiB. Repack it with h5repack.")
