"""From linear flux to display colours."""

from collections.abc import Mapping, Sequence

import numpy as np

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.images.bands import blue_to_red

# The Legacy Survey viewer's mapping, with scales in the order of the channels: z is red, r green and g blue.
LEGACY_BANDS = ("z", "r", "g")
LEGACY_SCALES = np.array([2.2, 3.4, 6.0])
LEGACY_OFFSET = 0.03
LEGACY_Q = 20.0
# One sigma of sky noise on that curve, about what it is in the survey's own images.
NOISE_LEVEL = 0.01
# The same for red, green and blue. Surveys are shallower in the red, which must be raised for old stars to look yellow.
NOISE_LEVELS = np.array([0.014, 0.012, 0.010])
# The Legacy Survey's noise is 0.01 to 0.06 on its curve. Bands that are noisier than this are from another survey.
MOST_LEGACY_NOISE = 0.12

STRETCHES = {
    "display": "8-bit colours as stored",
    "legacy": "x = nanomaggies × (z 2.2, r 3.4, g 6.0) + 0.03; I = mean(max(x, 0)); x asinh(20 I) / (√20 I)",
    "noise-scaled": "x = 0.01 (value − sky) / noise + 0.03, with 3σ-clipped sky and noise; asinh(20 x) / √20",
    "bands": "s = (value − sky) / noise for each band; by wavelength, the bands are summed in thirds to blue, green "
    "and red, each over √n (of two bands, green is their mean); x = s × (red 0.014, green 0.012, blue 0.010) + 0.03; "
    "I = mean(max(x, 0)); x asinh(20 I) / (√20 I)",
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


def saturates_legacy(zrg: FloatArray) -> bool:
    """Tell whether the survey's stretch would show mostly white, as it does if the sky was not subtracted."""
    return bool(np.median(legacy_rgb(zrg[::7, ::7])) == 255)


def is_legacy_depth(zrg: FloatArray, bands: Sequence[str]) -> bool:
    """Tell whether bands in nanomaggies can be the Legacy Survey's, which has neither u nor y, by their noise."""
    bends = np.abs(np.nan_to_num(np.diff(zrg[:: 1 + len(zrg) // 24], 2, axis=1), posinf=0, neginf=0))
    noise = np.median(bends.reshape(-1, 3), axis=0) / (0.6745 * 6**0.5)
    return not {"u", "y"} & {band.lower() for band in bands} and (noise * LEGACY_SCALES).max() < MOST_LEGACY_NOISE


def bands_rgb(
    pixels: FloatArray, bands: Sequence[str], originals: Mapping[int, tuple[FloatArray, float]] | None = None
) -> ByteArray:
    """Map two or more bands to colours, each in units of its own sky noise, whatever its gain and offset.

    Resampling smooths noise, so that of a resampled band is measured on its ``originals``. Where a channel has no data
    it takes the mean of the others.
    """
    scaled = np.full((len(bands), *pixels.shape[:2]), np.nan)
    for place, plane in enumerate(blue_to_red(bands)):
        image, (original, factor) = pixels[..., plane], (originals or {}).get(plane, (None, 1))
        if (known := image[np.isfinite(image)]).size and known.min() < known.max():
            sky, noise = _sky_and_noise(image)
            scaled[place] = (image - sky) / (noise if original is None else factor * _sky_and_noise(original)[1])
    outer = round(len(bands) / 3)
    thirds = scaled[-outer:], scaled[outer:-outer], scaled[:outer]
    channels = np.stack([_mean(third) * len(third) ** 0.5 for third in thirds])
    channels = np.where(np.isfinite(channels), channels, _mean(channels))
    return _asinh_colours(np.moveaxis(channels, 0, -1) * NOISE_LEVELS)


def _mean(planes: FloatArray) -> FloatArray:
    """Average the planes that have data at each pixel. It is NaN where none has."""
    known = np.isfinite(planes)
    with np.errstate(invalid="ignore"):
        return planes.sum(axis=0, where=known) / known.sum(axis=0)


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
