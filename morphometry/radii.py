"""Petrosian radii and the radii that hold a fraction of the light."""

import math

from scipy.optimize import brentq

from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.flags import Flag, UnmeasurableError
from fusion.morphometry.stamp import Stamp

ETA = 0.2
PETROSIAN_EXTENT = 1.5
# Noise gives a curve of growth several roots. The innermost is bracketed on a grid of this many steps, then refined.
GRID_STEPS = 99
TOLERANCE_PX = 1e-6


def petrosian_radius(stamp: Stamp, ellipse: Ellipse) -> float:
    """Return the semi-major axis at which a one-pixel ring is 0.2 times as bright as the mean inside it."""
    known: dict[float, float] = {}

    def excess(radius: float) -> float:
        if radius not in known:
            flux, area = ellipse.sum(stamp.pixels, stamp.valid, radius)
            ring_flux, ring_area = ellipse.ring_sum(stamp.pixels, stamp.valid, radius - 0.5, radius + 0.5)
            # Rounding leaves a wholly masked aperture a tiny area rather than none.
            if area < 1e-6 or flux == 0:
                known[radius] = 1.0  # The centre is masked; the galaxy lies further out.
            else:
                known[radius] = (abs(ring_flux / ring_area * area / flux) if ring_area > 1e-6 else 0.0) - ETA
        return known[radius]

    step = (math.hypot(*stamp.pixels.shape) * ellipse.elongation - 1) / GRID_STEPS
    if excess(1.0) <= 0:
        raise UnmeasurableError(Flag.UNRESOLVED)
    for k in range(GRID_STEPS):
        inner, outer = 1 + k * step, 1 + (k + 1) * step
        if excess(outer) <= 0:
            radius = brentq(excess, inner, outer, xtol=TOLERANCE_PX)
            # A ring that has left the stamp is dark whatever the galaxy does.
            if ellipse.sum(stamp.pixels, stamp.valid, radius + 1)[1] > stamp.valid.sum() - 1e-6:
                break
            return radius
    raise UnmeasurableError(Flag.NO_PETROSIAN_RADIUS)


def light_radii(stamp: Stamp, centre: Ellipse, petrosian: float, fractions: tuple[float, ...]) -> list[float]:
    """Return the radii that hold each of the ascending ``fractions`` of the light within 1.5 Petrosian radii."""
    outermost = PETROSIAN_EXTENT * petrosian
    total = centre.sum(stamp.pixels, stamp.valid, outermost)[0]
    if not total > 0:
        raise UnmeasurableError(Flag.NO_FLUX)

    def excess(radius: float, fraction: float) -> float:
        return abs(centre.sum(stamp.pixels, stamp.valid, radius)[0]) / total - fraction

    radii, step, k = [], outermost / GRID_STEPS, 1
    for fraction in fractions:
        while excess(k * step, fraction) <= 0:
            k += 1
        radii.append(brentq(excess, (k - 1) * step, k * step, args=(fraction,), xtol=TOLERANCE_PX))
    return radii
