import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from fusion.data.images.cutout import Cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import NOISE, RED
from fusion.morphometry import Caution, Flag, MorphometrySettings, measure, measure_cutout, measure_galaxies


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


@pytest.mark.parametrize("shape", [{"radius": 5}, {"radius": 0.7, "index": 0.5}], ids=["galaxy", "star"])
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


def test_a_target_without_a_peak_of_its_own_is_blended(sersic, observe):
    result = observe(sersic(radius=5, flux=1e4) + sersic(radius=8, x=64, flux=1e5))
    assert result.flags["gini"] == Flag.BLENDED


@pytest.mark.parametrize("shift", [3, 6, 12])
def test_a_lone_galaxy_off_the_middle_is_measured(sersic, observe, shift):
    result = observe(sersic(radius=6, x=50 + shift, y=50))
    assert (result.x, result.y) == pytest.approx((50 + shift, 50), abs=0.3)
    assert (Caution.OFF_TARGET in result.cautions) == (shift > 4)


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_a_merger_centred_between_its_nuclei_is_measured_whole(sersic, observe, ratio):
    first = sersic(radius=5, x=41, y=50)
    assert observe(first + ratio * sersic(radius=5, x=59, y=50)).m20 > observe(first).m20 + 0.3


def test_a_given_segmap_is_measured_as_it_is(sersic, noise):
    image = sersic(radius=4, flux=1e4) + sersic(radius=8, x=64, flux=1e5) + noise()
    assert measure(image).flags["gini"] == Flag.BLENDED
    assert measure(image, np.pad(np.ones((71, 71), int), 15)).x > 60


def test_a_catalogue_position_says_which_of_a_pair_is_the_target(sersic, noise, tmp_path):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.crpix = ["RA---TAN", "DEC--TAN"], [150, 2], [51, 51]
    wcs.wcs.cdelt = [-1e-4, 1e-4]
    path = tmp_path / "pair.fits"
    fits.writeto(path, sersic(radius=3, x=30, y=50, flux=1e4) + sersic(radius=3, x=50, y=50) + noise(), wcs.to_header())
    galaxies = [Galaxy("faint", path, ra=150.002, dec=2), Galaxy("bright", path, ra=150, dec=2)]
    assert list(measure_galaxies(galaxies, workers=1).table["x"]) == pytest.approx([30, 50], abs=1)
