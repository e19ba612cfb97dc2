"""The names of a FITS image's bands, and the unit of its flux."""

import re
from collections.abc import Sequence
from typing import Any

from fusion.data.errors import GalaxyError
from fusion.data.images.fits_file import text

# In order of trust. JWST keeps some filters in the pupil wheel, and HST's ACS has two wheels of which one is clear.
FILTER_CARDS = (
    "BAND",
    "PUPIL",
    "FILTER",
    "FILTER1",
    "FILTER2",
    "FILTNAM",
    "FILTNAM1",
    "FILTNAME",
    "FILTERID",
    "FPA.FILTER",
    "ESO INS FILT1 NAME",
)
PLANE_CARDS = ("BAND", "FILTER", "FILT")
_SURVEY = r"(?:sdss|sloan|hsc|des|decam|lsst|ps1|vista|2mass|nir|megacam|cfht)"
_BAND = r"[ugrizybvjhk]|ks|[nf]uv|vis|w[1-4]|f\d{3,4}(?:w2?|m|n|lp|x)"
# As in "r", "HSC-I2", "SDSS r'", "r_SDSS", "r.00000" and "r DECam SDSS c0002 6415.0 1480.0".
BAND_NAME = re.compile(
    rf"(?P<survey>{_SURVEY}[ _.-]?)?(?P<band>{_BAND})(?(survey)2?)'?(?:[ _.-](?:band|{_SURVEY}.*|(?:mp)?\d+))?",
    re.IGNORECASE,
)
NO_FILTER = re.compile(r"clear.*|open|none|n/a|unknown|", re.IGNORECASE)
PREFIX_POWERS = {"": 0, "m": -3, "milli": -3, "u": -6, "micro": -6, "n": -9, "nano": -9}
# Case counts only in the prefix m, since MJy is a megajansky.
FLUX_UNIT = re.compile(
    r"(?P<prefix>(?-i:m)|milli|u|micro|n|nano|)[ -]?((?P<jansky>jy|janskys?)|mgy|maggy|maggies)( ?(/|per) ?pix(el)?)?",
    re.IGNORECASE,
)
JANSKYS_IN_MAGGY = 3631


def known_band(name: str) -> str:
    """Return the short name of a filter, without its survey or serial number, or "" if it is not a known one."""
    if (found := BAND_NAME.fullmatch(name)) is None:
        return ""
    band = found["band"]
    return band.lower() if found["survey"] and band in "UGRIZ" else band


def filter_name(header: Any) -> str:
    """Return the band that a header gives for its whole image, or ""."""
    names = {key: name for key in FILTER_CARDS if not NO_FILTER.fullmatch(name := text(header, key))}
    known = next(filter(None, map(known_band, names.values())), "")
    return known or next((name for key, name in names.items() if key != "PUPIL"), "")


def plane_names(header: Any, planes: int) -> tuple[str, ...]:
    """Return the band of each plane, from numbered cards that start at 0 or 1 or from a list, or else ()."""
    for stem in PLANE_CARDS if planes > 1 else PLANE_CARDS[:1]:
        numbered = [text(header, f"{stem}{number}") for number in range(min(planes, 99) + 2)]
        for names in (numbered[:planes], [] if numbered[-1] else numbered[1:-1]):
            if len(names) == planes and not any(map(NO_FILTER.fullmatch, names)):
                return tuple(known_band(name) or name for name in names)
    for key in ("BANDS", "FILTERS", "BAND", "FILTER") if planes > 1 else ("BANDS",):
        words = re.findall(r"[^\s,;]+", text(header, key))
        for names in (words, list("".join(words))):
            if len(names) == planes and (key == "BANDS" or all(map(known_band, names))):
                return tuple(known_band(name) or name for name in names)
    return ()


def usual_case(bands: Sequence[str]) -> tuple[str, ...]:
    """Write Sloan bands in lower case. Without a G or Z beside them, U, R and I may be Johnson's and are kept."""
    lowered = tuple(band.lower() if band in "UGRIZ" else band for band in bands)
    return lowered if {"G", "Z"} & set(bands) and len(set(lowered)) == len(set(bands)) else tuple(bands)


def nanomaggies_in_unit(header: Any, where: object) -> float:
    """Return the factor from a cube's BUNIT to nanomaggies, which are assumed if it has none."""
    unit = text(header or {}, "BUNIT") or "nanomaggy"
    if (found := FLUX_UNIT.fullmatch(unit)) is None:
        raise GalaxyError(
            f"{where}: the grz cube has BUNIT {unit!r}, and the survey's colours need nanomaggies or janskys a pixel. "
            "Convert it and set BUNIT, or save one band alone"
        )
    return 10.0 ** (9 + PREFIX_POWERS[found["prefix"].lower()]) / (JANSKYS_IN_MAGGY if found["jansky"] else 1)


def unit_factors(headers: Sequence[Any]) -> list[float]:
    """Return what brings each extension to the first one's unit of flux, or [] if there is no need or no way."""
    units = {text(header, "BUNIT") for header in headers}
    if len(units) == 1 or not all(map(FLUX_UNIT.fullmatch, units)):
        return []
    return [nanomaggies_in_unit(header, "") / nanomaggies_in_unit(headers[0], "") for header in headers]
