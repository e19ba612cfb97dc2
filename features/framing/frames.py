"""Cut the frames that an encoder's settings ask for."""

from dataclasses import replace

import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray
from fusion.features.backbones.settings import GRID, EncoderSettings
from fusion.features.framing.following import Caution, cautions, cut_around, reach
from fusion.features.framing.grey import cut_frame, grey_square
from fusion.features.framing.locate import locate

# Quarter turns, and -1 for a flip after them.
DIHEDRAL = ((0, 1), (2, 1), (1, -1), (3, -1), (1, 1), (3, 1), (0, -1), (2, -1))
# How wide each view is against the first, where the frame follows the galaxy.
VIEW_SPANS = (1, 1.3, 0.8, 1.15, 1.3, 1, 1.5, 0.9, 1.5, 0.9, 1.15, 0.8, 0.9, 1.15, 1, 1.3)


def most_views(settings: EncoderSettings) -> int:
    """Return how many different frames there are."""
    return len(VIEW_SPANS if settings.span else DIHEDRAL)


def cut_views(
    settings: EncoderSettings, rgb: ByteArray, views: int, *, greyscale: bool = False, centred: bool = False
) -> tuple[ByteArray, Caution]:
    """Return so many views of ``size`` × ``size`` pixels, and any caution about a frame that follows the galaxy.

    The galaxy is sought in the cutout, unless that is known to be ``centred`` on it.
    """
    if not settings.span:
        frame = _central(settings, rgb)
        frame = _without_colour(frame) if greyscale and not settings.grey else frame
        return np.stack([dihedral(frame, view) for view in range(views)]), Caution(0)
    rgb = _without_colour(rgb) if greyscale else rgb
    target = locate(rgb, centred=centred)
    side = settings.span * reach(target)
    cut = {each: cut_around(rgb, target, each * side, settings.size) for each in set(VIEW_SPANS[:views])}
    frames = np.stack([dihedral(cut[each], view) for view, each in enumerate(VIEW_SPANS[:views])])
    radius = np.sqrt(settings.tokens / np.pi) / GRID if settings.tokens else 0.5
    return frames, cautions(rgb, target, radius * side)


def first_frame(
    settings: EncoderSettings, rgb: ByteArray, *, greyscale: bool = False, centred: bool = False
) -> ByteArray:
    """Return the first view."""
    return cut_views(settings, rgb, 1, greyscale=greyscale, centred=centred)[0][0]


def frame_with_margin(settings: EncoderSettings, rgb: ByteArray, *, centred: bool = False) -> ByteArray:
    """Return the frame, with the margin that a random crop may use."""
    if settings.pooling == "centre":
        return first_frame(settings, rgb, centred=centred)
    return first_frame(replace(settings, size=round(settings.size / settings.field), field=1), rgb)


def _central(settings: EncoderSettings, rgb: ByteArray) -> ByteArray:
    if settings.grey:
        return cut_frame(grey_square(rgb, settings.size, settings.field), settings.size, settings.zoom)
    picture = Image.fromarray(rgb)
    width, height = picture.size
    short = min(width, height)
    if settings.pooling == "cls":
        # Two steps with whole-pixel edges, as the published recipe has them.
        side = round(settings.size / settings.field)
        resized = picture.resize((side * width // short, side * height // short), Image.Resampling.BICUBIC)
        left, top = (resized.width - settings.size) // 2, (resized.height - settings.size) // 2
        return np.asarray(resized.crop((left, top, left + settings.size, top + settings.size)))
    half = settings.field * short / 2
    box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
    return np.asarray(picture.resize((settings.size, settings.size), Image.Resampling.BICUBIC, box))


def _without_colour(rgb: ByteArray) -> ByteArray:
    return np.asarray(Image.fromarray(rgb).convert("L").convert("RGB"))


def dihedral(frame: ByteArray, view: int) -> ByteArray:
    """Return one of a frame's eight quarter turns and flips. View 0 is the frame itself."""
    turns, step = DIHEDRAL[view % len(DIHEDRAL)]
    return np.rot90(frame, turns)[:, ::step]
