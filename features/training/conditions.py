"""Show a galaxy as another survey might: with other pixels, seeing, depth, filters and stretch."""

from typing import Any

import cv2
import numpy as np

from fusion.data.arrays import ByteArray, FloatArray

# Pictures are taken to be asinh(Q I) / asinh(Q) of the intensity I, with about this softening.
USUAL_SOFTENING = 4.0
# The range of a new picture's side, in pixels, and of the share of the old one that it shows.
SIDES, FIELDS = (80, 300), (0.55, 0.9)
# Below this intensity a pixel is mostly noise.
FAINT = 0.045


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number that is uniform in its logarithm."""
    return float(low * (high / low) ** rng.random())


def _intensity(image: FloatArray) -> FloatArray:
    return np.maximum(image @ np.full((3, 1), 1 / 3, np.float32), 1e-4)


def _resampled(rgb: ByteArray, rng: np.random.Generator) -> Any:
    """Cut a square from the middle, and give it larger pixels."""
    height, width = rgb.shape[:2]
    field = round(min(height, width) * rng.uniform(*FIELDS))
    top, left, side = (height - field) // 2, (width - field) // 2, min(field, round(_between(rng, *SIDES)))
    return cv2.resize(rgb[top : top + field, left : left + field], (side, side), interpolation=cv2.INTER_AREA)


def _seen(flux: Any, rng: np.random.Generator) -> FloatArray:
    """Blur the image, sharpen it, or leave its seeing alone."""
    kind, width = rng.choice(3, p=(0.35, 0.35, 0.3)), len(flux) * _between(rng, 0.003, 0.012)
    if kind == 0:
        return cv2.GaussianBlur(flux, (0, 0), width)
    if kind == 1:
        # The pixels' own noise is smoothed first, or it would be all that grows.
        fine: Any = cv2.GaussianBlur(flux, (0, 0), 0.004 * len(flux))
        return fine + rng.uniform(0.5, 2.5) * (fine - cv2.GaussianBlur(fine, (0, 0), 1.5 * width))
    return flux


def _deepened(flux: Any) -> FloatArray:
    """Smooth the faint parts, where a deeper survey would show less noise."""
    smooth: Any = cv2.GaussianBlur(flux, (0, 0), 0.018 * len(flux))
    signal = _intensity(smooth) ** 2
    return smooth + signal / (signal + np.float32(FAINT**2)) * (flux - smooth)


def observed_otherwise(rgb: ByteArray, rng: np.random.Generator) -> ByteArray:
    """Return a picture of the same galaxy under random conditions. Nothing that the old one lacks can appear."""
    shown = _resampled(rgb, rng).astype(np.float32) / 255
    level = _intensity(shown)
    flux = shown * (np.sinh(level * np.float32(np.arcsinh(USUAL_SOFTENING))) / (USUAL_SOFTENING * level))
    deeper = rng.random() < 0.55
    flux = _seen(flux, rng)
    flux = _deepened(flux) if deeper else flux
    flux = flux - np.median(flux[::4, ::4], axis=(0, 1))

    grey, saturation = flux.mean(axis=2, keepdims=True), 0 if rng.random() < 0.08 else rng.uniform(0.25, 1.1)
    flux = (grey + saturation * (flux - grey)) * np.exp(rng.normal(0, 0.08, 3 if saturation else 1))
    softening, gain = _between(rng, *(3, 40) if deeper else (1.5, 12)), _between(rng, 0.55, 1.4)
    # The sky's noise and level are drawn as they will show, so that no stretch drowns the galaxy in them.
    faint = np.arcsinh(softening) / softening
    noise = rng.standard_normal((*flux.shape[:2], 3 if saturation else 1), np.float32) * _between(rng, 0.008, 0.08)
    flux = np.maximum(gain * flux + faint * (noise + rng.uniform(0, 0.16)), 0).astype(np.float32)
    level = _intensity(flux)
    shown = flux * (np.arcsinh(softening * level) / (np.arcsinh(softening) * level))
    return np.rint(255 * np.minimum(shown, 1)).astype(np.uint8)
