"""How often `predict` flags blank sky, noise, lone stars and another survey.

    python benchmarks/junk.py WORKDIR OTHER_SOURCE

WORKDIR holds a model trained with --cv, after `fusion uncertainty`. Sky and stars are cut from its own images.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import sep

import fusion
from fusion.data.images import read_rgb
from fusion.data.simulate import simulate_galaxy
from fusion.data.sources import open_source
from fusion.data.workdir import Workdir

COUNT = 100


def real_sky(rgb):
    """The emptiest corner of a cutout, mirrored out to full size."""
    side = len(rgb) // 3
    corner = min((np.rot90(rgb, turns)[:side, :side] for turns in range(4)), key=lambda patch: patch.std())
    return np.pad(corner, ((side, len(rgb) - 2 * side),) * 2 + ((0, 0),), mode="symmetric")


def real_star(rgb):
    """A bright, round, compact source from the edge of a cutout, moved to the centre of that cutout's sky."""
    size, grey = len(rgb), rgb.mean(axis=-1)
    reach, centre = size // 10, size // 2
    found = pd.DataFrame(sep.extract(grey - np.median(grey), 25, minarea=12))
    inside = (found[["x", "y"]] - centre).abs().max(axis=1) < centre - reach - 2
    apart = np.hypot(found["x"] - centre, found["y"] - centre) > size / 3.5
    found = found[inside & apart & (found["peak"] > 190) & (found["b"] > 0.88 * found["a"]) & (found["a"] < size / 55)]
    if found.empty:
        return None
    x, y = found.nlargest(1, "flux")[["x", "y"]].round().to_numpy(int)[0]
    moved = np.roll(rgb, (centre - y, centre - x), axis=(0, 1))
    distance = np.hypot(*np.ogrid[-centre : size - centre, -centre : size - centre])
    share = np.clip(3 * (1 - distance / reach), 0, 1)[..., None]
    return np.rint(share * moved + (1 - share) * real_sky(rgb)).astype(np.uint8)


def noise(rng, size):
    """Uniform noise, or Gaussian noise of any level and grain."""
    if rng.random() < 0.25:
        return rng.integers(256, size=(size, size, 3), dtype=np.uint8)
    grain = cv2.GaussianBlur(rng.normal(size=(size, size, 3)), (0, 0), rng.uniform(0.1, 1.5))
    return np.clip(rng.uniform(10, 120) + rng.uniform(3, 50) * grain / grain.std(), 0, 255).astype(np.uint8)


def main(workdir, other):
    rng = np.random.default_rng(1)
    galaxies = Workdir(Path(workdir)).source().galaxies()
    images = [read_rgb(galaxies[row]) for row in rng.permutation(len(galaxies))]
    others = open_source(other).galaxies()
    kinds = {
        "real sky": [real_sky(rgb) for rgb in images[:COUNT]],
        "real stars": [star for star in map(real_star, images) if star is not None][:COUNT],
        "noise": [noise(rng, len(images[0])) for _ in range(COUNT)],
        "simulated sky": [simulate_galaxy("sky", rng).rgb() for _ in range(COUNT)],
        "simulated stars": [simulate_galaxy("star", rng).rgb() for _ in range(COUNT)],
        "another survey": [read_rgb(others[row]) for row in rng.permutation(len(others))[:COUNT]],
    }
    held_out = pd.read_parquet(Path(workdir) / "uncertainty.parquet")
    print("| Input | Flagged | 95% have novelty above |\n|---|---|---|")
    print(f"| Real galaxies, out of fold | {held_out['unlike_training'].sum()} of {len(held_out):,} | |")
    for kind, cutouts in kinds.items():
        table = fusion.predict(cutouts, workdir)
        low = table["novelty"].quantile(0.05)
        print(f"| {kind.capitalize()} | {table['unlike_training'].sum()} of {len(table)} | {low:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
