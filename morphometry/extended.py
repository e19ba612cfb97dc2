"""What statmorph measures and this engine does not: the Sérsic fit, MID, and outer and shape asymmetry."""

import math
import warnings
from typing import Any

import numpy as np

from fusion.morphometry.scene import Scene
from fusion.morphometry.sky import measure_sky

SERSIC = ("sersic_n", "sersic_rhalf", "sersic_ellip", "sersic_theta", "sersic_chi2_dof")
NON_PARAMETRIC = ("multimode", "intensity", "deviation", "outer_asymmetry", "shape_asymmetry")
STATMORPH_FLAGS = ("ok", "suspect", "bad", "bad", "failed")
SENTINEL = -99


def run_statmorph(scene: Scene, engine: Any = None) -> Any:
    """Return statmorph's measurement of a scene, or that of a subclass of its ``SourceMorphology``."""
    import statmorph

    image = scene.image.astype(np.float64)
    noise = measure_sky(image, scene.sky_pixels())[1]
    # Its fitter's tolerances are absolute, so the image is put in units of the noise. A power of two is exact.
    unit = 2.0 ** round(math.log2(noise)) if noise > 0 else 1.0
    weights: dict[str, Any]
    if scene.sigma is not None:
        weights = {"weightmap": scene.sigma / unit}
    elif scene.gain is not None:
        weights = {"gain": scene.gain * unit}
    else:
        weights = {"weightmap": np.full(image.shape, noise / unit or 1.0)}
    # It needs whole-number labels, and builds tables as long as the largest.
    segmap = np.where(scene.segmap == scene.label, 1, 2 * (scene.segmap != 0))
    # Each of its warnings is repeated in its flags, which are kept.
    with warnings.catch_warnings(action="ignore"):
        return (engine or statmorph.SourceMorphology)(image / unit, segmap, 1, scene.mask, psf=scene.psf, **weights)


def measure_extended(scene: Scene) -> dict[str, float | str]:
    """Return the extended columns. Those that statmorph calls bad, or cannot give, are NaN."""
    row: dict[str, float | str] = dict.fromkeys((*NON_PARAMETRIC, *SERSIC), math.nan)
    try:
        result = run_statmorph(scene)
    # It signals hopeless input by assertion, which must not cost the galaxy its five statistics.
    except AssertionError, ValueError, IndexError, ArithmeticError, RuntimeError:
        return row | {"extended_flag": "failed", "sersic_flag": "failed"}
    for names, flag in ((NON_PARAMETRIC, result.flag), (SERSIC, result.flag_sersic)):
        if flag < 2:
            row |= {name: float(result[name]) for name in names if result[name] != SENTINEL}
    return row | {"extended_flag": STATMORPH_FLAGS[result.flag], "sersic_flag": STATMORPH_FLAGS[result.flag_sersic]}
