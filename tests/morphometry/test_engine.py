import math
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from photutils.segmentation import SegmentationImage
from scipy.optimize import brentq
from scipy.special import gamma, gammainc, gammaincinv

from fusion.data.errors import GalaxyError
from fusion.data.sources.simulate import CLASSES, simulate_galaxy
from fusion.morphometry import STATISTICS, Caution, Flag, measure
from fusion.morphometry.extended import run_statmorph
from fusion.morphometry.gini import gini
from fusion.morphometry.scene import make_scene


def disc(size, radius):
    return (np.hypot(*(np.mgrid[:size, :size] - (size - 1) / 2)) <= radius).astype(int)


def test_reproduces_the_values_in_statmorphs_own_tests(real_data, five):
    with fits.open(real_data / "fits" / "statmorph-slice.fits") as file:
        result = measure(file[0].data, file[1].data, 1, file[2].data)
    assert five(result) == pytest.approx([2.19100, 0.003773, 0.004309, 0.389932, -1.544489], abs=2e-6)


@pytest.mark.parametrize("kind", CLASSES)
def test_agrees_with_statmorph_around_masks_and_neighbours(kind, five):
    image = simulate_galaxy(kind, np.random.default_rng(3), 128).flux[8:-16, :-4, 1]
    mask = np.zeros(image.shape, bool)
    mask[62:65, 40:58] = True
    scene = make_scene(image, mask=mask)
    scene.segmap[40:44, 70:75] = 7
    ours, theirs = measure(scene.image, scene.segmap, 1, scene.mask), run_statmorph(scene)
    assert theirs.flag <= 1
    assert five(ours) == pytest.approx(five(theirs), abs=2e-4)
    for name in ("rpetro_circ", "rpetro_ellip", "r20", "r50", "r80", "gini_m20_bulge", "gini_m20_merger"):
        assert getattr(ours, name) == pytest.approx(theirs[name], abs=2e-3)
    assert (ours.x, ours.y) == pytest.approx((theirs.xc_asymmetry, theirs.yc_asymmetry), abs=2e-3)
    assert ours.ellipticity == pytest.approx(theirs.ellipticity_asymmetry, abs=1e-4)


def test_signal_to_noise_follows_the_gain_or_the_sigma_image(galaxy):
    plain = measure(galaxy)
    assert measure(galaxy, sigma=np.full(galaxy.shape, 2 * plain.sky_sigma)).sn_per_pixel == pytest.approx(
        plain.sn_per_pixel / 2
    )
    assert measure(galaxy, gain=1).sn_per_pixel < plain.sn_per_pixel / 3
    assert Caution.LOW_SIGNAL in measure(galaxy, sigma=np.full(galaxy.shape, 100)).cautions


@pytest.mark.parametrize("segmented", [True, False])
def test_a_uniform_disc_has_its_analytic_values(segmented):
    image = disc(201, 50)
    result = measure(image, image if segmented else None)
    assert result.concentration == pytest.approx(5 * math.log10(2), abs=0.002)
    assert result.r50 == pytest.approx(50 / math.sqrt(2), rel=0.002)
    assert result.asymmetry == pytest.approx(0, abs=1e-4)
    assert result.gini == pytest.approx(0, abs=0.03)
    assert math.isnan(result.orientation)


@pytest.mark.parametrize(("index", "radius"), [(1, 25), (4, 50)])
def test_a_sersic_profile_has_its_analytic_values(index, radius, sersic):
    b = gammaincinv(2 * index, 0.5)

    def depth(r):
        return b * (r / radius) ** (1 / index)

    def light(r, power=2):
        return gammainc(power * index, depth(r)) * gamma(power * index) * index * (radius / b**index) ** power

    petrosian = brentq(lambda r: math.exp(-depth(r)) * r * r / (2 * light(r)) - 0.2, 1, 10 * radius)

    def holding(share, outer):
        return brentq(lambda r: light(r) - share * light(outer), 0, outer)

    radii = np.sqrt(np.linspace(0, 1, 200_001)[1:] - 2.5e-6) * petrosian
    result = measure(sersic(401, radius, index, blur=0), disc(401, 170), outlier_sigma=0)
    assert result.rpetro_circ == pytest.approx(petrosian, rel=0.01)
    outer = 1.5 * petrosian
    assert result.concentration == pytest.approx(5 * math.log10(holding(0.8, outer) / holding(0.2, outer)), abs=0.02)
    assert result.gini == pytest.approx(gini(np.exp(-depth(radii))), abs=0.005)
    assert result.m20 == pytest.approx(math.log10(light(holding(0.2, petrosian), 4) / light(petrosian, 4)), abs=0.02)
    assert abs(result.asymmetry) < 0.03


def test_gini_runs_from_equal_pixels_to_one_bright_pixel():
    assert gini(np.ones(50)) == 0
    assert gini(np.eye(1, 50)[0]) == pytest.approx(1)


