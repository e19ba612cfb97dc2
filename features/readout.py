"""Read-outs: which part of a cutout a backbone sees, and how its outputs become one embedding."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.errors import require_choice
from fusion.features.framing import Caution, cautions, cut_around, reach
from fusion.features.locate import locate
from fusion.features.plates import cut_frame, grey_plate
from fusion.features.steadying import MEASURED

POOLINGS = ("centre", "cls")
# Quarter turns, and -1 for a flip after them.
DIHEDRAL = ((0, 1), (2, 1), (1, -1), (3, -1), (1, 1), (3, 1), (0, -1), (2, -1))
# How wide each view is against the first, where the frame follows the galaxy.
VIEW_SPANS = (1, 1.3, 0.8, 1.15, 1.3, 1, 1.5, 0.9, 1.5, 0.9, 1.15, 0.8, 0.9, 1.15, 1, 1.3)
SPAN, GRID = 4.5, 16
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ReadOut:
    """A square of the cutout is resampled to ``size`` pixels.

    With a ``span`` the square follows the galaxy, and is that many times its size across. Without, it is the central
    ``field``, a share of the cutout's shorter side. A study's cell sees one ``grey`` channel, enlarged by ``zoom``.

    With "cls" pooling the embedding is the network's own summary of that frame. With "centre" it is the mean of
    the patch features under a central Gaussian of ``sigma`` (a share of the frame). A transformer runs ``blocks``
    blocks on the ``tokens`` patches nearest the centre, where None means all, and the last ``mixed`` blocks are
    averaged. ``steadying`` names directions to damp.
    """

    pooling: str
    size: int
    field: float
    sigma: float = 0.0
    blocks: int | None = None
    tokens: int | None = None
    span: float | None = None
    mixed: int = 1
    steadying: str | None = None
    grey: bool = False
    zoom: float = 1

    @property
    def record(self) -> dict[str, Any]:
        """The fields as they are stored and hashed. Those that format 1 lacks stand only where they matter."""
        unused = {"span": None, "mixed": 1, "steadying": None, "grey": False, "zoom": 1}
        return {name: value for name, value in asdict(self).items() if (name, value) not in unused.items()}

    @property
    def most_views(self) -> int:
        """How many different frames there are."""
        return len(VIEW_SPANS if self.span else DIHEDRAL)

    def frames(self, rgb: ByteArray, views: int, *, greyscale: bool = False) -> tuple[ByteArray, Caution]:
        """Return so many views of ``size`` × ``size`` pixels, and any caution about a frame that follows the galaxy."""
        if not self.span:
            frame = self._central(rgb)
            frame = _without_colour(frame) if greyscale and not self.grey else frame
            return np.stack([dihedral(frame, view) for view in range(views)]), Caution(0)
        rgb = _without_colour(rgb) if greyscale else rgb
        target = locate(rgb)
        side = self.span * reach(target)
        cut = {each: cut_around(rgb, target, each * side, self.size) for each in set(VIEW_SPANS[:views])}
        frames = np.stack([dihedral(cut[each], view) for view, each in enumerate(VIEW_SPANS[:views])])
        radius = np.sqrt(self.tokens / np.pi) / GRID if self.tokens else 0.5
        return frames, cautions(rgb, target, radius * side)

    def frame(self, rgb: ByteArray, *, greyscale: bool = False) -> ByteArray:
        """Return the first view."""
        return self.frames(rgb, 1, greyscale=greyscale)[0][0]

    def plate(self, rgb: ByteArray) -> ByteArray:
        """Return the frame, with the margin that a random crop may use."""
        if self.pooling == "centre":
            return self.frame(rgb)
        return replace(self, size=round(self.size / self.field), field=1).frame(rgb)

    def _central(self, rgb: ByteArray) -> ByteArray:
        if self.grey:
            return cut_frame(grey_plate(rgb, self.size, self.field), self.size, self.zoom)
        picture = Image.fromarray(rgb)
        width, height = picture.size
        short = min(width, height)
        if self.pooling == "cls":
            # Two steps with whole-pixel edges, as the published recipe has them.
            side = round(self.size / self.field)
            resized = picture.resize((side * width // short, side * height // short), Image.Resampling.BICUBIC)
            left, top = (resized.width - self.size) // 2, (resized.height - self.size) // 2
            return np.asarray(resized.crop((left, top, left + self.size, top + self.size)))
        half = self.field * short / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
        return np.asarray(picture.resize((self.size, self.size), Image.Resampling.BICUBIC, box))


def _without_colour(rgb: ByteArray) -> ByteArray:
    return np.asarray(Image.fromarray(rgb).convert("L").convert("RGB"))


def default_readout(family: str, config: Mapping[str, Any], pooling: str, weights_digest: str) -> ReadOut:
    """Return the read-out of a pretrained backbone."""
    require_choice("pooling", pooling, POOLINGS)
    if family == "timm":
        trained = config.get("pretrained_cfg", config)
        size, crop = trained.get("input_size", [224])[-1], trained.get("crop_pct", 0.875)
        return ReadOut("cls", size, crop) if pooling == "cls" else ReadOut("centre", size, 1, sigma=0.12, span=SPAN)
    size = GRID * config["patch_size"]
    if pooling == "cls":
        return ReadOut("cls", size, 224 / 256)
    # The last quarter of the blocks specialises in everyday objects, and does worse on galaxies.
    blocks = max(1, round(0.75 * config["num_hidden_layers"]))
    return ReadOut("centre", size, 1, 1 / GRID, blocks, 88, SPAN, min(2, blocks), MEASURED.get(weights_digest))


def cell_distances(grid: int) -> FloatArray:
    """Return each cell's distance from the centre of a square grid, in row order, as a share of the side."""
    axis = (np.arange(grid) - (grid - 1) / 2) / grid
    return np.sqrt(axis[:, None] ** 2 + axis[None, :] ** 2).ravel()


def gaussian_weights(distances: FloatArray, sigma: float) -> FloatArray:
    """Return weights that fall off with distance and sum to 1."""
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def dihedral(frame: ByteArray, view: int) -> ByteArray:
    """Return one of a frame's eight quarter turns and flips. View 0 is the frame itself."""
    turns, step = DIHEDRAL[view % len(DIHEDRAL)]
    return np.rot90(frame, turns)[:, ::step]
