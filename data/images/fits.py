"""Read the image in a FITS file: any extension, cubes, gzip and tile compression."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.limits import check_size, check_unpacked

SCIENCE_NAMES = ("SCI", "IMAGE", "SCIENCE")
PREFIX_POWERS = {"": 0, "m": -3, "milli": -3, "u": -6, "micro": -6, "n": -9, "nano": -9}
# Case counts only in the prefix m, since MJy is a megajansky.
FLUX_UNIT = re.compile(
    r"(?P<prefix>(?-i:m)|milli|u|micro|n|nano|)[ -]?((?P<jansky>jy|janskys?)|mgy|maggy|maggies)( ?(/|per) ?pix(el)?)?",
    re.IGNORECASE,
)
JANSKYS_IN_MAGGY = 3631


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
    except GalaxyError, MemoryError:
        raise
    # Each of astropy's decompressors has errors of its own, some of them private.
    except Exception as error:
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


def _text(header: Any, key: str, default: str = "") -> str:
    if key not in header:
        return default
    # Astropy cannot parse text that was written without quotes until it has mended the card.
    header.cards[key].verify("silentfix+ignore")
    return str(header[key] or "").strip()


def band_names(header: Any, planes: int) -> tuple[str, ...]:
    """Return the band of each plane, from BAND0…, BAND1… or BANDS.

    Three unnamed planes are g, r, z; others stay unnamed.
    """
    numbered = tuple(_text(header, f"BAND{number}") for number in range(planes + 2))
    if all(numbered[:planes]):
        return numbered[:planes]
    if all(numbered[1:-1]) and not numbered[-1]:
        return numbered[1:-1]
    letters = _text(header, "BANDS", "grz").replace(",", "").replace(" ", "")
    return tuple(letters) if len(letters) == planes else ("",) * planes


def nanomaggies_in_unit(header: Any, where: object) -> float:
    """Return the factor from a cube's BUNIT to nanomaggies, which are assumed if it has none."""
    unit = _text(header or {}, "BUNIT") or "nanomaggy"
    if (found := FLUX_UNIT.fullmatch(unit)) is None:
        raise GalaxyError(
            f"{where}: the grz cube has BUNIT {unit!r}, and the survey's colours need nanomaggies or janskys a pixel. "
            "Convert it and set BUNIT, or save one band alone"
        )
    return 10.0 ** (9 + PREFIX_POWERS[found["prefix"].lower()]) / (JANSKYS_IN_MAGGY if found["jansky"] else 1)
