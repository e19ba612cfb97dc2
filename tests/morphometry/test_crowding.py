import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from fusion.data.images.cutout import Cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import NOISE, RED
from fusion.morphometry import (
    Caution,
    Flag,
    MorphometrySettings,
    measure,
    measure_cutout,
    measure_galaxies,
    measure_morphometry,
)
from fusion.morphometry.scene import make_scene

KEPT = {"concentration": 0.2, "asymmetry": 0.05, "gini": 0.03, "m20": 0.15}
STAR = {"radius": 0.7, "index": 0.5}


@pytest.fixture(params=["linear", "display", "inverted"])
def observe(request, noise):
    """Measure a model on one kind of pixels."""
    if request.param == "linear":
        return lambda model: measure(model + noise(len(model)))
    settings = MorphometrySettings(invert=request.param == "inverted")

    def as_picture(model):
        sky = np.dstack([noise(len(model), seed) for seed in range(3)]) * NOISE
        return measure_cutout(Cutout(legacy_rgb(0.002 * model[..., None] * RED + sky)), settings)

    return as_picture


def assert_kept(result, alone):
    for name, most in KEPT.items():
        assert getattr(result, name) == pytest.approx(getattr(alone, name), abs=most), name


def is_told(result):
    return result.flags["gini"] == Flag.BLENDED or bool({Caution.CROWDED, Caution.OFF_TARGET} & result.cautions)


@pytest.mark.parametrize("shape", [{"radius": 5}, STAR], ids=["galaxy", "star"])
def test_a_brighter_neighbour_is_never_measured_in_the_targets_place(sersic, observe, shape):
    target = sersic(141, 4, x=70, y=70, flux=1e4)
    alone = observe(target)
    for ratio in (1.5, 3, 10, 30):
        for distance in (14, 20, 30, 40):
            result = observe(target + sersic(141, x=70 + distance, y=70, flux=ratio * 1e4, **shape))
            if set(result.flags.values()) == {Flag.BLENDED}:
                assert np.isnan([result.x, result.r50, result.gini]).all()
                assert distance < 40 or ratio > 10
            else:
                assert math.hypot(result.x - 70, result.y - 70) < 1, (ratio, distance)
                assert result.concentration == pytest.approx(alone.concentration, abs=0.3), (ratio, distance)
                assert result.m20 == pytest.approx(alone.m20, abs=0.2), (ratio, distance)


@pytest.mark.parametrize("neighbour", [{**STAR, "flux": 6e3}, {"radius": 4, "flux": 2e4}], ids=["star", "galaxy"])
def test_a_neighbour_on_the_disc_leaves_the_values_as_they_were(sersic, noise, neighbour):
    alone = sersic(axis_ratio=0.7, angle=0.4) + noise()
    assert_kept(measure(alone + sersic(x=62, y=55, **neighbour)), measure(alone))


def test_a_lone_galaxy_keeps_every_pixel(sersic, noise):
    image = sersic(axis_ratio=0.5, angle=1) + noise()
    scene = make_scene(image)
    assert np.ptp(scene.image - image) < 1e-9
    assert not scene.blended().any()
    assert not is_told(measure(image))


def test_a_masked_hole_is_filled_unless_a_segmap_is_given(sersic, noise):
    image, hole = sersic() + noise(), np.zeros((101, 101), bool)
    hole[44:56, 53:62] = True
    whole, scene = measure(image), make_scene(image)
    assert_kept(measure(image, mask=hole), whole)
    assert abs(measure(image, scene.segmap, 1, hole).gini - whole.gini) > KEPT["gini"]


def test_a_target_without_a_peak_of_its_own_is_never_passed_in_silence(sersic, observe):
    assert is_told(observe(sersic(radius=5, flux=1e4) + sersic(radius=8, x=64, flux=1e5)))


@pytest.mark.parametrize("shift", [3, 6, 12])
def test_a_lone_galaxy_off_the_middle_is_measured(sersic, observe, shift):
    result = observe(sersic(radius=6, x=50 + shift, y=50))
    assert (result.x, result.y) == pytest.approx((50 + shift, 50), abs=0.3)
    assert (Caution.OFF_TARGET in result.cautions) == (shift > 4)


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_merger_centred_between_its_nuclei_is_measured_whole_or_told_of(sersic, observe, ratio):
    first = sersic(radius=5, x=41, y=50)
    pair = observe(first + ratio * sersic(radius=5, x=59, y=50))
    assert is_told(pair) or pair.m20 > observe(first).m20 + 0.3


def test_saved_masks_cover_a_star_and_give_the_measured_values_back(sersic, noise, five, tmp_path):
    (folder := tmp_path / "images").mkdir()
    fits.writeto(folder / "g.fits", sersic() + sersic(x=62, y=55, flux=1e4, **STAR) + noise())
    row = measure_morphometry(folder, tmp_path / "run", save_masks=True, workers=1).table.iloc[0]
    with fits.open(tmp_path / "run/masks/g.fits", memmap=False) as saved:
        mask, segmap, restored, percent = (hdu.data for hdu in saved)
    assert mask[55, 62] and not mask[46:54, 44:52].any()
    assert percent[:, 50, 50].argmax() == 0 and percent[:, 55, 62].argmax() == 2 and percent[:, 20, 20].argmax() == 3
    assert five(measure(restored, segmap, 1, np.isnan(restored))) == pytest.approx(five(row), abs=1e-3)


def test_a_given_segmap_is_measured_as_it_is(sersic, noise):
    image = sersic(radius=4, flux=1e4) + sersic(radius=8, x=64, flux=1e5) + noise()
    assert is_told(measure(image))
    assert measure(image, np.pad(np.ones((71, 71), int), 15)).x > 60


def test_a_catalogue_position_says_which_of_a_pair_is_the_target(sersic, noise, tmp_path):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [150, 2], [51, 51]
    wcs.wcs.cdelt = [-1e-4, 1e-4]
    path = tmp_path / "pair.fits"
    fits.writeto(path, sersic(radius=3, x=30, y=50, flux=1e4) + sersic(radius=3, x=50, y=50) + noise(), wcs.to_header())
    galaxies = [Galaxy("faint", path, ra=150.002, dec=2), Galaxy("bright", path, ra=150, dec=2)]
    assert list(measure_galaxies(galaxies, workers=1).table["x"]) == pytest.approx([30, 50], abs=1)
