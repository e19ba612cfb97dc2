"""The level and noise of the sky, and where an image has none."""

import math

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray

SAMPLE_SIZE = 8000
CLIP_SIGMA = 3.0
MIN_SKY_PIXELS = 100
MIN_SKY_SHARE = 0.05
SKY_MARGIN = 9
ROUGHNESS_LAG = 8
MIN_NOISY_SHARE = 0.12
MIN_FILLED_SHARE, MIN_RIM_LEVEL = 0.35, 0.5
_PATCH = np.ones((7, 7), np.uint8)


def sample(image: FloatArray, usable: BoolArray) -> FloatArray:
    """Return the sorted values of a regular grid of the usable pixels."""
    step = max(1, int(math.sqrt(np.count_nonzero(usable) / SAMPLE_SIZE) + 0.5))
    values = image[::step, ::step][usable[::step, ::step]]
    return np.sort(values if values.size else image[usable])


def roughness(smooth: FloatArray, usable: BoolArray) -> float:
    """Return the noise of a smoothed image from its second differences, to which a large galaxy adds little."""
    lag = min(ROUGHNESS_LAG, (smooth.shape[1] - 1) // 2)
    stop = smooth.shape[1] - 2 * lag
    left, middle, right = ((slice(None, None, 3), slice(k * lag, stop + k * lag, 2)) for k in range(3))
    bends = np.abs(smooth[left] - 2 * smooth[middle] + smooth[right])[usable[left] & usable[middle] & usable[right]]
    return float(np.sort(bends)[bends.size // 2]) / 0.6745 / math.sqrt(6) if bends.size and lag else math.inf


def level_and_noise(ordered: FloatArray, most: float, stretched: bool = False) -> tuple[float, float]:
    """Return the clipped median of sorted values and their spread, which is held to at ``most``.

    The spread is taken below the median, where sources add nothing, unless a stretch may have cut that side off.
    """
    count = ordered.size
    for _ in range(20):
        level = float(ordered[count // 2])
        noise = min(abs(level - float(ordered[int((0.8413 if stretched else 0.1587) * count)])), most)
        kept = int(np.searchsorted(ordered, ordered.dtype.type(level + CLIP_SIGMA * noise), side="right"))
        if kept >= count or kept < MIN_SKY_SHARE * ordered.size:
            break
        count = kept
    return level, noise


def away_from(sources: BoolArray, usable: BoolArray) -> BoolArray:
    """Return the usable pixels clear of the sources' wings, or all usable pixels if those are too few."""
    clear = usable & (cv2.dilate(sources.view(np.uint8), np.ones((SKY_MARGIN, SKY_MARGIN), np.uint8)) == 0)
    return clear if np.count_nonzero(clear) >= MIN_SKY_PIXELS else usable


def measure_sky(image: FloatArray, sky: BoolArray) -> tuple[float, float]:
    """Return the clipped mean and the standard deviation of the sky's pixels, or NaN if there are none."""
    if not sky.any():
        return math.nan, math.nan
    values = sample(image, sky).astype(np.float64)
    # A median would not do: counts are whole numbers, and their noise may be only one or two.
    for _ in range(5):
        values = values[np.abs(values - values.mean()) <= 3.5 * values.std() + np.spacing(np.abs(values).max()) * 8]
    return float(values.mean()), float(values.std())


def padding(image: FloatArray, *, stretched: bool = False) -> BoolArray:
    """Return the patches of exact zeros that fill a noisy image where the survey has no data."""
    blank = _zero_patches(image)
    if blank.any() and (_is_noise_free(image, blank) or (not stretched and _fades_out(image, blank))):
        blank[:] = False
    return blank


def has_empty_sky(image: FloatArray) -> bool:
    """Tell whether linear flux lies on a sky of exact zeros, as counts of a simulation's particles do."""
    blank = _zero_patches(image)
    return bool(blank.any()) and _fades_out(image, blank)


def _zero_patches(image: FloatArray) -> BoolArray:
    return cv2.morphologyEx((image == 0).view(np.uint8), cv2.MORPH_OPEN, _PATCH).view(np.bool_)


def _is_noise_free(image: FloatArray, blank: BoolArray) -> bool:
    # Noise makes a peak along a row at about one pixel in three.
    middle = image[:, 1:-1]
    peaks = np.count_nonzero((middle > image[:, :-2]) & (middle > image[:, 2:]))
    return bool(max(peaks, np.count_nonzero(image < 0)) < MIN_NOISY_SHARE * np.count_nonzero(~blank))


def _fades_out(image: FloatArray, blank: BoolArray) -> bool:
    """Tell whether light thins out or dims towards the zeros. Padding instead cuts through a sky at its full level."""
    filled = ~blank & np.isfinite(image)
    near, beside = (image[filled & (cv2.dilate(blank.view(np.uint8), _PATCH[:side, :side]) > 0)] for side in (7, 3))
    if not beside.size or (image < 0).any():
        return False
    sparse = np.count_nonzero(near) < MIN_FILLED_SHARE * near.size
    # In a small island of light, the rim is most of the pixels and so sets their median.
    island = blank[[0, -1]].all() and blank[:, [0, -1]].all()
    return bool(sparse or beside.mean() < MIN_RIM_LEVEL * (np.mean if island else np.median)(image[filled]))
