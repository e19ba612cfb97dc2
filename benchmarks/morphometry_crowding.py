"""How often a galaxy keeps its values when stars and other galaxies are added, by four ways of telling them apart.

python benchmarks/morphometry_crowding.py DATA [--part validation] [--count N] [--out TABLE]

The rules that the U-Net replaced are read from this repository's history.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import sep
from morphometry_composites import PARTS, Composite, composites, field_sources, fits_galaxies, legacy_galaxies
from photutils.segmentation import deblend_sources, detect_sources

from fusion.data.arrays import FloatArray, IntArray
from fusion.data.errors import GalaxyError
from fusion.data.images.cutout import Cutout
from fusion.morphometry import Flag, Morphometry, measure, measure_cutout
from fusion.morphometry.flags import UnmeasurableError

RULES_COMMIT = "9e26825"
KEPT = {"concentration": 0.2, "asymmetry": 0.05, "gini": 0.03, "m20": 0.15}
UNCHANGED = {"concentration": 0.02, "asymmetry": 0.005, "smoothness": 0.005, "gini": 0.002, "m20": 0.01}
MAX_SHIFT_PX = 4
Method = Callable[[Cutout], Morphometry]


def earlier_rules(folder: Path) -> Method:
    """Return `measure_cutout` as it was before the U-Net."""
    git = partial(subprocess.check_output, cwd=Path(__file__).parents[1], text=True)
    (folder / "rules").mkdir()
    for name in git(["git", "ls-tree", "--name-only", f"{RULES_COMMIT}:morphometry"]).split():
        source = git(["git", "show", f"{RULES_COMMIT}:morphometry/{name}"])
        (folder / "rules" / name).write_text(source.replace("fusion.morphometry", "rules"))
    sys.path.append(str(folder))
    return importlib.import_module("rules.cutouts").measure_cutout


def with_sep(image: FloatArray, noise: float) -> IntArray:
    """Deblend as Source Extractor does by default."""
    return sep.extract(image, 1.5, err=noise, deblend_cont=0.005, segmentation_map=True)[1]


def with_photutils(image: FloatArray, noise: float) -> IntArray:
    """Deblend as photutils' guide does."""
    smooth = cv2.GaussianBlur(image, (5, 5), 3 / 2.355)
    with warnings.catch_warnings(action="ignore"):
        found = detect_sources(smooth, 1.5 * noise, 10)
        return np.zeros(image.shape, int) if found is None else deblend_sources(smooth, found, 10).data


def peer(deblend: Callable[[FloatArray, float], IntArray], cutout: Cutout) -> Morphometry:
    """Measure with another package's segmap, in which other sources are masked."""
    image = np.ascontiguousarray(cutout.pixels.mean(axis=-1), np.float32)
    sky = sep.Background(image, bw=max(image.shape), bh=max(image.shape))
    image -= sky.globalback
    try:
        return measure(image, deblend(image, sky.globalrms))
    except GalaxyError, UnmeasurableError:
        return Morphometry.missing(Flag.FAILED)


def within(first: Morphometry, second: Morphometry, tolerances: dict[str, float]) -> bool:
    """Say whether two measurements agree. A value that is missing from both, for a galaxy too small for it, does."""
    return all(
        abs(getattr(first, name) - getattr(second, name)) <= most
        or first.flags[name] == second.flags[name] == "too_small"
        for name, most in tolerances.items()
    )


def score(method: Method, cases: list[Composite]) -> Iterator[dict[str, object]]:
    """Yield what became of each composite, against the same method's values for the galaxy alone."""
    known: dict[str, Morphometry] = {}
    for case in cases:
        alone = known.get(case.name) or known.setdefault(case.name, method(case.alone))
        crowded = method(case.crowded)
        missing = not np.isfinite([getattr(crowded, name) for name in KEPT]).all()
        told = missing or bool({"crowded", "off_target"} & crowded.cautions)
        yield {
            **{name: getattr(case, name) for name in ("name", "neighbour", "ratio", "distance")},
            **{name: getattr(crowded, name) - getattr(alone, name) for name in KEPT},
            "kept": within(alone, crowded, KEPT),
            "missing": missing,
            "told": told,
            "silent neighbour": not told and np.hypot(crowded.x - alone.x, crowded.y - alone.y) > MAX_SHIFT_PX,
        }


def sets(data: Path, part: str, count: int) -> dict[str, list[Composite]]:
    """Return the composites, by the name of their row."""
    rng, stars = np.random.default_rng(PARTS.index(part)), field_sources(data, "point", part)
    linear, pictures = [(each, None) for each in fits_galaxies(data, part)], list(legacy_galaxies(data, part, 60))
    print(f"{len(linear)} FITS galaxies, {len(pictures)} pictures and {len(stars)} stars")
    return {
        "FITS": list(composites(linear, stars, count, rng)),
        "FITS, pasted with noise": list(composites(linear, stars, count // 2, rng, raw=True)),
        "Pictures": list(composites(pictures, stars, count // 2, rng)),
        "FITS, 3 to 30 times the flux": list(composites(linear, stars, count // 2, rng, ratios=(3, 30))),
    }


def report(table: pd.DataFrame) -> None:
    """Print the shares that are kept, and that get a caution."""
    show = partial(pd.DataFrame.to_string, float_format="{:.1%}".format)
    print("\nKept\n", show(table.pivot_table("kept", "set", "method", sort=False)))
    linear = table[table["set"] == "FITS"]
    for by in ("neighbour", pd.cut(linear["distance"], [0.4, 1, 2, 3]), pd.cut(linear["ratio"], [0.05, 0.2, 0.8, 3])):
        print("\n", show(linear.pivot_table("kept", by, "method", sort=False).sort_index()))
    ours = table[table["method"].isin(["U-Net", "rules"])]
    print("\nWith a caution or a flag\n", show(ours.pivot_table("told", ["method", "set"], "kept", sort=False)))
    print("\n", show(table.pivot_table(["missing", "silent neighbour"], ["method", "set"], sort=False)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=PARTS, default="test")
    parser.add_argument("--count", type=int, default=300, help="composites in the first set; the others have half")
    parser.add_argument("--out", type=Path, help="write a row for each composite and method to this CSV file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        peers = {"sep": partial(peer, with_sep), "photutils": partial(peer, with_photutils)}
        methods = {"U-Net": measure_cutout, "rules": earlier_rules(Path(folder)), **peers}
        table = pd.DataFrame(
            {"set": name, "method": label, **row}
            for name, cases in sets(arguments.data, arguments.part, arguments.count).items()
            for label, method in methods.items()
            for row in score(method, cases)
        )
    if arguments.out:
        table.to_csv(arguments.out, index=False)
    report(table)


if __name__ == "__main__":
    main()
