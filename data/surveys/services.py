"""The cutout services: what to ask each, and how to tell an image from an empty sky or an error page."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import requests
from numpy.typing import NDArray
from PIL import Image

from fusion.data.errors import FusionError, GalaxyError, require_range
from fusion.data.surveys import web

DEFAULT_SIDE, LARGEST_UNASKED_SIDE = 256, 512
FITS_BLOCK_BYTES = 2880
SUFFIXES = (".fits", ".jpg", ".png")
# hips2fits also takes a keyword, but then picks at random among the surveys that match it.
HIPS_ID = re.compile(r"[\w.+-]+(/[\w.+-]+){2,}", re.ASCII)


class OutsideFootprint(GalaxyError):
    """The survey has no pixels at a position."""


@dataclass(frozen=True)
class Frame:
    """A square of ``side`` pixels, each ``pxscale`` arcseconds wide."""

    side: int
    pxscale: float


@dataclass(frozen=True)
class Service:
    """A cutout service. ``query`` gives the address and the parameters for a position in degrees.

    ``sides`` are the fewest and most pixels that it cuts. ``crashes_outside`` is the status with which it fails,
    if it does, where it has no data.
    """

    name: str
    query: Callable[[float, float, Frame], tuple[str, dict[str, Any]]]
    pxscale: float
    sides: tuple[int, int]
    requests_a_minute: int = 120
    crashes_outside: int | None = None

    def frame(self, size: float | None, pxscale: float | None) -> Frame:
        """Return the frame for a side and a pixel in arcseconds. Pixels are the survey's own where they can be."""
        if pxscale is not None:
            require_range("--pxscale, in arcseconds,", pxscale, 0.015, 60)
        scale = pxscale or self.pxscale
        if size is None:
            return Frame(DEFAULT_SIDE, scale)
        require_range("--size, in arcseconds,", size, 1, 3600)
        side, (fewest, most) = round(size / scale), self.sides
        if pxscale is not None:
            require_range(f"the side in pixels that {self.name} cuts, --size over --pxscale,", side, fewest, most)
        elif side != (allowed := min(max(side, fewest), LARGEST_UNASKED_SIDE)):
            return Frame(allowed, round(size / allowed, 5))
        return Frame(side, scale)


def _legacy(ra: float, dec: float, frame: Frame) -> tuple[str, dict[str, Any]]:
    # DR10 is griz unless bands are named, and its i is blank in the north.
    return f"{web.address('LEGACY', 'https://www.legacysurvey.org/viewer')}/cutout.fits", {
        "ra": ra, "dec": dec, "layer": "ls-dr10", "bands": "grz", "size": frame.side, "pixscale": frame.pxscale,
    }  # fmt: skip


def _sdss(ra: float, dec: float, frame: Frame) -> tuple[str, dict[str, Any]]:
    return f"{web.address('SKYSERVER', 'https://skyserver.sdss.org')}/dr17/SkyServerWS/ImgCutout/getjpeg", {
        "ra": ra, "dec": dec, "width": frame.side, "height": frame.side, "scale": frame.pxscale,
    }  # fmt: skip


def _hips(survey: str) -> Service:
    from astropy.coordinates import Angle

    try:
        from astroquery.hips2fits import conf, hips2fits
    except ImportError as error:
        raise FusionError("a HiPS survey needs astroquery. Install it with: pip install astroquery") from error

    def query(ra: float, dec: float, frame: Frame) -> tuple[str, dict[str, Any]]:
        angles = {"ra": ra, "dec": dec, "fov": frame.side * frame.pxscale / 3600}
        return web.address("HIPS2FITS", conf.server), hips2fits.query(
            hips=survey,
            width=frame.side,
            height=frame.side,
            projection="TAN",
            get_query_payload=True,
            **{name: Angle(degrees, "deg") for name, degrees in angles.items()},
        )

    return Service(f"hips2fits ({survey})", query, 0.25, (16, 3000))


SERVICES = {
    "legacy": Service("the Legacy Surveys viewer", _legacy, 0.262, (16, 3000), crashes_outside=500),
    "sdss": Service("SDSS SkyServer", _sdss, 0.396, (64, 2048), web.SKYSERVER_REQUESTS_A_MINUTE),
}


def find_service(survey: str) -> Service:
    """Return the service for "legacy", "sdss" or the id of a HiPS survey."""
    if survey.lower() in SERVICES:
        return SERVICES[survey.lower()]
    if not HIPS_ID.fullmatch(survey):
        raise FusionError(
            f"--survey must be legacy, sdss or the whole id of a HiPS survey, such as CDS/P/DSS2/red; got {survey!r}."
        )
    return _hips(survey)


def read_answer(response: requests.Response, frame: Frame) -> tuple[bytes, str]:
    """Return an answer as the content and suffix of an image file.

    Raises `OutsideFootprint`, or `GalaxyError` for anything but a whole image of the frame's size.
    """
    content = response.content
    is_jpeg = content.startswith(b"\xff\xd8")
    # SkyServer says so in its status line, and in a picture of those words.
    if response.status_code == 404 and (is_jpeg or "footprint" in response.reason):
        raise OutsideFootprint
    if response.status_code != 200 or not (is_jpeg or content.startswith(b"SIMPLE  =")):
        words = " ".join(re.sub(r"<[^<>]*>|[^ -~]", " ", content[:2000].decode("ascii", "replace")).split())
        raise GalaxyError(f"the answer is no image (status {response.status_code}, {words[:200]!r})")
    try:
        planes = _jpeg_planes(content) if is_jpeg else _fits_planes(content)
    # Astropy and Pillow have many errors for a damaged file.
    except Exception as error:
        raise GalaxyError(f"the image is truncated or damaged ({error})") from error
    if planes.shape[1:] != (frame.side, frame.side):
        raise GalaxyError(f"the image is {planes.shape[2]}×{planes.shape[1]} pixels, not {frame.side}×{frame.side}")
    # For a colour survey, hips2fits puts display colours and their opacity into FITS.
    coloured = not is_jpeg and planes.dtype == np.uint8 and len(planes) in (3, 4)
    if coloured and len(planes) == 4:
        planes = planes[:3] * (planes[3] > 0)
    if _is_blank(planes):
        raise OutsideFootprint
    if coloured:
        Image.fromarray(np.moveaxis(planes, 0, -1)[::-1]).save(picture := io.BytesIO(), "PNG")
        return picture.getvalue(), ".png"
    return content, ".jpg" if is_jpeg else ".fits"


def _jpeg_planes(content: bytes) -> NDArray[Any]:
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as picture:
        return np.moveaxis(np.asarray(picture.convert("RGB")), -1, 0)


def _fits_planes(content: bytes) -> NDArray[Any]:
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    if len(content) % FITS_BLOCK_BYTES:
        raise ValueError("it ends within a FITS block")
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        pixels = fits.getdata(io.BytesIO(content))
    return pixels.reshape(-1, *pixels.shape[-2:])


def _is_blank(planes: NDArray[Any]) -> bool:
    """Tell whether an image is of one colour, or has only zeros and NaN where the galaxy would be."""
    values, side = np.nan_to_num(planes), planes.shape[-1]
    centre = slice(side // 2 - side // 16, side // 2 + side // 16)
    return bool((values == values[:, :1, :1]).all() or not values[:, centre, centre].any())
