"""Describe a thumbnail by numbers that change little when it is flipped, rotated, shifted or zoomed.

About the galaxy's centre, a rotation or a zoom only slides the log-polar map of an image, which leaves the
magnitudes of the map's Fourier transform as they were (the Fourier-Mellin transform).
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from fusion.data.fingerprint import SIDE

Floats = NDArray[np.float32]

_MIDDLE = (SIDE - 1) / 2
CENTRE = complex(_MIDDLE, _MIDDLE)
ANGLES = 96
RINGS = 32
STEP = 2 * np.pi / ANGLES  # between angles in radians, and between rings in log radius
HARMONICS = 28
_RADIAL_WAVES = 10
DESCRIPTOR_SPLIT = HARMONICS * (_RADIAL_WAVES + 1)
DESCRIPTOR_LENGTH = HARMONICS * (2 * _RADIAL_WAVES + 1)

_FINE, _COARSE, _LOCAL = 0.9, 2.2, 2.5  # Gaussian widths, in thumbnail pixels
_FAINTEST_DETAIL = 1.5  # grey levels; what is fainter counts for less, since a poor copy loses it
BLACK = 0.5  # grey levels above the darkest pixel

_RADII = (_MIDDLE - 1.5) * np.exp(STEP * np.arange(1 - RINGS, 1))
_RING_POINTS = (_RADII[:, None] * np.exp(1j * STEP * np.arange(ANGLES))).astype(np.complex64)
# A zoom moves rings off either end of the map, so the ends count for less.
_RING_WEIGHTS = (np.interp(np.arange(RINGS), [-1, 3, RINGS - 8, RINGS], [0, 1, 1, 0]) * _RADII**0.3).astype(np.float32)
DISTANCE = np.hypot(*(np.mgrid[:SIDE, :SIDE] - _MIDDLE))
_INNER = np.flatnonzero(DISTANCE < 0.31 * SIDE)
NEIGHBOURS = np.ones((3, 3), np.uint8)


def footprint(grey: Floats) -> Floats:
    """Return 1 where the image shows the sky, and 0 on the dark fill that a rotation or padding left around it.

    Unrelated images that were padded alike would otherwise agree along the edge of the fill.
    """
    above = grey - grey.min()
    step = _faint_level(above.take(_INNER))
    if step < BLACK and above.max() > BLACK:
        # Either the sky itself is black, or a mask has left only a small part of it.
        step = _faint_level(above[_hull(above > BLACK) > 0])
    if step >= BLACK:
        lit = above > min(step / 2, 12)
        inside = _hull(lit)
        # A hull with much darkness in it is drawn around stars on a flat sky, not around the sky.
        if np.count_nonzero(lit) > 0.85 * inside.sum():
            return np.asarray(cv2.erode(inside, NEIGHBOURS))
    return np.ones_like(grey)


def is_padded(grey: Floats) -> bool:
    """Tell whether a shift without rotation has left a side of the image black, or filled it by repeating an edge."""
    sides = grey, grey[::-1], grey.T, grey.T[::-1]
    steps = (np.median(np.abs([side[0, 3:] - side[3, 3:], side[0, 3:] - side[0, :-3]]), axis=1) for side in sides)
    return any(inward <= 0.3 * along for inward, along in steps)


def detail(grey: Floats, inside: Floats) -> Floats:
    """Return the small-scale structure where `inside` is 1, levelled to a similar amplitude everywhere.

    That gives a faint star as much say as the galaxy's core, and sky noise some, whatever the contrast.
    """
    seen = grey * inside
    fine, coarse = (blur(seen, sigma) / (blur(inside, sigma) + 1e-6) for sigma in (_FINE, _COARSE))
    return level((fine - coarse) * inside, _FAINTEST_DETAIL)


def level(image: Floats, faintest: float) -> Floats:
    """Return `image` divided by its local amplitude, without raising what is below `faintest` to the same level."""
    return np.asarray(image / np.sqrt(blur(image * image, _LOCAL) + faintest**2))


def ring_shape(stretch: complex) -> tuple[complex, complex]:
    """Return a and b of the map z → a · z + b · z̄ that keeps areas and has b / a equal to `stretch`."""
    direct = (1 - abs(stretch) ** 2) ** -0.5
    return direct, direct * stretch


def log_polar(image: Floats, centre: complex, stretch: complex) -> Floats:
    """Return `image` on `RINGS` rings about `centre`, at `ANGLES` angles. The rings are circles under `ring_shape`."""
    direct, mirrored = ring_shape(stretch)
    points = direct * _RING_POINTS + mirrored * _RING_POINTS.conj()
    x, y = points.real + centre.real, points.imag + centre.imag
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR))


def harmonics(maps: Floats) -> NDArray[np.complex64]:
    """Return angular harmonics 1 to `HARMONICS` of each ring of each log-polar map.

    Each harmonic gets the same power. Otherwise the even ones, which all elongated galaxies share, would dominate.
    """
    waves = fft.rfft(maps * _RING_WEIGHTS[:, None], axis=2)[:, :, 1 : HARMONICS + 1]
    power = (waves.real**2 + waves.imag**2).sum(axis=1, keepdims=True)
    return waves / np.sqrt(HARMONICS * power + 1e-6)


def descriptors(waves: NDArray[np.complex64]) -> Floats:
    """Return a unit vector for each map's `harmonics`. A flip negates the entries from `DESCRIPTOR_SPLIT` on."""
    power = np.abs(fft.fft(waves, axis=1)[:, np.arange(-_RADIAL_WAVES, _RADIAL_WAVES + 1)]) ** 2
    # The spectrum's broad shape, which differs for odd and even harmonics, is common to all images; its speckle is not.
    by_parity = power.reshape(*power.shape[:2], HARMONICS // 2, 2)
    broad = ndimage.gaussian_filter(by_parity, (0, 1.2, 1.5, 0), truncate=2.5).reshape(power.shape)
    speckle = (power - broad) / (broad + 1e-9)
    outward, inward = speckle[:, _RADIAL_WAVES:], speckle[:, _RADIAL_WAVES::-1]
    even = outward + inward
    even[:, 0] /= np.sqrt(2)
    vectors = np.concatenate([even, (outward - inward)[:, 1:]], axis=1).reshape(len(waves), DESCRIPTOR_LENGTH)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def blur(image: Floats, sigma: float) -> Floats:
    size = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(image, (size, size), sigma))


def _faint_level(values: Floats) -> float:
    return float(np.partition(values, values.size // 5)[values.size // 5])


def _hull(lit: NDArray[np.bool_]) -> Floats:
    outlines, _ = cv2.findContours(lit.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    inside = np.zeros(lit.shape, np.float32)
    cv2.fillConvexPoly(inside, cv2.convexHull(np.concatenate(outlines)), (1,))
    return inside
