from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import NOISE, RED
from fusion.morphometry import STATISTICS, Caution, MorphometrySettings, measure, measure_cutout
from fusion.morphometry.inversion import invert_legacy

INVERT = MorphometrySettings(invert=True)


def linear(image):
    return Cutout(image[..., None], True, ("",))


@pytest.fixture
def zrg(sersic, noise):
    sky = np.stack([noise(seed=seed) for seed in range(3)], axis=-1) * NOISE
    return lambda flux: sersic(index=2, flux=flux)[..., None] * RED + sky


@pytest.mark.parametrize(("channel", "band"), list(enumerate("zrg")))
def test_inversion_recovers_each_band_below_saturation(zrg, channel, band):
    flux = zrg(30)
    bright = flux[..., 1] > 0.03
    assert invert_legacy(legacy_rgb(flux), band)[bright] == pytest.approx(flux[bright, channel], rel=0.03)


def test_inverted_values_match_linear_ones_and_display_values_do_not(zrg, five):
    truth, picture = measure(zrg(30)[..., 1]), Cutout(legacy_rgb(zrg(30)))
    inverted, display = measure_cutout(picture, INVERT), measure_cutout(picture)
    assert (inverted.pixel_kind, display.pixel_kind) == ("inverted", "display")
    assert five(inverted) == pytest.approx(five(truth), abs=0.02)
    assert display.concentration < truth.concentration - 0.2
    assert Caution.SATURATED not in inverted.cautions


def test_a_clipped_core_is_flagged_and_mostly_restored(zrg):
    flux = zrg(400)
    truth, rgb = measure(flux[..., 1]).concentration, legacy_rgb(flux)
    result = measure_cutout(Cutout(rgb), INVERT)
    assert Caution.SATURATED in result.cautions
    assert result.saturated_pixels > 20
    clipped = measure(invert_legacy(rgb, restore=False)).concentration
    assert abs(result.concentration - truth) < abs(clipped - truth) / 3


def test_another_surveys_stretch_is_not_inverted(galaxy):
    black_sky = np.repeat(np.clip(galaxy, 0, 255).astype(np.uint8)[..., None], 3, axis=-1)
    with pytest.raises(GalaxyError, match="cannot be inverted"):
        measure_cutout(Cutout(black_sky), INVERT)
    with pytest.raises(GalaxyError, match="no bands"):
        measure_cutout(Cutout(black_sky), MorphometrySettings(band="g"))


def test_a_black_border_is_not_a_pictures_sky(zrg, five):
    rgb = legacy_rgb(zrg(100))
    padded = measure_cutout(Cutout(np.pad(rgb, ((40, 40), (40, 40), (0, 0)))))
    assert five(padded) == pytest.approx(five(measure_cutout(Cutout(rgb))), abs=0.04)


def test_a_cubes_band_is_chosen_by_name_or_number(sersic, noise):
    planes = np.stack([sersic(radius=radius) + noise() for radius in (4, 6, 9)], axis=-1)
    cube = Cutout(planes, True, ("g", "r", "z"))
    for band, plane in ((None, 1), ("z", 2), ("0", 0)):
        assert measure_cutout(cube, MorphometrySettings(band=band)).r50 == measure(planes[..., plane]).r50
    with pytest.raises(GalaxyError, match=r"no band 'i'\. Choose g, r, z"):
        measure_cutout(cube, MorphometrySettings(band="i"))


def test_with_a_segmap_the_sky_is_subtracted_only_if_it_is_still_there(galaxy, five):
    segmap = np.pad(np.ones((61, 61), int), 20)
    as_given = five(measure(galaxy, segmap))
    assert five(measure_cutout(replace(linear(galaxy), segmap=segmap))) == pytest.approx(as_given)
    with_sky = measure_cutout(replace(linear(galaxy + 1000), segmap=segmap))
    assert five(with_sky) == pytest.approx(as_given, abs=0.01)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_error_bars_match_the_scatter_of_repeated_observations(sersic, noise, five, correlation):
    model = sersic(axis_ratio=0.7, flux=1.5e4) + sersic(radius=3, x=57, y=52, flux=1e3)

    def observed(seed):
        draw = gaussian_filter(noise(seed=seed), correlation, mode="wrap")
        return linear(model + draw / draw.std())

    scatter = np.std([five(measure_cutout(observed(seed))) for seed in range(60)], axis=0)
    settings = MorphometrySettings(resamples=30)
    errors = [measure_cutout(observed(seed), settings).errors for seed in range(5)]
    ratios = np.median([[each[name] for name in STATISTICS] for each in errors], axis=0) / scatter
    assert ((ratios > 0.65) & (ratios < 1.6)).all(), ratios
    assert measure_cutout(observed(0), settings).errors == errors[0]


def test_a_missing_statistic_has_no_error_bar(sersic, noise):
    errors = measure_cutout(linear(sersic(radius=2) + noise()), MorphometrySettings(resamples=5)).errors
    assert np.isnan(errors["smoothness"])
    assert errors["gini"] > 0


def test_the_extended_fit_recovers_a_sersic_profile_in_any_units(sersic, noise):
    psf = np.zeros((11, 11))
    psf[5, 5] = 1
    image = (sersic(81, 6, 1.5, axis_ratio=0.6) + noise(81)) * 1e-12
    cutout = replace(linear(image), psf=gaussian_filter(psf, 1.2))
    fit = measure_cutout(cutout, MorphometrySettings(extended=True)).extended
    assert (fit["sersic_n"], fit["sersic_rhalf"], fit["sersic_ellip"]) == pytest.approx((1.5, 6, 0.4), rel=0.05)
    assert fit["sersic_flag"] == "ok"


@pytest.mark.parametrize("setting", [{"resamples": 1}, {"gain": -1}, {"weight_kind": "rms"}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(FusionError, match="must be"):
        MorphometrySettings(**setting)
