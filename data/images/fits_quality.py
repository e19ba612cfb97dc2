"""What a FITS file's own noise maps and masks mean."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.images.fits_file import Extension, card, text

# The power that turns each kind of map into a standard deviation. That of a weight holds only up to a factor.
NOISE_POWERS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5, "weight": -0.5}
KINDS = {
    **dict.fromkeys(("SCI", "IMAGE", "SCIENCE"), "science"),
    **dict.fromkeys(("SIGMA", "ERR", "ERROR", "RMS", "UNCERT", "UNCERTAINTY", "UNC", "STDDEV", "NOISE"), "sigma"),
    **dict.fromkeys(("VARIANCE", "VAR", "STAT"), "variance"),
    **dict.fromkeys(("IVAR", "INVVAR", "IVM"), "inverse-variance"),
    **dict.fromkeys(("WHT", "WEIGHT", "WEIGHTS", "WGT", "WTMAP", "EXP", "EXPMAP", "EXPOSURE"), "weight"),
    **dict.fromkeys(("MASK", "MSK", "DQ", "DQMASK", "BPM", "BADPIX", "QUALITY"), "mask"),
    **dict.fromkeys(("MASKBITS", "FLG", "FLAG", "FLAGS"), "mask"),
    **dict.fromkeys(("PSF", "SEG", "SEGMAP", "CTX", "CON", "BKG", "BACKGROUND", "WCSDVARR", "D2IMARR"), "other"),
}
# Astropy's CCDData says in UTYPE what its uncertainty is, and ESO's products say so in HDUCLAS3.
DECLARED_NOISE = {
    **dict.fromkeys(("StdDevUncertainty", "RMSE"), "sigma"),
    **dict.fromkeys(("VarianceUncertainty", "MSE"), "variance"),
    **dict.fromkeys(("InverseVariance", "INVMSE"), "inverse-variance"),
}
EVERY_BIT = -1
# Rubin, HSC and SPHEREx name their bit planes in the header. The others, such as DETECTED, describe good pixels.
BAD_PLANES = {
    "BAD",
    "SAT",
    "SATURATED",
    "NO_DATA",
    "UNMASKEDNAN",
    "MISSING_DATA",
    "NONFUNC",
    "HOT",
    "COLD",
    "TRANSIENT",
}
# A coadd has these wherever any one of its exposures had, which in a deep one is much of the sky.
INHERITED_PLANES = {"INTRP", "INTERPOLATED", "CR", "COSMIC_RAY", "EDGE", "STREAK"}
MAX_INHERITED_SHARE = 0.2
# SATUR and ALLMASK of each band. The other MASKBITS mark regions, such as those of large galaxies.
LEGACY_BAD_BITS = {"g": (2, 5), "r": (3, 6), "z": (4, 7), "i": (14, 15)}
JWST_DO_NOT_USE = EUCLID_INVALID = 1
# Flags of pixels that calibration has mended: a warm pixel of a CCD, and a cosmic ray left out of an infrared ramp.
HST_MENDED = {"WFC": 64, "HRC": 64, "UVIS": 64, "IR": 8192}
CORE_PX = 3
# A bad pixel is filled in if good ones make up this share of its surroundings. Wider regions are shown as stored.
FILL_SIGMA_PX, MIN_GOOD_SHARE = 1.5, 0.1


@dataclass(frozen=True)
class Mask:
    """A mask extension, the bits that are ``bad`` in each band, and those that are bad only if few pixels have them."""

    extension: Extension
    bad: tuple[int, ...]
    inherited: int = 0

    def is_doubtful(self, bad: BoolArray, pixels: FloatArray) -> bool:
        """Tell whether a mask that defines no bits hides data all over the middle of a window, where the galaxy is."""
        if self.bad[0] != EVERY_BIT or "DQ" in self.extension.name:
            return False
        rows, columns = (slice(max(side // 2 - CORE_PX, 0), side // 2 + CORE_PX + 1) for side in bad.shape[1:])
        return bool(bad[:, rows, columns].all() and np.nan_to_num(pixels[:, rows, columns]).any())

    def read(self, rows: slice, columns: slice) -> BoolArray:
        """Return where a window is bad, shaped (bands, height, width)."""
        bits = self.extension.bits(rows, columns)
        bad = (bits & np.array(self.bad)[:, None, None]) != 0
        if self.inherited:
            marked = ((bits & self.inherited) != 0) & ~bad
            bad |= marked & (marked.mean(axis=(1, 2), keepdims=True) <= MAX_INHERITED_SHARE)
        return bad


@dataclass(frozen=True)
class Coverage:
    """A weight or exposure map beside a better noise map, which still says where there are no data."""

    extension: Extension

    def read(self, rows: slice, columns: slice) -> BoolArray:
        """Return where a window has no weight."""
        return ~(self.extension.values(rows, columns) > 0)


def noise_kind(header: Any, named: str) -> str:
    """Return the kind of a noise map: what its header declares, or else what its name says."""
    return DECLARED_NOISE.get(text(header, "UTYPE") or text(header, "HDUCLAS3"), named)


def mask_of(extension: Extension, primary: Any, bands: tuple[str, ...]) -> Mask:
    """Return a mask by the definitions in its header, or else by those of its instrument."""
    if planes := _named_planes(extension.header) or _named_planes(primary):
        bad, inherited = (sum({planes.get(name, 0) for name in names}) for names in (BAD_PLANES, INHERITED_PLANES))
        return Mask(extension, (bad,) * len(bands), inherited)
    return Mask(extension, tuple(_bad_bits(extension, primary, band.lower()) for band in bands))


def _named_planes(header: Any) -> dict[str, int]:
    """Return each plane's value, from cards such as MP_BAD = 0, or MSKN0000 = 'BAD' with MSKM0000 = 1."""
    planes = {}
    for key in header:
        if key.startswith("MP_"):
            planes[key[3:]] = 1 << min(int(card(header, key)), 62)
        elif found := re.fullmatch(r"MSKN(\d{4})", key):
            planes[text(header, key)] = int(card(header, f"MSKM{found[1]}", 1 << min(int(found[1]), 62)))
    return planes


