import numpy as np
import pytest

from fusion.morphometry import Caution, measure
from fusion.morphometry.scene import make_scene


@pytest.fixture
def star(sersic):
    return lambda x, y, flux: sersic(radius=0.7, index=0.5, x=x, y=y, flux=flux)


def test_the_sky_is_subtracted_from_unsigned_counts(galaxy, five):
    counts = np.rint(3 * galaxy + 1100).astype(np.uint16)
    assert make_scene(counts).image[:15].mean() == pytest.approx(0, abs=0.25)
    assert five(measure(counts)) == pytest.approx(five(measure(galaxy)), abs=0.02)


@pytest.mark.parametrize(("x", "y", "flux"), [(85, 20, 1e4), (32, 44, 3e3), (50, 72, 1e6)])
def test_stars_are_left_out_wherever_they_lie(galaxy, star, x, y, flux):
    image = galaxy + star(x, y, flux)
    scene = make_scene(image)
    assert (scene.mask | scene.blended())[y, x]
    assert not scene.mask[47:54, 47:54].any()
    assert measure(image).concentration == pytest.approx(measure(galaxy).concentration, abs=0.08)


def test_a_clumpy_disc_is_not_shredded(sersic, noise):
    clumps = [(round(50 + 16 * np.cos(angle)), round(50 + 16 * np.sin(angle))) for angle in range(6)]
    image = sersic(radius=14, flux=6e4) + sum(sersic(radius=2, x=x, y=y, flux=900) for x, y in clumps) + noise()
    scene = make_scene(image)
    assert all(scene.segmap[y, x] == scene.label and not scene.blended()[y, x] for x, y in clumps)


def test_a_dust_lane_or_a_bad_row_does_not_halve_a_disc(sersic, noise):
    image = sersic(radius=14, axis_ratio=0.3)
    lane = 1 - 0.85 * np.exp(-(((np.arange(101) - 50) / 1.5) ** 2))
    gap = np.where(np.arange(101) == 50, np.nan, 1)
    for factor in (lane, gap):
        scene = make_scene(image * factor[:, None] + noise())
        assert scene.segmap[46, 50] == scene.segmap[54, 50] == scene.label


def test_a_merging_companion_is_kept_if_asked_and_a_distant_one_masked(sersic, noise):
    close, distant = (sersic(radius=5) + sersic(radius=4, x=x, y=50, flux=2e4) + noise() for x in (66, 88))
    joined = make_scene(close, join_companions=True)
    assert joined.segmap[50, 66] == 1
    assert make_scene(distant, join_companions=True).mask[50, 88]
    assert measure(joined.image, joined.segmap).m20 > measure(distant).m20 + 0.4
    assert measure(close).m20 == pytest.approx(measure(distant).m20, abs=0.15)


def test_a_position_picks_the_target(sersic, noise):
    image = sersic(radius=3) + sersic(radius=3, x=20, y=78) + noise()
    segmap = np.zeros(image.shape, int)
    segmap[38:62, 38:62], segmap[66:90, 8:32] = 4, 2
    for labels in (None, segmap):
        assert measure(image, labels).x == pytest.approx(50.2, abs=0.2)
        assert measure(image, labels, position=(21, 77)).x == pytest.approx(20, abs=0.2)
        assert Caution.OFF_TARGET in measure(image, labels, position=(70, 50)).cautions


def test_padding_is_not_taken_for_sky(galaxy, five):
    padded = np.pad(galaxy + 50, 40)
    assert five(measure(padded)) == pytest.approx(five(measure(galaxy)), abs=0.02)


def test_a_galaxy_that_fills_the_frame_is_found_and_called_truncated(sersic, noise):
    result = measure(sersic(radius=45, index=0.5, flux=1e6) + noise())
    assert np.isfinite(result.gini)
    assert Caution.TRUNCATED in result.cautions
