"""From Legacy Survey display colours back to flux."""

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, ByteArray, FloatArray
from fusion.data.errors import GalaxyError
from fusion.data.images.stretch import LEGACY_BANDS, LEGACY_OFFSET, LEGACY_Q, LEGACY_SCALES

# JPEG ripples a clipped plateau by a few counts.
SATURATION_LEVEL = 252
RIM_PX = 5
MAX_BRIGHTNESS = 1.6


def saturated(rgb: ByteArray) -> BoolArray:
    """Return the pixels at which any channel is clipped."""
    red, green, blue = cv2.split(rgb)
    return np.maximum(np.maximum(red, green), blue) >= SATURATION_LEVEL


def invert_legacy(rgb: ByteArray, band: str = "r", *, restore: bool = True) -> FloatArray:
    """Return one band in nanomaggies from the survey's grz colours.

    The mean of the three channels is asinh(20 I) / √20, which gives the intensity I and so the stretch's gain. With
    ``restore``, clipped channels are first estimated from the others and the colour around the clipped core.
    """
    if band not in LEGACY_BANDS:
        raise GalaxyError(f"Legacy Survey colours hold the bands g, r and z, not {band!r}")
    colours = rgb.astype(np.float32) / 255
    if restore:
        _restore_clipped(colours, rgb >= SATURATION_LEVEL, saturated(rgb))
    brightness = np.maximum((colours[..., 0] + colours[..., 1] + colours[..., 2]) / 3, 1e-6)
    intensity = np.sinh(LEGACY_Q**0.5 * brightness) / LEGACY_Q
    channel = LEGACY_BANDS.index(band)
    return (colours[..., channel] * intensity / brightness - LEGACY_OFFSET) / float(LEGACY_SCALES[channel])


def _restore_clipped(colours: FloatArray, clipped: BoolArray, cores: BoolArray) -> None:
    """Raise clipped channels in place, taking each core to have the colour of its rim."""
    if not cores.any():
        return
    grown = cv2.dilate(cores.view(np.uint8), np.ones((RIM_PX, RIM_PX), np.uint8))
    count, regions = cv2.connectedComponents(grown)
    rim = grown.view(np.bool_) & ~cores
    sums = (
        np.stack([np.bincount(regions[rim].astype(int), channel, count) for channel in colours[rim].T], axis=-1) + 1e-6
    )
    shares = (sums / sums.mean(axis=1, keepdims=True))[regions[cores]]
    seen, lost = colours[cores], clipped[cores]
    # Where every channel is clipped, the faintest still sets a lower limit.
    brightness = np.where(
        lost.all(axis=1),
        1 / shares.min(axis=1),
        (seen * ~lost).sum(axis=1) / np.maximum((shares * ~lost).sum(axis=1), 1e-6),
    )
    colours[cores] = np.where(lost, np.maximum(seen, shares * np.minimum(brightness, MAX_BRIGHTNESS)[:, None]), seen)
