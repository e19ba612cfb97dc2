"""Error bars from noise resampling."""

import math
from dataclasses import replace

import numpy as np

from fusion.morphometry.engine import analyse
from fusion.morphometry.result import STATISTICS, Morphometry
from fusion.morphometry.scene import Scene
from fusion.morphometry.sky import measure_sky

CLIP_SIGMA = 4.0


def error_bars(scene: Scene, measured: Morphometry, resamples: int, seed: int = 0) -> dict[str, float]:
    """Return each statistic's standard deviation over copies of a scene with one more draw of its noise added.

    The noise has the power spectrum of the scene's own sky, so it is as correlated as resampling or compression
    made that. An error is NaN if the statistic is, or if fewer than half of the copies gave a value.
    """
    errors = dict.fromkeys(STATISTICS, math.nan)
    sky = scene.sky_pixels()
    level, noise = measure_sky(scene.image, sky)
    if not noise > 0:
        return errors
    residual = np.where(sky, np.clip((scene.image - level) / noise, -CLIP_SIGMA, CLIP_SIGMA), 0)
    amplitudes = np.abs(np.fft.rfft2(residual)) / math.sqrt(np.square(residual).sum())
    sigma = np.full(sky.shape, noise * residual[sky].std())
    if scene.sigma is not None:
        sigma *= np.nan_to_num(scene.sigma / np.nanmedian(scene.sigma[sky]))
    elif scene.gain is not None:
        sigma = np.sqrt(sigma**2 + np.fmax(scene.image, 0) / scene.gain)

    rng = np.random.default_rng(seed)
    copies = []
    for _ in range(resamples):
        draw = sigma * np.fft.irfft2(amplitudes * np.fft.rfft2(rng.standard_normal(sky.shape)), sky.shape)
        # The sky's level was itself estimated from noisy pixels.
        copies.append(analyse(replace(scene, image=scene.image + draw - draw[sky].mean(), crowding=None)).values)
    for name in STATISTICS:
        values = [copy[name] for copy in copies if name in copy]
        if math.isfinite(getattr(measured, name)) and 2 * len(values) >= resamples:
            errors[name] = float(np.std(values, ddof=1))
    return errors
