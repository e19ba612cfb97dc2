"""Read-outs: which part of a cutout a backbone sees, and how its outputs become one embedding."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.errors import require_choice
from fusion.features.plates import cut_frame, grey_plate

POOLINGS = ("centre", "cls")
DIHEDRAL_VIEWS = 8
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ReadOut:
    """The central ``field`` (a share of the cutout's shorter side) is resampled to ``size`` pixels.

    With "cls" pooling the embedding is the network's own summary of that frame. With "centre" it is the mean of
    the patch features under a central Gaussian of ``sigma`` (a share of the frame). A transformer runs ``blocks``
    blocks on the ``tokens`` patches nearest the centre; None means all. A study's cell sees one ``grey`` channel,
    enlarged by ``zoom``.
    """

    pooling: str
    size: int
    field: float
    sigma: float = 0.0
    blocks: int | None = None
    tokens: int | None = None
    grey: bool = False
    zoom: float = 1

    @property
    def record(self) -> dict[str, Any]:
        """The fields as they are stored and hashed. Those that format 1 lacks stand only where they matter."""
        unused = {"grey": False, "zoom": 1}
        return {name: value for name, value in asdict(self).items() if (name, value) not in unused.items()}

    def plate(self, rgb: ByteArray) -> ByteArray:
        """Return the frame, with the margin that a random crop may use."""
        if self.pooling == "centre":
            return self.frame(rgb)
        return replace(self, size=round(self.size / self.field), field=1).frame(rgb)

    def frame(self, rgb: ByteArray, *, greyscale: bool = False) -> ByteArray:
        """Return the ``size`` × ``size`` pixels that the network sees."""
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
            picture = resized.crop((left, top, left + self.size, top + self.size))
        else:
            half = self.field * short / 2
            box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
            picture = picture.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        return np.array(picture.convert("L").convert("RGB") if greyscale else picture)


def default_readout(family: str, config: Mapping[str, Any], pooling: str) -> ReadOut:
    """Return the read-out of a pretrained backbone."""
    require_choice("pooling", pooling, POOLINGS)
    if family == "timm":
        trained = config.get("pretrained_cfg", config)
        size, crop = trained.get("input_size", [224])[-1], trained.get("crop_pct", 0.875)
        return ReadOut("cls", size, crop) if pooling == "cls" else ReadOut("centre", size, 168 / 256, sigma=0.12)
    size = 16 * config["patch_size"]
    if pooling == "cls":
        return ReadOut("cls", size, 224 / 256)
    # The last quarter of the blocks specialises in everyday objects, and does worse on galaxies.
    blocks = max(1, round(0.75 * config["num_hidden_layers"]))
    return ReadOut("centre", size, 168 / 256, sigma=8 / 168, blocks=blocks, tokens=88)


def cell_distances(grid: int) -> FloatArray:
    """Return each cell's distance from the centre of a square grid, in row order, as a share of the side."""
    axis = (np.arange(grid) - (grid - 1) / 2) / grid
    return np.sqrt(axis[:, None] ** 2 + axis[None, :] ** 2).ravel()


def gaussian_weights(distances: FloatArray, sigma: float) -> FloatArray:
    """Return weights that fall off with distance and sum to 1."""
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    return (weights / weights.sum()).astype(np.float32)


def dihedral(frame: ByteArray, views: int) -> ByteArray:
    """Stack the first so many of a frame's eight quarter turns and flips, starting with the frame itself."""
    turned = [np.rot90(frame, turns) for turns in (0, 2, 1, 3)]
    order = [(0, 1), (1, 1), (2, -1), (3, -1), (2, 1), (3, 1), (0, -1), (1, -1)]
    return np.stack([turned[index][:, ::step] for index, step in order[:views]])