def _bad_bits(extension: Extension, primary: Any, band: str) -> int:
    header = extension.header
    words = re.split(r"[ _.-]+", f"{extension.name} {text(header, 'IMAGETYP')}".upper())
    telescope, detector = ((text(header, key) or text(primary, key)).upper() for key in ("TELESCOP", "DETECTOR"))
    if "MASKBITS" in words:
        return sum(1 << bit for name, bits in LEGACY_BAD_BITS.items() if band in (name, "") for bit in bits)
    if {"FLG", "FLAG", "FLAGS"} & set(words):
        # Flags without a definition may as well mark sources.
        return EUCLID_INVALID if "FLG" in words or telescope == "EUCLID" else 0
    if "DQ" in words and telescope == "JWST":
        return JWST_DO_NOT_USE
    return ~HST_MENDED.get(detector, 0) if "DQ" in words and telescope == "HST" else EVERY_BIT


def fill_defects(pixels: FloatArray, bad: BoolArray) -> FloatArray:
    """Give bad pixels the mean of the good ones around them, in place. Both are shaped (height, width, bands)."""
    for band in np.flatnonzero(bad.any(axis=(0, 1))):
        import cv2

        image, known = pixels[..., band], np.isfinite(pixels[..., band])
        good = known & ~bad[..., band]
        total, share = (cv2.GaussianBlur(np.where(good, each, 0.0), (0, 0), FILL_SIGMA_PX) for each in (image, 1.0))
        np.divide(total, share, out=image, where=known & ~good & (share > MIN_GOOD_SHARE))
    return pixels
