"""Find where a thumbnail's galaxy could lie, and the stretch that would make it round.

A copy that was stretched or sheared shows a galaxy stretched alike. Once both galaxies are made round, the two images
differ by no more than a flip, a rotation and a zoom.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fusion.data.copies.describe import CENTRE, DISTANCE, NEIGHBOURS, Floats, blur
from fusion.data.fingerprint import SIDE

# Lengths are in thumbnail pixels.
_MIDDLE_REACH = 11
_NEAR_MIDDLE = np.flatnonzero(DISTANCE < _MIDDLE_REACH)
_IN_REACH = np.flatnonzero(DISTANCE < 0.4 * SIDE)
_PREFERENCE = np.exp(-0.5 * (DISTANCE.take(_IN_REACH) / 30) ** 2)  # of two sources alike, the inner is the galaxy
_PINPOINTED, _CENTRED, _NEARLY_CENTRED = 1.2, 1.5, 3
_AT_CENTRE = np.flatnonzero(DISTANCE < _NEARLY_CENTRED)
_FAINTEST_RIVAL = 0.25  # of the main source's height
_FAINTEST_SOURCE = 0.7  # times the noise of a pixel, once smoothed

_HALF_PATCH = 14
_Y, _X = np.mgrid[-_HALF_PATCH : _HALF_PATCH + 1, -_HALF_PATCH : _HALF_PATCH + 1].reshape(2, -1)
_POWERS = np.stack([np.ones_like(_X), _X, _Y, _X * _X, _X * _Y, _Y * _Y]).astype(np.float32)
_WINDOW = 1.6  # the weight's variance over that of the weighted light; a wider one takes in neighbours
_ISOPHOTE = 0.25  # of the peak; fainter light is left out
_PIXEL_VARIANCE = 0.15  # added by sampling, which comes after any stretch
_MOST_STRETCH = 0.85  # an axis ratio of 12


class Anchor(NamedTuple):
    """A point x + iy, and the shape of the rings about it: circles under z → z + `stretch` · z̄."""

    point: complex
    stretch: complex = 0j


class Layout(NamedTuple):
    """Where an image's galaxy could lie, the likeliest place first.

    `circular` anchors have circles for rings, and `fitted` ones have the shape of their source. An image is `centred`
    if one of its main sources lies at its centre, and `occupied` if any source does, however faint.
    """

    circular: list[Anchor]
    fitted: list[Anchor]
    centred: bool
    occupied: bool


def layout(grey: Floats, inside: Floats) -> Layout:
    """Return the anchors of a thumbnail whose footprint is `inside`: more of them for a merger or a shifted copy."""
    shown = np.sort(grey[::3, ::3][inside[::3, ::3] > 0] if inside[::3, ::3].any() else grey, axis=None)
    sky, noise = shown[len(shown) // 2], shown[len(shown) // 2] - shown[len(shown) // 6]
    light = grey - sky
    fine, smooth, broad = (blur(light, sigma) for sigma in (1.1, 2.0, 3.0))

    def height(point: complex) -> float:
        return float(fine[round(point.imag), round(point.real)])

    main = _peaks(smooth, _IN_REACH, smooth.take(_IN_REACH) * _PREFERENCE, 3, 0.6)
    top = max(map(height, main), default=0)
    inner = _apart([*_inner_peaks(fine, 3), *_inner_peaks(broad, 1)], 0.5)
    inner = [point for point in inner if height(point) > _FAINTEST_RIVAL * top]
    central = [point for point in inner if abs(point - CENTRE) < _NEARLY_CENTRED]
    centred = any(abs(point - CENTRE) < _CENTRED for point in central)
    bumps = fine - broad
    faint = _peaks(bumps, _AT_CENTRE, bumps.take(_AT_CENTRE) - _FAINTEST_SOURCE * noise, 3, 0)
    occupied = centred or any(abs(point - CENTRE) < _PINPOINTED for point in faint)
    if centred:
        main = main[:1]
    points = [*inner, *(point for point in main if all(abs(point - other) > 2 for other in inner))]
    # A merger or a flat core has no one peak, but its unshifted copies share the frame's centre.
    if len(inner) > 1 or not points:
        points.append(CENTRE)
    fitted = [_fitted(light, point) for point in _apart([*main, *central], 2) or [CENTRE]]
    return Layout(list(map(Anchor, points)), fitted, centred, occupied)


def restretched(anchor: Anchor, reach: int) -> list[Anchor]:
    """Return `anchor` under the stretches of a hexagonal grid, up to `reach` steps of 13% in axis ratio from none."""
    steps = range(-reach, reach + 1)
    grid = [0.06 * (a + b * 1j ** (2 / 3)) for a in steps for b in steps if 0 < a * a + a * b + b * b <= reach**2]
    # The grid is in the frame of the image, where the copy was stretched.
    return [anchor._replace(stretch=(anchor.stretch + step) / (1 + step * anchor.stretch.conjugate())) for step in grid]


def _fitted(light: Floats, seed: complex) -> Anchor:
    """Return a source's centroid and shape, from second moments under a Gaussian weight that adapts to them."""
    column, row = round(seed.real), round(seed.imag)
    patch = cv2.getRectSubPix(light, (2 * _HALF_PATCH + 1,) * 2, (column, row)).ravel() - _ISOPHOTE * light[row, column]
    powers = _POWERS[:, patch > 0]
    weighted = powers * patch[patch > 0]
    x, y, xx, xy, yy = seed.real - column, seed.imag - row, 4.0, 0.0, 4.0
    for _ in range(10):
        scale = _WINDOW * (xx * yy - xy * xy)
        a, b, c = yy / scale, -xy / scale, xx / scale
        exponent = [-(a * x * x + c * y * y) / 2 - b * x * y, a * x + b * y, b * x + c * y, -a / 2, -b, -c / 2]
        total, *sums = (weighted @ np.exp(np.maximum(np.array(exponent, np.float32) @ powers, -30))).tolist()
        if total < 1e-3:
            return Anchor(seed)
        x, y, xx, xy, yy = (each / total for each in sums)
        # The floor keeps the weight from shrinking to a line.
        xx, xy, yy = xx - x * x + 0.05, xy - x * y, yy - y * y + 0.05
    xx, yy = xx - _PIXEL_VARIANCE, yy - _PIXEL_VARIANCE
    stretch = complex(xx - yy, 2 * xy) / max(xx + yy + 2 * max(xx * yy - xy * xy, 0) ** 0.5, 0.1)
    return Anchor(complex(column + x, row + y), stretch / max(1, abs(stretch) / _MOST_STRETCH))


