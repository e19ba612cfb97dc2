"""From a weight map of any kind to each pixel's noise."""

import math

import numpy as np

from fusion.data.arrays import FloatArray
from fusion.data.errors import GalaxyError

_POWERS = {"sigma": 1.0, "variance": 0.5, "inverse-variance": -0.5}


def noise_map(weight: FloatArray, kind: str, sky_noise: float) -> FloatArray:
    """Return each pixel's standard deviation, NaN where the weight is not positive and finite."""
    usable = np.isfinite(weight) & (weight > 0)
    if not usable.any():
        raise GalaxyError("the weight map has no positive pixel")
    if kind == "auto":
        typical = math.log(np.median(weight[usable]))
        measured = math.log(sky_noise) if sky_noise > 0 else typical
        kind = min(_POWERS, key=lambda name: abs(_POWERS[name] * typical - measured))
    return np.where(usable, weight, np.nan) ** _POWERS[kind]
