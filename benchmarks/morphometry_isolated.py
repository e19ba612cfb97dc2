"""What the U-Net changes in real cutouts: isolated galaxies beside the earlier rules, and ProFit's beside its segmaps.

python benchmarks/morphometry_isolated.py DATA [--part validation]
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from morphometry_composites import OUTLINED, PARTS, part_of, picture_part_of
from morphometry_crowding import KEPT, UNCHANGED, Method, earlier_rules, with_sep, within
from morphometry_sets import SETS, galaxies_of

from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.morphometry import measure_cutout
from fusion.morphometry.cutouts import cutout_scene, load

ISOLATED_RP = 2


def is_isolated(cutout: Cutout, x: float, y: float, radius: float) -> bool:
    """Say whether sep, which has no part in either method, finds just one source within two Petrosian radii."""
    scene = cutout_scene(cutout, OUTLINED)
    labels = with_sep(np.ascontiguousarray(scene.image, np.float32), float(scene.image[scene.sky_pixels()].std()))
    rows, columns = np.indices(labels.shape)
    return np.count_nonzero(np.unique(labels[np.hypot(columns - x, rows - y) < ISOLATED_RP * radius])) == 1


def changes(data: Path, part: str, rules: Method) -> Iterator[dict[str, object]]:
    """Yield, for each galaxy that the rules could measure, whether it is isolated and whether its values moved."""
    for name in SETS:
        for galaxy in galaxies_of(data, name):
            if (part_of if name == "fits" else picture_part_of)(galaxy.id) != part:
                continue
            try:
                cutout = replace(load(galaxy), segmap=None, mask=None, weight=None)
            except GalaxyError:
                continue
            if np.isfinite((then := rules(cutout)).rpetro_circ):
                yield {
                    "set": name,
                    "isolated": is_isolated(cutout, then.x, then.y, then.rpetro_circ),
                    "unchanged": within(then, measure_cutout(cutout), UNCHANGED),
                }


def beside_profit(data: Path) -> Iterator[dict[str, float]]:
    """Yield how each ProFit galaxy's outline and values, found from the image alone, compare with its own segmap's."""
    for galaxy in galaxies_of(data, "fits"):
        if galaxy.segmap:
            given = load(galaxy)
            bare = replace(given, segmap=None, mask=None)
            theirs, ours = cutout_scene(given), cutout_scene(bare)
            target, found = theirs.segmap == theirs.label, ours.segmap == ours.label
            others, light = (theirs.segmap != 0) & ~target, theirs.image.clip(0)
            yield {
                "overlap over union": (target & found).sum() / (target | found).sum(),
                "its target's light in ours": light[target & found].sum() / light[target].sum(),
                "its neighbours' light masked": (
                    light[others & (ours.ignored() | ours.blended())].sum() / light[others].sum()
                    if others.any()
                    else np.nan
                ),
                "values kept": float(within(measure_cutout(given), measure_cutout(bare), KEPT)),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=PARTS, default="test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(changes(arguments.data, arguments.part, earlier_rules(Path(folder))))
    print(table.groupby(["isolated", "set"])["unchanged"].agg(["size", "sum", "mean"]).round(3))
    print(pd.DataFrame(beside_profit(arguments.data)).agg(["count", "mean", "median", "min"]).T.round(3))


if __name__ == "__main__":
    main()
