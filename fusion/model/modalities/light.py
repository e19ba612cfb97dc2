"""How large, bright and coloured a galaxy looks in its cutout. The frame hides that, but volunteers see it."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.compute.progress import note
from fusion.data.sources.source import Source
from fusion.features.framing.locate import locate
from fusion.model.modalities.pictured import Pictured
from fusion.model.modalities.registry import About, BranchSettings, Options, register

# A cutout is resampled to this shorter side, in whose pixels the rings have these radii and are smoothed by so much.
SIDE, BLUR = 212, 0.6
RADII = np.array([0.5, 1.25, 2, 3, 4, 5.5, 7, 9, 11.5, 14.5, 18, 22.5, 28, 35, 48])
DIRECTIONS = 32
# The rings whose colours and whose harmonics are read. Further out there is mostly sky.
COLOURED, SHAPED = slice(0, 11), slice(2, 12)
HARMONICS = {"m1": [1], "m2": [2], "m3_m5": [3, 5], "m4_m6": [4, 6], "clumps": list(range(7, 17))}
# Grey levels that are added before a logarithm, so that noise about zero is not stretched.
SOFTENING, HARMONIC_SOFTENING = 3, 0.1
COLUMNS = [
    f"{kind}_{ring}"
    for kinds, rings in ((("median", "major", "minor"), slice(None)), (("red", "blue"), COLOURED), (HARMONICS, SHAPED))
    for kind in kinds
    for ring in range(len(RADII))[rings]
]


def light_in_rings(rgb: ByteArray, *, centred: bool = False) -> FloatArray:
    """Return the `COLUMNS` of a cutout: logarithms of grey levels in rings about the galaxy, whatever its angle."""
    scale = SIDE / min(rgb.shape[:2])
    small: Any = cv2.resize(
        rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    target, smooth = locate(small, centred=centred), cv2.GaussianBlur(small.astype(np.float32), (0, 0), BLUR)
    core = cv2.getRectSubPix(cv2.cvtColor(smooth, cv2.COLOR_RGB2GRAY), (7, 7), (target.x - 0.5, target.y - 0.5))
    moments = cv2.moments(core - core.min() + 1e-3)
    centre = complex(target.x, target.y) + complex(moments["m10"], moments["m01"]) / moments["m00"] - (3.5 + 3.5j)
    places = centre + np.outer(RADII, np.exp(2j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS))
    across, down = places.real.astype(np.float32), places.imag.astype(np.float32)
    rings: Any = cv2.remap(smooth, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    grey, (red, green, blue) = rings.mean(axis=2), np.median(rings[COLOURED], axis=1).T + SOFTENING
    # The fainter of two opposite directions ignores a neighbour, and the brightest such pair is the major axis.
    levels = np.median(grey, axis=1), np.minimum(*np.split(grey, 2, axis=1)).max(axis=1), grey.min(axis=1)
    spectrum = np.fft.rfft(grey[SHAPED]) / DIRECTIONS
    harmonics = [np.linalg.norm(spectrum[:, orders], axis=1) + HARMONIC_SOFTENING for orders in HARMONICS.values()]
    return np.log(np.concatenate([*np.add(levels, SOFTENING), red / green, blue / green, *harmonics]))


@register
class Light(Pictured):
    name, place = "light", 16
    columns = COLUMNS
    branch = BranchSettings((64, 32), joins_probe=True)
    apparent = True
    shown = ("sides",)
    measure = staticmethod(light_in_rings)

    def method(self, about: About, values: pd.DataFrame) -> str:
        return (
            f"The inputs include each cutout's brightness, colours and Fourier amplitudes in up to {len(RADII)} rings "
            "about the galaxy, which tell its apparent size."
        )

    def for_new(self, source: Source, options: Options, trained: About | None, cache: Path | None) -> pd.DataFrame:
        if not trained:
            return pd.DataFrame(index=source.table.index)
        table, (least, most) = self.table(source, cache), trained["sides"]
        # A cutout of another size was cropped or resampled. Which, and so how large the galaxy looks, cannot be told.
        if (other := ~table["side"].between(least, most)).any():
            theirs = f"{least} to {most}" if least < most else least
            note(
                f"{other.sum():,} cutouts are not {theirs} pixels a side, as the model's were, so it goes without "
                "their apparent size and brightness. Its intervals may be too narrow for them."
            )
        return table[~other]
