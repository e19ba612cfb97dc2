import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from photutils.aperture import AperturePhotometry, EllipticalAperture

from fusion.morphometry.apertures import Ellipse

RNG = np.random.default_rng(0)
VALID = RNG.random((40, 50)) > 0.2
IMAGE = RNG.random((40, 50)) * VALID


@given(st.floats(0, 49), st.floats(0, 39), st.floats(0.2, 70), st.floats(1, 12), st.floats(-3.2, 3.2))
def test_sums_match_exact_photometry_even_past_the_edges(x, y, radius, elongation, angle):
    # Offsets keep the reference away from the exact tangents at which it is itself unreliable.
    x, y, angle = x + 0.0123, y + 0.0071, angle + 0.0037
    reference = EllipticalAperture((x, y), radius, radius / elongation, theta=angle)
    expected = [float(AperturePhotometry(image, reference).flux) for image in (IMAGE, VALID * 1.0)]
    assert Ellipse(x, y, elongation, angle).sum(IMAGE, VALID, radius) == pytest.approx(expected, abs=1e-6)


@given(st.integers(36, 44), st.integers(36, 44), st.integers(1, 30), st.sampled_from([1, 2, 5]), st.integers(0, 7))
@example(40, 40, 1, 1, 0)
@example(41, 41, 10, 1, 0)
def test_area_is_exact_when_the_rim_touches_pixel_corners_and_edges(x, y, diameter, elongation, eighths):
    ellipse = Ellipse(x / 2, y / 2, float(elongation), eighths * math.pi / 4)
    flux, area = ellipse.sum(np.ones(IMAGE.shape), np.ones(IMAGE.shape, bool), diameter / 2)
    assert flux == pytest.approx(math.pi * diameter**2 / 4 / elongation, abs=1e-6)
    assert area == pytest.approx(flux)
