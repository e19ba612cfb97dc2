import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import gammaincinv

from fusion.morphometry import STATISTICS


def _sersic(size=101, radius=8.0, index=1.0, *, x=None, y=None, axis_ratio=1.0, angle=0.0, flux=3e4, blur=1.2):
    rows, columns = np.mgrid[:size, :size]
    dx, dy = columns - (size / 2 - 0.3 if x is None else x), rows - (size / 2 - 0.6 if y is None else y)
    along, across = dx * np.cos(angle) + dy * np.sin(angle), (dy * np.cos(angle) - dx * np.sin(angle)) / axis_ratio
    image = np.exp(-gammaincinv(2 * index, 0.5) * (np.hypot(along, across) / radius) ** (1 / index))
    return gaussian_filter(flux * image / image.sum(), blur)


@pytest.fixture(scope="session")
def sersic():
    """Draw a noise-free Sérsic profile, slightly off the middle of its image."""
    return _sersic


@pytest.fixture(scope="session")
def noise():
    """Draw white noise of unit deviation."""
    return lambda size=101, seed=0: np.random.default_rng(seed).standard_normal((size, size))


@pytest.fixture(scope="session")
def galaxy(sersic, noise):
    """A noisy, lopsided disc on a sky of zero. It is read-only, so any code that writes to it fails."""
    image = sersic(axis_ratio=0.6, angle=0.5) + sersic(radius=3, x=57, y=52, flux=2e3) + noise()
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def five():
    """Return the five statistics of a result, a table's row or statmorph's object."""
    return lambda result: np.array([getattr(result, name) for name in STATISTICS], float)
