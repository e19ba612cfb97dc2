"""How cutouts were made, apart from what they show: their size, format, bands, sky level and noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fusion.data.arrays import FloatArray
from fusion.data.fingerprint import Record, thumbnail
from fusion.data.images.cutout import Cutout

RENDERING = np.dtype(
    [("height", "<f4"), ("width", "<f4"), ("sky", "<f4"), ("noise", "<f4"), ("format", "S32"), ("bands", "S32")]
)
UNKNOWN = np.array((np.nan, np.nan, np.nan, np.nan, b"", b""), RENDERING).tobytes()
# The sky is sought in eight squares at the corners and edges, each an eighth of the side, and taken from the darkest.
PATCH_SHARE, PATCH_SIDES, DARKEST = 8, (3, 24), 3
FEWEST_COMPARED, MOST_COMPARED = 10, 500
# Samples of one survey stay below the first distance, apart from sampling error. Two surveys lie far above the second.
ALIKE_DISTANCE, LARGEST_DISTANCE = 0.12, 0.55


def describe_rendering(cutout: Cutout) -> bytes:
    """Return one `RENDERING` record. Sky and noise are in the image's own units, and NaN if its edge is."""
    patches = _edge_patches(cutout.pixels)
    if cutout.linear:
        bands = ",".join(band or "?" for band in cutout.bands)
    else:
        bands = "grey" if (patches[..., 0] == patches[..., 1]).all() and _is_grey(cutout.pixels) else "colour"
    values = *cutout.pixels.shape[:2], *_sky_and_noise(patches), cutout.format.encode(), bands.encode()
    return np.array(values, RENDERING).tobytes()


def rendering_table(records: Sequence[bytes], ids: pd.Index) -> pd.DataFrame:
    """Return what `describe_rendering` gave as a table, with a column for each field of `RENDERING`."""
    rows = np.frombuffer(b"".join(records), RENDERING)
    columns = {name: rows[name] for name in RENDERING.names or ()}
    return pd.DataFrame(columns | {name: pd.Categorical(rows[name].tolist()) for name in ("format", "bands")}, ids)


def _is_grey(rgb: NDArray[Any]) -> bool:
    return bool((rgb[..., 1:] == rgb[..., :1]).all())


def _edge_patches(pixels: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    side = min(max(min(height, width) // PATCH_SHARE, PATCH_SIDES[0]), PATCH_SIDES[1])
    tops, lefts = ((0, (length - side) // 2, length - side) for length in (height, width))
    places = [
        (top, left) for row, top in enumerate(tops) for column, left in enumerate(lefts) if row != 1 or column != 1
    ]
    return np.stack([pixels[top : top + side, left : left + side] for top, left in places])


def _sky_and_noise(patches: NDArray[Any]) -> tuple[float, float]:
    grey = patches.astype(np.float32) @ np.full(patches.shape[-1], 1 / patches.shape[-1], np.float32)
    grey = grey[np.isfinite(grey).all(axis=(1, 2))]
    if not len(grey):
        return np.nan, np.nan
    darkest = grey[np.argsort(grey.mean(axis=(1, 2)))[:DARKEST]]
    # Second differences ignore the slope of a galaxy's outskirts. For white noise their mean size is σ √(12/π).
    return float(darkest.mean()), float(np.abs(np.diff(darkest, 2)).mean() * (np.pi / 12) ** 0.5)


def rendered_alike(first: Sequence[Record], second: Sequence[Record]) -> bool:
    """Tell whether two sets of fingerprints clearly come from one survey, stretch and field of view.

    Their sky level, noise, graininess and peak brightness must each be distributed alike. The distance is Kolmogorov
    and Smirnov's, with the tails weighted as by Anderson and Darling so that a minority from elsewhere counts.
    """
    if min(len(first), len(second)) < FEWEST_COMPARED:
        return False
    a, b = (np.sort(_textures(records), axis=0).T for records in (first, second))
    limit = min(ALIKE_DISTANCE + 1.5 * (1 / a.shape[1] + 1 / b.shape[1]) ** 0.5, LARGEST_DISTANCE)
    for pair in zip(a, b, strict=True):
        here, there = (np.searchsorted(values, np.concatenate(pair), "right") / len(values) for values in pair)
        if (np.abs(here - there) > limit * np.sqrt((here + there) * (2 - here - there))).any():
            return False
    return True


def _quantiles(values: FloatArray, *shares: float) -> list[float]:
    """Return what ``np.quantile`` does, several times as fast for one small image."""
    ordered = np.sort(values, axis=None)
    places = (divmod(share * (len(ordered) - 1), 1) for share in shares)
    return [float(ordered[int(low)] + part * (ordered[int(low) + 1] - ordered[int(low)])) for low, part in places]


def _textures(records: Sequence[Record]) -> FloatArray:
    def texture(grey: NDArray[np.float32]) -> tuple[float, ...]:
        near, far = (
            _quantiles(np.abs(grey[:, 2 * lag :] - 2 * grey[:, lag:-lag] + grey[:, : -2 * lag]), 0.25)[0]
            for lag in (1, 3)
        )
        return *_quantiles(grey, 0.1, 0.99), near, (far + 0.01) / (near + 0.01)

    drawn = np.random.default_rng(0).permutation(len(records))[:MOST_COMPARED]
    return np.array([texture(thumbnail(records[row])) for row in drawn])
