"""PNG, JPEG and other pictures in display colours."""

import re
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray
from fusion.data.errors import GalaxyError
from fusion.data.images.arrays import check_brightness, from_array
from fusion.data.images.container import Container, Request
from fusion.data.images.cutout import Cutout
from fusion.data.limits import MAX_SIDE, MIN_SIDE, check_size

# Pillow would otherwise try every decoder it has, one of which runs Ghostscript.
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF")


@dataclass(frozen=True)
class Picture(Container):
    """A picture of one galaxy."""

    path: Path
    # The last five are not decoded, but count as galaxies so that they are listed as failures.
    suffix = r"\.(png|jpe?g|jfif|tiff?|webp|bmp|gif|avif|heic|jp2|jxl|p[gp]m)"

    def read(self, request: Request) -> Cutout:
        """Decode it as `read_picture` does."""
        return decode_picture(self.path, self.path)


def read_picture(path: Path) -> ByteArray:
    """Decode a file in one of `PICTURE_FORMATS` to 8-bit RGB. Transparent pixels are black sky."""
    return decode_picture(path, path).pixels


def _plain_jpeg(file: Path | BytesIO) -> ByteArray | None:
    """Return the pixels that Pillow would, in half its time, or None for a damaged file, which Pillow then explains."""
    import cv2

    content = file.read_bytes() if isinstance(file, Path) else file.getvalue()
    pixels: Any = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    return pixels


def decode_picture(file: Path | BytesIO, where: object) -> Cutout:
    """Decode a file or a stream as `read_picture` does. ``where`` names it in a message."""
    try:
        with Image.open(file, formats=PICTURE_FORMATS) as picture:
            check_size(where, picture.height, picture.width)
            # A JPEG's quantization steps tell its quality setting.
            stored = f"{picture.format} {picture.mode} {sum(map(sum, getattr(picture, 'quantization', {}).values()))}"
            if picture.mode == "F" or (picture.mode == "I" and picture.format != "PNG"):
                raise GalaxyError(f"{where}: its 32-bit pixels are not display colours. Store linear flux as FITS")
            if (picture.format, picture.mode) == ("JPEG", "RGB") and (quick := _plain_jpeg(file)) is not None:
                return Cutout(quick, where=where, format=stored)
            if picture.mode.startswith("I"):
                return replace(from_array(np.asarray(picture).astype(np.uint16), where), format=stored)
            # Pillow keeps the high byte of 16-bit colour, whose depth shows only in its plan for decoding.
            deep = re.search(r";16[BLN]", str(picture.tile))
            if picture.has_transparency_data:
                black = Image.new("RGBA", picture.size, "black")
                pixels = np.asarray(Image.alpha_composite(black, picture.convert("RGBA")).convert("RGB"))
            else:
                pixels = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
            if deep:
                check_brightness(where, 256 * int(pixels.max()) + 255, 65535)
            return Cutout(pixels, where=where, format=stored)
    except Image.UnidentifiedImageError as error:
        raise GalaxyError(f"{where}: not a PNG or JPEG image") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise GalaxyError(f"{where}: the image is too large; a side must be {MIN_SIDE} to {MAX_SIDE}") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise GalaxyError(f"{where}: the image cannot be decoded ({error})") from error
