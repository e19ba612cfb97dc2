import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable

from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import read_cutout
from fusion.data.images.fits import open_fits
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.tiles import Tile

STEP, X, Y = 7e-5, 12.0, 25.0
PLACE = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.1, "CRVAL2": 2.2, "CRPIX1": 900.0, "CRPIX2": -1500.0}
PLAIN = PLACE | {"CD1_1": -STEP, "CD2_2": STEP}
SIP = {"A_ORDER": 2, "B_ORDER": 2, "A_1_1": 1e-5, "B_0_2": 1e-5}
DISTORTED = PLAIN | SIP | {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP"}
PV = {"PV1_0": 1e-3, "PV1_1": 1.01, "PV1_4": 0.02, "PV2_0": 0.0, "PV2_1": 0.99, "PV2_4": 0.01}
TPV = PLAIN | PV | {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV"}
THIRD = {"WCSAXES": 3, "CTYPE3": "FREQ", "CRVAL3": 1e9, "CRPIX3": 1.0, "CD3_3": 0.0, "CD1_3": 0.0, "CUNIT3": "band"}
OLD_PC = {"CDELT1": STEP, "CDELT2": STEP, "PC001001": -1.0, "PC001002": 0.0, "PC002001": 0.0, "PC002002": 1.0}
SWAPPED = {"CTYPE1": "DEC--TAN", "CTYPE2": "RA---TAN", "CRVAL1": 2.2, "CRVAL2": 150.1, "CD1_2": STEP, "CD2_1": -STEP}

# What an archive wrote, and the tidy header that means the same.
HEADERS = {
    "stale SIP": (PLAIN | SIP, PLAIN),
    "live SIP": (DISTORTED, DISTORTED),
    "SIP in name only": (PLAIN | {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP"}, PLAIN),
    "SIP beside PV": (DISTORTED | PV, DISTORTED),
    "PV beside SIP": (TPV | SIP, TPV),
    "SCAMP's TAN": (PLAIN | PV, TPV),
    "SIP with a third axis": (DISTORTED | THIRD, DISTORTED),
    "PC001001": (PLACE | OLD_PC, PLAIN),
    "CD001001": (PLACE | {"CD001001": -STEP, "CD002002": STEP}, PLAIN),
    "CROTA2": (PLACE | {"CDELT1": STEP, "CDELT2": -STEP, "CROTA2": 180.0}, PLAIN),
    "PC without a scale": (PLAIN | {"PC1_1": 1.0, "PC2_2": 1.0}, PLAIN),
    "stale CD": (PLACE | {"CD1_1": 1e-3, "CD2_2": 1e-3, "PC1_1": -STEP, "PC2_2": STEP, "CDELT1": 1.0}, PLAIN),
    "text for numbers": (PLAIN | {"CRVAL1": "150.1", "EQUINOX": "J2000", "RADECSYS": "ICRS"}, PLAIN),
    "degrees": (PLAIN | {"CUNIT1": "Degrees", "CUNIT2": "DEG", "DATE-OBS": "31/02/99"}, PLAIN),
    "B1950": (PLAIN | {"EQUINOX": "B1950"}, PLAIN | {"EQUINOX": 1950.0, "RADESYS": "FK4"}),
    "lost tables": (DISTORTED | {"CPDIS1": "Lookup", "DP1": "EXTVER: 1", "D2IMDIS1": "Lookup"}, DISTORTED),
    "swapped axes": (PLACE | SWAPPED, PLAIN),
}


def saved(folder, cards, *more):
    shape = (1, 40, 40) if "CTYPE3" in cards else (40, 40)
    fits.HDUList([fits.PrimaryHDU(np.ones(shape), fits.Header(cards)), *more]).writeto(folder / "g.fits")
    return open_fits(folder / "g.fits")


def found(image, place):
    return Tile(image).to_pixels(np.array([[place.icrs.ra.deg, place.icrs.dec.deg]]))[0]


@pytest.mark.parametrize("name", HEADERS)
def test_an_untidy_wcs_finds_the_same_pixel_in_silence(name, tmp_path, capsys):
    written, tidy = HEADERS[name]
    place = WCS(fits.Header(tidy), fix=False).pixel_to_world(X, Y)
    assert found(saved(tmp_path, written), place) == pytest.approx([X, Y], abs=0.01)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("letter", "frame"), [("G", "galactic"), ("E", "barycentricmeanecliptic")])
def test_a_position_is_carried_into_the_image_s_frame(letter, frame, tmp_path):
    cards = PLAIN | {"CTYPE1": f"{letter}LON-TAN", "CTYPE2": f"{letter}LAT-TAN"}
    place = SkyCoord(*WCS(fits.Header(PLAIN)).pixel_to_world_values(X, Y), unit="deg", frame=frame)
    assert found(saved(tmp_path, cards), place) == pytest.approx([X, Y], abs=0.01)


def test_distortion_tables_in_other_extensions_are_applied(tmp_path):
    wcs = WCS(fits.Header(DISTORTED), fix=False)
    wcs.cpdis1, wcs.cpdis2 = (DistortionLookupTable(np.full((9, 9), v, "f4"), (1, 1), (1, 1), (8, 8)) for v in (2, -3))
    units = wcs.to_fits(relax=True)
    units[0].data = np.ones((40, 40))
    units.writeto(tmp_path / "g.fits")
    assert found(open_fits(tmp_path / "g.fits"), wcs.pixel_to_world(X, Y)) == pytest.approx([X, Y], abs=0.01)


@pytest.mark.parametrize("cards", [DISTORTED, TPV, PLAIN])
def test_a_far_position_neither_raises_nor_folds_back_onto_the_image(cards, tmp_path):
    ra, dec = np.meshgrid(np.linspace(100, 330.1, 30), np.linspace(-40, 40, 30))
    x, y = Tile(saved(tmp_path, cards)).to_pixels(np.column_stack([ra.ravel(), dec.ravel()])).T
    assert not ((np.abs(x - 20) < 20) & (np.abs(y - 20) < 20)).any()


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        (PLACE, "no pixel scale"),
        (PLAIN | {"CRVAL1": "10:00:24"}, "CRVAL1 is '10:00:24'"),
        (PLAIN | {"CTYPE1": "RA---XYZ", "CTYPE2": "DEC--XYZ"}, "projection"),
        (PLAIN | {"CD1_2": STEP, "CD2_1": -STEP}, "singular"),
    ],
)
def test_a_wcs_that_cannot_be_used_is_named_but_spares_the_pixels(cards, cause, tmp_path):
    image = saved(tmp_path, cards)
    assert (image.wcs, image.read().pixels.shape) == (None, (40, 40, 1))
    with pytest.raises(GalaxyError, match=rf"g\.fits: its WCS cannot be used.*{cause}"):
        image.checked_wcs()


def test_axes_that_are_not_on_the_sky_are_no_wcs(tmp_path):
    assert saved(tmp_path, {"CTYPE1": "LINEAR", "CTYPE2": "LINEAR"}).checked_wcs() is None


def test_the_detector_that_holds_a_position_is_chosen(tmp_path):
    headers = [fits.Header(PLAIN | {"CRPIX1": crpix}) for crpix in (950.0, 900.0, 850.0)]
    chips = [fits.ImageHDU(n * np.eye(40), header, "SCI", ver=n) for n, header in enumerate(headers, 1)]
    image, place = saved(tmp_path, {}, *chips), WCS(headers[1]).pixel_to_world(X, Y)
    galaxies = Galaxy("g", image.path, ra=place.ra.deg, dec=place.dec.deg), Galaxy("g", image.path)
    assert [read_cutout(galaxy).pixels.max() for galaxy in galaxies] == [2, 1]
