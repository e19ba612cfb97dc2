"""The Gini coefficient, M20, and the segment of the galaxy that both are measured on (Lotz et al. 2004)."""

import math

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray
from fusion.morphometry.apertures import Ellipse
from fusion.morphometry.flags import Caution, Flag, UnmeasurableError
from fusion.morphometry.stamp import Moments, Stamp

SMOOTHING_FRACTION = 0.2
STRIP = 48


def gini_segment(stamp: Stamp, ellipse: Ellipse, petrosian: float, cautions: set[Caution]) -> BoolArray:
    """Return the connected pixels that, once smoothed, are brighter than the ring at the Petrosian radius."""
    smooth = gaussian_blur(stamp.pixels, SMOOTHING_FRACTION * petrosian)
    ring = ellipse.ring_sum(smooth, stamp.valid, petrosian - 0.5, petrosian + 0.5)[0]
    threshold = ring / (ellipse.area(petrosian + 0.5) - ellipse.area(petrosian - 0.5))
    above = smooth >= threshold
    # A threshold at or below the sky would take the whole sky in.
    if not threshold > 0 or above.all() or not above.any():
        raise UnmeasurableError(Flag.NO_GINI_SEGMENT)
    row, column = divmod(int(smooth.argmax()), smooth.shape[1])
    regions = above.astype(np.uint8)
    area = cv2.floodFill(regions, None, (column, row), (2,), flags=8)[0]
    if area < np.count_nonzero(above):
        cautions.add(Caution.SPLIT_GINI_SEGMENT)
    return regions == 2


def gini(values: FloatArray) -> float:
    """Return G = Σ(2i − n − 1)|Xᵢ| / ((n − 1) Σ|Xᵢ|) over sorted values: 0 if all are equal, 1 if one has it all."""
    ordered = np.sort(np.abs(values))
    n, total = ordered.size, ordered.sum()
    if n < 2:
        raise UnmeasurableError(Flag.TOO_SMALL)
    if total == 0:
        raise UnmeasurableError(Flag.NO_FLUX)
    return float((np.arange(1.0 - n, n, 2) * ordered).sum() / ((n - 1) * total))


def m20(image: FloatArray, segment: BoolArray) -> float:
    """Return log₁₀ of the share of the second moment that the brightest 20% of the light carries."""
    whole = Moments.of(image, segment)
    ordered = np.sort(image[segment])
    running = np.cumsum(ordered)
    bright = Moments.of(image, segment & (image >= ordered[np.argmax(running >= 0.8 * running[-1])]))
    spread = bright.xx + bright.yy + (bright.x - whole.x) ** 2 + (bright.y - whole.y) ** 2
    if spread < 1e-9 or whole.xx + whole.yy <= 0:
        raise UnmeasurableError(Flag.TOO_SMALL)
    return math.log10(bright.flux * spread / (whole.flux * (whole.xx + whole.yy)))


def gaussian_blur(image: FloatArray, sigma: float) -> FloatArray:
    """Convolve with a Gaussian cut at 4σ, taking zero outside the image."""
    reach = int(4 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    # A strip of the convolution's banded matrix. In rows one longer than the strip's, the kernel always starts at 0.
    width = STRIP + 2 * reach
    skewed = np.zeros((STRIP, width + 1), np.float32)
    skewed[:, : len(kernel)] = kernel / kernel.sum()
    strip = skewed.ravel()[: STRIP * width].reshape(STRIP, width)
    # Single precision halves the time, and is safe once the peak is of order one.
    peak = max(image.max(), -image.min()) or 1.0
    scaled = np.multiply(image, 1 / peak, out=np.empty(image.shape, np.float32), casting="same_kind")
    down = np.empty_like(scaled)
    _blur_columns(scaled, strip, down)
    _blur_columns(down.T, strip, scaled.T)
    return np.multiply(scaled, peak, dtype=np.float64)


def _blur_columns(image: FloatArray, strip: FloatArray, out: FloatArray) -> None:
    """Blur by matrix products, which for a wide kernel take half the time of a compiled loop."""
    reach = (strip.shape[1] - STRIP) // 2
    for start in range(0, len(image), STRIP):
        stop = min(start + STRIP, len(image))
        low, high = max(start - reach, 0), min(stop + reach, len(image))
        weights = strip[: stop - start, low - start + reach : high - start + reach]
        np.matmul(weights, image[low:high], out=out[start:stop])
