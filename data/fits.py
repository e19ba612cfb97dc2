"""Read the image in a FITS file: any extension, cubes, gzip and tile compression."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.limits import UNPACKING_ERRORS, check_size, check_unpacked

SCIENCE_NAMES = ("SCI", "IMAGE", "SCIENCE")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    try:
        check_unpacked(path)
        # Astropy warns about untidy headers, and about truncation, which reading the pixels reports anyway.
        with (
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            path.open("rb") as stream,
            fits.open(stream, memmap=False) as file,
        ):
            yield file
    except (OSError, ValueError, TypeError, LookupError, *UNPACKING_ERRORS) as error:
        raise GalaxyError(f"{path}: truncated, damaged or not FITS ({error})") from error


def _images(units: Iterable[Any]) -> list[Any]:
    return [unit for unit in units if unit.is_image and unit.shape]


def image_names(path: Path) -> list[str]:
    """Return the names of the extensions that have pixels."""
    with _open(path) as file:
        return [unit.name for unit in _images(file)]


def read_fits(path: Path, hdu: int | str | None = None) -> tuple[FloatArray, Any]:
    """Return pixels shaped (height, width, planes) in the file's row order, and their header.

    Without ``hdu``, the image is the extension named SCI, IMAGE or SCIENCE, or else the first that has pixels.
    """
    with _open(path) as file:
        if hdu is not None and hdu not in (range(len(file)) if isinstance(hdu, int) else file):
            known = ", ".join(f"{number} {unit.name}".strip() for number, unit in enumerate(file))
            raise GalaxyError(f"{path}: there is no extension {hdu}, only {known}")
        images = _images(file if hdu is None else [file[hdu]])
        if not images:
            raise GalaxyError(f"{path}: {'the file' if hdu is None else f'extension {hdu}'} holds no image")
        unit = next((unit for unit in images if unit.name in SCIENCE_NAMES), images[0])
        if len(unit.shape) < 2:
            raise GalaxyError(f"{path}: the data have one axis, so they are not an image")
        height, width = unit.shape[-2:]
        check_size(path, height, width, math.prod(unit.shape[:-2]))
        planes = np.asarray(unit.data, dtype=np.float64).reshape(-1, height, width)
        return np.moveaxis(planes, 0, -1), unit.header.copy()


def holds_table(path: Path) -> bool:
    """Tell a FITS catalogue from a FITS image, which may have tables beside it."""
    with _open(path) as file:
        return not any(unit.is_image and len(unit.shape) > 1 for unit in file)


def band_names(header: Any, planes: int) -> tuple[str, ...]:
    """Return the band of each plane, from BAND0… or BANDS. Three unnamed planes are g, r, z; others stay unnamed."""
    numbered = tuple(str(header.get(f"BAND{plane}", "")).strip() for plane in range(planes))
    if all(numbered):
        return numbered
    letters = str(header.get("BANDS", "grz")).replace(",", "").replace(" ", "")
    return tuple(letters) if len(letters) == planes else ("",) * planes
