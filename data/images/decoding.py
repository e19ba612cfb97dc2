"""Read a galaxy's cutout, whatever its container."""

import numpy as np

from fusion.data.arrays import ByteArray
from fusion.data.errors import GalaxyError
from fusion.data.images import stretch
from fusion.data.images.companions import with_companions
from fusion.data.images.container import Request
from fusion.data.images.cutout import Cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.storage.currency import REVISIONS


def decoding_version(galaxy: Galaxy) -> int:
    """Return the version of the code that decodes a galaxy's image."""
    return REVISIONS[galaxy.container.method]


def read_cutout(
    galaxy: Galaxy, hdu: int | str | None = None, *, band: str | None = None, companions: bool = False
) -> Cutout:
    """Decode a galaxy's image, or raise `GalaxyError` if it is unreadable or blank. The options are a `Request`."""
    cutout = galaxy.container.read(Request(hdu, band, companions))
    if blank := _blank_part(cutout):
        raise GalaxyError(f"{cutout.where}: {blank} is blank")
    return with_companions(cutout, galaxy, band) if companions else cutout


def read_rgb(galaxy: Galaxy) -> ByteArray:
    """Return a galaxy's image in display colours, shaped (height, width, 3)."""
    return read_cutout(galaxy).rgb()


def _blank_part(cutout: Cutout) -> str:
    """Name what leaves nothing to show, be it the image or one plane that it needs, or return ""."""
    pixels = cutout.pixels
    if not cutout.linear:
        return "the image" if (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all() else ""
    middle = pixels[len(pixels) // 2]
    if (middle.min(axis=0) < middle.max(axis=0)).all() and np.isfinite(middle).all():
        return ""
    known = np.isfinite(pixels)
    has_data = known.any(axis=(0, 1))
    if cutout.plane and cutout.bands[0] and not has_data.any():
        return f"plane {cutout.bands[0]}"
    # The Legacy Survey's colours need all three of their bands. The rule for other bands makes do without one.
    if has_data.any() and (empty := [plane for plane in stretch.legacy_planes(cutout.bands) if not has_data[plane]]):
        return f"plane {cutout.bands[empty[0]]}"
    values = (pixels[..., plane][known[..., plane]] for plane in np.flatnonzero(has_data))
    return "" if any(each.min() < each.max() for each in values) else "the image"