@given(st.floats(-20, 20), st.floats(-1000, 1000))
def test_flux_scale_and_sky_level_change_nothing(galaxy, five, exponent, sky):
    assert five(measure((galaxy + sky) * 10**exponent)) == pytest.approx(five(measure(galaxy)), abs=1e-5)


def test_noise_free_models_keep_a_galaxy_sized_gini_segment(sersic):
    assert measure(sersic(151)).gini == pytest.approx(measure(sersic(151), disc(151, 50)).gini, abs=0.002)
    assert 0.4 < measure(sersic(151)).gini < 0.5


def test_inputs_of_any_layout_are_left_unchanged(galaxy, five):
    image, segmap, mask = galaxy.copy(), disc(101, 28), np.zeros(galaxy.shape, bool)
    image[45, 45], image[20, 20], image[60, 55], mask[30:33] = np.nan, np.inf, 1e6, True
    expected = five(measure(image, segmap, 1, mask))
    assert np.isfinite(expected).all()
    awkward = np.asfortranarray(image).astype(">f8"), np.asfortranarray(segmap * 9.0), mask.astype(">i2")
    for array in awkward:
        array.flags.writeable = False
    assert five(measure(awkward[0], awkward[1], 9, awkward[2])) == pytest.approx(expected)
    assert five(measure(np.ma.array(image, mask=mask), SegmentationImage(segmap))) == pytest.approx(expected)
    assert np.isfinite(five(measure(awkward[0], mask=awkward[2]))).all()


def test_what_lies_under_the_mask_does_not_count(galaxy, five):
    mask = np.zeros(galaxy.shape, bool)
    mask[38:44, 52:58] = True
    hidden = galaxy + 500 * mask
    assert five(measure(hidden, mask=mask)) == pytest.approx(five(measure(galaxy, mask=mask)))


def test_a_small_galaxy_loses_smoothness_alone(sersic, noise):
    result = measure(sersic(radius=2) + noise())
    assert result.rpetro_circ < 8
    assert math.isnan(result.smoothness)
    assert result.flags == dict.fromkeys(STATISTICS, Flag.OK) | {"smoothness": Flag.TOO_SMALL}


def test_without_sky_only_the_sky_corrected_statistics_are_lost(galaxy):
    flags = measure(galaxy, np.ones(galaxy.shape, int)).flags
    assert flags == dict.fromkeys(STATISTICS, Flag.OK) | dict.fromkeys(("asymmetry", "smoothness"), Flag.NO_SKY)


def test_hopeless_images_say_why(galaxy, noise, five):
    point = np.zeros((60, 60))
    point[30, 30] = 1
    cases = [
        (Flag.NO_SOURCE, measure(noise())),
        (Flag.NO_SOURCE, measure(np.zeros((50, 50)))),
        (Flag.NO_SOURCE, measure(np.full((50, 50), np.nan))),
        (Flag.NO_SOURCE, measure(galaxy, np.zeros(galaxy.shape, int))),
        (Flag.NO_FLUX, measure(-galaxy, disc(101, 28))),
        (Flag.UNRESOLVED, measure(point, disc(60, 5), outlier_sigma=0)),
        (Flag.NO_PETROSIAN_RADIUS, measure(galaxy + 1000, disc(101, 28))),
    ]
    for flag, result in cases:
        assert set(result.flags.values()) == {flag}
        assert np.isnan(five(result)).all()


def test_cautions_name_what_is_wrong(galaxy, sersic):
    assert not measure(galaxy).cautions
    assert Caution.SKY_OFFSET in measure(galaxy + 2, disc(101, 28)).cautions
    assert Caution.TRUNCATED in measure(galaxy[:, 36:], position=(14, 50)).cautions
    assert Caution.PSF_LIMITED in measure(galaxy, psf=sersic(41, 8, 0.5)).cautions
    assert Caution.PSF_LIMITED not in measure(galaxy, psf=sersic(41, 0.5, 0.5)).cautions


@given(arrays(np.int8, array_shapes(min_dims=2, max_dims=2, max_side=24)), st.integers(-5, 60), st.booleans())
def test_any_image_gives_a_value_or_a_reason(image, threshold, segmented):
    result = measure(image, image > threshold if segmented else None)
    for name, flag in result.flags.items():
        assert math.isfinite(getattr(result, name)) == (flag == Flag.OK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": np.ones((9, 9, 3))}, "image must be a 2-D array"),
        ({"mask": np.ones((3, 3))}, r"mask has shape \(3, 3\)"),
        ({"segmap": np.ones((9, 9)), "label": 2}, "no source with label 2"),
        ({"segmap": np.full((9, 9), 0.5)}, "whole numbers"),
        ({"label": 1}, "without a segmap"),
        ({"position": (20, 2)}, "outside the 9×9 image"),
        ({"gain": 0}, "gain must be positive"),
        ({"psf": np.zeros((3, 3))}, "positive sum"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(GalaxyError, match=message):
        measure(**{"image": np.ones((9, 9)), **arguments})


def test_measuring_loads_neither_torch_nor_statmorph():
    code = "import sys, fusion.morphometry.cutouts; sys.exit(bool({'torch', 'statmorph'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
