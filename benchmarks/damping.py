"""Measure the directions in which DINOv2's embeddings are damped.

    python benchmarks/damping.py OUT.npy

Each simulated galaxy is seen in several ways: turned or flipped, and for half of them under a new sky with other
stars. The scatter about each galaxy's mean is what an embedding should not hold.
"""

import argparse
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import CLASSES, simulate_galaxy
from fusion.features.backbones.backbone import DEFAULT_BACKBONE, open_backbone
from fusion.features.embedding import Embedder
from fusion.features.framing.frames import dihedral

GALAXIES, LOOKS, DIRECTIONS, STRENGTH = 600, 4, 64, 4


def looks(number):
    rng = np.random.default_rng([7, number])
    size, new_sky = int(rng.choice([160, 256, 320])), number % 2
    flux = simulate_galaxy(CLASSES[number % len(CLASSES)], rng, size, noise=not new_sky).flux
    for view in rng.permutation(8)[:LOOKS]:
        rgb, stream = legacy_rgb(flux + simulate_galaxy("sky", rng, size).flux if new_sky else flux), io.BytesIO()
        Image.fromarray(rgb).save(stream, "JPEG", quality=90)
        yield Galaxy(f"{number}-{view}", np.array(dihedral(np.asarray(Image.open(stream)), view)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    out = parser.parse_args().out
    backbone = open_backbone(DEFAULT_BACKBONE)
    embed = Embedder(backbone, replace(backbone.settings_for("centre"), damping=None), "auto", 1, False, None)
    seen = embed([look for number in range(GALAXIES) for look in looks(number)], "the simulator").embeddings
    seen = seen.reshape(GALAXIES, LOOKS, -1).astype(float)
    variances, axes = np.linalg.eigh(np.cov((seen - seen.mean(axis=1, keepdims=True)).reshape(GALAXIES * LOOKS, -1).T))
    # Ridge regression on the result equals ridge regression with this scatter added to its penalty.
    kept = (1 + STRENGTH * variances / variances.mean()) ** -0.5
    np.save(out, (axes * np.sqrt(1 - kept.clip(max=1))).T[-DIRECTIONS:].astype(np.float16))
    print(f"{DIRECTIONS} directions hold {variances[-DIRECTIONS:].sum() / variances.sum():.0%} of the scatter.")


if __name__ == "__main__":
    main()
