"""How often `--invert` refuses grz and griz pictures: `python morphometry_renderings.py DATA`."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.images.decoding import read_cutout
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.source import open_source
from fusion.morphometry.inversion import invert_legacy
from fusion.morphometry.rendering import picture_refusal, signs_of, source_refusal

REAL = ("galaxy10-1000/catalogue.csv", "gz-rings-470/catalogue.csv", "gz-decals-16", "gz2-folders-1250")
GRIZ_NOISE = np.array([0.002, 0.0035, 0.005, 0.009])
GRIZ_SCALES = 1.5 * np.array([6.0, 3.4, 3.0, 2.2])
GRIZ_TO_RGB = np.array([[0, 0, 0.75], [0, 0.5, 0.25], [0.25, 0.5, 0], [0.75, 0, 0]])
SOURCE_SIZE = 20


def griz_rgb(flux: FloatArray) -> ByteArray:
    """Render g, r, i and z in nanomaggies as the viewer does for DR10."""
    shifted = np.maximum(flux * GRIZ_SCALES + 0.03, 0)
    intensity = np.maximum(shifted.mean(axis=-1, keepdims=True), 1e-6)
    bands = np.minimum(shifted * np.arcsinh(20 * intensity) / (20**0.5 * intensity), 1)
    return np.rint(255 * bands @ GRIZ_TO_RGB).astype(np.uint8)


def saved(rgb: ByteArray, quality: int | None) -> ByteArray:
    """Return a picture as JPEG of this quality gives it back."""
    if quality is None:
        return rgb
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def sources_of(rgb: ByteArray) -> FloatArray:
    """Return the g, r, i and z light of a grz picture without its sky, taking i to lie midway between r and z."""
    g, r, z = (cv2.GaussianBlur(invert_legacy(rgb, band), (0, 0), 1.5) for band in "grz")
    return np.dstack([g, r, (r + z) / 2, z]) * np.clip(r / 0.003 - 1, 0, 1)[..., None]


def report(name: str, pictures: Iterable[ByteArray]) -> None:
    """Print the share of pictures refused alone, and of sources refused as a whole."""
    signs = list(map(signs_of, pictures))
    count = max(len(signs) // SOURCE_SIZE, 1)
    alone = sum(picture_refusal(each) is not None for each in signs)
    together = sum(source_refusal(signs[start::count]) is not None for start in range(count))
    print(f"| {name} | {alone} of {len(signs)} | {together} of {count} |", flush=True)


def main(data: Path) -> None:
    """Print a row for each real set, and for real galaxies rendered both ways on simulated skies."""
    for name in REAL:
        report(name, (read_cutout(galaxy).pixels for galaxy in open_source(data / name).galaxies()))
    rng = np.random.default_rng(1)
    lights = [sources_of(read_cutout(galaxy).pixels) for galaxy in open_source(data / REAL[0]).galaxies()[1::10]]
    for depth in (1.0, 0.4):
        noises = (cv2.GaussianBlur(rng.standard_normal(light.shape), (0, 0), 0.5) for light in lights)
        fluxes = [
            (light + noise / noise.std() * depth * GRIZ_NOISE * rng.lognormal(0, 0.25, 4)).astype(np.float32)
            for light, noise in zip(lights, noises, strict=True)
        ]
        for name, render in (("grz", lambda flux: legacy_rgb(flux[..., [3, 1, 0]])), ("griz", griz_rgb)):
            pictures = list(map(render, fluxes))
            for quality in (None, 90, 75):
                report(f"{name}, noise × {depth}, JPEG {quality}", (saved(picture, quality) for picture in pictures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
