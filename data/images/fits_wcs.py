"""Make a celestial WCS of two axes from a header as archives write it."""

import re
from typing import Any

import numpy as np

from fusion.data.images.fits_file import card, quietly

# Cards of a third axis are left out, as astropy cannot have one beside distortions.
NUMBER_CARD = re.compile(
    r"(CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)([12]_[12]|00[12]00[12])|PV[12]_\d+|PROJP\d|L(ON|AT)POLE"
    r"|[AB]P?_(ORDER|\d+_\d+)"
)
TEXT_CARD = re.compile(r"(CTYPE|CUNIT)[12]|RADEC?SYS|EQUINOX|EPOCH|WAT[012]_\d+")
# The polynomial of a Digitized Sky Survey plate.
PLATE_CARD = re.compile(r"PLT(RA[HMS]|DEC(SN|[DMS]))|AMD[XY]\d+|PPO\d|CNPIX[12]|[XY]PIXELSZ")
# HST's distortion tables: the extension that holds each, and the cards that point to it.
TABLE_CARDS = {"WCSDVARR": re.compile(r"(CPDIS|CPERR|DP)[12].*"), "D2IMARR": re.compile(r"D2IM(DIS|ERR)?[12].*")}
SIP_CARD = re.compile(r"[AB]P?_.*")
LONGITUDE = re.compile(r"RA--|.LON")


def celestial_wcs(header: Any, units: Any) -> Any:
    """Return the WCS of a header in the file ``units``, or None if it gives no place on the sky.

    Raises `ValueError` with the cause if it claims to give one that cannot be used.
    """
    from astropy.io import fits
    from astropy.wcs import WCS
    from astropy.wcs.utils import wcs_to_celestial_frame

    with quietly():
        if not any(LONGITUDE.match(str(card(header, f"CTYPE{axis}")).upper()) for axis in (1, 2)):
            return None
        cards = _cards(header)
        _mend_scale(cards)
        _mend_distortion(cards)
        _mend_frame(cards)
        clean = fits.Header(cards)
        for name, pattern in TABLE_CARDS.items():
            # A cutout keeps the cards and loses the tables, which move a position by a fraction of a pixel.
            if "A_ORDER" in cards and name in units:
                clean.extend(each for each in header.cards if pattern.fullmatch(each.keyword))
        wcs = WCS(clean, units if len(clean) > len(cards) else None)
        wcs.wcs.set()
        if np.linalg.matrix_rank(wcs.pixel_scale_matrix) < 2:
            raise ValueError("its matrix is singular")
        if wcs.wcs.lngtyp == "ELON":
            _turn_to_equator(wcs)
        wcs_to_celestial_frame(wcs)
        return wcs


def _turn_to_equator(wcs: Any) -> None:
    """Rewrite ecliptic axes as right ascension and declination, which astropy would take them for."""
    from astropy.coordinates import BarycentricMeanEcliptic, SkyCoord

    inner = wcs.wcs
    if inner.cel.theta0 != 90:
        raise ValueError("ecliptic axes are read only in a zenithal projection, such as TAN")
    frame = BarycentricMeanEcliptic(equinox=f"J{np.nan_to_num(inner.equinox, nan=2000)}")
    centre = SkyCoord(inner.crval[inner.lng], inner.crval[inner.lat], unit="deg", frame=frame)
    lonpole = inner.lonpole - centre.position_angle(SkyCoord(0, 90, unit="deg")).deg
    inner.crval[[inner.lng, inner.lat]] = centre.icrs.ra.deg, centre.icrs.dec.deg
    inner.ctype = [name.replace("ELON", "RA--").replace("ELAT", "DEC-") for name in inner.ctype]
    inner.lonpole, inner.radesys = lonpole, "ICRS"
    inner.set()


def _cards(header: Any) -> dict[str, Any]:
    """Return the cards of a WCS, with numbers that were written as text read, and PC001001 as PC1_1."""
    cards: dict[str, Any] = {}
    for key in header:
        if NUMBER_CARD.fullmatch(key) and (value := card(header, key)) is not None:
            try:
                number = float(value)
            except ValueError:
                raise ValueError(f"{key} is {value!r}, not a number") from None
            name = re.sub(r"00(\d)00(\d)", r"\1_\2", key)
            if name == key or name not in header:
                cards[name] = int(number) if key.endswith("ORDER") else number
        elif (TEXT_CARD.fullmatch(key) or PLATE_CARD.fullmatch(key)) and (value := card(header, key)) is not None:
            cards[key] = value
    for axis in "12":
        cards[f"CTYPE{axis}"] = str(cards.get(f"CTYPE{axis}", "")).upper()
        cards[f"CUNIT{axis}"] = re.sub(r"^deg.*", "deg", str(cards.get(f"CUNIT{axis}", "deg")).lower())
    if absent := [key for key in ("CRVAL1", "CRVAL2", "CRPIX1", "CRPIX2") if key not in cards]:
        raise ValueError(f"it has no {absent[0]}")
    return cards


def _drop(cards: dict[str, Any], pattern: str | re.Pattern[str]) -> None:
    for key in [key for key in cards if re.fullmatch(pattern, key)]:
        del cards[key]


def _mend_scale(cards: dict[str, Any]) -> None:
    cd, pc = ([abs(value) for key, value in cards.items() if re.match(rf"{stem}\d_", key)] for stem in ("CD", "PC"))
    # Where both matrices stand, wcslib takes PC, even one that only rotates and has no scale to go with it.
    if any(cd) and max(pc, default=1) * abs(cards.get("CDELT1", 1)) > 0.5:
        _drop(cards, r"PC\d_\d|CDELT\d")
    elif not any(cd):
        _drop(cards, r"CD\d_\d")
        if not pc and "CDELT1" not in cards and "AMDX1" not in cards:
            raise ValueError("it has no pixel scale, in CD, PC or CDELT cards")


def _mend_distortion(cards: dict[str, Any]) -> None:
    # SIP applies only where CTYPE says so. Drizzling removes the distortion and the suffix, and may leave the cards.
    if cards["CTYPE1"].endswith("-SIP") and {"A_ORDER", "B_ORDER"} <= cards.keys():
        if cards["CTYPE1"][5:8] == "TAN":
            _drop(cards, r"PV.*")
        return
    _drop(cards, SIP_CARD)
    # TAN has no parameters on its latitude axis, so those are SCAMP's polynomial.
    scamp = any(key.startswith("PV2_") for key in cards) and any(key.startswith("PV1_") for key in cards)
    scamp = scamp and bool(cards.get("PV1_1") and cards.get("PV2_1"))
    for key in ("CTYPE1", "CTYPE2"):
        cards[key] = cards[key].removesuffix("-SIP").replace("-TAN", "-TPV" if scamp else "-TAN")


def _mend_frame(cards: dict[str, Any]) -> None:
    system = str(cards.pop("RADESYS", None) or cards.get("RADECSYS", "")).upper()
    year = re.search(r"\d{4}(\.\d*)?", str(cards.get("EQUINOX") or cards.get("EPOCH", "")))
    _drop(cards, r"RADECSYS|EQUINOX|EPOCH")
    if year:
        cards["EQUINOX"] = float(year[0])
    if system not in ("", "J2000"):
        cards["RADESYS"] = system
