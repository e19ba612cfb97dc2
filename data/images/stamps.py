"""A FITS file that holds one galaxy."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fusion.data.images.container import Container, Request, kind_of
from fusion.data.images.cutout import Cutout
from fusion.data.images.fits import band_names, image_names, read_fits

NOISE_EXTENSIONS = {
    **dict.fromkeys(("SIGMA", "ERR", "ERROR", "RMS"), "sigma"),
    **dict.fromkeys(("VARIANCE", "VAR"), "variance"),
    **dict.fromkeys(("IVAR", "INVVAR"), "inverse-variance"),
    **dict.fromkeys(("WHT", "WEIGHT"), None),
}


@dataclass(frozen=True)
class FitsStamp(Container):
    """A FITS image or cube that is read whole."""

    path: Path
    suffix = r"\.(fits?|fts)(\.gz|\.bz2|\.fz)?|\.fz"
    method = "fits"

    def read(self, request: Request) -> Cutout:
        """Read the science image, and as companions its WCS and its noise extension."""
        pixels, header = read_fits(self.path, request.hdu)
        bands = band_names(header, pixels.shape[-1])
        cutout = Cutout(pixels, True, bands, header, self.path, f"FITS {header.get('BITPIX')}")
        if not request.companions:
            return cutout
        if names := [name for name in image_names(self.path) if name in NOISE_EXTENSIONS]:
            cutout = replace(cutout, weight=read_fits(self.path, names[0])[0], weight_kind=NOISE_EXTENSIONS[names[0]])
        return replace(cutout, wcs=_wcs(header))


def is_fits(path: Path) -> bool:
    """Tell a FITS file by its extension."""
    return kind_of(path) is FitsStamp


def _wcs(header: Any) -> Any:
    if "CTYPE1" not in header:
        return None
    from astropy.utils.exceptions import AstropyWarning
    from astropy.wcs import WCS

    # Astropy announces each old keyword that it brings up to date.
    with warnings.catch_warnings(action="ignore", category=AstropyWarning):
        wcs = WCS(header, naxis=2)
    return wcs if wcs.has_celestial else None