def _apart(points: Iterable[complex], least: float) -> list[complex]:
    found: list[complex] = []
    for point in points:
        if all(abs(point - other) > least for other in found):
            found.append(point)
    return found


def _inner_peaks(smooth: Floats, most: int) -> list[complex]:
    values = smooth.take(_NEAR_MIDDLE)
    return _peaks(smooth, _NEAR_MIDDLE, values - values.min(), most, 0.5)


def _peaks(smooth: Floats, region: NDArray[np.intp], height: Floats, most: int, share: float) -> list[complex]:
    """Return a region's highest local maxima, down to a `share` of the first, to a fraction of a pixel."""
    is_peak = (smooth == cv2.dilate(smooth, NEIGHBOURS)).take(region) & (height > 0)
    places, height = region[is_peak], height[is_peak]
    order = np.argsort(-height, kind="stable")[:most]
    points = []
    for k in order:
        if height[k] >= share * height[order[0]]:
            y, x = divmod(int(places[k]), SIDE)
            points.append(complex(x + _vertex(smooth[y, x - 1 : x + 2]), y + _vertex(smooth[y - 1 : y + 2, x])))
    return points


def _vertex(samples: Floats) -> float:
    before, peak, after = samples.tolist()
    curvature = before - 2 * peak + after
    return (before - after) / (2 * curvature) if curvature < 0 else 0.0
