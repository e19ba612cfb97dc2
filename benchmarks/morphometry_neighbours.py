"""What becomes of a galaxy's values when a brighter neighbour is added: `python morphometry_neighbours.py DATA`."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from astropy.modeling.models import Moffat2D, Sersic2D
from morphometry_sets import galaxies_of, scenes_of

from fusion.data.arrays import FloatArray
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout
from fusion.data.images.stretch import legacy_rgb
from fusion.morphometry import Morphometry, measure_cutout
from fusion.morphometry.inversion import invert_legacy
from fusion.morphometry.scene import make_scene

PAIRS = 300
MAX_SHIFT_PX = 3
TOLERANCES = {"concentration": 0.3, "asymmetry": 0.1, "gini": 0.05, "m20": 0.2}
OUTCOMES = ("target", "NaN", "values off", "centre off, with a caution", "centre off")


def simulated(rng: np.random.Generator) -> list[FloatArray]:
    """Return Sérsic galaxies on a sky of unit noise, shaped (height, width, 1)."""
    y, x = np.mgrid[-64:64, -64:64] + 0.5
    images = []
    for _ in range(60):
        shape = {"ellip": rng.uniform(0, 0.6), "theta": rng.uniform(0, math.pi)}
        light = cv2.GaussianBlur(Sersic2D(1, rng.uniform(3, 9), rng.uniform(0.7, 4), **shape)(x, y), (0, 0), 1.3)
        images.append((light * 10 ** rng.uniform(3.5, 4.7) / light.sum() + rng.standard_normal(x.shape))[..., None])
    return images


def light_of(image: FloatArray) -> FloatArray:
    """Return the central galaxy alone, smoothed so that brightening it does not bring its noise along."""
    scene = make_scene(image.mean(axis=-1))
    sky = scene.sky_pixels()
    smooth = np.atleast_3d(cv2.GaussianBlur(image - np.median(image[sky], axis=0), (0, 0), 1.2))
    return np.maximum(smooth - 2.5 * smooth[sky].std(axis=0), 0) * (scene.segmap == scene.label)[..., None]


def pairs(images: list[FloatArray], rng: np.random.Generator) -> Iterator[tuple[Cutout, Cutout]]:
    """Yield a galaxy alone, and with another or a star 1 to 30 times as bright at 10 to 40 px."""
    lights = [light_of(image) for image in images]
    for _ in range(PAIRS):
        first, second = rng.choice(len(images), 2, replace=False)
        image, light = images[first], lights[second]
        if rng.random() < 1 / 3:
            light = Moffat2D(gamma=4, alpha=3)(*np.mgrid[-60:61, -60:61])[..., None] * light.mean(axis=(0, 1))
        distance, angle = rng.uniform(10, 40), rng.uniform(0, 2 * math.pi)
        dy, dx = np.subtract(image.shape[:2], light.shape[:2]) / 2
        move = np.array([[1, 0, dx + distance * math.cos(angle)], [0, 1, dy + distance * math.sin(angle)]])
        added = np.atleast_3d(cv2.warpAffine(light, move, image.shape[1::-1]))
        both = image + added * (30 ** rng.random() * lights[first].sum() / light.sum())
        yield as_cutout(image), as_cutout(both)


def as_cutout(flux: FloatArray) -> Cutout:
    """Return one band as linear flux, and three as a picture."""
    return Cutout(legacy_rgb(flux)) if flux.shape[-1] == 3 else Cutout(flux.astype(np.float32), True, ("",))


def outcome(alone: Morphometry, both: Morphometry) -> str:
    """Return one of `OUTCOMES`."""
    if all(math.isnan(getattr(both, name)) for name in TOLERANCES):
        return "NaN"
    if math.hypot(both.x - alone.x, both.y - alone.y) > MAX_SHIFT_PX:
        return "centre off, with a caution" if "off_target" in both.cautions else "centre off"
    off = any(abs(getattr(both, name) - getattr(alone, name)) > most for name, most in TOLERANCES.items())
    return "values off" if off else "target"


def sets(data: Path, rng: np.random.Generator) -> dict[str, list[FloatArray]]:
    """Return the galaxies that are paired, by the name of their row."""
    fits = [np.nan_to_num(scene.image) for _, scene in scenes_of(galaxies_of(data, "fits"))]
    pictures = [
        read_cutout(galaxy).pixels for galaxy in rng.choice(galaxies_of(data, "galaxy10-1000")[200:], 80, replace=False)
    ]
    zrg = [np.dstack([invert_legacy(picture, band) for band in "zrg"]) for picture in pictures]
    return {
        "Simulated, linear": (models := simulated(rng)),
        "Simulated, pictures": [0.004 * (model + 0.5 * rng.standard_normal((128, 128, 3))) for model in models],
        "Real FITS": [image[..., None].astype(np.float32) for image in fits if min(image.shape) >= 90],
        "galaxy10-1000 pictures": zrg,
    }


def centred(image: FloatArray) -> bool:
    """Say whether the galaxy alone is measured in the middle of its image."""
    alone = measure_cutout(as_cutout(image))
    return math.hypot(alone.x - (image.shape[1] - 1) / 2, alone.y - (image.shape[0] - 1) / 2) < MAX_SHIFT_PX


def main(data: Path, seed: int = 1) -> None:
    """Print the share of each outcome."""
    rng = np.random.default_rng(seed)
    print("| Galaxies |", " | ".join(OUTCOMES), "|")
    for name, images in sets(data, rng).items():
        kept = list(filter(centred, images))
        counts = Counter(outcome(*map(measure_cutout, pair)) for pair in pairs(kept, rng))
        print(f"| {name} |", " | ".join(f"{counts[each] / PAIRS:.1%}" for each in OUTCOMES), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
