"""Tell the Legacy Survey's grz pictures, which can be inverted, from its griz pictures and from other stretches.

From DR10 the viewer mixes four bands, 1.5 times as bright, into three channels: R = ¾ z + ¼ i, G = ½ i + ½ r and
B = ¼ r + ¾ g. No band can be recovered from that. The sky has the same grey in both renderings, but in griz its noise
is shared by neighbouring channels, and the i band makes red galaxies greener.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, ByteArray, FloatArray
from fusion.data.errors import FusionError, GalaxyError
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import LEGACY_Q

# Zero flux is shown as grey 32.
SKY_GREY_RANGE = (16, 64)
# JPEG keeps the colour of noise only in the means of large blocks.
BLOCK_PX, COMPRESSED_BLOCK_PX = 2, 8
MIN_UNCOMPRESSED_CHROMA = 1.5
# With less sky than this, as in a JPEG of under 128 pixels, the wings of the galaxy pass for mixed noise.
MIN_SKY_STEPS = 200
SAMPLE_SIZE = 100
# The noise's mixing is 0 in grz and about 0.45 in griz. Its error is MIXING_SCATTER over the root of the sample's size.
MAX_MIXING, MIXING_SCATTER, MIXING_FLOOR = 0.14, 3.5, 0.03
PICTURE_SIGMA, SOURCE_SIGMA = 3.0, 2.0
# Midway between the two renderings of red galaxies: ln G − ½ ln RB = GREEN_INTERCEPT + GREEN_SLOPE ln(R / B).
GREEN_INTERCEPT, GREEN_SLOPE, MIN_REDNESS = 0.035, 0.125, 0.1
GALAXY_GREY_RANGE = (64, 216)
MIN_RED_BLOCKS, MIN_RED_PICTURES, MIN_GREEN_SHARE = 4, 8, 0.7
GRIZ = "those of Legacy Survey DR10, which mixes g, r, i and z into three channels, so no band can be recovered"
ADVICE = "Use FITS cutouts or the viewer's grz pictures (layer ls-dr9), or leave out --invert"


@dataclass(frozen=True)
class Signs:
    """What one picture shows of its rendering.

    ``mixing`` is cov(R, G) + cov(G, B) − 2 cov(R, B) of the sky's noise over the variance of its colour, from
    ``steps`` differences. Noise common to all channels cancels in it. ``greenness`` is positive where red galaxies
    have the colours of griz, and NaN where there are none or the noise is a sure guide.
    """

    sky: float
    mixing: float = 0.0
    steps: int = 0
    greenness: float = math.nan

    @property
    def has_legacy_sky(self) -> bool:
        """Whether the sky is the survey's grey."""
        return SKY_GREY_RANGE[0] <= self.sky <= SKY_GREY_RANGE[1]


