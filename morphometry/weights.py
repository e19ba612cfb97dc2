"""From a weight map of any kind to each pixel's noise."""

import math

import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.morphometry.sky import MIN_SKY_PIXELS, measure_sky

_POWERS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5}
# A map that misses the sky's noise by more than this factor is only relative. Calibrated ones miss by a few percent.
MAX_MISMATCH = 1.3
# Weights that differ by this factor across the sky show whether the noise rises or falls with them.
MIN_CONTRAST = 1.5
# Neighbouring pixels that agree this well are the wings of a model, and not noise.
MAX_CORRELATION = 0.9
SAMPLE_SIZE = 4000


def noise_map(weight: FloatArray, kind: str, image: FloatArray, sky: BoolArray) -> FloatArray:
    """Return each pixel's standard deviation, NaN where the weight is not positive and finite.

    The kind "auto" is the reading that agrees with the ``sky`` pixels of ``image``. If none does, as with a drizzle
    weight or an exposure time, the map gives only the pattern of the noise, and the sky gives its level.
    """
    usable = np.isfinite(weight) & (weight > 0)
    if not usable.any():
        raise GalaxyError("the weight map has no positive pixel")
    power, factor = _reading(weight, image, sky & usable) if kind == "auto" else (_POWERS[kind], 1.0)
    return factor * np.where(usable, weight, np.nan) ** power


def _reading(weight: FloatArray, image: FloatArray, sky: BoolArray) -> tuple[float, float]:
    """Return the power and the factor that turn weights into noise."""
    level, noise = measure_sky(image, sky)
    if not noise > 0:
        return 1.0, 1.0
    step = max(1, np.count_nonzero(sky) // SAMPLE_SIZE)
    weights, values = weight[sky][::step].astype(np.float64), image[sky][::step] - level
    slope = _slope(weights, values)
    powers = [power for power in _POWERS.values() if power * slope >= 0]
    factors = {power: _spread(values / weights**power) or 1.0 for power in powers}
    nearest = min(powers, key=lambda power: abs(math.log(factors[power])))
    if 1 / MAX_MISMATCH < factors[nearest] < MAX_MISMATCH:
        return nearest, 1.0
    # Resampling shares noise between neighbours, so single pixels scatter less than a true map says.
    correlation = _correlation(image - level, sky & (np.abs(image - level) < 5 * noise))
    if correlation > MAX_CORRELATION or 1 / (MAX_MISMATCH * (1 + 2 * correlation)) < factors[nearest] < 1:
        return nearest, 1.0
    power = min(powers, key=lambda power: abs(power - slope)) if slope else _POWERS["inverse-variance"]
    return power, factors[power]


def _spread(values: FloatArray) -> float:
    return measure_sky(values[None], np.ones((1, values.size), np.bool_))[1]


def _slope(weights: FloatArray, values: FloatArray) -> float:
    """Return the power of the weights that the noise follows, or 0 if they are too alike to tell."""
    low, high = np.percentile(weights, [10, 90])
    if high < MIN_CONTRAST * low or weights.size < 10 * MIN_SKY_PIXELS:
        return 0.0
    below, above = _spread(values[weights <= low]), _spread(values[weights >= high])
    slope = math.log(above / below) / math.log(high / low) if above and below else 0.0
    return slope if abs(slope) > 0.25 else 0.0


def _correlation(residual: FloatArray, sky: BoolArray) -> float:
    """Return the correlation of the sky between neighbours in a row, from 0 to 1."""
    pairs = sky[:, 1:] & sky[:, :-1]
    left, right = residual[:, :-1][pairs].astype(np.float64), residual[:, 1:][pairs].astype(np.float64)
    power = float(left @ left + right @ right)
    return max(2 * float(left @ right) / power, 0.0) if power else 0.0
