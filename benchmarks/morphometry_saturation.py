"""Measure how far the statistics move when flux is shown in Legacy Survey colours, and how much inversion recovers.

python benchmarks/morphometry_saturation.py DATA [--simulated N]
"""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fusion.data.arrays import ByteArray, FloatArray
from fusion.data.images.cutout import Cutout
from fusion.data.images.decoding import read_cutout
from fusion.data.images.galaxy import Galaxy
from fusion.data.images.stretch import legacy_rgb
from fusion.data.sources.simulate import CLASSES, simulate_galaxy
from fusion.morphometry import STATISTICS, MorphometrySettings, measure, measure_cutout
from fusion.morphometry.inversion import invert_legacy


def recompressed(rgb: ByteArray) -> ByteArray:
    """Return a picture after saving it as a JPEG of quality 90."""
    stream = io.BytesIO()
    Image.fromarray(rgb).save(stream, "JPEG", quality=90)
    return np.asarray(Image.open(stream))


def offsets(name: str, zrg: FloatArray) -> Iterator[dict[str, object]]:
    """Yield each way of measuring the picture, minus the measurement of the r band's true flux."""
    rgb, invert = legacy_rgb(zrg), MorphometrySettings(invert=True)
    truth, display = measure(zrg[..., 1]), measure_cutout(Cutout(rgb))
    ways = {
        "display": display,
        "inverted, core left clipped": measure(invert_legacy(rgb, restore=False)),
        "inverted": measure_cutout(Cutout(rgb), invert),
        "inverted from JPEG": measure_cutout(Cutout(recompressed(rgb)), invert),
    }
    for way, result in ways.items():
        gaps = {key: getattr(result, key) - getattr(truth, key) for key in STATISTICS}
        yield {"galaxy": name, "saturated_pixels": display.saturated_pixels, "way": way, **gaps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--simulated", type=int, default=200)
    arguments = parser.parse_args()

    rows = []
    for name in ("example_a", "example_b"):
        cube = read_cutout(Galaxy(name, arguments.data / "fits" / "decals-grz" / f"{name}.fits"))
        # Both are far more saturated than a typical Galaxy10 core, so they are also tried dimmed.
        for scale in (1, 0.5, 0.25):
            rows += offsets(f"{name} × {scale}", scale * cube.pixels[..., [cube.bands.index(band) for band in "zrg"]])
    print("Real grz cubes\n", pd.DataFrame(rows).round(3).to_string(index=False))

    rng, rows = np.random.default_rng(0), []
    for number in range(arguments.simulated):
        rows += offsets(str(number), simulate_galaxy(CLASSES[number % len(CLASSES)], rng).flux)
    table = pd.DataFrame(rows)
    bins = pd.cut(table["saturated_pixels"], [-1, 0, 100, np.inf], labels=["none", "1-100", "over 100"])
    groups = table.groupby([bins, "way"], observed=True)[list(STATISTICS)]
    print("\nSimulated: median offset\n", groups.median().round(3).assign(n=groups.size()).to_string())
    print(
        "\nSimulated: 90th percentile of its size\n", groups.agg(lambda x: x.abs().quantile(0.9)).round(3).to_string()
    )


if __name__ == "__main__":
    main()
