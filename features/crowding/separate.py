"""Run the U-Net on one galaxy."""

from functools import partial

import cv2
import numpy as np
from scipy.special import expit

from fusion.data.arrays import FloatArray
from fusion.data.images.lights import Field, Lights, Window
from fusion.features.crowding.unet import run_unet
from fusion.features.crowding.window import find_centre, find_window

SIDE = 64
# White noise falls by this factor under a Gaussian of 1.5 px.
SMOOTHING_GAIN = 5.3
MAX_CONTRAST, SHARP_LEVEL = 200, 20
# Added to the log odds that spare light is a neighbour's. It was chosen on the validation galaxies.
BOLDNESS = 1.5
SECOND_LOOK_SHARE = 0.05
_STEPS = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
_DISTANCE = np.hypot(_STEPS, _STEPS[:, None]) / (SIDE / 2)
_INNER = _DISTANCE < 0.55


def separate_light(field: Field) -> Lights:
    """Tell the target's light from that of other galaxies and of stars, within about three Petrosian radii."""
    centre, shape = find_centre(field), field.image.shape
    window = find_window(field, centre)
    box, _ = window.overlap(shape)
    usable = field.usable[box]
    seen = window.cells(field.to_flux(field.image[box]) * usable, shape, SIDE)
    missing = 1 - window.cells(usable, shape, SIDE)
    # The network's unit is the noise of a cell, or where that is tiny a share of the target's peak.
    noise, middle = SMOOTHING_GAIN * field.noise / max(window.width / SIDE, 1), slice(SIDE // 2 - 1, SIDE // 2 + 1)
    unit = max(noise, float(seen[middle, middle].mean()) / MAX_CONTRAST)
    seen /= unit

    turned = partial(_turned, window=window, centre=centre)
    whole = seen + missing * turned(seen)
    soft: FloatArray = np.asarray(cv2.GaussianBlur(whole, (3, 3), 0, borderType=cv2.BORDER_CONSTANT))
    soft += (whole - soft) * np.clip(soft / SHARP_LEVEL, 0, 1)
    symmetric = np.minimum(soft, turned(soft))
    excess, light = soft - symmetric, np.arcsinh(whole) / 3
    planes = light, turned(light), np.arcsinh(excess) / 3, excess / (np.abs(soft) + 1), missing, turned(missing)
    stacked = np.dstack([*planes, _DISTANCE, np.full_like(seen, field.grey is not None)])
    out = run_unet(stacked)
    # Where there is much to take off, a second look at the mirror image is worth its time.
    if (expit(2 * out[..., 4]) * excess)[_INNER].sum() > SECOND_LOOK_SHARE * symmetric[_INNER].sum():
        out = (out + run_unet(stacked.swapaxes(0, 1)).swapaxes(0, 1)) / 2
    out = np.ascontiguousarray(np.moveaxis(out, -1, 0))
    odds = np.exp(out[:4] - out[:4].max(axis=0))
    own = np.sinh(np.clip(np.arcsinh(symmetric) + out[5] / 2, -3, 12))
    return Lights(
        window,
        centre,
        probabilities=odds / odds.sum(axis=0),
        others=unit * expit(2 * out[4] + BOLDNESS) * np.maximum(soft - own, 0),
        own=unit * own,
        hidden=np.clip(1.2 * expit(out[6] - 1) - 0.1, 0, 1),
        error=unit * np.exp(np.minimum(out[7], 20)) * (0.02 + 0.1 * excess),
    )


def _turned(cells: FloatArray, window: Window, centre: tuple[float, float]) -> FloatArray:
    """Turn by 180° about the target's centre, which is within a fraction of a pixel of the window's."""
    x = (centre[0] + 0.5 - window.left) * SIDE / window.width - 0.5
    y = (centre[1] + 0.5 - window.top) * SIDE / window.height - 0.5
    turn = np.array([[-1, 0, 2 * x], [0, -1, 2 * y]])
    return np.asarray(cv2.warpAffine(cells, turn, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE))
