"""Rotational asymmetry, A = (Σ|I − I₁₈₀| − sky term) / Σ|I|, and the centre that minimises it."""

import math
from collections.abc import Callable

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.morphometry.apertures import cover
from fusion.morphometry.flags import Caution
from fusion.morphometry.kernels import compiled
from fusion.morphometry.radii import PETROSIAN_EXTENT
from fusion.morphometry.stamp import Stamp

Point = tuple[float, float]

MAX_DRIFT = 0.25
TOLERANCE_PX = 1e-4
MAX_STEPS = 200


class Asymmetry:
    """The asymmetry of a stamp within 1.5 Petrosian radii, as a function of the centre of rotation."""

    def __init__(self, stamp: Stamp, petrosian: float) -> None:
        self.stamp = stamp
        self.petrosian = petrosian
        self.sky = 0.0 if stamp.sky_box is None else float(np.abs(stamp.sky - stamp.sky[::-1, ::-1]).mean())
        # Turned once, with a border of empty sky: every rotation by 180° is then a shift of this copy.
        shape = stamp.pixels.shape[0] + 2, stamp.pixels.shape[1] + 2
        self._turned, self._turned_valid = np.zeros(shape), np.ones(shape, np.bool_)
        self._turned[1:-1, 1:-1] = stamp.pixels[::-1, ::-1]
        self._turned_valid[1:-1, 1:-1] = stamp.valid[::-1, ::-1]

    def __call__(self, x: float, y: float) -> float:
        """Return A about a point, or infinity where the aperture holds no light."""
        if not self.stamp.holds(x, y):
            return math.inf
        difference, flux, area = _rotation_sums(
            self.stamp.pixels,
            self.stamp.valid,
            self._turned,
            self._turned_valid,
            x,
            y,
            PETROSIAN_EXTENT * self.petrosian,
        )
        return (difference - area * self.sky) / flux if flux > 0 else math.inf

    def find_centre(self, centroid: Point, cautions: set[Caution]) -> Point:
        """Descend from the centroid or, if that strays, from the brightest pixel; failing both, keep the centroid."""
        centre = _simplex_descent(self, centroid)
        if math.dist(centre, centroid) <= MAX_DRIFT * self.petrosian:
            return centre
        cautions.add(Caution.CENTRE_DRIFTED)
        row, column = divmod(int(np.argmax(self.stamp.pixels * self.stamp.source)), self.stamp.pixels.shape[1])
        brightest = float(column), float(row)
        centre = _simplex_descent(self, brightest)
        return centre if math.dist(centre, brightest) <= MAX_DRIFT * self.petrosian else centroid


def _simplex_descent(function: Callable[[float, float], float], start: Point) -> Point:
    """Nelder–Mead in the plane, with points as complex numbers.

    Noise gives A a local minimum every half pixel, so agreement with statmorph needs SciPy's first simplex and moves.
    SciPy's own loop would cost more than all the evaluations.
    """

    def vertex(point: complex) -> tuple[float, complex]:
        return function(point.real, point.imag), point

    x, y = start
    simplex = [vertex(complex(x, y)), vertex(complex(1.05 * x or 0.00025, y)), vertex(complex(x, 1.05 * y or 0.00025))]
    for _ in range(MAX_STEPS):
        simplex.sort(key=lambda corner: corner[0])
        (lowest, best), (middling, second), (highest, worst) = simplex
        if max(abs(second - best), abs(worst - best)) <= TOLERANCE_PX:
            break
        middle = (best + second) / 2
        reflected = vertex(2 * middle - worst)
        if reflected[0] < lowest:
            expanded = vertex(3 * middle - 2 * worst)
            simplex[2] = expanded if expanded[0] < reflected[0] else reflected
        elif reflected[0] < middling:
            simplex[2] = reflected
        else:
            outside = reflected[0] < highest
            contracted = vertex((middle + (reflected[1] if outside else worst)) / 2)
            if contracted[0] <= reflected[0] if outside else contracted[0] < highest:
                simplex[2] = contracted
            else:
                simplex[1:] = vertex((best + second) / 2), vertex((best + worst) / 2)
    return best.real, best.imag


@compiled
def _rotation_sums(
    image: FloatArray, valid: BoolArray, turned: FloatArray, turned_valid: BoolArray, x: float, y: float, radius: float
) -> tuple[float, float, float]:
    """Return Σ|I − I₁₈₀|, Σ|I| and the area of a circle, over pixels that are valid both ways up."""
    ny, nx = image.shape
    cells, weights, runs = cover(x, y, radius, radius, 0.0, ny, nx)
    shift_y, shift_x = math.floor(ny - 2 * y), math.floor(nx - 2 * x)
    fy, fx = ny - 2 * y - shift_y, nx - 2 * x - shift_x
    w00, w01, w10, w11 = (1 - fy) * (1 - fx), (1 - fy) * fx, fy * (1 - fx), fy * fx
    near_y, near_x = int(fy > 0.5), int(fx > 0.5)
    one = np.uint64(1)
    difference = flux = area = 0.0

    for run in range(runs):
        row, start, stop = cells[run, 0], cells[run, 1], cells[run, 2]
        i = row + shift_y
        first = min(max(start, -shift_x), stop) if i >= 0 and i <= ny else stop
        last = max(min(stop, nx + 1 - shift_x), first)
        # Unsigned indices cannot wrap around, which lets the loop vectorise.
        here, there, nearest = np.uint64(first), np.uint64(first + shift_x), np.uint64(first + shift_x + near_x)
        for k in range(np.uint64(last - first)):
            j = there + k
            opposite = w00 * turned[i, j] + w01 * turned[i, j + one] + w10 * turned[i + 1, j]
            opposite += w11 * turned[i + 1, j + one]
            weight = np.float64(valid[row, here + k] & turned_valid[i + near_y, nearest + k])
            difference += weight * abs(image[row, here + k] - opposite)
            flux += weight * abs(image[row, here + k])
            area += weight
        if first > start or last < stop:
            for column in range(start, stop):
                if column < first or column >= last:  # Its opposite is off the stamp.
                    difference += abs(image[row, column])
                    flux += abs(image[row, column])
                    area += valid[row, column]

    for rim in range(runs, weights.size):
        row, column = cells[rim, 0], cells[rim, 1]
        i, m = row + shift_y, column + shift_x
        weight, opposite = weights[rim] * valid[row, column], 0.0
        if i >= 0 and i <= ny and m >= 0 and m <= nx:
            weight *= turned_valid[i + near_y, m + near_x]
            opposite = w00 * turned[i, m] + w01 * turned[i, m + 1] + w10 * turned[i + 1, m] + w11 * turned[i + 1, m + 1]
        difference += weight * abs(image[row, column] - opposite)
        flux += weight * abs(image[row, column])
        area += weight
    return difference, flux, area
