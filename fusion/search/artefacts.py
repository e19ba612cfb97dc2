"""Tell from its pixels that a cutout is odd through a fault of the image, and not through its galaxy.

Each test has a limit in display levels or shares of the cutout, which is raised if the sample's own images need it.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.compute.mapping import Task
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.mapping import map_galaxies
from fusion.features.framing.locate import locate

# Cutouts are measured at this size, and the sky in so many cells across.
SIDE, CELLS = 96, 12
MEASURES = ("peak", "weakest", "size", "flat", "gap", "sky", "red", "blue", "noise", "glare", "line")
# Raise this with any change to `measure`.
VERSION = 1
# By measure: what it means to lie above the sample's median, and by at least how much.
TOO_HIGH = {
    "flat": ("missing or saturated pixels", 0.12),
    "gap": ("missing or saturated pixels", 0.0004),
    "sky": ("bright or discoloured sky", 15),
    "red": ("bright or discoloured sky", 8),
    "blue": ("bright or discoloured sky", 8),
    "noise": ("noise", 4),
    "glare": ("glare or a coloured patch", 0.025),
    "line": ("a trail or a stripe", 2.5),
}
# It must also be so many times as far above the median as the sample's 90th percentile is.
TIMES_USUAL = 4
# By measure: what it means to lie below a share of the sample's median.
TOO_LOW = {"peak": ("blank", 0.2), "weakest": ("a missing band", 0.25), "size": ("a star", 0.27)}
# A galaxy whose radius is above this share of the side lights and colours the whole cutout.
FILLING, OF_THE_SKY = 0.35, ["sky", "red", "blue", "glare"]
ANGLES, POINTS, REACH = 90, 20, 36


@cache
def _straight_lines() -> list[FloatArray]:
    """Return the x and y of points along lines across the cutout, a row for each angle and distance from the centre."""
    angles = np.linspace(0, np.pi, ANGLES, endpoint=False)[:, None, None]
    points = np.arange(-REACH, REACH + 1)[:, None] + 1j * SIDE * np.linspace(-0.46, 0.46, POINTS)
    turned = (points * np.exp(1j * angles)).reshape(-1, POINTS)
    return [((SIDE - 1) / 2 + each).astype(np.float32) for each in (turned.real, turned.imag)]


def _line(detail: FloatArray) -> float:
    """Return the height or depth of the strongest even line. An edge-on disc is not even: it fades from its centre."""
    x, y = _straight_lines()
    along = np.sort(cv2.remap(detail, x, y, cv2.INTER_LINEAR), axis=1)
    return float(max((each[:, 6] - np.abs(each[:, -3]) / 3).max() for each in (along, -along[:, ::-1])))


def _gap(rgb: ByteArray, sky: float) -> float:
    """Return the share of pixels that are as dark as the sky, in a narrow cut through something bright."""
    grey: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    width = 2 * max(min(grey.shape) // 80, 1) + 1
    closed = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((width, width), np.uint8))
    grain = cv2.absdiff(grey[1:], grey[:-1]).mean()
    return float(((closed > sky + 35 + 8 * grain) & (grey < sky + 12)).mean())


def measure(rgb: ByteArray, centred: bool = False) -> FloatArray:
    """Return the `MEASURES` of a picture."""
    small: Any = cv2.resize(rgb.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    cells: Any = cv2.resize(small, (CELLS, CELLS), interpolation=cv2.INTER_AREA).reshape(-1, 3)
    sky = cells[np.argsort(cells.sum(axis=1))[: len(cells) // 3]].mean(axis=0)
    above, middle = small - sky, slice(SIDE // 3, 2 * SIDE // 3)
    peaks = cv2.GaussianBlur(above, (0, 0), 1.5)[middle, middle].max(axis=(0, 1))
    red, green, blue = cv2.split(above)
    highest, grey = np.maximum(np.maximum(red, green), blue), (red + green + blue) / 3
    coloured = highest - np.minimum(np.minimum(red, green), blue) > np.maximum(30, 0.55 * highest)
    # The galaxy itself may have any colour.
    coloured[middle, middle] = False
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 3)
    ranges = cv2.split(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)))
    values = {
        "peak": peaks.mean(),
        "weakest": peaks.min() / max(peaks.max(), 1),
        "size": locate(rgb, centred=centred).size / min(rgb.shape[:2]),
        "flat": max((each == 0).mean() for each in ranges),
        "gap": _gap(rgb, sky.mean()),
        "sky": sky.mean(),
        "red": sky[0] - sky[1],
        "blue": sky[2] - sky[1],
        "noise": np.median(np.abs(np.diff(grey))),
        "glare": coloured.mean(),
        "line": _line(detail),
    }
    return np.array([values[name] for name in MEASURES], np.float32)


def _measured(galaxy: Galaxy) -> bytes:
    cutout = read_cutout(galaxy)
    values = measure(cutout.rgb(), cutout.is_cut)
    # In a picture, the part of a FITS image that has no data is painted as sky.
    values[MEASURES.index("flat")] += cutout.at_edge
    return values.tobytes()


def measure_galaxies(galaxies: Sequence[Galaxy], cache: Path | None) -> pd.DataFrame:
    """Return by id the `MEASURES` of some galaxies, with NaN for any that cannot be read."""
    found = map_galaxies(galaxies, Task("Checking for artefacts", f"artefacts {VERSION}", _measured), cache).results
    values = np.frombuffer(b"".join(found.values()), np.float32).reshape(-1, len(MEASURES))
    return pd.DataFrame(values, list(found), MEASURES).reindex([galaxy.id for galaxy in galaxies])


def faults(measured: pd.DataFrame, usual: pd.DataFrame) -> pd.Series:
    """Return by id what is wrong with each cutout, or "", given the measures of a random draw of the sample."""
    offsets, colours = measured - usual.median(), ["red", "blue"]
    usual_offsets = usual - usual.median()
    offsets[colours], usual_offsets[colours] = offsets[colours].abs(), usual_offsets[colours].abs()
    offsets.loc[measured["size"] > FILLING, OF_THE_SKY] = 0
    limits = TIMES_USUAL * usual_offsets.quantile(0.9)
    low = {name: (measured[name] < share * usual[name].median(), why) for name, (why, share) in TOO_LOW.items()}
    high = [(offsets[name] > max(least, limits[name]), why) for name, (why, least) in TOO_HIGH.items()]
    tests = [(measured["peak"].isna(), "unreadable"), low["peak"], low["weakest"], *high, low["size"]]
    reasons = np.select([failed for failed, _ in tests], [why for _, why in tests], default="")
    return pd.Series(reasons, measured.index, str, "artefact")
