"""Gather the real galaxies and stars that the U-Net is trained on.

PYTHONPATH=benchmarks python benchmarks/shipped/unet_bank.py DATA bank.npz
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from morphometry_composites import Specimen, field_sources, fits_galaxies, legacy_galaxies, picture_part_of, specimen
from morphometry_sets import galaxies_of

from fusion.morphometry.cutouts import load

SIDE, RADIUS_PX = 160, 24
# The stretch of SDSS's pictures is not published, and any near guess gives believable galaxies.
E_FOLD = 0.25


def sdss_pictures(data: Path) -> Iterator[Specimen | None]:
    """Yield Galaxy Zoo 2's galaxies, at about the survey's own pixel scale."""
    for galaxy in galaxies_of(data, "gz2-folders-1250"):
        if picture_part_of(galaxy.id) == "training":
            grey = cv2.resize(load(galaxy).pixels, (212, 212), interpolation=cv2.INTER_AREA).mean(axis=-1) / 255
            yield specimen(galaxy.id, np.sinh(grey / E_FOLD))


def stamp(source: Specimen) -> np.ndarray:
    """Return a source's light at a standard Petrosian radius, as the fourth root of its share of the peak in 8 bits."""
    step = source.radius / RADIUS_PX
    light = cv2.GaussianBlur(source.light, (0, 0), 0.4 * step) if step > 1.3 else source.light
    move = np.column_stack([step * np.eye(2), np.subtract(source.centre, step * (SIDE - 1) / 2)])
    light = np.maximum(cv2.warpAffine(light, move, (SIDE, SIDE), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP), 0)
    return np.rint(255 * (light / light.max()) ** 0.25).astype(np.uint8)


def main(data: Path, out: Path) -> None:
    sets = {
        "stars": field_sources(data, "point", "training"),
        "fits": fits_galaxies(data, "training"),
        "legacy": (each for each, _ in legacy_galaxies(data, "training")),
        "sdss": sdss_pictures(data),
    }
    stamps = {name: np.stack([stamp(each) for each in found if each]) for name, found in sets.items()}
    print({name: len(each) for name, each in stamps.items()})
    np.savez_compressed(out, **stamps)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
