"""Decode a galaxy's cutout, and show it in display colours."""

import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fusion.data.arrays import ByteArray
from fusion.data.errors import GalaxyError
from fusion.data.images import stretch
from fusion.data.images.fits import band_names, nanomaggies_in_unit, read_fits
from fusion.data.images.galaxy import Galaxy
from fusion.data.limits import MAX_SIDE, MIN_SIDE, check_size
from fusion.data.storage.currency import REVISIONS

FITS_SUFFIX = r"\.(fits?|fts)(\.gz|\.bz2|\.fz)?|\.fz"
# The last five are not decoded, but count as galaxies so that they are listed as failures.
PICTURE_SUFFIX = r"\.(png|jpe?g|jfif|tiff?|webp|bmp|gif|avif|heic|jp2|jxl|p[gp]m)"
IMAGE_SUFFIX = re.compile(rf"({PICTURE_SUFFIX}|{FITS_SUFFIX})$", re.IGNORECASE)
# Pillow would otherwise try every decoder it has, one of which runs Ghostscript.
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")
# Values that stay below this share of their range are on another scale, as 12 bits in 16 are, and show as black.
DARKEST_SHARE = 1 / 16


@dataclass(frozen=True)
class Cutout:
    """Pixels shaped (height, width, planes).

    If ``linear``, they are floats proportional to flux, in FITS row order, with a name (or "") for each of
    ``bands`` and the FITS ``header`` if there was one. Otherwise they are 8-bit RGB display colours.
    ``where`` names the image in a message.
    """

    pixels: NDArray[Any]
    linear: bool = False
    bands: tuple[str, ...] = ()
    header: Any = None
    where: object = "the image"

    @property
    def stretch(self) -> str:
        """The key in `stretch.STRETCHES` that describes how `rgb` shows these pixels."""
        if not self.linear:
            return "display"
        return "legacy" if stretch.legacy_planes(self.bands) else "noise-scaled"

    def rgb(self) -> ByteArray:
        """Return 8-bit RGB with the first row at the top."""
        if not self.linear:
            return self.pixels
        upright = self.pixels[::-1]
        if self.stretch == "noise-scaled":
            return stretch.noise_scaled_rgb(upright.mean(axis=-1))
        zrg = upright[..., stretch.legacy_planes(self.bands)]
        if (factor := nanomaggies_in_unit(self.header, self.where)) != 1:
            zrg *= factor
        colours = stretch.legacy_rgb(zrg)
        if np.median(colours) == 255:
            raise GalaxyError(
                f"{self.where}: the grz cube saturates the survey's stretch: it must be sky-subtracted nanomaggies"
            )
        return colours


def image_stem(name: str) -> str:
    """Return a file name without its image extension, or "" if it has none."""
    found = IMAGE_SUFFIX.search(name)
    return name[: found.start()] if found else ""


def is_fits(path: Path) -> bool:
    """Tell a FITS file by its extension."""
    return re.search(f"({FITS_SUFFIX})$", path.name, re.IGNORECASE) is not None


def decoding_version(galaxy: Galaxy) -> int:
    """Return the version of the code that decodes a galaxy's image."""
    return REVISIONS["fits" if galaxy.path and is_fits(galaxy.path) else "pictures"]


def read_cutout(galaxy: Galaxy, hdu: int | str | None = None) -> Cutout:
    """Decode a galaxy's image, or raise `GalaxyError` if it is unreadable or blank."""
    array, where = galaxy.stored_array(), galaxy.path or f"image {galaxy.id}"
    if array is not None:
        cutout = _from_array(array, where)
    elif galaxy.path is None:
        raise GalaxyError("the catalogue names no image file")
    elif is_fits(galaxy.path):
        pixels, header = read_fits(galaxy.path, hdu)
        cutout = Cutout(pixels, True, band_names(header, pixels.shape[-1]), header, where)
    else:
        cutout = Cutout(read_picture(galaxy.path))
    if blank := _blank_part(cutout):
        raise GalaxyError(f"{where}: {blank} is blank")
    return cutout


def read_rgb(galaxy: Galaxy) -> ByteArray:
    """Return a galaxy's image in display colours, shaped (height, width, 3)."""
    return read_cutout(galaxy).rgb()


def read_picture(path: Path) -> ByteArray:
    """Decode a file in one of `PICTURE_FORMATS` to 8-bit RGB. Transparent pixels are black sky."""
    try:
        with Image.open(path, formats=PICTURE_FORMATS) as picture:
            check_size(path, picture.height, picture.width)
            if picture.mode == "F" or (picture.mode == "I" and picture.format != "PNG"):
                raise GalaxyError(f"{path}: its 32-bit pixels are not display colours. Store linear flux as FITS")
            if picture.mode.startswith("I"):
                return _from_array(np.asarray(picture).astype(np.uint16), path).pixels
            # Pillow keeps the high byte of 16-bit colour, whose depth shows only in its plan for decoding.
            deep = re.search(r";16[BLN]", str(picture.tile))
            if picture.has_transparency_data:
                black = Image.new("RGBA", picture.size, "black")
                pixels = np.asarray(Image.alpha_composite(black, picture.convert("RGBA")).convert("RGB"))
            else:
                pixels = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
            if deep:
                _check_brightness(path, 256 * int(pixels.max()) + 255, 65535)
            return pixels
    except Image.UnidentifiedImageError as error:
        raise GalaxyError(f"{path}: not a PNG or JPEG image") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise GalaxyError(f"{path}: the image is too large; a side must be {MIN_SIDE} to {MAX_SIDE}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise GalaxyError(f"{path}: the image cannot be decoded ({error})") from error


def _from_array(array: NDArray[Any], where: object) -> Cutout:
    """Integers and three-channel floats are display colours; one plane of floats is linear flux."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3):
        raise GalaxyError(f"{where}: shaped {array.shape}, not (height, width) or (height, width, 3)")
    check_size(where, *pixels.shape)
    if pixels.dtype.kind == "f" and pixels.shape[-1] == 1:
        return Cutout(pixels.astype(np.float64), True, ("",))
    if pixels.dtype != np.uint8:
        top = 65535 if pixels.dtype == np.uint16 else 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 255
        if not (pixels.min() >= 0 and pixels.max() <= top):
            raise GalaxyError(f"{where}: display colours must lie in 0–1 or 0–255. Store linear flux as FITS")
        _check_brightness(where, float(pixels.max()), top)
        pixels = np.rint(pixels * (255 / top)).astype(np.uint8)
    return Cutout(np.repeat(pixels, 3, axis=-1) if pixels.shape[-1] == 1 else pixels)


def _check_brightness(where: object, brightest: float, top: int) -> None:
    if 0 < brightest < DARKEST_SHARE * top:
        raise GalaxyError(
            f"{where}: its values reach at most {brightest:g} of {top:,}, so it shows as black. "
            "Scale it to the full range (for floats, within 0–1), or store linear flux as FITS"
        )


def _blank_part(cutout: Cutout) -> str:
    """Name what leaves nothing to show, be it the image or one plane that it needs, or return ""."""
    pixels = cutout.pixels
    if not cutout.linear:
        return "the image" if (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all() else ""
    shown = stretch.legacy_planes(cutout.bands) or range(pixels.shape[-1])
    summed = reduce(np.add, (pixels[..., plane] for plane in shown))
    values = summed[np.isfinite(summed)]
    if values.size:
        return "the image" if values.min() == values.max() else ""
    empty = [plane for plane in shown if not np.isfinite(pixels[..., plane]).any()]
    return f"plane {cutout.bands[empty[0]] or empty[0]}" if 0 < len(empty) < len(shown) else "the image"
