import bz2
import gzip
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, StdDevUncertainty, VarianceUncertainty
from hypothesis import given
from hypothesis import strategies as st

from fusion.data.errors import GalaxyError
from fusion.data.images.decoding import read_rgb
from fusion.data.images.fits import open_fits
from fusion.data.images.galaxy import Galaxy

RNG = np.random.default_rng(0)
GLOW = 50 * np.exp(-np.hypot(*np.mgrid[-24:24, -24:24]) / 3)
G, R, Z = (scale * GLOW + RNG.standard_normal(GLOW.shape) for scale in (1, 2, 3))
GRZ, ONES = np.stack([G, R, Z], axis=-1), np.ones(GLOW.shape)
TRAIL = np.eye(48, dtype=np.uint8)


def unit(pixels, name=None, **cards):
    return fits.ImageHDU(
        pixels, fits.Header({(f"HIERARCH {k}" if len(k) > 8 else k): v for k, v in cards.items()}), name
    )


@pytest.fixture
def saved(tmp_path):
    def save(*units, hdu=None, **cards):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.fits"
        fits.HDUList([fits.PrimaryHDU(header=fits.Header(cards)), *units]).writeto(path)
        return open_fits(path, hdu)

    return save


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Scaled pixels with a BLANK, as astropy reads them, and opened from each way of storing them."""
    folder, counts = tmp_path_factory.mktemp("tiles"), np.random.default_rng(1).integers(-99, 99, (2, 700, 900), "i2")
    units = [fits.ImageHDU(counts), *(fits.CompImageHDU(counts, tile_shape=tile) for tile in (None, (1, 100, 100)))]
    for number, each in enumerate(units):
        each.header.update(BSCALE=0.5, BZERO=7, BLANK=13)
        fits.HDUList([fits.PrimaryHDU(), each]).writeto(folder / f"{number}.fits")
    (folder / "g.fits.gz").write_bytes(gzip.compress((folder / "0.fits").read_bytes(), 1))
    (folder / "g.fits.bz2").write_bytes(bz2.compress((folder / "1.fits").read_bytes(), 1))
    expected = np.where(counts == 13, np.nan, 0.5 * counts + 7).transpose(1, 2, 0)
    return expected, [open_fits(path) for path in sorted(folder.iterdir())]


@given(st.integers(0, 720), st.integers(0, 920), st.integers(0, 200))
def test_a_window_is_the_same_slice_however_the_file_is_stored(tiles, top, left, side):
    expected, images = tiles
    window = slice(top, top + side), slice(left, left + side)
    for image in images:
        np.testing.assert_array_equal(image.read(*window).pixels, expected[window])


def test_threads_share_an_image(tiles):
    expected, images = tiles
    jobs = [(open_fits(image.path), slice(top, top + 40)) for image in images[:3] for top in (0, 300, 600)] * 2
    with ThreadPoolExecutor(4) as pool:
        for (_, part), window in zip(jobs, pool.map(lambda job: job[0].read(job[1], job[1]), jobs), strict=True):
            np.testing.assert_array_equal(window.pixels, expected[part, part])


def test_limits_hold_for_the_window_and_not_for_the_file(tmp_path):
    cards = {"SIMPLE": True, "BITPIX": 8, "NAXIS": 2, "NAXIS1": 14_400, "NAXIS2": 9000, "BZERO": 5}
    with (tmp_path / "tile.fits").open("wb") as stream:
        stream.write(fits.Header(cards).tostring().encode())
        stream.truncate(2880 + 14_400 * 9000)
    tracemalloc.start()
    image = open_fits(tmp_path / "tile.fits")
    pixels, peak_bytes = image.read(slice(8990, 9010), slice(0, 20)).pixels, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (pixels.shape, pixels.max(), peak_bytes < 2**24) == ((10, 20, 1), 5, True)
    with pytest.raises(GalaxyError, match="a side must be"):
        image.read()


def test_a_mask_that_was_cut_off_is_not_passed_over(saved):
    path = saved(unit(G, "SCI"), unit(TRAIL, "DQ")).path
    (cut := path.with_name("cut.fits")).write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(GalaxyError, match="truncated"):
        open_fits(cut)


def test_asinh_pixels_become_linear(saved):
    stored = 2.5 / np.log(10) * np.arcsinh((R - 3) / (2 * 40))
    np.testing.assert_allclose(saved(unit(stored, BSOFTEN=40, BOFFSET=3)).read().pixels[..., 0], R, atol=1e-9)


BANDS = {"g": G, "r": R, "z": Z}
SIGMAS = {"g": 1, "r": 2, "z": 4}
LAYOUTS = {
    "Legacy subimage": lambda b: [
        unit(BANDS[b], BAND=b, IMAGETYP="image"),
        unit(ONES / SIGMAS[b] ** 2, BAND=b, IMAGETYP="invvar"),
    ],
    "named by band": lambda b: [
        unit(BANDS[b], b.upper()),
        unit(ONES * SIGMAS[b] ** 2, f"{b}_VAR"),
        unit(ONES, f"PSF_{b}"),
    ],
    "noise first": lambda b: [unit(ONES * SIGMAS[b], "ERR"), unit(BANDS[b], "SCI", FILTER=f"HSC-{b.upper()}")],
    "versions": lambda b: [
        unit(BANDS[b], "SCI", FILTER=f"{b} DECam SDSS c0002 6415.0 1480.0", EXTVER=SIGMAS[b]),
        unit(ONES * (4 // SIGMAS[b]), "ERR", EXTVER=4 // SIGMAS[b]),
    ],
    "own units": lambda b: [
        unit(BANDS[b] * (3.631 if b == "z" else 1), f"IMAGE_{b}", BUNIT="uJy" if b == "z" else "nMgy"),
        unit(ONES * SIGMAS[b] * (3.631 if b == "z" else 1), f"RMS_{b}"),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bands_in_extensions_are_one_image_and_keep_their_own_noise(layout, saved):
    image = saved(*(each for band in "grz" for each in LAYOUTS[layout](band)))
    window = image.read()
    assert (image.bands, image.others, window.relative) == (("g", "r", "z"), (), False)
    np.testing.assert_allclose(window.pixels, GRZ)
    assert window.noise[0, 0] == pytest.approx([1, 2, 4])


@pytest.mark.parametrize(
    "names", [(None, "MODEL_IMAGE"), ("BKG_SUBTRACTED", "MODEL"), ("1-1.E.SCI", "1-2.E.SCI"), ("DATA", "PSF_IMAGE")]
)
def test_a_word_in_another_name_does_not_displace_the_first_image(names, saved):
    image = saved(unit(R, names[0], IMAGETYP="exposure"), unit(GLOW, names[1]))
    np.testing.assert_array_equal(image.read().pixels[..., 0], R)


def test_one_extension_can_be_chosen_with_its_own_noise(saved):
    image = saved(*(each for band in "grz" for each in LAYOUTS["Legacy subimage"](band)), hdu=3)
    assert (image.bands, image.read().noise.max()) == (("r",), 2)


def test_a_band_on_another_grid_is_another_image(saved):
    image = saved(unit(G, "G"), unit(R[:20, :20], "R"))
    assert [(each.bands, each.shape) for each in (image, *image.others)] == [(("g",), (48, 48)), (("r",), (20, 20))]


@pytest.mark.parametrize(
    ("cards", "bands"),
    [
        ({"FILTER1": "z", "FILTER2": "r", "FILTER3": "g"}, "z r g"),
        ({"FILTERS": "F115W, F277W, F444W"}, "F115W F277W F444W"),
        ({"BAND0": "sdss_g", "BAND1": "SDSS-R", "BAND2": "i.MP9702"}, "g r i"),
        ({"BANDS": "BVR"}, "B V R"),
        ({"FILTER": "gri"}, "g r i"),
        ({}, "g r z"),
    ],
)
def test_a_cube_names_its_planes(cards, bands, saved):
    assert saved(unit(GRZ.T, **cards)).bands == tuple(bands.split())


@pytest.mark.parametrize(
    ("cards", "band"),
    [
        ({"FILTER1": "CLEAR1L", "FILTER2": "F814W"}, "F814W"),
        ({"FILTER": "F150W2", "PUPIL": "F162M"}, "F162M"),
        ({"FILTER": "F200W", "PUPIL": "CLEAR"}, "F200W"),
        ({"HIERARCH FPA.FILTER": "r.00000"}, "r"),
        ({"HIERARCH ESO INS FILT1 NAME": "r_SDSS"}, "r"),
        ({"FILTER": "Halpha"}, "Halpha"),
    ],
)
def test_the_primary_header_names_the_band(cards, band, saved):
    assert saved(unit(R, "SCI"), **cards).bands == (band,)


def test_a_band_of_zeros_is_missing_unless_it_is_read_as_a_mask_is(saved):
    image = saved(unit(np.stack([G, R, 0 * Z])))
    assert np.isnan(image.read().pixels).all(axis=(0, 1)).tolist() == [False, False, True]
    assert not np.isnan(image.values()).any()


@pytest.mark.parametrize(
    "planes",
    [
        [R, np.sqrt(1 + R.clip(0)), TRAIL],
        [R + 500, R + 520, TRAIL],
        [R, TRAIL, 900 * ONES],
        [ONES + 0.5, R, TRAIL],
    ],
)
def test_an_image_stacked_with_its_noise_and_mask_is_one_band(planes, saved):
    window = saved(unit(np.stack(planes))).read()
    np.testing.assert_allclose(window.pixels[..., 0] - window.pixels[0, 0], R - R[0, 0], atol=1e-9)
    np.testing.assert_array_equal(window.mask[..., 0], TRAIL)


@pytest.mark.parametrize("planes", [GRZ.T + 1000, [GLOW, 2 * GLOW, 3 * GLOW], [R + 99] * 3, [G + 99, R + 99, 0 * Z]])
def test_bands_without_a_negative_pixel_are_still_bands(planes, saved):
    assert saved(unit(np.stack(planes))).bands == ("g", "r", "z")


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [([G, R, TRAIL], "plane 2 looks like a noise map or a mask"), ([G, R + 99, Z + 99], "plane 1"), (GRZ, "NAXIS1")],
)
def test_a_cube_that_is_not_plainly_bands_is_refused(pixels, cause, saved):
    with pytest.raises(GalaxyError, match=cause):
        saved(unit(np.array(pixels)))


RUBIN = {"MP_DETECTED": 0, "MP_BAD": 5, "MP_INTRP": 2, "MP_NO_DATA": 8}


@pytest.mark.parametrize(
    ("name", "cards", "primary", "harmless", "bad"),
    [
        ("MASK", {}, {}, 0, 1),
        ("MASK", RUBIN, {}, 1, 32),
        ("MASK", RUBIN, {}, 1, 4),
        ("MASK", RUBIN, {}, 4, 256),
        ("FLAGS", {"MSKN0000": "HOT", "MSKN0021": "SOURCE"}, {}, 2**21, 1),
        ("DQ", {}, {}, 0, 2**31),
        ("DQ", {}, {"TELESCOP": "JWST"}, 2 + 4 + 2**31, 1),
        ("DQ", {}, {"TELESCOP": "HST", "DETECTOR": "WFC"}, 64, 4096),
        ("DQ", {}, {"TELESCOP": "HST", "DETECTOR": "IR"}, 8192, 4),
        ("FLG", {}, {}, 2**24, 1),
        ("MASKBITS", {}, {"FILTER": "r"}, 2**12 + 2**2, 2**3),
    ],
)
def test_only_the_bits_that_an_instrument_calls_bad_are_masked(name, cards, primary, harmless, bad, saved):
    bits = (harmless + bad * TRAIL.astype(int)).astype(np.uint32)
    np.testing.assert_array_equal(
        saved(unit(R, "SCI"), unit(bits, name, **cards), **primary).read().mask[..., 0], TRAIL
    )


@pytest.mark.parametrize(
    ("kind", "value"), [(StdDevUncertainty, 3), (VarianceUncertainty, 9), (InverseVariance, 1 / 9)]
)
def test_ccddata_keeps_its_mask_and_uncertainty(kind, value, tmp_path):
    CCDData(R, unit="adu", mask=TRAIL > 0, uncertainty=kind(value * ONES)).write(tmp_path / "g.fits")
    window = open_fits(tmp_path / "g.fits").read()
    np.testing.assert_allclose(window.noise, 3)
    np.testing.assert_array_equal(window.mask[..., 0], TRAIL)


def test_a_weight_is_relative_and_yields_to_a_true_noise_map(saved):
    weight = unit(400.0 * (1 - TRAIL), "WHT")
    alone, beside = saved(unit(R, "SCI"), weight).read(), saved(unit(R, "SCI"), weight, unit(ONES, "ERR")).read()
    assert (alone.relative, beside.relative, beside.noise[0, 1, 0]) == (True, False, 1)
    for window in (alone, beside):
        np.testing.assert_array_equal(window.mask[..., 0], TRAIL)


def test_the_extra_extensions_of_an_sdss_frame_are_passed_over(tmp_path):
    sky = fits.BinTableHDU.from_columns([fits.Column("ALLSKY", "E", array=[1.0])])
    fits.HDUList([fits.PrimaryHDU(R, fits.Header({"FILTER": "r"})), unit(R[0]), sky]).writeto(tmp_path / "f.fits.bz2")
    image = open_fits(tmp_path / "f.fits.bz2")
    assert (image.bands, image.others, image.read().noise) == (("r",), (), None)


def test_the_picture_does_not_show_a_masked_trail(saved):
    clean, crossed = (saved(unit(R + 500.0 * level * TRAIL, "SCI"), unit(level * TRAIL, "DQ")) for level in (0, 1))
    pictures = [read_rgb(Galaxy("g", image.path)).astype(int) for image in (clean, crossed)]
    # The filled pixels lack their own noise, which is about 12 levels. The trail itself would be white.
    assert np.abs(pictures[0] - pictures[1])[::-1][TRAIL > 0].mean() < 12


@pytest.mark.parametrize("marked", [GLOW > 5, np.eye(48, k=20) == 0])
def test_a_mask_of_sources_or_of_good_pixels_is_not_taken_for_bad_pixels(marked, saved):
    image = saved(unit(R, "SCI"), unit(marked.astype(np.uint8), "MASK"))
    np.testing.assert_array_equal(image.flux()[..., 0], R)
    with pytest.raises(GalaxyError, match="the mask in extension 2 covers the galaxy"):
        image.read()