def signs_of(rgb: ByteArray) -> Signs:
    """Measure the sky's level, the mixing of its noise and the colour of red sources."""
    colours = rgb.astype(np.float32)
    grey = cv2.transform(colours, np.full((1, 3), 1 / 3))
    shown = grey[grey > 0]
    if not shown.size:
        return Signs(0.0)
    level = float(np.quantile(shown[:: 1 + shown.size // 4000], 0.25))
    fine = np.diff(colours[::4], 2, axis=1).reshape(-1, 3)
    compressed = np.abs(fine[:, 0] - fine[:, 2]).sum() < MIN_UNCOMPRESSED_CHROMA * np.abs(fine.sum(axis=1)).sum() / 3
    size = COMPRESSED_BLOCK_PX if compressed else BLOCK_PX
    blocks, around = _block_means(colours, size), _block_means(np.asarray(cv2.blur(grey, (15, 15))), size)
    filled = around > level / 2
    if not filled.any():
        return Signs(level)
    sky = filled & (around < np.median(around[filled]) + 2)
    down, across = sky[1:] & sky[:-1], sky[:, 1:] & sky[:, :-1]
    steps = np.concatenate([np.diff(blocks, axis=0)[down], np.diff(blocks, axis=1)[across]])
    greenness = _greenness(blocks, sky) if compressed else math.nan
    if len(steps) < MIN_SKY_STEPS:
        return Signs(level, greenness=greenness)
    (rr, rg, rb), (_, gg, gb), (*_, bb) = (steps.T @ steps / len(steps)).tolist()
    # The small constant keeps the wings of a noise-free model from passing for noise.
    mixing = (rg + gb - 2 * rb) / ((rr + gg + bb - rg - gb - rb) / 3 + 0.1)
    return Signs(level, mixing, len(steps), greenness)


def picture_refusal(signs: Signs) -> str | None:
    """Return why a picture cannot be inverted, if it shows that by itself."""
    if not signs.has_legacy_sky:
        return (
            f"the sky is grey level {signs.sky:.0f}, but about 32 in Legacy Survey colours, so this stretch cannot be "
            "inverted. Leave out --invert"
        )
    return f"its colours are {GRIZ}. {ADVICE}" if _is_mixed([signs], PICTURE_SIGMA) else None


def source_refusal(sample: Sequence[Signs]) -> str | None:
    """Return why a source cannot be inverted, from a sample of its pictures. One JPEG alone often cannot tell."""
    legacy = [signs for signs in sample if signs.has_legacy_sky]
    if 2 * len(legacy) < len(sample):
        return picture_refusal(next(signs for signs in sample if not signs.has_legacy_sky))
    green = [signs.greenness > 0 for signs in legacy if not math.isnan(signs.greenness)]
    if _is_mixed(legacy, SOURCE_SIGMA) or (len(green) >= MIN_RED_PICTURES and np.mean(green) > MIN_GREEN_SHARE):
        return f"their colours are {GRIZ}. {ADVICE}"
    return None


def require_invertible(galaxies: Sequence[Galaxy]) -> None:
    """Raise `FusionError` if the pictures of these galaxies, taken together, are not in the survey's grz colours."""
    sample, where = [], None
    for galaxy in galaxies[:: 1 + len(galaxies) // SAMPLE_SIZE]:
        # A file that cannot be read is listed when its turn comes to be measured.
        with suppress(GalaxyError):
            if not (cutout := read_cutout(galaxy)).linear:
                sample.append(signs_of(cutout.pixels))
                where = where or galaxy.path or galaxy.id
    if refusal := source_refusal(sample):
        raise FusionError(f"{where} and the pictures with it: {refusal}.")


def _is_mixed(sample: Sequence[Signs], sigmas: float) -> bool:
    # A galaxy that fills a JPEG can pass for mixed noise, but then its own colours say otherwise.
    known = [signs for signs in sample if signs.steps and not signs.greenness < 0]
    if not known:
        return False
    error = max(MIXING_SCATTER / math.sqrt(sum(signs.steps for signs in known)), MIXING_FLOOR / math.sqrt(len(known)))
    return float(np.median([signs.mixing for signs in known])) > MAX_MIXING + sigmas * error


def _block_means(image: FloatArray, size: int) -> FloatArray:
    rows, columns = max(image.shape[0] // size, 1), max(image.shape[1] // size, 1)
    means = cv2.resize(image[: rows * size, : columns * size], (columns, rows), interpolation=cv2.INTER_AREA)
    return means.astype(np.float32, copy=False)


def _greenness(blocks: FloatArray, sky: BoolArray) -> float:
    grey = np.maximum(blocks.mean(axis=-1, keepdims=True), 1)
    flux = blocks * np.sinh(LEGACY_Q**0.5 * grey / 255) / grey
    lit = (grey[..., 0] > GALAXY_GREY_RANGE[0]) & (blocks.max(axis=-1) < GALAXY_GREY_RANGE[1])
    red, green, blue = np.log(np.maximum(flux[lit] - np.median(flux[sky], axis=0), 1e-3)).T
    excess = (green - (red + blue) / 2 - GREEN_INTERCEPT - GREEN_SLOPE * (red - blue))[red - blue > MIN_REDNESS]
    return float(np.median(excess)) if excess.size >= MIN_RED_BLOCKS else math.nan
