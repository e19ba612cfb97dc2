"""The order of bands by wavelength, and which of them is measured."""

import math
import re
from collections.abc import Sequence

from fusion.data.errors import GalaxyError

# In nanometres. Only their order matters.
WAVELENGTHS = {"fuv": 153, "nuv": 231, "u": 355, "b": 440, "g": 475, "v": 550, "r": 620, "vis": 715, "i": 760, "z": 900}
WAVELENGTHS |= {"y": 1020, "j": 1250, "h": 1650, "ks": 2150, "k": 2200, "w1": 3400, "w2": 4600, "w3": 12e3, "w4": 22e3}  # type: ignore[dict-item]


def wavelength(band: str) -> float:
    """Return about the wavelength of a band in nanometres, or NaN if its name does not tell."""
    if (found := re.fullmatch(r"f(\d{3,4})(w2?|m|n|lp|x)", band.lower())) is None:
        return WAVELENGTHS.get(band.lower(), math.nan)
    # HST counts in nanometres, but in tens of them in the infrared, as JWST does. Only F150LP and F165LP are far UV.
    number = int(found[1])
    return number if found[2] in ("lp", "x") or f"{number}{found[2]}" in _HUBBLE else 10 * number


# The filters of ACS, WFC3/UVIS and WFPC2 whose names JWST does not use.
_HUBBLE = frozenset(
    "218w 220w 225w 250w 255w 275w 300w 330w 336w 380w 390w 435w 438w 439w 450w 475w 555w 569w 606w 622w 625w 675w "  # noqa: SIM905
    "702w 775w 791w 814w 390m 467m 547m 550m 621m 689m 763m 845m 280n 343n 344n 373n 395n 469n 487n 502n 631n 645n "
    "656n 657n 658n 660n 665n 673n 680n 892n 953n".split()
)


def blue_to_red(bands: Sequence[str]) -> list[int]:
    """Return the places of the bands by wavelength. If any name does not tell, they stay in the order given."""
    lengths = list(map(wavelength, bands))
    return sorted(range(len(bands)), key=None if any(map(math.isnan, lengths)) else lengths.__getitem__)


def usual_band(bands: Sequence[str]) -> int:
    """Return the place of r, or else of the middle band (the redder of two)."""
    lowered = [band.lower() for band in bands]
    return lowered.index("r") if "r" in lowered else blue_to_red(bands)[len(bands) // 2]


def measured_band(bands: Sequence[str], band: str | None) -> int:
    """Return the place of a band that is given by name or by number from 0, or by default of the `usual_band`."""
    if len(bands) == 1 and (band is None or not bands[0]):
        return 0
    if band is None and all(bands):
        return usual_band(bands)
    wanted = "r" if band is None else str(band)
    if wanted in bands:
        return bands.index(wanted)
    for names in ([name.lower() for name in bands], [str(plane) for plane in range(len(bands))]):
        if wanted.lower() in names:
            return names.index(wanted.lower())
    choices = ", ".join(bands) if all(bands) else f"a plane from 0 to {len(bands) - 1}"
    raise GalaxyError(f"the image has no band {wanted!r}. Choose {choices} with --band")
