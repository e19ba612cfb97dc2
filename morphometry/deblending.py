"""Outline a galaxy within its island of light, without shredding its arms.

The island is divided into the basins of its peaks. Two basins belong together when the pass between them is high
compared with the neighbour's peak, as between clumps, across a dust lane or along a merger's bridge.

Models of release 0.3 were trained on these outlines, with stars cut out, so `predict` depends on every number here.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fusion.data.arrays import BoolArray, FloatArray, IntArray
from fusion.morphometry.kernels import bounding_box, compiled

# Heights are in units of the smoothed sky's noise.
MIN_PROMINENCE = 5.0
MIN_STAR_PROMINENCE = 20.0
MIN_PASS_RATIO = 0.3
STAR_RADIUS_PX = 5.5
MAX_STAR_PASS_RATIO = 0.55
MAX_SATURATED_SLOPE = 1.6
SATURATED_WIDENING = 2.5
MAX_STAR_HALF_WIDTH_PX = 3.0
SOFTENING = 15.0


@dataclass(frozen=True)
class Rules:
    """What depends on the kind of pixels; the defaults suit linear flux.

    ``soften`` puts heights on a display-like scale. ``glare`` is the height above the target's peak, on that scale,
    at which a neighbour is never part of it: here 20 times the brightness.
    """

    soften: bool = True
    glare: float = SOFTENING * math.log(20)
    enlargement: float = 1.0

    @classmethod
    def for_picture(cls, size: int) -> Rules:
        """Return the rules for a stretched image. Large pictures are usually enlargements."""
        return cls(soften=False, glare=math.inf, enlargement=min(max(size / 256, 1), 2))


def isolate(
    significance: FloatArray, island: BoolArray, row: int, column: int, rules: Rules, *, cut_stars: bool
) -> BoolArray:
    """Return the pixels of an island that belong to the source at a pixel.

    With ``cut_stars``, a sharp peak that stands far above its surroundings is left out wherever it lies.
    """
    box = bounding_box(island)
    top, left = box[0].start - 1, box[1].start - 1
    height = np.zeros((box[0].stop - top + 1, box[1].stop - left + 1), np.float32)
    np.multiply(significance[box], island[box], out=height[1:-1, 1:-1])
    if rules.soften:
        height = SOFTENING * np.arcsinh(height / SOFTENING)
    flat, width = height.ravel(), height.shape[1]
    pixels = np.flatnonzero(flat > 0)
    pixels = pixels[np.argsort(-flat[pixels])]
    basins, summits, passes = _flood(flat, pixels, width, MIN_PROMINENCE)
    if not len(passes):
        return island

    own = int(basins[(row - top) * width + column - left])
    saddles = _highest_passes(basins, flat, passes)
    peaks = {basin: float(flat[summits[basin]]) for pair in saddles for basin in pair}
    rims = dict.fromkeys(peaks, 0.0)
    for pair, saddle in saddles.items():
        for basin in pair:
            rims[basin] = max(rims[basin], saddle)
    stars = _find_stars(basins[pixels], flat[pixels], peaks, rims, rules) if cut_stars else {}
    stars.pop(own, None)

    # A star is no summit of the galaxy, but the light around it is the galaxy's if the pass is.
    members = _join(saddles, peaks | {star: rims[star] for star in stars}, own, rules.glare)
    kept = np.zeros(len(summits), np.uint8)
    kept[list(members)] = 1
    inside = kept.take(basins).reshape(height.shape)
    for star in stars.keys() & members:
        cv2.circle(inside, divmod(int(summits[star]), width)[::-1], round(stars[star]), (0,), thickness=-1)
    inside[row - top, column - left] = 1
    target = np.zeros_like(island)
    target[box] = inside[1:-1, 1:-1]
    return target


def _find_stars(
    owners: IntArray, heights: FloatArray, peaks: dict[int, float], rims: dict[int, float], rules: Rules
) -> dict[int, float]:
    """Return the basins whose peaks are stars, each with the radius to cut out."""
    stars = {}
    for basin, peak in peaks.items():
        rim = rims[basin]
        if peak - rim <= MIN_STAR_PROMINENCE:
            continue
        rise = (heights[owners == basin] - rim) / (peak - rim)
        half_flux = 1 - SOFTENING * math.log(2) / (peak - rim)
        foot, middle, top, core = (
            math.sqrt(np.count_nonzero(rise > part) / math.pi) for part in (0.25, 0.5, 0.75, half_flux)
        )
        if rim < MAX_STAR_PASS_RATIO * peak:
            # A saturated star is wider, but has a flat top and steep sides.
            widest = (
                STAR_RADIUS_PX * rules.enlargement * (SATURATED_WIDENING if foot < MAX_SATURATED_SLOPE * top else 1)
            )
            is_star = middle < widest
        else:
            # On a bright disc only linear flux can tell a star from a second nucleus, by its width at half maximum.
            is_star = rules.soften and core < MAX_STAR_HALF_WIDTH_PX
        if is_star:
            stars[basin] = 2 * middle + 1
    return stars


def _highest_passes(basins: IntArray, height: FloatArray, passes: IntArray) -> dict[tuple[int, int], float]:
    """Return the height of the pass between each two basins that touch, highest first."""
    pairs = np.sort(basins[passes], axis=1).astype(np.int64)
    first = np.sort(np.unique(pairs[:, 0] * basins.size + pairs[:, 1], return_index=True)[1])
    return {(a, b): h for (a, b), h in zip(pairs[first].tolist(), height[passes[first, 0]].tolist(), strict=True)}


def _join(saddles: dict[tuple[int, int], float], peaks: dict[int, float], own: int, glare: float) -> set[int]:
    """Return the basins that high passes connect to one."""
    groups = {basin: {basin} for basin in (*peaks, own)}
    for (a, b), saddle in saddles.items():
        if groups[a] is groups[b]:
            continue
        if own in groups[b]:
            a, b = b, a
        near, far = (max(peaks[basin] for basin in groups[side]) for side in (a, b))
        if own in groups[a] and far > near + glare:
            continue
        if saddle >= MIN_PASS_RATIO * (far if own in groups[a] else min(near, far)):
            joined = groups[a] | groups[b]
            groups.update(dict.fromkeys(joined, joined))
    return groups[own]


@compiled
def _flood(height: FloatArray, pixels: IntArray, width: int, prominence: float) -> tuple[IntArray, IntArray, IntArray]:
    """Give each pixel, from the highest down, to the basin of its highest neighbour, absorbing minor peaks.

    Return each pixel's basin (0 off the island), each basin's summit, and the pairs of pixels where basins meet.
    """
    basins = np.zeros(height.size, np.int64)
    parents, summits = np.zeros(pixels.size + 1, np.int64), np.zeros(pixels.size + 1, np.int64)
    passes = np.empty((pixels.size, 2), np.int64)
    count, meetings = 1, 0
    offsets = (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1)
    for pixel in pixels:
        own, highest, mixed = 0, np.float32(0), False
        for offset in offsets:
            other = basins[pixel + offset]
            if other:
                mixed |= own != 0 and other != own
                if height[pixel + offset] > highest:
                    own, highest = other, height[pixel + offset]
        if own == 0:
            own, parents[count], summits[count] = count, count, pixel
            count += 1
        while parents[own] != own:
            own = parents[own]
        across = 0
        for k in range(8 if mixed else 0):
            other = basins[pixel + offsets[k]]
            while parents[other] != other:
                other = parents[other]
            if other and other != own:
                # Basins are numbered from the highest summit down.
                if height[summits[max(own, other)]] - height[pixel] < prominence:
                    parents[max(own, other)] = min(own, other)
                    own = min(own, other)
                else:
                    across = pixel + offsets[k]
        basins[pixel] = own
        if across:
            passes[meetings, 0], passes[meetings, 1] = pixel, across
            meetings += 1
    for basin in range(count):
        parents[basin] = parents[parents[basin]]
    for pixel in pixels:
        basins[pixel] = parents[basins[pixel]]
    return basins, summits[:count], passes[:meetings]
