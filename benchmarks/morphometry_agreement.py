"""Compare the engine with statmorph on the same image, segmap and mask, and count the galaxies it covers.

python benchmarks/morphometry_agreement.py DATA [--cache DIR] [--every N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from morphometry_sets import SETS, galaxies_of, scenes_of

from fusion.morphometry import STATISTICS, measure
from fusion.morphometry.extended import run_statmorph
from fusion.morphometry.scene import Scene

TOLERANCES = dict(zip(STATISTICS, (0.02, 0.005, 0.005, 0.002, 0.01), strict=True))
KEPT = (*STATISTICS, "flag", "rpetro_circ")


def compare(scene: Scene, path: Path) -> dict[str, object]:
    """Return both engines' values. statmorph's are kept with their inputs, so it runs once for each galaxy."""
    if not path.exists():
        reference = run_statmorph(scene)
        inputs = {"image": scene.image, "segmap": scene.segmap, "label": scene.label, "mask": scene.mask}
        np.savez(path, **inputs, **{name: getattr(reference, name) for name in KEPT})
    with np.load(path) as kept:
        ours = measure(kept["image"], kept["segmap"], int(kept["label"]), kept["mask"])
        return ours.as_row() | {f"statmorph_{name}": float(kept[name]) for name in KEPT}


def report(name: str, table: pd.DataFrame, total: int) -> None:
    """Print coverage, agreement, and each galaxy that disagrees."""
    present = table[list(STATISTICS)].notna()
    present["smoothness"] |= table["smoothness_flag"] == "too_small"
    trusted = table[table["statmorph_flag"] <= 1]
    gaps = pd.DataFrame({key: (trusted[key] - trusted[f"statmorph_{key}"]).abs() for key in STATISTICS})
    # Below rp = 8 px statmorph reports S = 0, where there is nothing to measure.
    small = (trusted["smoothness_flag"] == "too_small") & (trusted["statmorph_rpetro_circ"] < 8)
    within = gaps <= pd.Series(TOLERANCES)
    within["smoothness"] |= small
    print(f"\n{name}: {total} images, {present.all(axis=1).sum()} covered, {len(trusted)} flagged 0 or 1 by statmorph")
    print(f"all five within tolerance: {within.all(axis=1).sum()} ({within.all(axis=1).mean():.2%})")
    print(f"too small for S: {small.sum()}")
    summary = {"within": within.mean(), "median": gaps.median(), "95%": gaps.quantile(0.95), "largest": gaps.max()}
    print(pd.DataFrame(summary).to_string(float_format="{:.4g}".format))
    if not within.all(axis=None):
        print(gaps.join(trusted[["gini_flag", "cautions"]])[~within.all(axis=1)].to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="keep statmorph's values and their inputs here (1.5 GB)")
    parser.add_argument("--every", type=int, default=1, help="use every Nth galaxy")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sets:
            folder = (arguments.cache or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            galaxies = galaxies_of(arguments.data, name)[:: arguments.every]
            rows = {key: compare(scene, folder / f"{key}.npz") for key, scene in scenes_of(galaxies)}
            report(name, pd.DataFrame.from_dict(rows, orient="index"), len(galaxies))


if __name__ == "__main__":
    main()
