"""From linear flux to display colours."""

from collections.abc import Sequence

import numpy as np

from fusion.data.arrays import ByteArray, FloatArray

# The Legacy Survey viewer's mapping, with scales in the order of the channels: z is red, r green and g blue.
LEGACY_BANDS = ("z", "r", "g")
LEGACY_SCALES = np.array([2.2, 3.4, 6.0])
LEGACY_OFFSET = 0.03
LEGACY_Q = 20.0
# One sigma of sky noise on that curve, about what it is in the survey's own images.
NOISE_LEVEL = 0.01

STRETCHES = {
    "display": "8-bit colours as stored",
    "legacy": "x = nanomaggies × (z 2.2, r 3.4, g 6.0) + 0.03; I = mean(max(x, 0)); x asinh(20 I) / (√20 I)",
    "noise-scaled": "x = 0.01 (value − sky) / noise + 0.03, with 3σ-clipped sky and noise; asinh(20 x) / √20",
}


def _asinh_colours(scaled: FloatArray) -> ByteArray:
    shifted = np.maximum(np.nan_to_num(scaled, posinf=0, neginf=0) + LEGACY_OFFSET, 0)
    intensity = np.maximum(shifted @ np.full(shifted.shape[-1], 1 / shifted.shape[-1], shifted.dtype), 1e-6)
    gain = np.arcsinh(LEGACY_Q * intensity) / (LEGACY_Q**0.5 * intensity)
    return np.rint(255 * np.minimum(shifted * gain[..., None], 1)).astype(np.uint8)


def legacy_planes(bands: Sequence[str]) -> list[int]:
    """Return the places of z, r and g among ``bands``, whatever their case, or [] if any is missing."""
    for names in (list(bands), [band.lower() for band in bands]):
        if set(names) >= set(LEGACY_BANDS):
            return [names.index(band) for band in LEGACY_BANDS]
    return []


def legacy_rgb(zrg: FloatArray) -> ByteArray:
    """Map (height, width, 3) fluxes in nanomaggies, ordered z, r, g, to the survey's colours. NaN shows as sky."""
    return _asinh_colours(zrg * LEGACY_SCALES.astype(zrg.dtype))


def noise_scaled_rgb(image: FloatArray) -> ByteArray:
    """Map one band to grey in units of its own sky noise, so that neither gain nor offset changes the result."""
    sky, noise = _sky_and_noise(image)
    return np.repeat(_asinh_colours(((image - sky) * (NOISE_LEVEL / noise))[..., None]), 3, axis=-1)


def _sky_and_noise(image: FloatArray) -> tuple[float, float]:
    # Padding is flat, whatever value it was filled with, and would pass for a noiseless sky.
    flat = np.logical_and.reduce([image == np.roll(image, step, axis) for step in (1, -1) for axis in (0, 1)])
    values = image[np.isfinite(image) & ~flat]
    if values.size < 2 or values.min() == values.max():
        values = image[np.isfinite(image)]
    for _ in range(10):
        kept = values[np.abs(values - np.median(values)) <= 3 * values.std()]
        if kept.size == values.size or kept.min() == kept.max():
            break
        values = kept
    return float(np.median(values)), float(values.std())
