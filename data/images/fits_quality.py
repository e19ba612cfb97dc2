"""What a FITS file's own noise maps and masks mean."""

from typing import Any

from fusion.data.images.fits_file import card, text

# The power that turns each kind of map into a standard deviation. That of a weight holds only up to a factor.
NOISE_POWERS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5, "weight": -0.5}
KINDS = {
    **dict.fromkeys(("SCI", "IMAGE", "SCIENCE"), "science"),
    **dict.fromkeys(("SIGMA", "ERR", "ERROR", "RMS", "UNCERT", "UNCERTAINTY", "UNC", "STDDEV", "NOISE"), "sigma"),
    **dict.fromkeys(("VARIANCE", "VAR", "STAT"), "variance"),
    **dict.fromkeys(("IVAR", "INVVAR", "IVM"), "inverse-variance"),
    **dict.fromkeys(("WHT", "WEIGHT", "WEIGHTS", "WGT", "WTMAP", "EXP", "EXPMAP", "EXPOSURE"), "weight"),
    **dict.fromkeys(("MASK", "MSK", "DQ", "DQMASK", "BPM", "MASKBITS", "FLAG", "FLAGS", "QUALITY"), "mask"),
    **dict.fromkeys(("PSF", "SEG", "SEGMAP", "CTX", "CON", "BKG", "BACKGROUND", "WCSDVARR", "D2IMARR"), "other"),
}
# Astropy's CCDData says in UTYPE what its uncertainty is, and ESO's products say so in HDUCLAS3.
DECLARED_NOISE = {
    **dict.fromkeys(("StdDevUncertainty", "RMSE"), "sigma"),
    **dict.fromkeys(("VarianceUncertainty", "MSE"), "variance"),
    **dict.fromkeys(("InverseVariance", "INVMSE"), "inverse-variance"),
}
EVERY_BIT = -1
# Rubin and HSC number their planes in MP_ cards. The others, such as DETECTED, describe good pixels.
RUBIN_BAD_PLANES = ("BAD", "SAT", "INTRP", "CR", "EDGE", "NO_DATA", "UNMASKEDNAN", "STREAK")
# SATUR and ALLMASK of each band. The other MASKBITS mark regions, such as those of large galaxies.
LEGACY_BAD_BITS = {"g": (2, 5), "r": (3, 6), "z": (4, 7), "i": (14, 15)}
JWST_DO_NOT_USE = 1
HST_WARM_PIXEL, HST_REJECTED_IN_RAMP = 64, 8192


def noise_kind(header: Any, named: str) -> str:
    """Return the kind of a noise map: what its header declares, or else what its name says."""
    return DECLARED_NOISE.get(text(header, "UTYPE") or text(header, "HDUCLAS3"), named)


def bad_bits(header: Any, primary: Any, band: str) -> int:
    """Return the bits of a mask that make a pixel of ``band`` unusable."""
    for cards in (header, primary):
        if any(key.startswith("MP_") for key in cards):
            return sum({1 << int(card(cards, f"MP_{name}")) for name in RUBIN_BAD_PLANES if f"MP_{name}" in cards})
    if "MASKBITS" in (text(header, "EXTNAME") + text(header, "IMAGETYP")).upper():
        return sum(1 << bit for name, bits in LEGACY_BAD_BITS.items() if band.lower() in (name, "") for bit in bits)
    telescope, detector = ((text(header, key) or text(primary, key)).upper() for key in ("TELESCOP", "DETECTOR"))
    if text(header, "EXTNAME").upper() != "DQ":
        return EVERY_BIT
    if telescope == "JWST":
        return JWST_DO_NOT_USE
    if telescope == "HST":
        return ~(HST_REJECTED_IN_RAMP if detector == "IR" else HST_WARM_PIXEL if detector in ("WFC", "UVIS") else 0)
    return EVERY_BIT
