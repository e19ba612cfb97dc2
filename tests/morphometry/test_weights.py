import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fusion.morphometry.sky import has_empty_sky, padding
from fusion.morphometry.weights import noise_map

SKY = np.ones((101, 101), bool)
DEPTH = np.where(np.arange(101) < 40, 1.0, 4.0) * SKY


@pytest.mark.parametrize("sigma", [1e-11, 0.02, 30.0])
@pytest.mark.parametrize("power", [1, 2, -2])
def test_the_kind_of_a_weight_map_is_told_from_the_sky(sigma, power, noise):
    weight = np.full(SKY.shape, sigma**power)
    weight[0, 1] = 0
    found = noise_map(weight, "auto", 0.8 * sigma * noise(), SKY)
    assert found[0, :2] == pytest.approx([sigma, np.nan], nan_ok=True, abs=0, rel=1e-9)


@pytest.mark.parametrize("weight", [500 * DEPTH, DEPTH / 4, 0.3 * DEPTH, 1e-4 / DEPTH, 900 / DEPTH**0.5])
@pytest.mark.parametrize("sigma", [0.01, 3.0])
def test_a_relative_map_gives_the_pattern_and_the_sky_gives_the_level(weight, sigma, noise):
    true = sigma / DEPTH**0.5
    np.testing.assert_allclose(noise_map(weight, "auto", true * noise(), SKY), true, rtol=0.03)


def test_a_true_map_of_resampled_noise_is_kept(noise):
    shared = gaussian_filter(7 * noise(), 0.55)
    assert shared.std() < 0.6 * 7
    assert (noise_map(np.full(SKY.shape, 49.0), "auto", shared, SKY) == 7).all()


@pytest.mark.parametrize("particles", [500, 1e4, 1e6])
@pytest.mark.parametrize(("radius", "index"), [(3, 0.5), (6, 1), (2, 2)])
def test_zeros_around_particles_are_sky(particles, radius, index, sersic):
    counts = np.random.default_rng(0).poisson(sersic(radius=radius, index=index, flux=particles))
    assert (padding(0.37 * counts).any(), has_empty_sky(0.37 * counts)) == (False, True)


@pytest.mark.parametrize("level", [1, 100])
def test_zeros_that_cut_through_a_sky_of_counts_are_padding(level, sersic):
    counts = np.random.default_rng(0).poisson(sersic() + level).astype(float)
    counts[:, :25] = 0
    assert (padding(counts)[:, :25].all(), has_empty_sky(counts)) == (True, False)
